"""`eval judge` and `eval arena`, which need a chat model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from trec_rag.cli.evaluation import shared
from trec_rag.cli.options import Assignments, ConfigFile, Json, Offline

app = Typer()


@app.command("judge")
def grade(
    run_file: Annotated[Path, Argument(metavar="RUN", help="A run file.")],
    topics_file: Annotated[Path, Option("--topics", help="The narratives.")],
    output: Annotated[Path, Option("--output", "-o", help="The qrels file to write.")],
    qrels: Annotated[Path | None, Option(help="Judgments that exist; they are kept.")] = None,
    corpus: Annotated[Path | None, Option(help="By default, the archive beside the run.")] = None,
    depth: Annotated[int | None, Option(min=1, help="Only this many documents a topic.")] = None,
    topics: shared.Topics = None,
    model: shared.JudgeModel = None,
    base_url: shared.BaseUrl = None,
    run: shared.RunJudge = False,
    limit: shared.JudgeLimit = None,
    workers: shared.JudgeWorkers = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Have a chat model grade a run's unjudged documents from 0 to 4."""
    from trec_rag.evaluation.grading import judge_run

    judge = shared.judge_of(model, base_url, run, limit, workers, config, assignments, offline)
    graded = judge_run(
        run_file,
        topics_file,
        output,
        qrels=qrels,
        corpus=corpus,
        depth=depth,
        topics=topics or (),
        judge=judge,
    )
    shared.show(graded, json)


@app.command()
def arena(
    answers: Annotated[list[Path], Argument(help="Two or more answer files.")],
    topics: shared.Topics = None,
    model: shared.JudgeModel = None,
    base_url: shared.BaseUrl = None,
    run: shared.RunJudge = False,
    limit: shared.JudgeLimit = None,
    workers: shared.JudgeWorkers = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Rate answer files by pairwise battles, each fought in both orders."""
    from trec_rag.evaluation.arena import evaluate_arena

    judge = shared.judge_of(model, base_url, run, limit, workers, config, assignments, offline)
    shared.show(evaluate_arena(answers, topics=topics or (), judge=judge), json)
