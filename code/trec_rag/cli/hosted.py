"""The command that shows why a hosted index is not being asked."""

from datetime import datetime
from json import dumps
from typing import Annotated

from typer import Option, Typer

from trec_rag.cli import display
from trec_rag.cli.options import ConfigFile, Json

app = Typer()
_ATTEMPTS_SHOWN = 10


@app.command(rich_help_panel="Tools")
def pending(
    clear: Annotated[bool, Option("--clear", help="Forget the waits.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Show the waits that hosted indexes asked for, and the latest requests."""
    from trec_rag.core.cache import cache_root
    from trec_rag.core.config_file import load_config
    from trec_rag.corpus.attempts import Ledger

    ledger = Ledger(cache_root(load_config(config, {}).execution.cache_dir))
    waits, attempts = ledger.waits().values(), ledger.latest(_ATTEMPTS_SHOWN)
    if clear:
        ledger.clear_waits()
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
