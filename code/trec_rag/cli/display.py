"""Results on a terminal. Users' text is printed as text, never as markup."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trec_rag.core.terminal import printable

if TYPE_CHECKING:
    from trec_rag.core.answers import Answer
    from trec_rag.core.documents import Span


def say(text: str) -> None:
    print(printable(text))


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def show_answer(answer: "Answer") -> None:
    console = Console(highlight=False)
    for number, (kind, said, marks) in enumerate(answer.lines()):
        text = printable(said)
        if kind == "heading":
            console.print(Text("\n" * (number > 0) + text, "bold"), soft_wrap=True)
        elif kind == "gap":
            console.print(Text(text, "yellow"), soft_wrap=True)
        elif kind == "layout" or text.startswith(("|", "- ", "* ")):
            console.print(Text.assemble(text, " ", (marks, "cyan")), soft_wrap=True)
        else:
            _hang(console, "•", Text.assemble(text, " ", (marks, "cyan")))
    if answer.sources:
        console.print(Text("\nSources", "bold"))
        show_sources(answer.sources, quote_style="dim")


def show_sources(spans: "Iterable[Span]", quote_style: str = "") -> None:
    from trec_rag.core.answers import origin

    console = Console(highlight=False)
    for number, span in enumerate(spans, 1):
        # One line, however long, so that the path can be copied.
        console.print(
            Text.assemble((f"[{number}] ", "cyan"), printable(origin(span))), soft_wrap=True
        )
        _hang(console, "   ", Text(printable(f"“{span.sentence}”"), quote_style))


def _hang(console: Console, mark: str, text: Text) -> None:
    if not console.is_terminal:
        console.print(Text.assemble(mark, " ", text), soft_wrap=True)
        return
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(max_width=100, overflow="fold")
    grid.add_row(mark, text)
    console.print(grid)
