"""`trec-rag eval`."""

from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, Offline, overrides
from trec_rag.core.errors import InputError

if TYPE_CHECKING:
    from trec_rag.evaluation.judging.judge import Judge
    from trec_rag.evaluation.result import Evaluation


_PANEL = "Judge"

Answers = Annotated[
    Path, Argument(help="An answers file of any year, or an experiment's folder or config.")
]
Topics = Annotated[
    list[str] | None, Option("--topic", metavar="ID", help="Only this topic; repeatable.")
]
JudgeModel = Annotated[
    str | None,
    Option(
        "--judge-model",
        "--model",
        rich_help_panel=_PANEL,
        help="A chat model: NAME or openrouter:NAME.",
    ),
]
BaseUrl = Annotated[
    str | None, Option("--base-url", rich_help_panel=_PANEL, help="Its OpenAI-compatible server.")
]
RunJudge = Annotated[
    bool, Option("--run-judge", rich_help_panel=_PANEL, help="Call it for what is not cached.")
]
JudgeLimit = Annotated[
    int | None, Option("--judge-limit", min=0, rich_help_panel=_PANEL, help="The most calls.")
]
JudgeWorkers = Annotated[
    int | None, Option("--judge-workers", min=1, rich_help_panel=_PANEL, help="Calls at once.")
]

app = Typer(no_args_is_help=True, help="Score runs and answers, and compare them.")

_RUN = "A run file, or a finished experiment's folder or config."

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


ragdoll = Typer(no_args_is_help=True, help="Exchange answers and judgments with RAGDoll.")
app.add_typer(ragdoll, name="ragdoll")

HandoffFile = Annotated[
    Path | None, Option("--handoff", help="The answers' handoff, if it is not beside them.")
]
Corpus = Annotated[
    list[Path] | None,
    Option("--corpus", help="Read the cited documents here, in place of a handoff."),
]


def with_judge(command: Callable[..., "Evaluation"]) -> Callable[..., None]:
    """Gives a command the judge's options in place of its `judge`, and shows what it returns."""

    def judged(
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
        show(command(**own, judge=judge), json)

    # Typer reads a command's options from its signature and annotations.
    own = [each for each in signature(command).parameters.values() if each.name != "judge"]
    *shared, _ = signature(judged).parameters.values()
    judged.__name__, judged.__doc__ = command.__name__, command.__doc__
    judged.__signature__ = Signature(own + shared)  # type: ignore[attr-defined]
    judged.__annotations__ = {each.name: each.annotation for each in own + shared}
    return judged


def answers_file(source: Path) -> Path:
    """The file itself, or the one that an experiment's folder or config stands for."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.rag.shape import ANSWERS_FILE

    if source.suffix.lower() in (".yaml", ".yml"):
        source = load_config(source).output_dir
    elif not source.is_dir():
        return source
    if not (source / ANSWERS_FILE).is_file():
        raise InputError(f"{source} holds no answers. Run the experiment, or give an answers file.")
    return source / ANSWERS_FILE


def kept(evaluation: "Evaluation", topics: list[str] | None) -> "Evaluation":
    """Keeps the scores of an experiment's own file beside it, unless --topic narrowed them."""
    from trec_rag.evaluation.result import keep

    try:
        if not topics and (path := keep(evaluation)):
            display.warn([f"Kept in {path}, where `trec-rag report` finds it."])
    except OSError as error:
        display.warn([f"The scores were not kept for the report: {error}"])
    return evaluation


def show(evaluation: "Evaluation", json: bool) -> None:
    """An incomplete evaluation exits with 1."""
    if json:
        print(evaluation.model_dump_json(indent=1, ensure_ascii=True))
    else:
        display.say(str(evaluation))
    if not evaluation.complete:
        raise Exit(1)


@app.command("run")
def score(
    run: Annotated[Path, Argument(help=_RUN)],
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
    show(kept(evaluation, topics), json)


@app.command()
def compare(
    baseline: Annotated[Path, Argument(help=_RUN)],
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
    show(comparison, json)
    display.warn([f"Wrote metrics.json, topic_metrics.csv and topic_metric_deltas.csv in {folder}"])


@app.command("nuggets")
@with_judge
def score_nuggets(
    answers: Answers,
    nuggets: Annotated[Path, Option("--nuggets", help="Each topic's nuggets, as JSON Lines.")],
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Score answers by the nuggets that they state."""
    from trec_rag.evaluation.nuggets import evaluate_nuggets

    result = evaluate_nuggets(answers_file(answers), nuggets, topics=topics or (), judge=judge)
    return kept(result, topics)


@app.command("rubrics")
@with_judge
def score_rubrics(
    answers: Answers,
    rubrics: Annotated[Path, Option("--rubrics", help="Each topic's weighted criteria.")],
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Score answers against weighted rubrics, with a chat model as the judge."""
    from trec_rag.evaluation.rubrics import evaluate_rubrics

    result = evaluate_rubrics(answers_file(answers), rubrics, topics=topics or (), judge=judge)
    return kept(result, topics)


@app.command()
@with_judge
def support(
    answers: Answers,
    handoff: HandoffFile = None,
    corpus: Corpus = None,
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Score how well the cited documents bear out each sentence."""
    from trec_rag.evaluation.support import evaluate_support

    result = evaluate_support(
        answers_file(answers), handoff=handoff, corpus=corpus, topics=topics or (), judge=judge
    )
    return kept(result, topics)


@ragdoll.command()
@with_judge
def export(
    answers: Answers,
    output_dir: Annotated[Path, Option("--output-dir", "-o", help="The folder to write to.")],
    handoff: HandoffFile = None,
    corpus: Corpus = None,
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Write the answers with their cited text, and our judgments, as RAGDoll reads them."""
    from trec_rag.evaluation.ragdoll import export_ragdoll

    return export_ragdoll(
        answers_file(answers),
        output_dir,
        handoff=handoff,
        corpus=corpus,
        topics=topics or (),
        judge=judge,
    )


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

    show(kept(import_ragdoll(answers_file(answers), judgments, topics=topics or ()), topics), json)


@app.command()
@with_judge
def coverage(
    experiment: Annotated[Path, Argument(help="A config, an output folder or a handoff.")],
    other: Annotated[Path | None, Argument(help="Another, to compare with the first.")] = None,
    plan: Annotated[
        Path | None, Option(help="The frozen plan; it is made if it is missing.")
    ] = None,
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Score how much of what each narrative asks the claims answer, with no gold data."""
    from trec_rag.evaluation.answers.coverage import evaluate_coverage

    result = evaluate_coverage(experiment, other, plan=plan, topics=topics or (), judge=judge)
    return result if other else kept(result, topics)


@app.command("judge")
@with_judge
def grade(
    run_file: Annotated[Path, Argument(metavar="RUN", help="A run file.")],
    topics_file: Annotated[Path, Option("--topics", help="The narratives.")],
    output: Annotated[Path, Option("--output", "-o", help="The qrels file to write.")],
    qrels: Annotated[Path | None, Option(help="Judgments that exist; they are kept.")] = None,
    corpus: Annotated[
        list[Path] | None, Option(help="By default, the archive beside the run.")
    ] = None,
    depth: Annotated[int | None, Option(min=1, help="Only this many documents a topic.")] = None,
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Have a chat model grade a run's unjudged documents from 0 to 4."""
    from trec_rag.evaluation.retrieval.grading import judge_run

    return judge_run(
        run_file,
        topics_file,
        output,
        qrels=qrels,
        corpus=corpus,
        depth=depth,
        topics=topics or (),
        judge=judge,
    )


@app.command()
@with_judge
def arena(
    answers: Annotated[list[Path], Argument(help="Two or more answer files or experiments.")],
    topics: Topics = None,
    *,
    judge: "Judge",
) -> "Evaluation":
    """Rate answer files by pairwise battles, each fought in both orders."""
    from trec_rag.evaluation.answers.arena import evaluate_arena

    return evaluate_arena([*map(answers_file, answers)], topics=topics or (), judge=judge)
