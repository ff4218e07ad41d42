"""Converts an agent's research to the ordinary pipeline's records, for the later stages."""

from collections import defaultdict

from trec_rag.core.chat import Agent
from trec_rag.core.config.schema import Ordering
from trec_rag.core.protocols import Scorer, Verifier
from trec_rag.core.records.answers import Answer, Draft
from trec_rag.core.records.evidence import (
    Claim,
    Claims,
    Evidence,
    Finding,
    Group,
    Handoff,
    Selection,
    Submission,
)
from trec_rag.core.records.research import Nugget, Quote, Research
from trec_rag.core.records.retrieval import NARRATIVE_LANE, Lane, SearchResult
from trec_rag.evidence_bundle.quotes import depends_on_previous
from trec_rag.planning.stage import heading_for
from trec_rag.rag import repair
from trec_rag.ranking.calibration import calibrate
from trec_rag.runner.stage import Stage

# What a vital nugget adds to its quotes' scores, in calibrated logits.
_VITAL_BONUS = 2.0


def searches(research: Research) -> SearchResult:
    return research.search


def evidence(research: Research, scorer: Scorer) -> Evidence:
    """Makes a group for each need. The narrative's group has the nuggets that serve no need."""
    topic = research.search.topic
    lanes = [Lane(id=NARRATIVE_LANE, text=topic.narrative, facet=topic.narrative)]
    for need in research.needs:
        text = need.question
        lanes.append(Lane(id=need.id, text=text, facet=text, heading=heading_for(text)))
    groups = tuple(_group(lane, research, scorer) for lane in lanes)
    ids = sorted({found.passage_id for group in groups for found in group.findings})
    return Evidence(topic=topic, groups=groups, passages={id: research.passages[id] for id in ids})


def _group(lane: Lane, research: Research, scorer: Scorer) -> Group:
    quotes: dict[Quote, tuple[int, Nugget]] = {}
    for number, nugget in enumerate(n for n in research.live_nuggets if lane.id in _lane_ids(n)):
        for quote in nugget.quotes:
            quotes.setdefault(quote, (number, nugget))
    calibrated = calibrate(scorer)
    logits = calibrated(scorer.score([(lane.facet, q.span.in_context) for q in quotes])).tolist()
    passages = [research.passages[quote.passage_id].quote for quote in quotes]
    passage_logits = calibrated(scorer.score([(lane.text, text) for text in passages])).tolist()
    findings = []
    for quote, logit, passage_logit in zip(quotes, logits, passage_logits, strict=True):
        cluster, nugget = quotes[quote]
        bonus = _VITAL_BONUS if nugget.importance == "vital" else 0.0
        finding = Finding(
            span=quote.span,
            passage_id=quote.passage_id,
            passage_logit=passage_logit,
            logit=logit,
            score=round(logit / 2 + passage_logit / 2 + bonus, 3),
            cluster=cluster,
            standalone=not depends_on_previous(quote.span.sentence),
        )
        findings.append(finding)
    return Group(lane=lane, findings=tuple(sorted(findings, key=lambda found: -found.score)))


def _lane_ids(nugget: Nugget) -> tuple[str, ...]:
    return nugget.need_ids or (NARRATIVE_LANE,)


def claims(research: Research) -> Claims:
    return Claims(
        claims=tuple(
            Claim(
                lane_id=lane_id,
                text=nugget.text,
                span_ids=tuple(quote.span.id for quote in nugget.quotes),
                importance=nugget.importance,
            )
            for nugget in research.live_nuggets
            for lane_id in _lane_ids(nugget)
        )
    )


def cited_documents(research: Research, *, orderings: tuple[Ordering, ...]) -> Submission:
    """Selects the quoted documents, ranked by use in a draft, vital nuggets, needs, nuggets, id."""
    supplied: dict[str, list[Nugget]] = defaultdict(list)
    for nugget in research.live_nuggets:
        for id in {quote.span.document_id for quote in nugget.quotes}:
            supplied[id].append(nugget)
    drafted = {id for need in research.needs for id in need.draft_nugget_ids}

    def sort_key(id: str) -> tuple[bool, int, int, int, str]:
        own = supplied[id]
        unused = not research.draft and drafted.isdisjoint(nugget.id for nugget in own)
        vital = sum(nugget.importance == "vital" for nugget in own)
        return unused, -vital, -len({need for n in own for need in n.need_ids}), -len(own), id

    reasons = {True: "gave evidence", False: "gave no evidence"}
    return Submission(
        selections=tuple(
            Selection(document_id=id, selected=id in supplied, reason=reasons[id in supplied])
            for id in research.search.bodies
        ),
        orderings=dict.fromkeys(orderings, tuple(sorted(supplied, key=sort_key))),
    )


def draft(research: Research) -> Draft:
    return Draft(sentences=research.draft)


def answer(
    handoff: Handoff,
    draft: Draft,
    chat: Agent,
    verifier: Verifier,
    *,
    maximum_words: int,
    verify: bool,
) -> Answer:
    """The ordinary repair, by the agent's own model."""
    return repair.finish(handoff, draft, chat, verifier, maximum_words=maximum_words, verify=verify)


SEARCH = Stage("search", searches, version=1)
EVIDENCE = Stage("evidence", evidence, version=2)
CLAIMS = Stage("claims", claims, version="agent-1")
SELECTION = Stage("selection", cited_documents, version=1, blocks=("submission",))
ANSWERING = [
    Stage("draft", draft, version=1),
    Stage(
        "answer",
        answer,
        repair.STAGE.version,
        blocks=("generation",),
        most_calls=lambda config: {Agent: 1} if config.generation.verify else {},
    ),
]
