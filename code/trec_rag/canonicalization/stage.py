"""Extractive claims: each cluster's clearest sentence, with the spans that say the same."""

from collections import defaultdict
from typing import Literal

from trec_rag.core.documents import Span
from trec_rag.core.evidence import Claim, Claims, Evidence, Finding, Group
from trec_rag.runner.stage import Stage


def canonicalize(
    evidence: Evidence,
    *,
    maximum_claims_per_subnarrative: int,
    maximum_supporting_documents_per_claim: int,
) -> Claims:
    limits = maximum_claims_per_subnarrative, maximum_supporting_documents_per_claim
    return Claims(
        claims=tuple(c for group in evidence.groups for c in extractive_claims(group, *limits))
    )


def extractive_claims(group: Group, most: int, most_documents: int) -> list[Claim]:
    clusters: dict[int, list[Finding]] = defaultdict(list)
    for found in group.findings:
        clusters[found.cluster].append(found)
    claims = []
    for members in list(clusters.values())[:most]:
        spans = [found.span for found in sorted(members, key=lambda found: not found.standalone)]
        claims.append(supported_claim(group, spans[0].sentence, spans, most_documents))
    return claims


def supported_claim(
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
