"""A topic's page, with how far each lane and each document got on the way to the answer."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from trec_rag.core.records.evidence import Finding, Selection
from trec_rag.core.records.retrieval import Lane, LaneResult, Passage
from trec_rag.core.text.lexical import terms
from trec_rag.reports.answer import AnswerLine, answer_lines, other_changes
from trec_rag.reports.rendering import render
from trec_rag.reports.results import FinishedExperiment, TopicRecords
from trec_rag.reports.scores import FAMILIES, KindScores, TopicRow, stage_totals

# Below this rank, a document is listed only if it gave evidence.
_LISTED_DOCUMENTS = 150
_MIN_PLOTTED_DOCUMENTS = 100


class _LaneFunnel(NamedTuple):
    lane: Lane
    # None if there is no record of the search stage.
    result: LaneResult | None
    hits: int | None
    # Each piece of evidence, with the numbers of the sentences that cite it.
    findings: list[tuple[Finding, list[int]]]

    @property
    def cited(self) -> int:
        return sum(bool(sentences) for _, sentences in self.findings)

    @property
    def scores(self) -> list[tuple[float, bool]]:
        """Each scored passage's score, and whether the passage gave evidence."""
        scored = self.result.scored if self.result else ()
        return [(p.score, any(_overlaps(f, p) for f, _ in self.findings)) for p in scored]


class _DocumentFunnel(NamedTuple):
    """How far a document got from retrieval to citation."""

    choice: Selection
    # The document's rank in the run, or None if it was not submitted.
    rank: int | None
    title: str
    passages: int
    spans: int
    sentences: list[int]


def topic_page(
    experiment: FinishedExperiment,
    records: TopicRecords,
    row: TopicRow,
    scores: Sequence[KindScores],
) -> str:
    id, answer, ids = records.topic.id, records.answer, experiment.topic_ids
    labels = {
        (each["sentence"], each["document_id"]): each["label"]
        for each in _details(experiment, "support", "citations") or ()
        if each["topic_id"] == id
    }
    passages = records.handoff.passages.values() if records.handoff else ()
    lines = answer_lines(answer, passages, labels) if answer else []
    documents, place = _document_funnels(records), ids.index(id)
    chances = sorted(
        ((each.choice.chance, each.choice.selected) for each in documents if each.choice.chance),
        reverse=True,
    )
    return render(
        "topic",
        experiment=experiment,
        records=records,
        row=row,
        previous=ids[place - 1] if place else None,
        following=ids[place + 1] if place + 1 < len(ids) else None,
        lines=lines,
        changes=other_changes(answer, lines) if answer else [],
        funnels=_lane_funnels(records),
        retrieved=len(documents),
        documents=[each for n, each in enumerate(documents) if n < _LISTED_DOCUMENTS or each.spans],
        read=len(chances),
        chances=chances[: max(_MIN_PLOTTED_DOCUMENTS, 2 * (row.depth or 0))],
        cutoff=experiment.settings.get("submission.least_chance"),
        obligations=(_details(experiment, "coverage", "obligations") or {}).get(id, []),
        criteria=(_details(experiment, "rubrics", "criteria") or {}).get(id, []),
        nuggets=_gold_nuggets(experiment, records, lines, documents),
        families=FAMILIES,
        scores=scores,
        stages=stage_totals([row]),
    )


def _lane_funnels(records: TopicRecords) -> list[_LaneFunnel]:
    groups = records.handoff.groups if records.handoff else ()
    findings = {
        group.lane.id: [(each, records.cited_by(each.span)) for each in group.findings]
        for group in groups
    }
    if not records.search:
        return [_LaneFunnel(group.lane, None, None, findings[group.lane.id]) for group in groups]
    every = {each[0].span.id: each for own in findings.values() for each in own}.values()
    funnels = []
    for result in records.search.lanes:
        own = findings.get(result.lane.id, [])
        if records.research:
            # An agent groups evidence by need, not by lane, so match it to this lane's passages.
            own = [each for each in every if any(_overlaps(each[0], p) for p in result.passages)]
        events = [event for event in records.search.events if event.lane_id == result.lane.id]
        hits = {id for event in events for id, _ in event.hits} or result.ranking
        funnels.append(_LaneFunnel(result.lane, result, len(hits), own))
    return funnels


def _document_funnels(records: TopicRecords) -> list[_DocumentFunnel]:
    """The run's documents in rank order, and then the others by probability of being useful."""
    if not (records.submission and records.handoff):
        return []
    order = next(iter(records.submission.orderings.values()), ())
    ranks = {id: rank for rank, id in enumerate(order, 1)}
    lanes = records.search.lanes if records.search else ()
    passages = Counter({p.id: p.document_id for lane in lanes for p in lane.scored}.values())
    spans = Counter(span.document_id for span in records.handoff.spans.values())
    titles = {span.document_id: span.title for span in records.handoff.passages.values()}
    found = [
        _DocumentFunnel(
            choice,
            ranks.get(id := choice.document_id),
            titles.get(id, ""),
            passages[id],
            spans[id],
            list(dict.fromkeys(number for number, _ in records.citing.get(id, ()))),
        )
        for choice in records.submission.selections
    ]
    return sorted(found, key=lambda f: (f.rank or len(ranks) + 1, -(f.choice.chance or 0)))


def _nugget_funnel(
    supporters: Collection[str], known: dict[str, _DocumentFunnel]
) -> dict[str, int]:
    """Count how many of the documents that support a nugget reached each stage."""
    own = [known[id] for id in supporters if id in known]
    return {
        "hold it": len(supporters),
        "retrieved": len(own),
        "scored": sum(each.passages > 0 for each in own),
        "gave evidence": sum(each.spans > 0 for each in own),
        "cited": sum(bool(each.sentences) for each in own),
    }


def _overlaps(finding: Finding, passage: Passage) -> bool:
    span = finding.span
    same = span.document_id == passage.document_id
    return same and span.start < passage.end and passage.start < span.end


def _details(experiment: FinishedExperiment, kind: str, name: str) -> Any:
    result = experiment.evaluations.get(kind)
    return result.details.get(name) if result else None


def _gold_nuggets(
    experiment: FinishedExperiment,
    records: TopicRecords,
    lines: list[AnswerLine],
    documents: list[_DocumentFunnel],
) -> list[dict[str, Any]]:
    """The gold nuggets, each with the most similar sentence and how far its documents got."""
    id = records.topic.id
    if not (nuggets := (_details(experiment, "nuggets", "nuggets") or {}).get(id)):
        return []
    supporters = (_details(experiment, "run", "nugget_documents") or {}).get(id, {})
    # Ids match across evaluations only if all of them used the same nuggets file.
    files = [each.inputs.get("nuggets") for each in experiment.evaluations.values()]
    traced = records.traced and documents and len({each.sha256 for each in files if each}) == 1
    known = {each.choice.document_id: each for each in documents}
    words = [(set(terms(line.text)), line) for line in lines if line.sources]
    found = []
    for nugget in nuggets:
        wanted = set(terms(nugget["text"]))
        shared, closest = max(
            ((len(wanted & own), line) for own, line in words),
            key=lambda each: each[0],
            default=(0, None),
        )
        stated = shared and nugget["label"] in ("support", "partial_support")
        own = supporters.get(nugget["id"]) if traced else None
        steps = None if own is None else _nugget_funnel(own, known)
        found.append(nugget | {"closest": closest if stated else None, "funnel": steps})
    return found
