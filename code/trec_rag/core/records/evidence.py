"""Evidence: exact spans of documents, and the records that are built from them."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

from pydantic import model_validator

from trec_rag.core.records.documents import Form, Record, Span
from trec_rag.core.records.retrieval import Lane, Result, RetrievalEvent, Topic


class Finding(Record):
    """A span as evidence for one lane."""

    span: Span
    form: Form = "sentence"
    # What it must be read under, though not next to it: a row's caption and column heads.
    context: tuple[Span, ...] = ()
    passage_id: str
    # The cross-encoder's, on the passage and on the span.
    passage_logit: float
    logit: float
    # Stored evidence may hold it. Nothing reads it.
    agreement: float = 0.0
    # Within its lane, the higher it is, the likelier the span is the answer.
    score: float
    # Findings of one lane that say the same thing share a cluster.
    cluster: int
    # It is a full sentence that needs no earlier text to be understood.
    standalone: bool


class Searched(Record):
    """Where an answer, or a part of it, was looked for in vain."""

    documents: int
    passages: int
    # The lane's names and years that its best passages lack.
    missing_names: tuple[str, ...]
    # For each word that no document holds, a close one that some do.
    suggestions: dict[str, str]


class Group(Record):
    lane: Lane
    # The answer first, and then the rest by importance.
    findings: tuple[Finding, ...]
    # How many of the first findings make the answer, where that was judged.
    answering: int | None = None
    searched: Searched | None = None


class Claim(Record):
    lane_id: str
    text: str
    span_ids: tuple[str, ...]
    # Only a chat model judges this.
    importance: Literal["vital", "okay"] | None = None


class Selection(Record):
    document_id: str
    selected: bool
    reason: str
    # Of being useful, if the document was read for that.
    chance: float | None = None


class Evidence(Result):
    topic: Topic
    groups: tuple[Group, ...]
    # Each widened to hold the whole of every span in it.
    passages: dict[str, Span]

    @property
    def spans(self) -> dict[str, Span]:
        return {found.span.id: found.span for group in self.groups for found in group.findings}

    @model_validator(mode="after")
    def _spans_lie_in_their_passages(self) -> Self:
        for found in (found for group in self.groups for found in group.findings):
            passage = self.passages.get(found.passage_id)
            if not passage or not passage.holds(found.span):
                raise ValueError(f"span {found.span.id} is not in passage {found.passage_id}")
        return self


class Claims(Result):
    claims: tuple[Claim, ...]


class Submission(Result):
    # One for each document that was retrieved.
    selections: tuple[Selection, ...]
    # The selected documents, in each order that was asked for.
    orderings: dict[str, tuple[str, ...]]


class ClaimedEvidence(Evidence):
    claims: tuple[Claim, ...]

    @model_validator(mode="after")
    def _claims_rest_on_spans(self) -> Self:
        _require((id for claim in self.claims for id in claim.span_ids), self.spans, "span")
        lanes = {group.lane.id for group in self.groups}
        _require((claim.lane_id for claim in self.claims), lanes, "lane")
        return self


class EvidenceBundle(ClaimedEvidence):
    """All that retrieval found for a topic. The run, archive and handoff are views of it."""

    bodies: dict[str, str]
    events: tuple[RetrievalEvent, ...]
    selections: tuple[Selection, ...]
    orderings: dict[str, tuple[str, ...]]

    @model_validator(mode="after")
    def _documents_were_retrieved(self) -> Self:
        _require((id for event in self.events for id, _ in event.hits), self.bodies, "document")
        _require((span.document_id for span in self.spans.values()), self.bodies, "document")
        if sorted(choice.document_id for choice in self.selections) != sorted(self.bodies):
            raise ValueError("each retrieved document needs one selection")
        selected = sorted(choice.document_id for choice in self.selections if choice.selected)
        if any(sorted(ordering) != selected for ordering in self.orderings.values()):
            raise ValueError("each ordering must hold just the selected documents")
        return self


class Handoff(ClaimedEvidence):
    """All that a writer may read. Spans are the authority; claims advise."""

    citable_ids: tuple[str, ...]

    @model_validator(mode="after")
    def _spans_are_citable(self) -> Self:
        cited = (span.document_id for span in self.spans.values())
        _require(cited, set(self.citable_ids), "citable document")
        return self


def _require(ids: Iterable[str], known: Mapping[str, object] | set[str], kind: str) -> None:
    if unknown := next((id for id in ids if id not in known), None):
        raise ValueError(f"unknown {kind} {unknown}")
