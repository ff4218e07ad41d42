"""The result of an evaluation, and saving it beside the experiment that it scores."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import JsonValue, ValidationError

from trec_rag.core.errors import counted
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import write_atomically
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.experiment.folder import ANSWERS_MANIFEST, RETRIEVAL_MANIFEST, read_manifest

Scores = dict[str, float | None]

# For each kind that is saved: the input that it scores, and the manifest that seals that file.
SCORED_INPUTS = {
    "run": ("run", RETRIEVAL_MANIFEST),
    "coverage": ("handoff", RETRIEVAL_MANIFEST),
    "nuggets": ("answers", ANSWERS_MANIFEST),
    "rubrics": ("answers", ANSWERS_MANIFEST),
    "support": ("answers", ANSWERS_MANIFEST),
}


class Input(Record):
    path: str
    sha256: str


class JudgeUsage(Record):
    """Who judged, and what became of each judgment that was needed."""

    judge: str
    # A judge that also repaired the answers overrates them. None if that is not known.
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
        if self.cost_usd > 0:
            counts.append(f"${self.cost_usd:.4f}")
        repaired = {
            True: " It also repaired these answers, so it flatters them.",
            False: " It did not repair these answers.",
            None: "",
        }
        return f"Judge: {self.judge} ({', '.join(counts)}).{repaired[self.judge_repaired_answers]}"


class Evaluation(Record):
    """The mean scores in `metrics`, and each topic's scores in `topics`. It prints as a table."""

    version: Literal[1] = 1
    # The command that made this result. Scores of different kinds are never combined.
    kind: str
    # False if a judgment is missing or failed.
    complete: bool = True
    metrics: Scores
    topics: dict[str, Scores]
    # Why a metric is null.
    unavailable: dict[str, str] = {}
    inputs: dict[str, Input]
    receipt: JudgeUsage | None = None
    notes: tuple[str, ...] = ()
    details: dict[str, JsonValue] = {}

    @property
    def judge(self) -> str:
        return self.receipt.judge if self.receipt else ""

    def with_note(self, note: str) -> Self:
        return self.model_copy(update={"notes": (*self.notes, note)})

    def mean_label(self) -> str:
        return f"mean of {counted(len(self.topics), 'topic')}"

    def rows(self) -> list[list[str]]:
        """The table that is shown, with its header row first."""
        rows = [
            [name, shown(value), self.unavailable.get(name, "")]
            for name, value in self.metrics.items()
        ]
        return [["metric", self.mean_label(), ""], *rows]

    def remarks(self) -> list[str]:
        lines = [] if self.complete else ["INCOMPLETE: some judgments are missing or failed."]
        if self.receipt:
            lines.append(str(self.receipt))
        return [*lines, *self.notes]

    def __str__(self) -> str:
        rows = self.rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(table + self.remarks())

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
    """Average each metric over the topics that have a value. None is skipped, not counted as 0."""
    values = {
        name: [v for scores in topics.values() if (v := scores.get(name)) is not None]
        for name in names
    }
    return {name: fmean(known) if known else None for name, known in values.items()}


def shown(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:.4f}"


class SavedScores(Evaluation, extra="allow"):
    """An evaluation of any kind, as read from its saved file."""


def save(evaluation: Evaluation, replace_other_judge: bool = True) -> Path | None:
    """Save the scores of an experiment's sealed file beside it. Return the path, or None.

    An incomplete result never replaces a complete one.
    """
    folder = Path(evaluation.inputs[SCORED_INPUTS[evaluation.kind][0]].path).parent
    if not _scores_sealed_file(evaluation, folder):
        return None
    if (earlier := read_saved(folder, evaluation.kind)) and earlier.complete:
        other_judge = evaluation.receipt and evaluation.judge != earlier.judge
        if not evaluation.complete or (other_judge and not replace_other_judge):
            return None
    path = saved_path(folder, evaluation.kind)
    write_atomically(path, evaluation.model_dump_json(indent=1))
    return path


def saved_path(folder: Path, kind: str) -> Path:
    return folder / "evaluation" / f"{kind}.json"


def read_saved(folder: Path, kind: str) -> SavedScores | None:
    """Read the saved scores, or return None unless they are for the currently sealed file."""
    saved = _read(folder, kind)
    return saved if saved and _scores_sealed_file(saved, folder) else None


def drop_stale(folder: Path) -> None:
    """Delete the scores of files that have been replaced, which would pass for the new files'."""
    for kind in SCORED_INPUTS:
        if (saved := _read(folder, kind)) and not _scores_sealed_file(saved, folder):
            saved_path(folder, kind).unlink()


def _read(folder: Path, kind: str) -> SavedScores | None:
    try:
        saved = SavedScores.model_validate_json(saved_path(folder, kind).read_bytes())
    except (OSError, ValidationError):
        return None
    return saved if saved.kind == kind else None


def _scores_sealed_file(evaluation: Evaluation, folder: Path) -> bool:
    role, name = SCORED_INPUTS[evaluation.kind]
    scored, manifest = evaluation.inputs.get(role), read_manifest(folder / name)
    return bool(scored and manifest and manifest.files.get(Path(scored.path).name) == scored.sha256)
