"""Commands that set up and examine a machine: data fetch, doctor and pending."""

from datetime import datetime
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, overrides
from trec_rag.core.errors import counted, listing

app = Typer()
_ATTEMPTS_SHOWN = 10
PANEL = "Upkeep"
data_app = Typer(no_args_is_help=True, help="Get the track's data and RAGDoll.")
app.add_typer(data_app, name="data", rich_help_panel=PANEL)


@app.command(rich_help_panel="Tools")
def pending(
    clear: Annotated[bool, Option("--clear", help="Forget the waits.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the waits that hosted indexes asked for, and the latest requests."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.core.storage.cache import cache_root
    from trec_rag.corpus.pyserini.endpoint import RequestLog

    log = RequestLog(cache_root(load_config(config, {}).execution.cache_dir))
    waits, attempts = log.waits().values(), log.latest(_ATTEMPTS_SHOWN)
    if clear:
        log.clear_waits()
    if json:
        rows = [wait._asdict() | {"not_before": _date(wait.not_before)} for wait in waits]
        report = {
            "pending": [] if clear else rows,
            "cleared": rows if clear else [],
            "attempts": [each._asdict() | {"time": _date(each.time)} for each in attempts],
        }
        print(dumps(report))
        return
    for wait in waits:
        state = "cleared the wait until" if clear else "not before"
        display.say(f"{wait.origin}: {state} {_date(wait.not_before)} ({wait.reason})")
    if not waits:
        display.say("Nothing is pending.")
    if attempts:
        display.say("\nLatest requests:")
    for each in attempts:
        query = " ".join(each.query.split())[:40]
        display.say(f"{_date(each.time)}  {each.url}  {query!r}  {each.outcome}")


def _date(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


@data_app.command()
def fetch(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="trec-rag-data or ragdoll; both if none is named."),
    ] = None,
    source: Annotated[
        str | None, Option(metavar="URL", help="A git mirror of the one NAME, or its path.")
    ] = None,
) -> None:
    """Fill trec-rag-data/ and ragdoll/ at their pinned commits. No file is ever replaced."""
    from trec_rag.runner.progress import Progress
    from trec_rag.workflows import track_data

    for name, repository in track_data.choose(names or [], source).items():
        with Progress(show=True).task(f"Fetching {name}"):
            added, differing = track_data.fetch(repository, Path(name))
        display.say(f"{name}/: {repository.commit}, {counted(added, 'file')} added")
        if differing:
            kept = f"{name}/: kept, though not as in that commit: {listing(differing, most=20)}."
            display.warn([f"{kept} To restore a file, delete it and fetch again."])


@app.command(rich_help_panel=PANEL)
def doctor(
    config: Annotated[Path | None, Argument(help="Check what this config needs.")] = None,
    connect: Annotated[
        bool, Option("--connect", help="Open a TCP connection to each named endpoint.")
    ] = False,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Report devices, inference runtime, models, cache, endpoints and which API keys are set."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.workflows.doctor import examine

    findings = list(examine(load_config(config, overrides(assignments)), connect))
    ready = all(finding.status != "problem" for finding in findings)
    if json:
        print(dumps({"ready": ready, "findings": [finding._asdict() for finding in findings]}))
    else:
        width = max(len(finding.name) for finding in findings)
        for name, status, detail in findings:
            display.say(f"{status:7}  {name:{width}}  {detail}")
    raise Exit(0 if ready else 1)
