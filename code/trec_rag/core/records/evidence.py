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
    # Other spans that are needed to understand this one, such as a row's caption and header.
    context: tuple[Span, ...] = ()
    passage_id: str
    # The scorer's logits for the passage and for the span.
    passage_logit: float
    logit: float
    # Unused. It is kept so that stored evidence that has this field still loads.
    agreement: float = 0.0
    # How likely the span is to be the answer. Scores are comparable only within a lane.
    score: float
    # Findings of one lane that say the same thing share a cluster.
    cluster: int
    # The span is a full sentence that needs no earlier text to be understood.
    standalone: bool


class Searched(Record):
    """What was searched, for a lane that found no answer or that misses a name or a year."""

    # How many documents and passages were scored.
    documents: int
    passages: int
    # The names and years in the lane's text that its best passages lack.
    missing_names: tuple[str, ...]
    # Spelling suggestions: for a word that is in no document, a similar word that is in some.
    suggestions: dict[str, str]


class Group(Record):
    """The evidence of one lane."""

    lane: Lane
    # The findings that answer the lane come first, and then the rest by importance.
    findings: tuple[Finding, ...]
    # How many of the leading findings answer the lane, or None if that was not judged.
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
    # The probability that the document is useful, or None if it was not estimated.
    chance: float | None = None


class Evidence(Result):
    topic: Topic
    groups: tuple[Group, ...]
    # By passage id. Each passage is widened to contain the whole of every span in it.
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

    # Each document's cache key, by document id.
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
    """All that answer writing may read. The spans are the evidence; claims are only hints."""

    citable_ids: tuple[str, ...]

    @model_validator(mode="after")
    def _spans_are_citable(self) -> Self:
        cited = (span.document_id for span in self.spans.values())
        _require(cited, set(self.citable_ids), "citable document")
        return self


def _require(ids: Iterable[str], known: Mapping[str, object] | set[str], kind: str) -> None:
    if unknown := next((id for id in ids if id not in known), None):
        raise ValueError(f"unknown {kind} {unknown}")
