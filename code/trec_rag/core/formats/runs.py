"""Reading TREC run files, and the columns that qrels files share with them."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.tables import HEADER_WITHIN, name_skipped
from trec_rag.core.storage.files import read_lines

NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_YEAR = re.compile(r"(19|20)\d\d")
_SPACED_HEADER = re.compile(r"[^\d,;]+([,;][^\d,;]*){2,}")
_FAILED_FORMULA = re.compile(r"#(N/A\b|[A-Z/0]+[!?])")

_HEADER = re.compile(r"(q|topic|narrative)\D* \S+ \D+ rank (score|sim)\D*", re.IGNORECASE)
# '1,200' may be a thousand and more, so it is refused.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")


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


class RunRow(NamedTuple):
    line: int
    topic_id: str
    document_id: str
    rank: int
    score: float
    run_id: str


def read_run(path: Path) -> Iterator[RunRow]:
    """The rows as they stand. The run id may be missing."""
    for number, cells in word_rows(path, _is_header, []):
        try:
            topic, _, document, rank, score, *run_id = cells
            # A space in an id or a score has pushed a number into the run id.
            if len(run_id) > 1 and NUMBER.fullmatch(run_id[0]):
                raise ValueError
            row = RunRow(
                number, topic, document, int(_finite(rank)), _finite(score), " ".join(run_id)
            )
        except ValueError:
            if _is_header(cells):
                continue
            raise Unreadable(
                "expected 'topic Q0 docid rank score run_id', with a finite rank and score; "
                f"found {' '.join(cells)[:80]!r}",
                f"{path}, line {number}",
            ) from None
        yield row


def rankings(rows: Iterable[RunRow]) -> dict[str, dict[str, float]]:
    """Each topic's scores, best first. Rank breaks ties; a repeated document keeps its best."""
    topics: dict[str, dict[str, float]] = {}
    for row in sorted(rows, key=lambda row: (row.topic_id, -row.score, row.rank)):
        topics.setdefault(row.topic_id, {}).setdefault(row.document_id, row.score)
    return topics


def _is_header(cells: list[str]) -> bool:
    return bool(_HEADER.fullmatch(" ".join(cells)))


def _finite(text: str) -> float:
    if "," in text and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
