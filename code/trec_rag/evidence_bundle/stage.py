"""Evidence: each lane's exact spans with its answer first, and the bundle of all the records."""

from collections import defaultdict
from typing import NamedTuple

from trec_rag.core.protocols import Corpus, Embedder, Reader, Scorer
from trec_rag.core.records.documents import Document, Span
from trec_rag.core.records.evidence import (
    Claims,
    Evidence,
    EvidenceBundle,
    Finding,
    Group,
    Searched,
    Submission,
)
from trec_rag.core.records.retrieval import LaneResult, Passage, SearchResult
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text import requests
from trec_rag.core.text.lexical import negation_and_numbers, terms
from trec_rag.evidence_bundle.coverage import summary_length, summary_rows
from trec_rag.evidence_bundle.quotes import CandidateQuote, QuoteFinder, depends_on_previous
from trec_rag.evidence_bundle.ranking import WEIGHTS, LaneRanking, is_open_ended, select_quotes
from trec_rag.ranking import quality
from trec_rag.ranking.calibration import calibrate
from trec_rag.runner.stage import Stage

# For each span that the budget allows: how many quotes are compared, and how many shortlisted.
QUOTES_PER_SPAN, SHORTLIST_PER_SPAN = 15, 2
# Sentences this close, by cosine, say the same thing.
_SAME_FACT = 0.85


def gather(
    search: SearchResult,
    corpus: Corpus,
    scorer: Scorer,
    reader: Reader,
    embedder: Embedder,
    *,
    evidence_budget_per_subnarrative: int,
) -> Evidence:
    budget = evidence_budget_per_subnarrative
    passages = {passage.id: passage for lane in search.lanes for passage in lane.passages}
    ids = (passage.document_id for passage in passages.values())
    documents = corpus.documents({id: search.bodies[id] for id in ids})
    finder, calibrated = QuoteFinder(documents), calibrate(scorer)
    has_facets = len(search.lanes) > 2
    sets_length = any(requests.requested_length(search.topic.narrative))
    groups = []
    for result in search.lanes:
        found = finder.quotes(result, QUOTES_PER_SPAN * budget)
        quotes = found.quotes
        if not quotes:
            group = Group(lane=result.lane, findings=(), searched=_searched(result, [], corpus))
        elif result.is_summary:
            chosen = [_Scored(quotes[row]) for row in summary_rows(quotes, budget)]
            answering = len(chosen) if sets_length else summary_length(quotes)
            findings = tuple(_findings(chosen, embedder).values())
            group = Group(lane=result.lane, findings=findings, answering=answering)
        else:
            shortlist = SHORTLIST_PER_SPAN * budget
            ranking = LaneRanking(result, found, scorer, calibrated, reader, shortlist)
            wants_many = sets_length or is_open_ended(ranking, has_facets)
            rows, answering = select_quotes(ranking, wants_many, budget, embedder)
            group = _group(ranking, rows, answering, corpus, embedder)
        groups.append(group)
    excerpts = _excerpts(groups, passages, documents)
    return Evidence(topic=search.topic, groups=tuple(groups), passages=excerpts)


def assemble(
    search: SearchResult, evidence: Evidence, claims: Claims, submission: Submission
) -> EvidenceBundle:
    return EvidenceBundle(
        topic=search.topic,
        groups=evidence.groups,
        passages=evidence.passages,
        claims=claims.claims,
        bodies=search.bodies,
        events=search.events,
        selections=submission.selections,
        orderings=submission.orderings,
    )


class _Scored(NamedTuple):
    quote: CandidateQuote
    # No model scores the points of a summary.
    passage_logit: float = 0.0
    logit: float = 0.0
    score: float = 0.0


def _group(
    ranking: LaneRanking, rows: list[int], answering: int, corpus: Corpus, embedder: Embedder
) -> Group:
    result = ranking.result
    scores = ranking.passage_logits, ranking.logits, ranking.lead_scores
    chosen = [_Scored(ranking.quotes[n], *(each[n].round(3) for each in scores)) for n in rows]
    by_index = _findings(chosen, embedder)
    findings = tuple(by_index.values())
    answering = sum(index < answering for index in by_index) if ranking.is_answered else 0
    missing = ranking.missing_names + ranking.missing_years
    searched = _searched(result, missing, corpus) if missing or not answering else None
    return Group(lane=result.lane, findings=findings, answering=answering, searched=searched)


def _searched(result: LaneResult, missing_names: list[str], corpus: Corpus) -> Searched:
    absent = corpus.suggestions(result.lane.facet)
    return Searched(
        documents=len({passage.document_id for passage in result.scored}),
        passages=len(result.scored),
        missing_names=tuple(missing_names),
        suggestions={word: nearest for word, nearest in absent.items() if terms(nearest)},
    )


def _findings(chosen: list[_Scored], embedder: Embedder) -> dict[int, Finding]:
    """The findings, by index in `chosen`. A quote that overlaps an earlier span is left out."""
    clusters = _cluster([quote.candidate.text for quote, *_ in chosen], embedder)
    findings: dict[int, Finding] = {}
    for index, (quote, passage_logit, logit, score) in enumerate(chosen):
        earlier = [found.span for found in findings.values()]
        document, candidate = quote.document, quote.candidate
        span = document.span(candidate.start, candidate.end)
        context = tuple(document.span(*each) for each in candidate.context)
        if any(span.overlaps(each) for each in earlier):
            continue
        if candidate.form == "sentence":
            # The span grows to include the sentences it depends on, unless they are quoted already.
            if context and not any(context[0].overlaps(each) for each in earlier):
                span = document.span(context[0].start, span.end)
            context = _antecedent_heading(document, span)
        findings[index] = Finding(
            span=span,
            form=candidate.form,
            context=context,
            passage_id=quote.passage.id,
            passage_logit=passage_logit,
            logit=logit,
            score=score,
            cluster=clusters[index],
            standalone=not depends_on_previous(span.sentence),
        )
    return findings


def _antecedent_heading(document: Document, span: Span) -> tuple[Span, ...]:
    """The heading, if the span directly follows it and refers to it, as in 'This hook…'."""
    section = document.section_at(span.start)
    above = document.text[section.start : span.start]
    follows = section.heading and above.strip("#=-~^ \n") == section.heading
    if not follows or section.is_term or not depends_on_previous(span.sentence):
        return ()
    start = section.start + above.index(section.heading)
    return (document.span(start, start + len(section.heading)),)


def _cluster(texts: list[str], embedder: Embedder) -> list[int]:
    """Leader clustering: each sentence joins the closest leader, or else leads a new cluster."""
    vectors, facts = embedder.embed(texts), list(map(negation_and_numbers, texts))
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


def _excerpts(
    groups: list[Group], passages: dict[str, Passage], documents: dict[str, Document]
) -> dict[str, Span]:
    """Each quoted passage, widened to hold the whole of every span in it."""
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


STAGE = Stage("evidence", gather, f"3-{key_of(WEIGHTS, quality.VERSION)[:12]}", ("nuggets",))


BUNDLE_STAGE = Stage("bundle", assemble, version=1)
