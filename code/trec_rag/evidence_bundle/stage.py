"""Evidence: whole sentences from the best passages, scored, clustered and chosen for each lane."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from trec_rag.core.documents import Document, Span, with_term
from trec_rag.core.evidence import Evidence, Finding, Group
from trec_rag.core.lexical import particulars
from trec_rag.core.records import LaneResult, Passage, SearchResult
from trec_rag.core.services import Corpus, Embedder, Floats, Scorer
from trec_rag.evidence_bundle.spans import Candidate, candidates
from trec_rag.runner.stage import Stage

# How many sentences are scored for each one that the budget allows.
_SCORED_PER_KEPT = 3
# Sentences this close, by cosine, say the same thing.
_SAME_FACT = 0.85
_PASSAGE_WEIGHT = 0.5
# In standard deviations of a lane's scores: the cost of leaning on other text, or of repeating.
_LEANING, _REPEATING = 0.5, 0.75


class _Sentence(NamedTuple):
    passage: Passage
    found: Candidate


def gather(
    search: SearchResult,
    corpus: Corpus,
    scorer: Scorer,
    embedder: Embedder,
    *,
    evidence_budget_per_subnarrative: int,
) -> Evidence:
    kept = {passage.id: passage for lane in search.lanes for passage in lane.passages}
    documents = corpus.documents(
        {p.document_id: search.bodies[p.document_id] for p in kept.values()}
    )

    @cache
    def sentences_of(passage_id: str) -> list[Candidate]:
        passage = kept[passage_id]
        return candidates(documents[passage.document_id], passage.start, passage.end)

    groups = []
    for result in search.lanes:
        budget = evidence_budget_per_subnarrative
        pool = _distinct(result, sentences_of, _SCORED_PER_KEPT * budget)
        texts = [_as_read(documents[each.passage.document_id], each.found) for each in pool]
        # The passage vouches for the subject. Asked with it, sentences that only name it would win.
        logits = scorer.score([(result.lane.facet, text) for text in texts])
        scores = _scores(pool, logits)
        # Only sentences with a chance at the budget are worth embedding.
        order = np.argsort(-scores, kind="stable")[: budget * 3 // 2].tolist()
        clusters = _cluster([texts[row] for row in order], embedder)
        findings = []
        for place in _choose(scores[order], clusters, budget):
            row, cluster = order[place], clusters[place]
            passage, found = pool[row].passage, pool[row].found
            findings.append(
                Finding(
                    span=documents[passage.document_id].span(found.start, found.end),
                    passage_id=passage.id,
                    passage_logit=passage.logit,
                    logit=float(logits[row]),
                    score=float(scores[row]),
                    cluster=cluster,
                    standalone=found.standalone,
                )
            )
        groups.append(Group(lane=result.lane, findings=tuple(findings)))
    return Evidence(
        topic=search.topic, groups=tuple(groups), passages=_excerpts(groups, kept, documents)
    )


def _distinct(
    result: LaneResult, sentences_of: Callable[[str], list[Candidate]], most: int
) -> list[_Sentence]:
    """Sentences from the best passages down, each wording once."""
    seen: dict[str, _Sentence] = {}
    for passage in result.passages:
        if len(seen) >= most:
            break
        for found in sentences_of(passage.id):
            wording = re.sub(r"\W+", " ", found.sentence.casefold()).strip()
            seen.setdefault(wording, _Sentence(passage, found))
    return list(seen.values())


def _as_read(document: Document, found: Candidate) -> str:
    section = document.section_at(found.start)
    return with_term(found.sentence, section.heading if section.is_term else "")


def _scores(pool: list[_Sentence], logits: Floats) -> Floats:
    if not pool:
        return logits
    around = np.array([each.passage.logit for each in pool])
    blended = (1 - _PASSAGE_WEIGHT) * logits + _PASSAGE_WEIGHT * around
    leaning = np.array([not each.found.standalone for each in pool])
    scores: Floats = (blended - _LEANING * blended.std() * leaning).round(3)
    return scores


def _cluster(texts: list[str], embedder: Embedder) -> list[int]:
    """Best first, each sentence joins the closest cluster leader, or else leads a new cluster."""
    vectors, facts = embedder.embed(texts), list(map(particulars, texts))
    leaders: list[int] = []
    clusters = []
    for row, vector in enumerate(vectors):
        closeness = vectors[leaders] @ vector * [facts[n] == facts[row] for n in leaders]
        if leaders and closeness.max() >= _SAME_FACT:
            clusters.append(int(closeness.argmax()))
        else:
            clusters.append(len(leaders))
            leaders.append(row)
    return clusters


def _choose(scores: Floats, clusters: Sequence[int], budget: int) -> list[int]:
    """The places of the best sentences, where each repeat of a fact counts for less."""
    said: Counter[int] = Counter()
    worth = []
    for score, cluster in zip(scores, clusters, strict=True):
        worth.append(score - _REPEATING * scores.std() * said[cluster])
        said[cluster] += 1
    return sorted(sorted(range(len(worth)), key=lambda place: -worth[place])[:budget])


def _excerpts(
    groups: list[Group], passages: dict[str, Passage], documents: dict[str, Document]
) -> dict[str, Span]:
    spans: dict[str, list[Span]] = defaultdict(list)
    for found in (found for group in groups for found in group.findings):
        spans[found.passage_id].append(found.span)
    excerpts = {}
    for id, inside in sorted(spans.items()):
        passage = passages[id]
        start = min(passage.start, *(span.start for span in inside))
        end = max(passage.end, *(span.end for span in inside))
        excerpts[id] = documents[passage.document_id].span(start, end)
    return excerpts


STAGE = Stage("evidence", gather, version=1, blocks=("nuggets",))
