"""A run to be scored: a file, or the sealed file of a finished experiment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from trec_rag.core.config_blocks import Evaluation as Settings
from trec_rag.core.config_file import load_config
from trec_rag.core.errors import InputError, listing
from trec_rag.core.hashing import has_digest
from trec_rag.core.publish import RETRIEVAL_MANIFEST, read_manifest, seal_of
from trec_rag.core.runs import RunRow, read_run
from trec_rag.submission.files import RUN_FILE


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    name: str
    # Documents in trec_eval's order. An experiment's topic may have none.
    rankings: dict[str, list[str]]
    notes: tuple[str, ...]
    # The `evaluation` block, where the run was given as a config.
    settings: Settings | None = None
    # Then `rankings` has every topic that was run. A plain file cannot say which those were.
    is_experiment: bool = False


def open_run(source: str | Path) -> FinishedRun:
    """From a run file, an experiment's output folder, or its config."""
    path = Path(source)
    if path.is_dir():
        return _experiment(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        config = load_config(path)
        return replace(_experiment(config.output_dir), settings=config.evaluation)
    return _file(path)


def _experiment(folder: Path) -> FinishedRun:
    manifest, path = read_manifest(folder / RETRIEVAL_MANIFEST), folder / RUN_FILE
    if not manifest:
        raise InputError(
            f"{folder} is not a finished experiment: it has no readable {RETRIEVAL_MANIFEST}. "
            "Run the experiment, or give a run file."
        )
    if not has_digest(path, manifest.files.get(RUN_FILE)):
        raise InputError(
            f"{path} is missing, or is not the file that {RETRIEVAL_MANIFEST} sealed. Run the "
            "experiment again with --overwrite, or name the file to score it as it stands."
        )
    return replace(_file(path), name=folder.resolve().name)


def _file(path: Path) -> FinishedRun:
    topics: dict[str, dict[str, RunRow]] = {}
    for row in read_run(path):
        first = topics.setdefault(row.topic_id, {}).setdefault(row.document_id, row)
        if first is not row:
            raise InputError(
                f"{path}, line {row.line}: topic {row.topic_id} already has {row.document_id} "
                f"on line {first.line}. Keep one, as trec_eval demands."
            )
    ordered = {topic: _as_trec_eval_orders(list(rows.values())) for topic, rows in topics.items()}
    run_ids = {row.run_id for rows in ordered.values() for row in rows}
    notes = _disagreements(ordered)
    if len(run_ids) > 1:
        notes.append(f"Several run ids are scored as one run: {listing(sorted(run_ids))}.")
    name = run_ids.pop() if len(run_ids) == 1 else ""
    rankings = {topic: [row.document_id for row in rows] for topic, rows in ordered.items()}
    if seal := seal_of(path, RETRIEVAL_MANIFEST):
        rankings = {topic: rankings.get(topic, []) for topic in seal.topics}
        if seal.provisional:
            notes.append("The run is provisional: an outage forced a fallback.")
    return FinishedRun(path, name or path.stem, rankings, tuple(notes), is_experiment=bool(seal))


def _as_trec_eval_orders(rows: Sequence[RunRow]) -> list[RunRow]:
    """By score as a 32-bit float, and then by document id, both descending."""
    with np.errstate(over="ignore"):
        scores = np.array([row.score for row in rows]).astype(np.float32).tolist()
    pairs = sorted(zip(scores, rows, strict=True), key=lambda pair: (pair[0], pair[1].document_id))
    return [row for _, row in reversed(pairs)]


def _disagreements(ordered: dict[str, list[RunRow]]) -> list[str]:
    contradicted, tied = [], []
    for topic, rows in ordered.items():
        by_rank = sorted(rows, key=lambda row: (row.rank, -row.score))
        if any(above.score < below.score for above, below in pairwise(by_rank)):
            contradicted.append(topic)
        elif any(above.rank > below.rank for above, below in pairwise(rows)):
            tied.append(topic)
    causes = {
        "Ranks and scores disagree, and scores decide as in trec_eval": contradicted,
        "Tied scores undo the ranks, as trec_eval puts the higher document id first": tied,
    }
    return [topics_note(cause, topics) for cause, topics in causes.items() if topics]


def topics_note(what: str, topics: Sequence[str]) -> str:
    return f"{what} ({len(topics):,} topic{'s' * (len(topics) != 1)}): {listing(topics, most=12)}."
