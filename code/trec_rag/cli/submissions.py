"""Commands for the files that go to the track: validate and ledger."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Json
from trec_rag.core.errors import InputError, counted

if TYPE_CHECKING:
    from trec_rag.submission.ledger import Entry

app = Typer()
PANEL = "Submissions"
ledger_app = Typer()
app.add_typer(ledger_app, name="ledger", rich_help_panel=PANEL)

_DEFAULT_LEDGER = Path("submission-ledger.json")
LedgerFile = Annotated[
    Path | None, Option("--ledger", help="The ledger's file.", show_default=str(_DEFAULT_LEDGER))
]


@app.command(rich_help_panel=PANEL)
def validate(
    file: Annotated[Path, Argument(help="A run or an answers file.")],
    topics: Annotated[Path, Option(help="The topics that it must cover.")],
    any_docid: Annotated[bool, Option("--any-docid", help="Allow ids of any corpus.")] = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    json: Json = False,
) -> None:
    """Check a run or an answers file against the track's rules."""
    from trec_rag.core.formats.topics import read_topics
    from trec_rag.submission import validation

    if file.is_dir():
        raise InputError(f"{file} is a folder. Name its r_output or its rag_output file.")
    verdict = validation.validate(file, read_topics(topics), any_docid)
    valid = verdict.passes(strict)
    if json:
        faults = [fault._asdict() for fault in verdict.faults]
        print(dumps({"file": str(file), "kind": verdict.kind, "valid": valid, "faults": faults}))
    else:
        for line, severity, message in verdict.faults:
            display.say(f"{file}{f':{line}' if line else ''}: {severity}: {message}")
        errors, warnings = verdict.number_of("error"), verdict.number_of("warning")
        display.say(
            f"{file}: {'valid' if valid else 'invalid'} {verdict.kind or 'file'}, "
            f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
        )
    raise Exit(0 if valid else 1)


@ledger_app.callback(invoke_without_command=True)
def list_entries(context: Context, ledger: LedgerFile = None) -> None:
    """Record and recheck the SHA-256 of submitted files. Alone, list them."""
    from trec_rag.submission.ledger import read_entries

    # --ledger may come before or after the subcommand.
    context.obj = ledger or _DEFAULT_LEDGER
    if context.invoked_subcommand:
        return
    if ledger or _DEFAULT_LEDGER.exists():
        _show(read_entries(context.obj))
    else:
        display.warn(["Nothing is recorded here. Start with: trec-rag ledger record FILE"])


@ledger_app.command()
def record(
    context: Context,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="What was submitted.")],
    note: Annotated[str, Option(help="Kept with each entry.")] = "",
    ledger: LedgerFile = None,
) -> None:
    """Add each file's path, SHA-256 and run id, with the time."""
    from trec_rag.submission.ledger import record

    _show(record(ledger or context.obj, files, note))


@ledger_app.command()
def check(context: Context, ledger: LedgerFile = None) -> None:
    """Say whether each file is still as it was last recorded."""
    from trec_rag.submission.ledger import check

    states = check(ledger or context.obj)
    for path, state in states.items():
        display.say(f"{state:9}  {path}")
    raise Exit(0 if all(state == "unchanged" for state in states.values()) else 1)


def _show(entries: "list[Entry]") -> None:
    for entry in entries:
        cells = [f"{entry.time:%Y-%m-%dT%H:%M:%SZ}", entry.sha256, entry.run_id or "-", entry.path]
        display.say("  ".join([*cells, entry.note]).rstrip())
