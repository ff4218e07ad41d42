"""What every evaluation gives."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import JsonValue

from trec_rag.core.documents import Record
from trec_rag.core.hashing import file_sha256

Scores = dict[str, float | None]


class Input(Record):
    path: str
    sha256: str


class Receipt(Record):
    """Who judged, and what became of each judgment that was needed."""

    judge: str
    # A judge that also repaired the answers flatters them. None where that is not known.
    judge_repaired_answers: bool | None = None
    completed: int = 0
    reused: int = 0
    missing: int = 0
    failed: int = 0
    cost_usd: float = 0.0

    def __str__(self) -> str:
        states = {
            "made": self.completed,
            "reused": self.reused,
            "missing": self.missing,
            "failed": self.failed,
        }
        counts = [f"{count:,} {state}" for state, count in states.items()]
        counts += [f"${self.cost_usd:.4f}"] * (self.cost_usd > 0)
        repaired = {
            True: " It also repaired these answers, so it flatters them.",
            False: " It did not repair these answers.",
            None: "",
        }
        return f"Judge: {self.judge} ({', '.join(counts)}).{repaired[self.judge_repaired_answers]}"


class Evaluation(Record):
    version: Literal[1] = 1
    # The command that made it. Scores of different kinds are never blended.
    kind: str
    # False if a judgment is missing or failed.
    complete: bool = True
    metrics: Scores
    topics: dict[str, Scores]
    # Why a metric is null.
    unavailable: dict[str, str] = {}
    inputs: dict[str, Input]
    receipt: Receipt | None = None
    notes: tuple[str, ...] = ()
    details: dict[str, JsonValue] = {}

    def mean_label(self) -> str:
        return f"mean of {len(self.topics):,} topics"

    def rows(self) -> list[list[str]]:
        """The table that is shown, with its head first."""
        rows = [
            [name, shown(value), self.unavailable.get(name, "")]
            for name, value in self.metrics.items()
        ]
        return [["metric", self.mean_label(), ""], *rows]

    def remarks(self) -> list[str]:
        partial = ["INCOMPLETE: some judgments are missing or failed."] * (not self.complete)
        return [*partial, *([str(self.receipt)] if self.receipt else []), *self.notes]

    def __str__(self) -> str:
        return "\n".join([table(self.rows()), *self.remarks()])

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self.rows())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{body}</table>" + "".join(
            f"<p>{escape(each)}</p>" for each in self.remarks()
        )


def inputs_of(**paths: Path | None) -> dict[str, Input]:
    return {
        role: Input(path=str(path), sha256=file_sha256(path))
        for role, path in paths.items()
        if path
    }


def means(topics: Mapping[str, Mapping[str, float | None]], names: Sequence[str]) -> Scores:
    """Over the topics that have a value. A topic that should count as 0 must hold a 0."""
    values = {
        name: [v for scores in topics.values() if (v := scores.get(name)) is not None]
        for name in names
    }
    return {name: fmean(known) if known else None for name, known in values.items()}


def shown(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:.4f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
