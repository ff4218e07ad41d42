"""Options that commands share, and terminal output. Users' text is never read as Rich markup."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from trec_rag.core.text.escaping import printable

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Offline = Annotated[
    bool, Option("--offline-cache-only", help="Use no network and no model; a cache miss fails.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config key.")
]
ConfigFile = Annotated[Path | None, Option("--config", help="Take settings from this config.")]

if TYPE_CHECKING:
    from trec_rag.core.records.answers import Answer
    from trec_rag.core.records.documents import Span
    from trec_rag.core.text.markup import TextLine


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from trec_rag.core.config.loading import parse_assignments

    return parse_assignments(assignments or [])


def say(text: str) -> None:
    print(printable(text))


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def show_answer(answer: "Answer") -> None:
    from trec_rag.core.records.answers import NEAREST_LABEL, TEXT_WIDTH, lines_of_text, origin

    console = Console(highlight=False)
    width = min(console.width - 2, TEXT_WIDTH) if console.is_terminal else TEXT_WIDTH
    for number, group in enumerate(answer.shown()):
        sentence = group[0].sentence
        text = printable(sentence.text)
        if sentence.kind == "heading":
            console.print(Text(f"\n{text}" if number else text, "bold"), soft_wrap=True)
        elif sentence.kind == "gap":
            console.print(Text(text, "yellow"), soft_wrap=True)
        elif sentence.kind == "layout" or (
            not sentence.is_quote and text.startswith(("|", "- ", "* "))
        ):
            citation = printable(group[0].citation)
            console.print(Text.assemble(text, " ", (citation, "cyan")), soft_wrap=True)
        else:
            for place, line in enumerate(lines_of_text(group, width)):
                _show_line(console, "  " if place else "• ", line)
        if sentence.nearest:
            nearest = printable(f"{NEAREST_LABEL}: “{sentence.nearest_text}”")
            _print_indented(console, "  ", Text(nearest, "dim"))
            console.print(Text(printable(f"  {origin(sentence.nearest)}"), "dim"), soft_wrap=True)
    if answer.sources:
        console.print(Text("\nSources", "bold"))
        show_sources(answer.sources, answer.unquoted_sources, quote_style="dim")


def show_sources(
    spans: "Iterable[Span]", quoted: "set[Span] | None" = None, quote_style: str = ""
) -> None:
    """Print each span's location, and its text if it is in `quoted` or `quoted` is None."""
    from trec_rag.core.records.answers import origin

    console = Console(highlight=False)
    for number, span in enumerate(spans, 1):
        # One line, however long, so that the path can be copied.
        console.print(
            Text.assemble((f"[{number}] ", "cyan"), printable(origin(span))), soft_wrap=True
        )
        if quoted is None or span in quoted:
            _print_indented(console, "    ", Text(printable(f"“{span.sentence}”"), quote_style))


def _show_line(console: Console, bullet: str, line: "TextLine") -> None:
    text = Text()
    if line.term:
        text.append(f"{printable(line.term)}: ", "bold")
    text.append(printable(line.text), "dim" if line.is_head else "")
    if line.citation:
        text.append(f"{' ' if line.text else ''}{printable(line.citation)}", "cyan")
    mark = bullet + printable(line.marker)
    if line.wraps:
        _print_indented(console, mark, text)
    else:
        # Code and tables are left for the terminal to wrap, so that they can be copied.
        console.print(Text.assemble(mark, text), soft_wrap=True)


def _print_indented(console: Console, mark: str, text: Text) -> None:
    if not console.is_terminal:
        console.print(Text.assemble(mark, text), soft_wrap=True)
        return
    grid = Table.grid()
    grid.add_column(width=len(mark))
    grid.add_column(max_width=100, overflow="fold")
    grid.add_row(Text(mark), text)
    console.print(grid)
