"""The track's rules for a run file."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from ctypes import c_float
from dataclasses import dataclass, field

from trec_rag.submission.faults import Fault, Line, coverage_faults, docid_faults, run_id_faults

COLUMNS = ("topic", "Q0", "docid", "rank", "score", "run_id")
# Python reads more than evaluators do, such as '1_000' and the digits of other scripts.
_RANK = re.compile(r"\d{1,18}", re.ASCII)
_SCORE = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def columns(text: str) -> list[str]:
    return re.findall(r"\S+", text, re.ASCII)


def run_faults(
    lines: Iterable[Line], topic_ids: Collection[str], any_docid: bool
) -> Iterator[Fault]:
    rankings: dict[str, _Ranking] = defaultdict(_Ranking)
    topic_lines: dict[str, int] = {}
    run_id_lines: dict[str, int] = {}
    for line, text in lines:
        cells = columns(text)
        ranking = rankings[cells[0]]
        ranking.length += 1
        if len(cells) != len(COLUMNS):
            yield Fault(line, "error", f"expected '{' '.join(COLUMNS)}', not {len(cells)} columns")
            continue
        topic, q0, docid, rank, score, run_id = cells
        topic_lines.setdefault(topic, line)
        run_id_lines.setdefault(run_id, line)
        if q0 != "Q0":
            yield Fault(line, "error", f"the second column is {q0!r}, not 'Q0'")
        yield from docid_faults(line, docid, any_docid)
        if (first := ranking.docid_lines.setdefault(docid, line)) != line:
            yield Fault(line, "error", f"{docid!r} is already ranked on line {first}")
        yield from ranking.add_rank(line, rank)
        yield from ranking.add_score(line, score)
    # The track states its limit on the length for answers only.
    yield from run_id_faults(run_id_lines, too_long="warning")
    yield from coverage_faults(topic_lines, topic_ids)


@dataclass
class _Ranking:
    """One topic's lines so far."""

    length: int = 0
    last_rank: int = 0
    last_score: float | None = None
    docid_lines: dict[str, int] = field(default_factory=dict)

    def add_rank(self, line: int, text: str) -> Iterator[Fault]:
        rank = int(text) if _RANK.fullmatch(text) else None
        # Counting on from a wrong rank is no new fault, so one gap is reported once.
        if rank not in (self.length, self.last_rank + 1):
            due = self.last_rank + 1
            yield Fault(line, "error", f"the rank is {text!r}, not {due}; ranks count up from 1")
        self.last_rank = self.last_rank + 1 if rank is None else rank

    def add_score(self, line: int, text: str) -> Iterator[Fault]:
        if not _SCORE.fullmatch(text) or not math.isfinite(score := float(text)):
            yield Fault(line, "error", f"the score {text!r} is not a finite number")
            return
        last, self.last_score = self.last_score, score
        if last is None:
            return
        if score > last:
            yield Fault(line, "error", f"the score rises from {last} to {text}")
        elif c_float(score).value == c_float(last).value:
            tie = "ties with the one before" + " as float32" * (score != last)
            yield Fault(line, "warning", f"the score {text} {tie}; trec_eval orders ties by id")
