"""The retrieval metrics: their names, and each topic's score."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ir_measures

from trec_rag.core.errors import InputError, suggest

Rankings = Mapping[str, Sequence[str]]
Grades = Mapping[str, Mapping[str, int]]

_STANDARD = "ndcg precision recall map mrr hit_rate judged set_P set_recall".split()
_OWN = "relevant_count graded_recall ideal_dcg_coverage effort gain".split()
_NAMES = {name.lower(): name for name in _STANDARD + _OWN}


class Metric(NamedTuple):
    name: str
    # None for the whole run.
    depth: int | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.depth}" if self.depth else self.name

    @property
    def judged_rate(self) -> "Metric":
        """How much of what this metric looks at was judged."""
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
    """A score for each topic of `grades`. `gain` needs other judgments, and is not made here."""
    tops = {topic: rankings.get(topic, [])[: metric.depth] for topic in grades}
    # A negative grade means judged and of no use.
    gains = {t: {id: max(grade, 0) for id, grade in each.items()} for t, each in grades.items()}
    if metric.name not in _STANDARD:
        return {topic: _own(metric, tops[topic], gains[topic], threshold) for topic in grades}
    # In pytrec_eval a topic with no judgments corrupts its neighbours.
    qrels = {topic: each for topic, each in gains.items() if each and tops[topic]}
    # The providers of ir_measures break ties in different ways, so they are given none.
    run = {topic: {id: -float(n) for n, id in enumerate(tops[topic])} for topic in qrels}
    longest = max(map(len, run.values()), default=1)
    found = ir_measures.iter_calc([_standard(metric, threshold, longest)], qrels, run)
    return dict.fromkeys(grades, 0.0) | {each.query_id: float(each.value) for each in found}


def _standard(metric: Metric, threshold: int, longest: int) -> Any:
    """The measure for a run that is already cut to the metric's depth."""
    match metric:
        case Metric("ndcg", depth):
            return ir_measures.nDCG @ depth if depth else ir_measures.nDCG
        case Metric("precision", int(depth)):
            return ir_measures.P(rel=threshold) @ depth
    return {
        "precision": ir_measures.SetP(rel=threshold),
        "set_P": ir_measures.SetP(rel=threshold),
        "recall": ir_measures.SetR(rel=threshold),
        "set_recall": ir_measures.SetR(rel=threshold),
        "map": ir_measures.AP(rel=threshold),
        "mrr": ir_measures.RR(rel=threshold),
        "hit_rate": ir_measures.Success(rel=threshold) @ longest,
        "judged": ir_measures.Judged @ longest,
    }[metric.name]


def _own(metric: Metric, top: Sequence[str], grades: Mapping[str, int], threshold: int) -> float:
    found = [grades.get(id, 0) for id in top]
    match metric.name:
        case "effort":
            return len(top)
        case "relevant_count":
            return sum(grade >= threshold for grade in found)
        case "graded_recall":
            return sum(found) / (sum(grades.values()) or 1)
        case "ideal_dcg_coverage":
            return _ideal_dcg(found, None) / (_ideal_dcg(grades.values(), metric.depth) or 1)
    raise ValueError(metric)


def _ideal_dcg(grades: Iterable[int], depth: int | None) -> float:
    best = sorted(grades, reverse=True)[:depth]
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(best, 1))
