"""A run to be scored, and the judgments, metrics and topics that it is scored against."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from trec_rag.core.config.schema import EvaluationConfig
from trec_rag.core.errors import InputError, counted, listing
from trec_rag.core.formats.runs import RunRow, read_run
from trec_rag.core.storage.hashing import file_sha256, has_digest
from trec_rag.evaluation.formats.qrels import Qrels, read_qrels
from trec_rag.evaluation.result import Input, inputs_of
from trec_rag.evaluation.retrieval.measures import (
    Metric,
    WeightedNugget,
    parse_metric,
    read_weighted_nuggets,
)
from trec_rag.evaluation.topics import as_list, scored_topics, subset_note
from trec_rag.experiment.folder import (
    RETRIEVAL_MANIFEST,
    RUN_FILE,
    ExperimentFolder,
    names_experiment,
    seal_of,
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    name: str
    # Each topic's document ids in trec_eval's order. An experiment's topic may have none.
    rankings: dict[str, list[str]]
    notes: tuple[str, ...]
    # The `evaluation` block, where the run was given as a config.
    config: EvaluationConfig | None = None
    # If true, `rankings` has every topic that was run. A plain run file omits those with no hits.
    is_experiment: bool = False


def open_run(source: str | Path) -> FinishedRun:
    """Open a run, given its file, an experiment's output folder or an experiment's config."""
    if not names_experiment(Path(source)):
        return _read_file(Path(source))
    folder = ExperimentFolder.find(Path(source))
    manifest, path = folder.manifest(RETRIEVAL_MANIFEST), folder.path / RUN_FILE
    if not manifest:
        raise InputError(
            f"{folder.path} is not a finished experiment: it has no readable {RETRIEVAL_MANIFEST}. "
            "Run the experiment, or give a run file."
        )
    if not has_digest(path, manifest.files.get(RUN_FILE)):
        raise InputError(
            f"{path} is missing, or is not the file that {RETRIEVAL_MANIFEST} sealed. Run the "
            "experiment again with --overwrite, or name the file to score it as it stands."
        )
    config = folder.config.evaluation if folder.config else None
    return replace(_read_file(path), name=folder.path.resolve().name, config=config)


def _read_file(path: Path) -> FinishedRun:
    topics: dict[str, dict[str, RunRow]] = {}
    for row in read_run(path):
        first = topics.setdefault(row.topic_id, {}).setdefault(row.document_id, row)
        if first is not row:
            raise InputError(
                f"{path}, line {row.line}: topic {row.topic_id} already has {row.document_id} "
                f"on line {first.line}. Keep one, as trec_eval demands."
            )
    ordered = {topic: _in_trec_eval_order(list(rows.values())) for topic, rows in topics.items()}
    run_ids = {row.run_id for rows in ordered.values() for row in rows}
    notes = _rank_order_notes(ordered)
    if len(run_ids) > 1:
        notes.append(f"Several run ids are scored as one run: {listing(sorted(run_ids))}.")
    name = run_ids.pop() if len(run_ids) == 1 else ""
    rankings = {topic: [row.document_id for row in rows] for topic, rows in ordered.items()}
    if seal := seal_of(path, RETRIEVAL_MANIFEST):
        rankings = {topic: rankings.get(topic, []) for topic in seal.topics}
        if seal.provisional:
            notes.append("The run is provisional: an outage forced a fallback.")
    return FinishedRun(path, name or path.stem, rankings, tuple(notes), is_experiment=bool(seal))


def _in_trec_eval_order(rows: Sequence[RunRow]) -> list[RunRow]:
    """Sort by score as a 32-bit float, and then by document id, both descending."""
    with np.errstate(over="ignore"):
        scores = np.array([row.score for row in rows]).astype(np.float32).tolist()
    pairs = sorted(zip(scores, rows, strict=True), key=lambda pair: (pair[0], pair[1].document_id))
    return [row for _, row in reversed(pairs)]


def _rank_order_notes(ordered: dict[str, list[RunRow]]) -> list[str]:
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
    return topic_notes(causes)


def topic_notes(topics_by_remark: Mapping[str, Sequence[str]]) -> list[str]:
    """Make a note of each remark that applies to any topic, listing those topics."""
    return [
        f"{remark} ({counted(len(ids), 'topic')}): {listing(ids, most=12)}."
        for remark, ids in topics_by_remark.items()
        if ids
    ]


@dataclass(frozen=True)
class EvaluationSettings:
    """What one or more runs are scored against."""

    qrels: Qrels
    topics: list[str]
    metrics: list[Metric]
    threshold: int
    # Each topic's nuggets, or None if there are no nugget qrels.
    nuggets: dict[str, list[WeightedNugget]] | None
    inputs: dict[str, Input]

    def notes(self) -> list[str]:
        notes = [f"Relevant means grade {self.threshold} or more."]
        notes += subset_note(self.topics, self.qrels.grades, "the qrels")
        if self.qrels.model_made:
            notes.append("The qrels are model-made: a model, not a person, gave grades in them.")
        if self.nuggets is not None and "nuggets" not in self.inputs:
            notes.append("In gain every nugget weighs the same; --nuggets gives vital and okay.")
        return notes


def evaluation_settings(
    runs: Sequence[FinishedRun],
    *,
    qrels: str | Path | None,
    metrics: Sequence[str],
    default_metrics: Sequence[str],
    relevance_threshold: int | None,
    nugget_qrels: str | Path | None,
    nuggets: str | Path | None,
    topics: Sequence[str],
    model_made: bool,
) -> EvaluationSettings:
    """Settings that the caller omits come from the runs' configs, which must agree on them."""
    configs = [run.config for run in runs if run.config]

    def file(key: str, given: str | Path | None) -> Path | None:
        named = [getattr(config, key) for config in configs]
        return Path(given) if given else _common_value(key, named, _content_hash)

    names = as_list(metrics) or [name for config in configs for name in config.metrics]
    parsed = list(dict.fromkeys(map(parse_metric, names or default_metrics)))
    if not (qrels := file("qrels", qrels)):
        raise InputError("No qrels. Pass --qrels, or give a config that sets evaluation.qrels.")
    nugget_qrels = file("nugget_qrels", nugget_qrels)
    nuggets = file("nuggets", nuggets) if nugget_qrels else None
    if relevance_threshold is None:
        thresholds = [config.relevance_threshold for config in configs]
        relevance_threshold = _common_value("relevance_threshold", thresholds, str)
    if relevance_threshold is not None and not 1 <= relevance_threshold < 1000:
        raise InputError(f"The relevance threshold is {relevance_threshold}; give 1 to 999.")
    judged = read_qrels(qrels)
    experiments = {run.path: run.rankings for run in runs if run.is_experiment}
    return EvaluationSettings(
        qrels=judged._replace(model_made=model_made or judged.model_made),
        topics=scored_topics(judged.grades, topics, qrels, experiments),
        metrics=parsed,
        threshold=relevance_threshold or judged.default_threshold,
        nuggets=read_weighted_nuggets(nugget_qrels, nuggets) if nugget_qrels else None,
        inputs=inputs_of(qrels=qrels, nugget_qrels=nugget_qrels, nuggets=nuggets),
    )


def _content_hash(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the config's evaluation block.")
    return file_sha256(path)


def _common_value(
    key: str, values: Sequence[_T | None], identity: Callable[[_T], str]
) -> _T | None:
    distinct = {identity(value): value for value in values if value is not None}
    if len(distinct) > 1:
        raise InputError(
            f"The experiments differ in evaluation.{key}: {listing(map(str, distinct.values()))}. "
            f"Pass --{key.replace('_', '-')} to score them all alike."
        )
    return next(iter(distinct.values()), None)
