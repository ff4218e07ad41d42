"""Reading TREC run files. Whether a run obeys the track's rules is not judged here."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.errors import Unreadable
from trec_rag.core.files import read_lines


class RunRow(NamedTuple):
    line: int
    topic_id: str
    document_id: str
    rank: int
    score: float
    run_id: str


def read_run(path: Path) -> Iterator[RunRow]:
    """The rows as they stand. Any whitespace parts the columns, and the run id may be missing."""
    for number, line in enumerate(read_lines(path), 1):
        # Files that were joined end to end keep their byte order marks.
        cells = line.lstrip("\ufeff").split()
        if not cells or cells[0] == "#":
            continue
        try:
            topic, _, document, rank, score, *run_id = cells
            row = RunRow(
                number, topic, document, int(_finite(rank)), _finite(score), " ".join(run_id)
            )
        except ValueError:
            raise Unreadable(
                "expected 'topic Q0 docid rank score run_id', with a finite rank and score",
                f"{path}, line {number}",
            ) from None
        yield row


def rankings(rows: Iterable[RunRow]) -> dict[str, dict[str, float]]:
    """Each topic's scores, best first. Rank breaks ties; a repeated document keeps its best."""
    topics: dict[str, dict[str, float]] = {}
    for row in sorted(rows, key=lambda row: (row.topic_id, -row.score, row.rank)):
        topics.setdefault(row.topic_id, {}).setdefault(row.document_id, row.score)
    return topics


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
