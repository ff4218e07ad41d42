"""Extractive claims: each cluster's clearest sentence, with the spans that say the same."""

from collections import defaultdict

from trec_rag.core.evidence import Claim, Claims, Evidence, Finding
from trec_rag.runner.stage import Stage


def canonicalize(
    evidence: Evidence,
    *,
    maximum_claims_per_subnarrative: int,
    maximum_supporting_documents_per_claim: int,
) -> Claims:
    claims = []
    for group in evidence.groups:
        clusters: dict[int, list[Finding]] = defaultdict(list)
        for found in group.findings:
            clusters[found.cluster].append(found)
        for members in list(clusters.values())[:maximum_claims_per_subnarrative]:
            spans = [
                found.span for found in sorted(members, key=lambda found: not found.standalone)
            ]
            documents = list(dict.fromkeys(span.document_id for span in spans))
            allowed = documents[:maximum_supporting_documents_per_claim]
            ids = tuple(span.id for span in spans if span.document_id in allowed)
            claims.append(Claim(lane_id=group.lane.id, text=spans[0].sentence, span_ids=ids))
    return Claims(claims=tuple(claims))


STAGE = Stage("claims", canonicalize, version=1, blocks=("nuggets",))
