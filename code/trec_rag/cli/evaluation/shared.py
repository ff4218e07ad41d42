"""Options and output that the `eval` commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from trec_rag.cli import display
from trec_rag.cli.options import overrides

if TYPE_CHECKING:
    from trec_rag.evaluation.judging import Judge
    from trec_rag.evaluation.result import Evaluation

_PANEL = "Judge"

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


def judge_of(
    model: str | None,
    base_url: str | None,
    run: bool,
    limit: int | None,
    workers: int | None,
    config: Path | None,
    assignments: list[str] | None,
    offline: bool,
) -> "Judge":
    from trec_rag.evaluation.judging import Judge

    return Judge(model, base_url, run, limit, workers, config, overrides(assignments), offline)


def show(evaluation: "Evaluation", json: bool) -> None:
    """An incomplete evaluation exits with 1."""
    if json:
        print(evaluation.model_dump_json(indent=1, ensure_ascii=True))
    else:
        display.say(str(evaluation))
    if not evaluation.complete:
        raise Exit(1)
