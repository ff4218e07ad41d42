"""The `trec-rag` command, and the one place where errors become messages and exit codes."""

import io
import logging
import os
import signal
import sqlite3
import sys
import threading
import traceback
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from trec_rag.cli import (
    INTERRUPTED,
    cache,
    distributed,
    evaluation,
    experiments,
    questions,
    reports,
    submissions,
    tools,
    upkeep,
)
from trec_rag.core.errors import TrecRagError
from trec_rag.core.text.escaping import printable

app = typer.Typer(
    name="trec-rag", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for module in (questions, experiments, reports, submissions, distributed, tools, upkeep):
    app.add_typer(module.app)
app.add_typer(cache.app, name="cache", rich_help_panel="Upkeep")
app.add_typer(evaluation.app, name="eval", rich_help_panel="Run an experiment")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("trec-rag"))
        raise typer.Exit


@app.callback()
def _root(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """From a long, many-sided question and a corpus to useful documents and a cited answer."""
    from trec_rag.core.config.loading import load_environment

    load_environment()


def _sanitize(text: str) -> str:
    """Remove API keys and control characters, which a library's error may contain."""
    from trec_rag.core.secrets import Scrubber

    return printable(Scrubber()(text))


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _sanitize(super().format(record))


# A library that is interrupted while it loads may raise an error of its own instead.
_interrupted = threading.Event()


def _interrupt(*_: object) -> NoReturn:
    _interrupted.set()
    raise KeyboardInterrupt


def main(*command: str, program: typer.Typer = app) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    code = invoke([*command, *sys.argv[1:]], program)
    if code == 130:
        print(INTERRUPTED, file=sys.stderr)
        # Do not wait for threads that are in a model call. Stored data is never half written.
        os._exit(code)
    sys.exit(code)


def invoke(arguments: list[str], program: typer.Typer = app) -> int:
    """Run a command, and return its exit code. --debug is accepted in any position."""
    if debug := "--debug" in arguments:
        handler = logging.StreamHandler()
        handler.setFormatter(_SanitizingFormatter(logging.BASIC_FORMAT))
        logging.basicConfig(handlers=[handler])
        logging.getLogger("trec_rag").setLevel(logging.DEBUG)
    try:
        program([word for word in arguments if word != "--debug"], prog_name=program.info.name)
    except SystemExit as done:
        return int(done.code or 0)
    except BaseException as error:
        if _interrupted.is_set():
            return 130
        if debug:
            print(_sanitize(traceback.format_exc()), end="", file=sys.stderr)
        expected = isinstance(error, TrecRagError | OSError | sqlite3.OperationalError)
        message = str(error) if expected else f"{error!r}. This is a bug; --debug shows where."
        if isinstance(error, MemoryError):
            message = "The memory ran out. Use smaller files, or a machine with more."
        print(f"Error: {_sanitize(message)}", file=sys.stderr)
        return error.exit_code if isinstance(error, TrecRagError) else 1
    return 0
