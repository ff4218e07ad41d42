"""The default selection: each document's probability of being useful, and an order by coverage.

This chance is a logistic regression on three features. None of them asks whether a document stands
out from the rest, so all of a topic's documents may be useful. The likely ones are put in order by
greedy weighted set cover over stems: a stem weighs more the more passages on a facet use it.
"""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trec_rag.core.protocols import Corpus
from trec_rag.core.records.retrieval import NARRATIVE_LANE, LaneResult, SearchResult
from trec_rag.core.storage.hashing import key_of
from trec_rag.ranking import quality
from trec_rag.ranking.calibration import UNRELATED, Calibration
from trec_rag.ranking.passage_pool import PassagePool, Rows
from trec_rag.ranking.term_matrix import Matrix, Scores

# A document that a lane did not score, or scored lower, gets this percentile of the lane's scores.
_FLOOR_PERCENTILE = 10
_NEIGHBOURS, _NEIGHBOURS_WEIGHT = 10, 0.65
# Neighbours are sought among this many of the best, which bounds the memory.
_MOST_COMPARED = 1000
# Relevance falls by a factor of e for this many standard deviations of the fused score.
_RELEVANCE_SCALE = 2.0

# Fitted by code/benchmarks/quality/fit_usefulness.py.
WEIGHTS_FILE = Path(__file__).with_name("usefulness_weights.json")
_WEIGHTS = json.loads(WEIGHTS_FILE.read_bytes())
WEIGHTS_VERSION = key_of(_WEIGHTS, quality.VERSION)
# Similarity is capped: being more like the examples than they are like each other adds little.
_MOST_LIKENESS = 1.2
# Between these logits, the floor of a passage's feedback score rises from 0 to 1.
_SURE_LOGITS = 2.0, 10.0
# Deeper blocks of the rankings are read until less than this share of a block is useful.
_LEAST_USEFUL_SHARE = 0.05
# Even certain spam keeps this share of its chance, so that spam can still be ranked.
_LEAST_DISCOUNT = 0.1

_STEMS = 300
# Between these feedback scores, a passage's weight for a facet rises from 0 to 1.
_FEEDBACK_LOW, _FEEDBACK_HIGH = 0.2, 0.65
# The more facets a topic has, up to this many, the more coverage counts against relevance.
_MANY_FACETS = 3

# Set cover orders this many documents. Later gains are tiny, so the rest are sorted by chance.
_MOST_COVERING = 50
# The ten most relevant documents are selected even if unlikely, given this much relevance and at
# least 1/25 of the highest chance among them.
_TOP_DOCUMENTS, _TOP_RELEVANCE, _TOP_CHANCE_RATIO = 10, 0.3, 25
# The lean selection ends with the last document that adds this share of the stems' weight.
_LEAN_GAIN = 0.002


class Choice(NamedTuple):
    # The probability of being useful, for each document that was read.
    chances: dict[str, float]
    # All the documents that were read, the selected ones first.
    order: list[str]
    selected: int
    spam: frozenset[str] = frozenset()

    def reasons(self, least_chance: float) -> tuple[dict[str, str], dict[str, str]]:
        """Why each document was selected, and why each other one that was read was not."""
        likely = {id for id, chance in self.chances.items() if chance >= least_chance}
        taken, rest = self.order[: self.selected], self.order[self.selected :]
        admitted = {id: "probably useful" if id in likely else "the most relevant" for id in taken}
        left_out = {id: "adds little" if id in likely else "probably not useful" for id in rest}
        admitted |= {id: f"{admitted[id]}, though probably spam" for id in self.spam & {*taken}}
        left_out |= dict.fromkeys(self.spam - likely - {*taken}, "probably spam")
        return admitted, left_out


def choose(documents: "TopicDocuments", least_chance: float, lean: bool) -> Choice:
    blocks = [(ids, features.chance) for ids, features in documents.blocks(least_chance)]
    chances: dict[str, float] = {}
    for ids, chance in blocks:
        chances |= zip(ids, (chance * documents.discounts(ids)).round(4).tolist(), strict=True)
    likely = {id for id in chances if chances[id] >= least_chance}

    head, undiscounted = blocks[0]
    chance, discounts = np.array([chances[id] for id in head]), documents.discounts(head)
    # A vague question gets low logits everywhere. The best documents are still the ones to read.
    best = np.argsort(-documents.relevance, kind="stable")[:_TOP_DOCUMENTS]
    near_best = documents.relevance[best] >= _TOP_RELEVANCE
    near_best &= undiscounted[best] >= undiscounted[best].max() / _TOP_CHANCE_RATIO
    # Spam is selected in this way only if no document is likely to be useful.
    if likely:
        near_best &= discounts[best] == 1
    candidates = np.union1d(np.flatnonzero(chance >= least_chance), best[near_best])
    steps = _set_cover(documents, chance, documents.relevance * discounts, candidates)
    gains = {head[number]: gain for number, gain in islice(steps, _MOST_COVERING)}

    order = dict.fromkeys([*gains, *sorted(chances, key=lambda id: -chances[id])])
    selected = len(likely.union(gains))
    if lean:
        selected = max((n for n, id in enumerate(gains, 1) if gains[id] >= _LEAN_GAIN), default=1)
    spam = frozenset(id for id in chances if documents.quality[id] < quality.SPAM_BELOW)
    return Choice(chances, list(order), selected, spam)


class UsefulnessFeatures(NamedTuple):
    """Each feature has a value for every document of a pool."""

    # The mean feedback score of the document's two best passages, each for its closest facet.
    likeness: Scores
    # The calibrated logit of its best passage, for any facet.
    logit: Scores
    log_relevance: Scores

    @property
    def chance(self) -> Scores:
        logit = sum(_WEIGHTS[name] * value for name, value in self._asdict().items())
        chance: Scores = (1 / (1 + np.exp(-logit - _WEIGHTS["bias"]))).round(4)
        return chance


class TopicDocuments:
    """A topic's documents and their features, from terms and existing scores. No model is run."""

    def __init__(self, search: SearchResult, corpus: Corpus, size: int, overlap: int) -> None:
        self._bodies, self._corpus, self._chunking = search.bodies, corpus, (size, overlap)
        self._lanes = [lane for lane in search.lanes if lane.scored]
        # Where there are facets, a document that only names the subject serves none.
        self._facets = [own for own in self._lanes if own.lane.id != NARRATIVE_LANE] or self._lanes
        self._depth = max(lane.considered for lane in self._lanes)
        # The page quality of each document that has been read.
        self.quality: dict[str, float] = {}
        scored = [passage.document_id for lane in self._lanes for passage in lane.scored]
        self.head = self._read(scored + self._down_to(self._depth), None)
        self._relevance = _Relevance(
            self._lanes, list(self.head.rows), self.head.document_vectors()
        )
        self.relevance, self.feedback = self._relevance.head, self._feedback(self.head)

    def blocks(self, least_chance: float) -> Iterator[tuple[list[str], UsefulnessFeatures]]:
        """Yields the head (the scoring candidates), then deeper blocks while they are useful."""
        features = self._features(self.head, self.feedback, self.relevance)
        yield list(self.head.rows), features
        seen, depth = set(self.head.rows), self._depth
        deepest = max(len(lane.ranking) for lane in self._lanes)
        while (features.chance >= least_chance).mean() >= _LEAST_USEFUL_SHARE and depth < deepest:
            depth *= 2
            if unread := [id for id in self._down_to(depth) if id not in seen]:
                pool = self._read(unread, self.head)
                ids = list(pool.rows)
                relevance = self._relevance.of(ids, pool.document_vectors())
                features = self._features(pool, self._feedback(pool), relevance)
                yield ids, features
                seen.update(ids)

    def discounts(self, ids: Sequence[str]) -> Scores:
        """The share of its chance that each document keeps: all, unless it is probably spam."""
        qualities = np.array([self.quality[id] for id in ids])
        return np.where(qualities < quality.SPAM_BELOW, np.maximum(qualities, _LEAST_DISCOUNT), 1.0)

    def _read(self, ids: Sequence[str], background: PassagePool | None) -> PassagePool:
        documents = self._corpus.documents({id: self._bodies[id] for id in ids})
        self.quality |= {id: quality.page_quality(each) for id, each in documents.items()}
        return PassagePool(documents, *self._chunking, background)

    def _down_to(self, depth: int) -> list[str]:
        return [id for lane in self._lanes for id, _ in lane.ranking[:depth]]

    def _feedback(self, pool: PassagePool) -> Scores:
        """Feedback scores, with a row for each facet and a column for each passage."""
        rows = np.array([self.head.feedback_scores(lane.examples, pool) for lane in self._facets])
        for row, lane in zip(rows, self._facets, strict=True):
            # If no key phrases inflate it, a high logit shows relevance even without shared terms.
            if pool is self.head and lane.lane.facet == lane.lane.text:
                scored = [pool.row_of[passage.id] for passage in lane.scored]
                sure = np.interp(_calibrated_logits(lane), _SURE_LOGITS, (0, 1))
                row[scored] = np.maximum(row[scored], sure)
        return rows

    def _features(
        self, pool: PassagePool, by_facet: Scores, relevance: Scores
    ) -> UsefulnessFeatures:
        closest = by_facet.max(axis=0)
        best = [np.sort(closest[rows])[-2:] for rows in pool.rows.values()]
        likeness = [two.mean() if len(two) else 0 for two in best]
        logits = np.max([_best_logits(lane, list(pool.rows)) for lane in self._facets], axis=0)
        return UsefulnessFeatures(np.minimum(likeness, _MOST_LIKENESS), logits, np.log(relevance))


class _Relevance:
    """Each document's relevance, from 0 to 1 for the best of the head (the scoring candidates).

    It is the lanes' fused score, smoothed over each document's nearest neighbours in the head.
    """

    def __init__(self, lanes: Sequence[LaneResult], head: Sequence[str], vectors: Matrix) -> None:
        self._lanes = lanes
        scores = self._fused(head)
        self._best, self._deviation = float(scores.max()), float(scores.std()) or 1.0
        rows = np.argsort(-scores, kind="stable")[:_MOST_COMPARED]
        own = self._relative_to_best(scores)
        self._vectors, self._own = vectors[rows], own[rows]
        cosines = (vectors @ self._vectors.T).toarray()
        # No document is its own neighbour.
        cosines[rows, np.arange(len(rows))] = 0
        blended = self._with_neighbours(own, cosines)
        self._top = float(blended.max())
        self.head = blended / self._top

    def of(self, ids: Sequence[str], vectors: Matrix) -> Scores:
        cosines = (vectors @ self._vectors.T).toarray()
        return self._with_neighbours(self._relative_to_best(self._fused(ids)), cosines) / self._top

    def _fused(self, ids: Sequence[str]) -> Scores:
        return _across_lanes(np.array([_lane_scores(own, ids) for own in self._lanes]))

    def _relative_to_best(self, fused: Scores) -> Scores:
        return np.exp((fused - self._best) / self._deviation / _RELEVANCE_SCALE)

    def _with_neighbours(self, own: Scores, cosines: Scores) -> Scores:
        # In a small corpus the ten nearest would be all the others.
        count = min(_NEIGHBOURS, math.ceil(cosines.shape[1] / _NEIGHBOURS))
        cosines[cosines < np.sort(cosines, axis=1)[:, [-count]]] = 0
        theirs = cosines @ self._own / np.maximum(cosines.sum(axis=1), 1e-9)
        weight = _NEIGHBOURS_WEIGHT * count / _NEIGHBOURS
        scores: Scores = (1 - weight) * own + weight * theirs
        return scores


def fused_scores(lanes: Sequence[LaneResult], ids: Sequence[str]) -> Scores:
    """Fuses the lanes' scores, unsmoothed. A document that a lane lacks gets its lowest score."""
    rankings = [dict(lane.ranking) for lane in lanes]
    floors = [min(ranking.values(), default=0.0) for ranking in rankings]
    rows = [[own.get(id, low) for id in ids] for own, low in zip(rankings, floors, strict=True)]
    return _across_lanes(np.array(rows)).round(6)


def _across_lanes(by_lane: Scores) -> Scores:
    """Half the narrative's score, and a quarter each the subnarratives' best and mean."""
    facets = by_lane[1:] if len(by_lane) > 1 else by_lane
    scores: Scores = by_lane[0] / 2 + facets.max(axis=0) / 4 + facets.mean(axis=0) / 4
    return scores


def _calibrated_logits(lane: LaneResult) -> Scores:
    return Calibration(*lane.calibration)([each.logit for each in lane.scored])


def _best_logits(lane: LaneResult, ids: Sequence[str]) -> Scores:
    logits = _calibrated_logits(lane).tolist()
    pairs = sorted(zip(logits, (each.document_id for each in lane.scored), strict=True))
    best = {id: logit for logit, id in pairs}
    # UNRELATED is added so that a few high logits do not lift all the unscored documents.
    return _with_floor(best, [*best.values(), UNRELATED], ids)


def _lane_scores(lane: LaneResult, ids: Sequence[str]) -> Scores:
    scores = dict(lane.ranking)
    return _with_floor(scores, [scores[id] for id in {p.document_id for p in lane.scored}], ids)


def _with_floor(scores: dict[str, float], scored: list[float], ids: Sequence[str]) -> Scores:
    floor = np.percentile(scored, _FLOOR_PERCENTILE)
    return np.array([max(floor, scores.get(id, floor)) for id in ids])


def _set_cover(
    documents: TopicDocuments, chance: Scores, relevance: Scores, candidates: Rows
) -> Iterator[tuple[int, float]]:
    """Yields head indices in greedy order, each with the share of stem weight that it adds."""
    weights, covers = _stem_coverage(documents.head, documents.feedback, chance)
    covers, relevance = covers[candidates], relevance[candidates]
    breadth = min(1, len(documents.feedback) / _MANY_FACETS) ** 2
    remaining = np.ones(len(candidates), dtype=bool)
    while remaining.any():
        gains = covers @ weights
        priority = ((gains + 1e-6) ** breadth * relevance).round(9)
        best = int(np.where(remaining, priority, -1).argmax())
        yield int(candidates[best]), float(gains[best])
        weights, remaining[best] = weights * (1 - covers[best]), False


def _stem_coverage(pool: PassagePool, feedback: Scores, chance: Scores) -> tuple[Scores, Scores]:
    """The weight of each facet's stems, and how far each document covers each of them."""
    owners = np.repeat(np.arange(len(pool.rows)), list(map(len, pool.rows.values())))
    all_weights, all_covers = [], []
    for on_facet in np.clip((feedback - _FEEDBACK_LOW) / (_FEEDBACK_HIGH - _FEEDBACK_LOW), 0, 1):
        weights = np.sqrt((on_facet * chance[owners]) @ pool.vectors)
        stems = np.argsort(-weights, kind="stable")[:_STEMS]
        passages, columns = pool.vectors[:, stems].nonzero()
        covers = np.zeros((len(pool.rows), len(stems)))
        np.maximum.at(covers, (owners[passages], columns), on_facet[passages])
        all_weights.append(weights[stems] / (weights[stems].sum() or 1))
        all_covers.append(covers)
    return np.concatenate(all_weights) / len(feedback), np.hstack(all_covers)
