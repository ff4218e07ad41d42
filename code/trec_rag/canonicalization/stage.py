"""Claims: a sentence quoted from each cluster, or a chat model's wording, with their spans."""

from collections import defaultdict
from itertools import accumulate
from typing import Literal

from pydantic import BaseModel

from trec_rag.core.chat import ChatError, Extractor, Prompts, size_of
from trec_rag.core.records.documents import Span
from trec_rag.core.records.evidence import Claim, Claims, Evidence, Finding, Group
from trec_rag.runner.stage import Stage

_PROMPTS = Prompts(__file__)


class WrittenClaim(BaseModel):
    text: str
    evidence: list[str]
    importance: Literal["vital", "okay"]


class WrittenClaims(BaseModel):
    claims: list[WrittenClaim]


def canonicalize(
    evidence: Evidence,
    *,
    maximum_claims_per_subnarrative: int,
    maximum_supporting_documents_per_claim: int,
) -> Claims:
    limits = maximum_claims_per_subnarrative, maximum_supporting_documents_per_claim
    claims = (claim for group in evidence.groups for claim in _extractive_claims(group, *limits))
    return Claims(claims=tuple(claims))


def canonicalize_by_model(
    evidence: Evidence,
    chat: Extractor,
    *,
    maximum_claims_per_subnarrative: int,
    maximum_supporting_documents_per_claim: int,
) -> Claims:
    most, most_documents = maximum_claims_per_subnarrative, maximum_supporting_documents_per_claim

    def claims_of(group: Group) -> Claims:
        spans = {f"S{number}": found.span for number, found in enumerate(group.findings, 1)}
        rows = [
            {"handle": h, "title": span.title, "text": span.in_context} for h, span in spans.items()
        ]
        # Findings come best first, so what does not fit is the weakest.
        sizes = accumulate(size_of(row) + 2 for row in rows)
        room = chat.max_data_bytes - size_of(group.lane.text)
        rows = [row for row, size in zip(rows, sizes, strict=True) if size <= room] or rows[:1]
        shown = [row["handle"] for row in rows]
        data = {"question": group.lane.text, "most_claims": most, "sentences": rows}
        try:
            written = chat.ask(_PROMPTS("claims"), data, WrittenClaims, {"evidence": shown}).claims
        except ChatError as error:
            quoted = Claims(claims=tuple(_extractive_claims(group, most, most_documents)))
            note = f"Lane {group.lane.id} has extractive claims: {error}."
            return quoted.fallback(note, error.transient)
        claims = {
            text: _supported_claim(group, text, cited, most_documents, each.importance)
            for each in written
            if (text := " ".join(each.text.split()))
            and (cited := [spans[handle] for handle in each.evidence if handle in shown])
        }
        return Claims(claims=tuple(claims.values())[:most])

    parts = chat.each(claims_of, [group for group in evidence.groups if group.findings])
    return Claims(
        claims=tuple(claim for part in parts for claim in part.claims),
        notes=tuple(note for part in parts for note in part.notes),
        provisional=any(part.provisional for part in parts),
    )


def _extractive_claims(group: Group, most: int, most_documents: int) -> list[Claim]:
    clusters: dict[int, list[Finding]] = defaultdict(list)
    for found in group.findings:
        clusters[found.cluster].append(found)
    claims = []
    for members in list(clusters.values())[:most]:
        spans = [found.span for found in sorted(members, key=lambda found: not found.standalone)]
        claims.append(_supported_claim(group, spans[0].sentence, spans, most_documents))
    return claims


def _supported_claim(
    group: Group,
    text: str,
    spans: list[Span],
    most_documents: int,
    importance: Literal["vital", "okay"] | None = None,
) -> Claim:
    allowed = list(dict.fromkeys(span.document_id for span in spans))[:most_documents]
    ids = dict.fromkeys(span.id for span in spans if span.document_id in allowed)
    return Claim(lane_id=group.lane.id, text=text, span_ids=tuple(ids), importance=importance)


STAGE = Stage("claims", canonicalize, version=1, blocks=("nuggets",))


CHAT_STAGE = Stage(
    "claims",
    canonicalize_by_model,
    _PROMPTS.version(1),
    blocks=("nuggets",),
    most_calls=lambda config: {Extractor: 1 + config.planning.most_subnarratives},
)
