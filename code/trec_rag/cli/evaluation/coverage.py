"""`eval coverage`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from trec_rag.cli.evaluation import shared
from trec_rag.cli.options import Assignments, ConfigFile, Json, Offline

app = Typer()


@app.command()
def coverage(
    experiment: Annotated[Path, Argument(help="A config, an output folder or a handoff.")],
    other: Annotated[Path | None, Argument(help="Another, to compare with the first.")] = None,
    plan: Annotated[
        Path | None, Option(help="The frozen plan; it is made if it is missing.")
    ] = None,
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
    """Score how much of what each narrative asks the claims answer, with no gold data."""
    from trec_rag.evaluation.coverage import evaluate_coverage

    judge = shared.judge_of(model, base_url, run, limit, workers, config, assignments, offline)
    shared.show(
        evaluate_coverage(experiment, other, plan=plan, topics=topics or (), judge=judge), json
    )
