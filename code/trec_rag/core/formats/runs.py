"""Reading and writing TREC run files."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.sniffing import NUMBER
from trec_rag.core.formats.tables import word_rows

_HEADER = re.compile(r"(q|topic|narrative)\D* \S+ \D+ rank (score|sim)\D*", re.IGNORECASE)
# '1,200' is refused, since its comma may separate thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")


class RunRow(NamedTuple):
    line: int
    topic_id: str
    document_id: str
    rank: int
    score: float
    run_id: str


def read_run(path: Path) -> Iterator[RunRow]:
    """The rows in file order. The run id may be missing."""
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


def run_lines(topic_id: str, ids: Sequence[str], run_id: str, separator: str = "\t") -> list[str]:
    """Scores are whole numbers, which fall strictly even as float32, so no evaluator reorders."""
    return [
        separator.join([topic_id, "Q0", id, str(rank), str(len(ids) - rank + 1), run_id]) + "\n"
        for rank, id in enumerate(ids, 1)
    ]


def escape_id(id: str, marks: str = r"\s") -> str:
    """Percent-encoded, so that it is one word of a run file."""
    return re.sub(marks, lambda found: quote(found[0]), id)


def _is_header(cells: list[str]) -> bool:
    return bool(_HEADER.fullmatch(" ".join(cells)))


def _finite(text: str) -> float:
    if "," in text and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
