"""The retrieval metrics: their names, and each topic's score as trec_eval defines it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.errors import InputError, listing, suggest
from trec_rag.evaluation.formats.nuggets import read_nuggets
from trec_rag.evaluation.formats.qrels import read_nugget_qrels

_VITAL_WEIGHT, _OKAY_WEIGHT = 1.0, 0.5

Rankings = Mapping[str, Sequence[str]]
Grades = Mapping[str, Mapping[str, int]]

_NAMES = {
    name.lower(): name
    for name in "ndcg precision recall map mrr hit_rate judged set_P set_recall relevant_count "
    "graded_recall ideal_dcg_coverage effort gain".split()
}


class WeightedNugget(NamedTuple):
    id: str
    weight: float
    documents: set[str]


def read_weighted_nuggets(
    nugget_qrels: Path, nuggets: Path | None
) -> dict[str, list[WeightedNugget]]:
    """Read each topic's nuggets. A nugget that no document supports still counts in the total."""
    supporters = read_nugget_qrels(nugget_qrels)
    if not nuggets:
        return {
            t: [WeightedNugget(id, 1, ids) for id, ids in each.items()]
            for t, each in supporters.items()
        }
    listed = read_nuggets(nuggets)
    for topic, judged in supporters.items():
        if unknown := judged.keys() - {nugget.id for nugget in listed.get(topic, [])}:
            raise InputError(
                f"{nugget_qrels} names nuggets of topic {topic} that {nuggets} lacks: "
                f"{listing(sorted(unknown))}. Give the nuggets that were judged."
            )
    return {
        topic: [
            WeightedNugget(
                nugget.id,
                _VITAL_WEIGHT if nugget.vital else _OKAY_WEIGHT,
                supporters.get(topic, {}).get(nugget.id, set()),
            )
            for nugget in each
        ]
        for topic, each in listed.items()
        if each
    }


def gain(documents: Sequence[str], nuggets: Sequence[WeightedNugget]) -> float:
    found = sum(each.weight for each in nuggets if not each.documents.isdisjoint(documents))
    return found / sum(each.weight for each in nuggets)


class Metric(NamedTuple):
    name: str
    # The rank cutoff, or None for the whole ranking.
    depth: int | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.depth}" if self.depth else self.name

    @property
    def judged_rate(self) -> "Metric":
        """The metric that gives the share of judged documents at this metric's depth."""
        return Metric("judged", self.depth)


def parse_metric(text: str) -> Metric:
    name, at, depth = text.strip().lower().partition("@")
    if name not in _NAMES:
        raise InputError(f"Unknown metric '{text}'. {suggest(name, _NAMES.values())}")
    if at and not re.fullmatch("[1-9][0-9]{0,8}", depth):
        raise InputError(f"Metric '{text}': the depth is a whole number from 1, as in ndcg@10.")
    return Metric(_NAMES[name], int(depth) if at else None)


def topic_scores(
    metric: Metric, rankings: Rankings, grades: Grades, threshold: int
) -> dict[str, float]:
    """Score each topic of `grades`. This does not handle `gain`, which needs nugget qrels."""
    return {
        topic: _score(metric, rankings.get(topic, [])[: metric.depth], own, threshold)
        for topic, own in grades.items()
    }


def _score(metric: Metric, top: Sequence[str], grades: Mapping[str, int], threshold: int) -> float:
    # A negative grade counts as judged and not relevant.
    gains = {id: max(grade, 0) for id, grade in grades.items()}
    found = [gains.get(id, 0) for id in top]
    relevant = {id for id, gain in gains.items() if gain >= threshold}
    hit_ranks = [rank for rank, id in enumerate(top, 1) if id in relevant]
    match metric:
        case Metric("ndcg", depth):
            return _dcg(found) / (_ideal_dcg(gains.values(), depth) or 1)
        case Metric("precision", int(depth)):
            return len(hit_ranks) / depth
        case Metric("precision" | "set_P"):
            return len(hit_ranks) / (len(top) or 1)
        case Metric("recall" | "set_recall"):
            return len(hit_ranks) / (len(relevant) or 1)
        case Metric("map"):
            return sum(hits / rank for hits, rank in enumerate(hit_ranks, 1)) / (len(relevant) or 1)
        case Metric("mrr"):
            return 1 / hit_ranks[0] if hit_ranks else 0.0
        case Metric("hit_rate"):
            return 1.0 if hit_ranks else 0.0
        case Metric("judged"):
            return sum(id in gains for id in top) / (len(top) or 1)
        case Metric("effort"):
            return len(top)
        case Metric("relevant_count"):
            return len(hit_ranks)
        case Metric("graded_recall"):
            return sum(found) / (sum(gains.values()) or 1)
        case Metric("ideal_dcg_coverage", depth):
            return _ideal_dcg(found, None) / (_ideal_dcg(gains.values(), depth) or 1)
    raise ValueError(metric)


def _dcg(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _ideal_dcg(gains: Iterable[int], depth: int | None) -> float:
    return _dcg(sorted(gains, reverse=True)[:depth])
