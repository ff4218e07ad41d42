"""`trec-rag eval`: the commands that score runs and answers."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, Offline, overrides

if TYPE_CHECKING:
    from trec_rag.evaluation.result import Evaluation

app = Typer(no_args_is_help=True, help="Score runs and answers, and compare them.")
ragdoll = Typer(no_args_is_help=True, help="Exchange answers and judgments with RAGDoll.")
app.add_typer(ragdoll, name="ragdoll")

Answers = Annotated[
    Path, Argument(help="An answers file of any year, or an experiment's folder or config.")
]
Topics = Annotated[
    list[str] | None, Option("--topic", metavar="ID", help="Only this topic; repeatable.")
]

Run = Annotated[Path, Argument(help="A run file, or a finished experiment's folder or config.")]
Qrels = Annotated[
    Path | None, Option("--qrels", help="TREC or BEIR qrels. Default: a config's evaluation.qrels.")
]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        metavar="NAME[@K]",
        help="ndcg, precision, recall, map, mrr, hit_rate, judged, relevant_count, graded_recall, "
        "ideal_dcg_coverage, set_P, set_recall, gain or effort; repeatable.",
    ),
]
Threshold = Annotated[
    int | None,
    Option(
        "--relevance-threshold",
        help="The lowest relevant grade. Default: 2 where grades reach 3, else 1.",
    ),
]
NuggetQrels = Annotated[
    Path | None, Option("--nugget-qrels", help="'topic nugget docid label' lines, for gain.")
]
Nuggets = Annotated[
    Path | None, Option("--nuggets", help="The nuggets, for gain's vital and okay weights.")
]
ModelMade = Annotated[bool, Option("--model-made", help="Say that a model made the qrels.")]

Handoff = Annotated[
    Path | None, Option("--handoff", help="The answers' handoff, if it is not beside them.")
]
Corpus = Annotated[
    list[Path] | None,
    Option("--corpus", help="Read the cited documents here, in place of a handoff."),
]


_judge_option = partial(Option, rich_help_panel="Judge")
JudgeModel = Annotated[
    str | None,
    _judge_option("--judge-model", "--model", help="A chat model: NAME or openrouter:NAME."),
]
BaseUrl = Annotated[str | None, _judge_option("--base-url", help="Its OpenAI-compatible server.")]
RunJudge = Annotated[bool, _judge_option("--run-judge", help="Call it for what is not cached.")]
JudgeLimit = Annotated[int | None, _judge_option("--judge-limit", min=0, help="The most calls.")]
JudgeWorkers = Annotated[int | None, _judge_option("--judge-workers", min=1, help="Calls at once.")]


def _with_judge_options(command: Callable[..., "Evaluation"]) -> Callable[..., None]:
    """Adds --topic and the judge's options to a command, and shows the evaluation that it returns.

    The command's last parameter, `**shared`, receives `topics` and `judge`.
    """

    def with_options(
        topics: Topics = None,
        model: JudgeModel = None,
        base_url: BaseUrl = None,
        run: RunJudge = False,
        limit: JudgeLimit = None,
        workers: JudgeWorkers = None,
        config: ConfigFile = None,
        assignments: Assignments = None,
        offline: Offline = False,
        json: Json = False,
        **own: object,
    ) -> None:
        from trec_rag.evaluation.judging.judge import Judge

        judge = Judge(model, base_url, run, limit, workers, config, overrides(assignments), offline)
        _show(command(**own, topics=topics or (), judge=judge), json)

    # Typer reads a command's options from its signature and annotations.
    *own, _ = signature(command).parameters.values()
    *shared, _ = signature(with_options).parameters.values()
    with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
    with_options.__signature__ = Signature(own + shared)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in own + shared}
    return with_options


def _saved(evaluation: "Evaluation", topics: Sequence[str] | None) -> "Evaluation":
    """Save the evaluation of an experiment's file for its report, unless --topic narrowed it."""
    from trec_rag.evaluation.result import save

    try:
        if not topics and (path := save(evaluation)):
            display.warn([f"Kept in {path}, where `trec-rag report` finds it."])
    except OSError as error:
        display.warn([f"The scores were not kept for the report: {error}"])
    return evaluation


def _show(evaluation: "Evaluation", json: bool) -> None:
    """Print the evaluation, and exit with 1 if it is incomplete."""
    if json:
        print(evaluation.model_dump_json(indent=1, ensure_ascii=True))
    else:
        display.say(str(evaluation))
    if not evaluation.complete:
        raise Exit(1)


@app.command("run")
def score(
    run: Run,
    qrels: Qrels = None,
    metrics: Metrics = None,
    relevance_threshold: Threshold = None,
    nugget_qrels: NuggetQrels = None,
    nuggets: Nuggets = None,
    topics: Topics = None,
    model_made: ModelMade = False,
    json: Json = False,
) -> None:
    """Score a retrieval run against qrels."""
    from trec_rag.evaluation.ranking import evaluate_run

    evaluation = evaluate_run(
        run,
        qrels,
        metrics=metrics or (),
        relevance_threshold=relevance_threshold,
        nugget_qrels=nugget_qrels,
        nuggets=nuggets,
        topics=topics or (),
        model_made=model_made,
    )
    _show(_saved(evaluation, topics), json)


@app.command()
def compare(
    baseline: Run,
    others: Annotated[list[Path], Argument(help="The runs to compare with it.")],
    qrels: Qrels = None,
    metrics: Metrics = None,
    relevance_threshold: Threshold = None,
    nugget_qrels: NuggetQrels = None,
    nuggets: Nuggets = None,
    topics: Topics = None,
    model_made: ModelMade = False,
    seed: Annotated[int, Option("--seed", min=0, help="For the randomization test.")] = 0,
    out: Annotated[
        Path | None, Option("--out", help="The folder to write. Default: in outputs/comparisons.")
    ] = None,
    json: Json = False,
) -> None:
    """Test whether retrieval runs differ from a baseline."""
    from trec_rag.evaluation.comparison import compare_runs
    from trec_rag.evaluation.comparison_files import write_comparison

    comparison = compare_runs(
        baseline,
        *others,
        qrels=qrels,
        metrics=metrics or (),
        relevance_threshold=relevance_threshold,
        nugget_qrels=nugget_qrels,
        nuggets=nuggets,
        topics=topics or (),
        model_made=model_made,
        seed=seed,
    )
    folder = write_comparison(comparison, out)
    _show(comparison, json)
    display.warn([f"Wrote metrics.json, topic_metrics.csv and topic_metric_deltas.csv in {folder}"])


@app.command("nuggets")
@_with_judge_options
def score_nuggets(
    answers: Answers,
    nuggets: Annotated[Path, Option("--nuggets", help="Each topic's nuggets, as JSON Lines.")],
    **shared: Any,
) -> "Evaluation":
    """Score answers by the nuggets that they state."""
    from trec_rag.evaluation.nuggets import evaluate_nuggets

    return _saved(evaluate_nuggets(answers, nuggets, **shared), shared["topics"])


@app.command("rubrics")
@_with_judge_options
def score_rubrics(
    answers: Answers,
    rubrics: Annotated[Path, Option("--rubrics", help="Each topic's weighted criteria.")],
    **shared: Any,
) -> "Evaluation":
    """Score answers against weighted rubrics, with a chat model as the judge."""
    from trec_rag.evaluation.rubrics import evaluate_rubrics

    return _saved(evaluate_rubrics(answers, rubrics, **shared), shared["topics"])


@app.command()
@_with_judge_options
def support(
    answers: Answers, handoff: Handoff = None, corpus: Corpus = None, **shared: Any
) -> "Evaluation":
    """Score how well the cited documents bear out each sentence."""
    from trec_rag.evaluation.support import evaluate_support

    result = evaluate_support(answers, handoff=handoff, corpus=corpus, **shared)
    return _saved(result, shared["topics"])


@ragdoll.command()
@_with_judge_options
def export(
    answers: Answers,
    output_dir: Annotated[Path, Option("--output-dir", "-o", help="The folder to write to.")],
    handoff: Handoff = None,
    corpus: Corpus = None,
    **shared: Any,
) -> "Evaluation":
    """Write the answers with their cited text, and our judgments, as RAGDoll reads them."""
    from trec_rag.evaluation.ragdoll import export_ragdoll

    return export_ragdoll(answers, output_dir, handoff=handoff, corpus=corpus, **shared)


@ragdoll.command("import")
def import_judgments(
    answers: Answers,
    judgments: Annotated[
        Path, Argument(help="The output of RAGDoll's `support judge` or `support assemble`.")
    ],
    topics: Topics = None,
    json: Json = False,
) -> None:
    """Score the answers with RAGDoll's judgments."""
    from trec_rag.evaluation.ragdoll import import_ragdoll

    _show(_saved(import_ragdoll(answers, judgments, topics=topics or ()), topics), json)


@app.command()
@_with_judge_options
def coverage(
    experiment: Annotated[Path, Argument(help="A config, an output folder or a handoff.")],
    other: Annotated[Path | None, Argument(help="Another, to compare with the first.")] = None,
    plan: Annotated[
        Path | None, Option(help="The list of what each narrative asks for. It is made if missing.")
    ] = None,
    **shared: Any,
) -> "Evaluation":
    """Score how much of what each narrative asks the claims answer, with no gold data."""
    from trec_rag.evaluation.answers.coverage import evaluate_coverage

    result = evaluate_coverage(experiment, other, plan=plan, **shared)
    return result if other else _saved(result, shared["topics"])


@app.command("judge")
@_with_judge_options
def grade(
    run_file: Annotated[Path, Argument(metavar="RUN", help="A run file.")],
    topics_file: Annotated[Path, Option("--topics", help="The narratives.")],
    output: Annotated[Path, Option("--output", "-o", help="The qrels file to write.")],
    qrels: Annotated[Path | None, Option(help="Judgments that exist; they are kept.")] = None,
    corpus: Annotated[
        list[Path] | None, Option(help="By default, the archive beside the run.")
    ] = None,
    depth: Annotated[int | None, Option(min=1, help="Only this many documents a topic.")] = None,
    **shared: Any,
) -> "Evaluation":
    """Have a chat model grade a run's unjudged documents from 0 to 4."""
    from trec_rag.evaluation.retrieval.grading import judge_run

    return judge_run(
        run_file, topics_file, output, qrels=qrels, corpus=corpus, depth=depth, **shared
    )


@app.command()
@_with_judge_options
def arena(
    answers: Annotated[list[Path], Argument(help="Two or more answer files or experiments.")],
    **shared: Any,
) -> "Evaluation":
    """Rate answer files by pairwise battles, each fought in both orders."""
    from trec_rag.evaluation.answers.arena import evaluate_arena

    return evaluate_arena(answers, **shared)
