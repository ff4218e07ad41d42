"""Selecting a topic's documents, whose number varies by topic, and ordering them.

`usefulness` has the default rule. This module has the reference recipe's: a document is admitted if
its score is an outlier in some lane, by the median absolute deviation, and ordered by percentiles.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from trec_rag.core.config.schema import Ordering, SelectionRule
from trec_rag.core.protocols import Corpus, Scorer
from trec_rag.core.records.evidence import Selection, Submission
from trec_rag.core.records.retrieval import Passage, SearchResult
from trec_rag.ranking.passage_pool import PassagePool
from trec_rag.runner.stage import Stage
from trec_rag.submission import usefulness

_SortKeys = dict[str, tuple[float, ...]]

# The weights of a document's four best passages in its score.
_PASSAGE_WEIGHTS = (0.55, 0.25, 0.13, 0.07)
# 2.5 standard deviations, as the median absolute deviation estimates them.
_MAD_MULTIPLE = 2.5 * 1.4826
# Of a document's outlying passages in one lane, this many count towards its breadth.
_MOST_STRONG = 3


def select(
    search: SearchResult,
    corpus: Corpus,
    scorer: Scorer,
    *,
    selection: SelectionRule,
    least_chance: float,
    orderings: tuple[Ordering, ...],
    scoring_budget: int | Literal["all"],
    chunk_max_characters: int,
    chunk_overlap_characters: int,
) -> Submission:
    chunking = chunk_max_characters, chunk_overlap_characters
    scored = {passage.document_id for lane in search.lanes for passage in lane.scored}
    choice = usefulness.Choice({}, [], 0)
    if scored and {"useful", "lean"} & {selection, *orderings}:
        documents = usefulness.TopicDocuments(search, corpus, *chunking)
        choice = usefulness.choose(documents, least_chance, lean=selection == "lean")
    if selection == "reference":
        admitted = admit(search)
        left_out = dict.fromkeys(scored, "scored below every lane's cutoff")
    else:
        admitted, left_out = choice.reasons(least_chance)
    if selection == "all":
        admitted = dict.fromkeys(search.bodies, "retrieved")

    source_rank: dict[str, int] = {}
    for event in search.events:
        for rank, (id, _) in enumerate(event.hits):
            source_rank[id] = min(rank, source_rank.get(id, rank))
    ids = sorted(admitted, key=lambda id: (source_rank[id], id))
    places = {id: len(choice.order) - place for place, id in enumerate(choice.order)}
    fused = usefulness.fused_scores(search.lanes, ids)
    keys: dict[str, _SortKeys] = {
        "useful": {id: (places.get(id, 0),) for id in ids},
        "fused": {id: (score,) for id, score in zip(ids, fused, strict=True)},
    }
    if ids and set(orderings) - keys.keys():
        pool = PassagePool(corpus.documents({id: search.bodies[id] for id in ids}), *chunking)
        keys |= sort_keys(search, _cross_scored(search, pool, scorer, scoring_budget == "all"))
    return Submission(
        selections=tuple(
            Selection(
                document_id=id,
                selected=id in admitted,
                reason=admitted.get(id) or left_out.get(id, "ranked too low by BM25 to be read"),
                chance=choice.chances.get(id),
            )
            for id in search.bodies
        ),
        orderings={
            name: tuple(sorted(ids, key=keys.get(name, {}).__getitem__, reverse=True))
            for name in orderings
        },
    )


def admit(search: SearchResult) -> dict[str, str]:
    """The admitted documents, each with its reason."""
    admitted: dict[str, str] = {}
    lanes = [(each.lane, document_scores(each.scored)) for each in search.lanes if each.scored]
    for lane, scores in lanes:
        threshold = _outlier_threshold(list(scores.values()))
        for id, score in scores.items():
            if score >= threshold:
                admitted.setdefault(id, f"stands out in lane {lane.id}")
    if lanes and not admitted:
        lane, scores = lanes[0]
        admitted[max(scores, key=lambda id: scores[id])] = f"the best in lane {lane.id}"
    return admitted


def sort_keys(search: SearchResult, by_lane: Sequence[Sequence[Passage]]) -> dict[str, _SortKeys]:
    """Each ordering's sort keys, highest first. `by_lane` has each lane's scored passages."""
    narrative, *others = [_percentiles(document_scores(passages)) for passages in by_lane]
    combo = {}
    for id, own in narrative.items():
        best = sorted((lane[id] for lane in others), reverse=True)[:2] or [own]
        combo[id] = round(0.5 * own + 0.5 * (0.7 * best[0] + 0.3 * best[-1]), 9)
    strong = defaultdict(list)
    for result, passages in zip(search.lanes[1:], by_lane[1:], strict=True):
        threshold = _outlier_threshold([passage.logit for passage in result.scored or passages])
        for id, own_strong in _by_document(p for p in passages if p.logit >= threshold).items():
            strong[id].append(len(_best_disjoint(own_strong, _MOST_STRONG)))
    return {
        "narrative": {id: (narrative[id],) for id in combo},
        "combo": {id: (combo[id],) for id in combo},
        "breadth": {id: (len(strong[id]), sum(strong[id]), combo[id]) for id in combo},
    }


def _cross_scored(
    search: SearchResult, pool: PassagePool, scorer: Scorer, whole: bool
) -> list[list[Passage]]:
    """Scores the passages for every lane: all if `whole`, else those that some lane scored."""
    scored = {passage.id for lane in search.lanes for passage in lane.scored}
    rows: list[int] = []
    for own in (own.tolist() for own in pool.rows.values()):
        rows += [row for row in own if whole or pool.chunks[row].id in scored] or own[:1]
    by_lane = []
    for result in search.lanes:
        logits = scorer.score([(result.lane.text, pool.text(row)) for row in rows]).tolist()
        by_lane.append([Passage(*pool.chunks[r], s, s) for r, s in zip(rows, logits, strict=True)])
    return by_lane


def document_scores(passages: Iterable[Passage]) -> dict[str, float]:
    scores = {}
    for id, own in _by_document(passages).items():
        best = [passage.logit for passage in _best_disjoint(own, len(_PASSAGE_WEIGHTS))]
        scores[id] = float(np.average(best, weights=_PASSAGE_WEIGHTS[: len(best)]))
    return scores


def _by_document(passages: Iterable[Passage]) -> dict[str, list[Passage]]:
    grouped = defaultdict(list)
    for passage in passages:
        grouped[passage.document_id].append(passage)
    return grouped


def _best_disjoint(passages: Iterable[Passage], most: int) -> list[Passage]:
    """The best passages of one document, except any that overlaps a better one."""
    apart: list[Passage] = []
    for passage in sorted(passages, key=lambda each: (-each.logit, each.id)):
        if len(apart) < most and all(
            passage.end <= k.start or k.end <= passage.start for k in apart
        ):
            apart.append(passage)
    return apart


def _outlier_threshold(scores: Sequence[float]) -> float:
    """The lowest score that counts as an outlier among `scores`."""
    median = np.median(scores)
    deviation = np.median(np.abs(np.array(scores) - median))
    return float(median + _MAD_MULTIPLE * deviation if deviation else np.nextafter(median, np.inf))


def _percentiles(scores: Mapping[str, float]) -> dict[str, float]:
    """Percentile ranks, from 0 for the worst to 1 for the best. Ties get their mean rank."""
    values = np.array(list(scores.values()))
    ordered = np.sort(values)
    places = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - 1) / 2
    return dict(zip(scores, (places / max(1, len(values) - 1)).tolist(), strict=True))


STAGE = Stage(
    "selection", select, version=f"4:{usefulness.WEIGHTS_VERSION}", blocks=("submission", "passage")
)
