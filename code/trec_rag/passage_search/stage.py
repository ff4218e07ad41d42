"""Passage search: retrieve each lane's documents, cut them, and rerank the promising passages.

A lane has a budget of cross-encoder calls. BM25 picks the first passages to score. Maximal marginal
relevance takes examples from the best, and pseudo-relevance feedback on them picks the rest. The
ranking is a weighted sum of the z-scores of the logit and of the lexical match.
"""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import Unavailable
from trec_rag.core.protocols import Corpus, Scorer
from trec_rag.core.records.retrieval import (
    MOST_QUERIES_PER_LANE,
    NARRATIVE_LANE,
    Lane,
    LaneResult,
    Passage,
    Plan,
    RetrievalEvent,
    Retrieved,
    SearchResult,
)
from trec_rag.core.text.lexical import terms
from trec_rag.core.text.requests import asks_for_summary, summary_subject, without_length
from trec_rag.ranking.calibration import Calibration, calibrate
from trec_rag.ranking.passage_pool import PassagePool, Rows
from trec_rag.ranking.subjects import find_names, subject_share, without_file_names, year_share
from trec_rag.ranking.term_matrix import Scores, maximal_marginal_relevance, standardized
from trec_rag.runner.stage import Stage

# A passage's priority falls by this much times log2 of its rank within its document.
_SAME_DOCUMENT_PENALTY = 0.15
# The shares of the budget for scoring against the facet alone, and for the feedback round.
_FACET_SHARE, _FEEDBACK_SHARE = 0.25, 0.25
_MOST_FOR_FACET, _EXAMPLES = 50, 10
# The bonus for being about the lane's subject: where a full lexical match is 1 when passages are
# picked, and in standard deviations when they are ranked. The right year adds a share of the bonus.
_SUBJECT_PICK_BONUS, _SUBJECT_RANK_BONUS, _YEAR_SHARE = 2.0, 2.0, 0.25
# In calibrated logits: the bonus for a full lexical match with the facet, before and after passages
# are scored against the facet, and how far a feedback example may trail the best one.
_MATCH_BONUS_BEFORE, _MATCH_BONUS_AFTER, _EXAMPLE_MARGIN = 33.0, 5.0, 8.0
# An example's penalty is `_MMR_PENALTY` logits for each unit of cosine to an earlier example above
# `_SIMILAR`. From `_DUPLICATE` on, it is excluded.
_SIMILAR, _DUPLICATE, _MMR_PENALTY = 0.3, 0.6, 12.0


def retrieve(
    plan: Plan, corpus: Corpus, *, query_sources: tuple[str, ...], documents_per_query: int
) -> Retrieved:
    events: list[RetrievalEvent] = []
    bodies: dict[str, str] = {}
    for lane in plan.lanes:
        for query in _queries(lane, query_sources):
            try:
                hits = corpus.search(query, documents_per_query, plan.topic)
            except Unavailable as error:
                # The next search would only wait for the same outage.
                reason = f"lane {lane.id} could not be searched: {error}"
                return Retrieved(events=tuple(events), bodies=bodies, reasons=(reason,))
            bodies |= {hit.document_id: hit.body for hit in hits}
            scores = tuple((hit.document_id, hit.score) for hit in hits)
            events.append(RetrievalEvent(lane_id=lane.id, query=query, hits=scores))
    notes = () if bodies else ("No document holds any word of the narrative.",)
    return Retrieved(events=tuple(events), bodies=bodies, notes=notes)


def _queries(lane: Lane, sources: tuple[str, ...]) -> tuple[str, ...]:
    if lane.id == NARRATIVE_LANE:
        # A local corpus answers the empty query by listing its documents.
        return ("" if asks_for_summary(lane.text) else lane.text,)
    keywords = lane.queries if "keywords" in sources else ()
    return keywords or ((lane.text,) if "subnarrative" in sources else ())


def _most_searches(config: Config) -> dict[type, int]:
    queries = MOST_QUERIES_PER_LANE if config.planning.chats else 1
    return {Corpus: 1 + config.planning.most_subnarratives * queries}


HITS_STAGE = Stage(
    "hits", retrieve, version=2, blocks=("retrieval",), runs_ahead=True, most_calls=_most_searches
)


def search(
    plan: Plan,
    hits: Retrieved,
    corpus: Corpus,
    scorer: Scorer,
    *,
    scoring_budget: int | Literal["all"],
    rerank_depth: int | None,
    ranking: Literal["fused", "cross_encoder", "bm25"],
    passages_per_query: int,
    chunk_max_characters: int,
    chunk_overlap_characters: int,
) -> SearchResult:
    budget = None if scoring_budget == "all" else scoring_budget
    retrieved = [_retrieved(lane, hits.events) for lane in plan.lanes]
    candidates = [dict(islice(scores.items(), rerank_depth or budget)) for scores in retrieved]
    documents = corpus.documents({id: hits.bodies[id] for scores in candidates for id in scores})
    pool = PassagePool(documents, chunk_max_characters, chunk_overlap_characters)

    lanes = []
    for lane, found, considered in zip(plan.lanes, retrieved, candidates, strict=True):
        weight = {"fused": _reranker_weight(lane.text), "cross_encoder": 1.0, "bm25": 0.0}[ranking]
        result = _score(lane, considered, pool, scorer, budget, weight)
        kept = min(len(result.scored), passages_per_query)
        documents_ranked = _rank_documents(found, result.scored, weight)
        lanes.append(result.model_copy(update={"kept": kept, "ranking": documents_ranked}))
    return SearchResult(
        topic=plan.topic,
        status="incomplete" if hits.reasons else "complete",
        reasons=hits.reasons,
        events=hits.events,
        lanes=tuple(lanes),
        bodies=hits.bodies,
    )


def _retrieved(lane: Lane, events: Sequence[RetrievalEvent]) -> dict[str, float]:
    """A lane's documents, best first. A lane that was not searched shares the narrative's."""
    own = [event for event in events if event.lane_id == lane.id]
    best: dict[str, float] = {}
    for event in own or [event for event in events if event.lane_id == NARRATIVE_LANE]:
        shares = _max_normalize([score for _, score in event.hits]).tolist()
        for (id, _), share in zip(event.hits, shares, strict=True):
            best[id] = max(share, best.get(id, share))
    return dict(sorted(best.items(), key=lambda item: -item[1]))


def _score(
    lane: Lane,
    documents: dict[str, float],
    pool: PassagePool,
    scorer: Scorer,
    budget: int | None,
    weight: float,
) -> LaneResult:
    """Scores a lane's passages. The caller fills in `kept` and the document `ranking`."""
    result = partial(LaneResult, lane=lane, kept=0, considered=len(documents), ranking=())
    if not any(len(pool.rows[id]) for id in documents):
        return result(scored=(), examples=())
    if central := _central_passages(_to_summarize(lane, documents, pool), pool):
        return result(scored=central, examples=(central[0].id,), is_summary=True)
    reranker = _Reranker(lane, documents, pool, scorer, weight)
    scored, examples = reranker.rerank(budget or sys.maxsize)
    return result(
        scored=scored, examples=examples, names=reranker.names, calibration=reranker.calibration
    )


class _Reranker:
    """Scores one lane. The cross-encoder has `weight`, and the lexical match 1 - `weight`."""

    def __init__(
        self,
        lane: Lane,
        documents: Mapping[str, float],
        pool: PassagePool,
        scorer: Scorer,
        weight: float,
    ) -> None:
        self._documents, self._pool, self._scorer, self._weight = documents, pool, scorer, weight
        self._fuses = 0 < weight < 1
        text, facet = lane.text, lane.facet
        if self._fuses:
            text, facet = without_length(text), without_length(facet)
        self._text, self._facet = text, facet
        self.calibration = calibrate(scorer) if weight else Calibration()
        considered = [pool.documents[id] for id in documents]
        self.names = find_names(text, considered)
        if self._fuses:
            text, facet = (without_file_names(x, self.names, considered) for x in (text, facet))
        self._facet_match = _max_normalize(pool.term_matrix.bm25(facet))
        self._match = (_max_normalize(pool.term_matrix.bm25(text)) + self._facet_match) / 2
        self._logit_of: dict[int, float] = {}

    def rerank(self, budget: int) -> tuple[tuple[Passage, ...], tuple[str, ...]]:
        """The passages that were scored, best first, and the ids of the examples."""
        for_facet = for_feedback = 0
        if self._fuses:
            for_feedback = int(budget * _FEEDBACK_SHARE)
            if self._facet != self._text:
                for_facet = min(int(budget * _FACET_SHARE), _MOST_FOR_FACET)
        self._score_best(self._match, 1.0, budget - for_facet - for_feedback)
        examples, lexical = self._find_examples(for_facet), self._match
        if self._fuses:
            feedback = _max_normalize(self._pool.feedback_scores(examples, self._pool))
            self._score_best(feedback + self._match / 2, 0.5, for_feedback)
            lexical = self._match + feedback
        scores = zip(self._logit_of.items(), self._final_scores(lexical).tolist(), strict=True)
        chunks = self._pool.chunks
        passages = [Passage(*chunks[row], logit, score) for (row, logit), score in scores]
        rank = {id: number for number, id in enumerate(self._documents)}
        passages.sort(key=lambda each: (-each.score, rank[each.document_id], each.id))
        return tuple(passages), examples

    def _final_scores(self, lexical: Scores) -> Scores:
        rows, logits = self._scored()
        if self._weight == 1:
            return logits
        # The lexical match has already picked the passages, so the logit gets extra weight here.
        weight = 1.25 * self._weight
        fused = weight * standardized(logits) + (1 - weight) * standardized(lexical[rows])
        chunks = self._pool.chunks
        subject = [self._aboutness(chunks[row].document_id, self._pool.text(row)) for row in rows]
        scores: Scores = fused + _SUBJECT_RANK_BONUS * (np.array(subject) - max(subject))
        return scores.round(4)

    def _aboutness(self, document_id: str, passage: str = "") -> float:
        if not self._fuses:
            return 0.0
        year = year_share(self._text, self._pool.documents[document_id])
        return subject_share(self.names, document_id, passage) + _YEAR_SHARE * year

    def _find_examples(self, budget: int) -> tuple[str, ...]:
        rows, raw = self._scored()
        logits = self.calibration(raw)
        if budget:
            # Use the facet alone: given the subject, the scorer likes any passage that names it.
            rows = rows[_top(logits + _MATCH_BONUS_BEFORE * self._facet_match[rows], budget)]
            logits = self.calibration(self._logits(self._facet, rows))
        relevance = logits + _MATCH_BONUS_AFTER * self._facet_match[rows]
        near = _top(relevance, _MOST_FOR_FACET)
        rows, relevance, vectors = rows[near], relevance[near], self._pool.vectors[rows[near]]
        # Copies of one passage would make a feedback query that only further copies match.
        cosines = (vectors @ vectors.T).toarray()
        costs = np.where(
            cosines < _DUPLICATE, _MMR_PENALTY * np.maximum(cosines - _SIMILAR, 0), np.inf
        )
        chosen = maximal_marginal_relevance(relevance, costs, _EXAMPLES).items()
        least = relevance[0] - _EXAMPLE_MARGIN
        return tuple(self._pool.chunks[rows[n]].id for n, mmr in chosen if mmr >= least)

    def _scored(self) -> tuple[Rows, Scores]:
        return np.array(list(self._logit_of)), np.array(list(self._logit_of.values()))

    def _score_best(self, scores: Scores, document_weight: float, most: int) -> None:
        """Scores the best `most` unscored passages, by `scores` and their document's BM25."""
        rows = [self._pool.rows[id] for id in self._documents]
        priority = [
            scores[own]
            + document_weight * score
            + _SUBJECT_PICK_BONUS * self._aboutness(id)
            - _SAME_DOCUMENT_PENALTY * np.log2(1 + np.argsort(_top(scores[own])))
            for own, (id, score) in zip(rows, self._documents.items(), strict=True)
        ]
        ordered = np.concatenate(rows)[_top(np.concatenate(priority))]
        new = ordered[~np.isin(ordered, list(self._logit_of))][:most]
        self._logit_of |= zip(new.tolist(), self._logits(self._text, new).tolist(), strict=True)

    def _logits(self, query: str, rows: Rows) -> Scores:
        if not (self._weight and len(rows)):
            return np.zeros(len(rows))
        return self._scorer.score([(query, self._pool.text(row)) for row in rows]).astype(float)


def _top(scores: Scores, most: int | None = None) -> Rows:
    return np.argsort(-scores.round(4), kind="stable")[:most]


def _to_summarize(lane: Lane, documents: dict[str, float], pool: PassagePool) -> set[str]:
    """If the lane asks for a summary, the documents whose title or file name has its subject."""
    if (subject := summary_subject(lane.text)) is None:
        return set()
    found = (pool.documents[id] for id in documents)
    labels = {each.id: f"{each.title} {each.section_at(0).heading} {each.file}" for each in found}
    return {id for id, label in labels.items() if subject.issubset(terms(label))}


def _central_passages(documents: set[str], pool: PassagePool) -> tuple[Passage, ...]:
    """Ranks passages by cosine to their whole document. Early ones are boosted up to twofold."""
    if not documents:
        return ()
    passages, wholes = [], pool.document_vectors()
    for number, (id, rows) in enumerate(pool.rows.items()):
        if id not in documents or not len(rows):
            continue
        cosines = pool.vectors[rows] @ wholes[[number]].toarray()[0]
        scores = np.maximum(cosines, 0.01) * (1 + 1 / np.arange(1, len(rows) + 1))
        shares = _max_normalize(scores).round(4).tolist()
        chunks = pool.chunks[rows[0] : rows[-1] + 1]
        passages += [Passage(*each, 0.0, share) for each, share in zip(chunks, shares, strict=True)]
    return tuple(sorted(passages, key=lambda passage: -passage.score))


def _rank_documents(
    retrieved: dict[str, float], scored: tuple[Passage, ...], weight: float
) -> tuple[tuple[str, float], ...]:
    """Ranks by BM25 and the best passage's logit. An unscored document gets the lowest logit."""
    if not scored:
        return ()
    best: dict[str, float] = {}
    for passage in scored:
        best[passage.document_id] = max(passage.logit, best.get(passage.document_id, -np.inf))
    lowest = min(best.values())
    logits = np.array([best.get(id, lowest) for id in retrieved])
    bm25 = np.array(list(retrieved.values()))
    seen = np.array([id in best for id in retrieved])
    logits, bm25 = standardized(logits, logits[seen]), standardized(bm25, bm25[seen])
    fused = weight * logits + (1 - weight) * bm25
    ranked = zip(retrieved, fused.round(4).tolist(), strict=True)
    return tuple(sorted(ranked, key=lambda item: -item[1]))


STAGE = Stage("search", search, version=3, blocks=("passage",))


def _max_normalize(scores: Sequence[float] | Scores) -> Scores:
    values = np.array(scores, dtype=np.float64)
    return values / values.max() if len(values) and values.max() > 0 else values


def _reranker_weight(query: str) -> float:
    """The scorer's weight against BM25's when the two are fused. It falls for long queries.

    Cross-encoders are trained on short questions, and rank worse than BM25 for a long narrative.
    """
    return 0.6 * min(1.0, (60 / max(1, len(query.split()))) ** 0.5)
