"""Runs and qrels: rows of one-word cells, as programs write them or spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.files import read_lines
from trec_rag.core.tables import HEADER_WITHIN, name_skipped

NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_YEAR = re.compile(r"(19|20)\d\d")
_SPACED_HEADER = re.compile(r"[^\d,;]+([,;][^\d,;]*){2,}")
_FAILED_FORMULA = re.compile(r"#(N/A\b|[A-Z/0]+[!?])")


def word_rows(
    path: Path, is_header: Callable[[list[str]], object], comments: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row below any title, headers included. Comment lines are added to `comments`."""
    commented: list[tuple[int, str]] = []
    rows = _uncommented(path, commented)
    head = list(islice(rows, HEADER_WITHIN))
    start = _title_rows(head, is_header)
    yield from (row for row in chain(head[start:], rows) if row[1])
    comments += [text for _, text in commented]
    name_skipped(path, "as a title", [(number, " ".join(cells)) for number, cells in head[:start]])
    name_skipped(path, "as a comment", commented)


def _title_rows(head: list[tuple[int, list[str]]], is_header: Callable[[list[str]], object]) -> int:
    """A title ends at a header or an empty row. What may be a damaged row is no title."""
    title = 0
    for index, (_, cells) in enumerate(head):
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        if is_header(cells):
            return index
        if numbers > 1 or (numbers and not any(map(_YEAR.fullmatch, cells))):
            break
        if not cells:
            title = index
    return title


def _uncommented(path: Path, comments: list[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_lines(path), 1):
        # Files that were joined end to end keep their byte order marks.
        text = line.lstrip("\ufeff").strip()
        if text.startswith("#"):
            if _FAILED_FORMULA.match(text):
                raise Unreadable(
                    "a spreadsheet's error in place of an id", f"{path}, line {number}"
                )
            comments.append((number, text))
        elif len(text) > limits.RUN_ROW_CHARACTERS:
            raise Unreadable(
                f"over {limits.RUN_ROW_CHARACTERS:,} characters", f"{path}, line {number}"
            )
        else:
            yield number, _cells(text)


def _cells(text: str) -> list[str]:
    """Whitespace parts the columns, unless a spreadsheet saved them with commas or semicolons."""
    cells = text.split()
    if len(cells) < 3 or cells[0].endswith((",", ";")) or _SPACED_HEADER.fullmatch(text):
        separator = max(";,", key=text.count)
        found = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        cells = list(filter(None, map(str.strip, found)))
    # Where Q0 goes unquoted, a quote mark is part of an id.
    if '"' not in text or "Q0" in cells:
        return cells
    return [cell[1:-1] if cell[0] == cell[-1] == '"' else cell for cell in cells]
