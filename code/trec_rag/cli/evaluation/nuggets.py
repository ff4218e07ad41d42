"""`eval nuggets` and `eval rubrics`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from trec_rag.cli.evaluation import shared
from trec_rag.cli.options import Assignments, ConfigFile, Json, Offline

app = Typer()

Answers = Annotated[Path, Argument(help="An answers file, in any year's format.")]


@app.command("nuggets")
def score_nuggets(
    answers: Answers,
    nuggets: Annotated[Path, Option("--nuggets", help="Each topic's nuggets, as JSON Lines.")],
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
    """Score answers by the nuggets that they state."""
    from trec_rag.evaluation.nuggets import evaluate_nuggets

    judge = shared.judge_of(model, base_url, run, limit, workers, config, assignments, offline)
    shared.show(evaluate_nuggets(answers, nuggets, topics=topics or (), judge=judge), json)


@app.command("rubrics")
def score_rubrics(
    answers: Answers,
    rubrics: Annotated[Path, Option("--rubrics", help="Each topic's weighted criteria.")],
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
    """Score answers against weighted rubrics, with a chat model as the judge."""
    from trec_rag.evaluation.rubrics import evaluate_rubrics

    judge = shared.judge_of(model, base_url, run, limit, workers, config, assignments, offline)
    shared.show(evaluate_rubrics(answers, rubrics, topics=topics or (), judge=judge), json)
