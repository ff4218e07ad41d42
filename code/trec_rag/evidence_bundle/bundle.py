"""All that retrieval found for a topic, joined and checked as one record."""

from trec_rag.core.evidence import Claims, Evidence, EvidenceBundle, Submission
from trec_rag.core.records import SearchResult
from trec_rag.runner.stage import Stage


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


STAGE = Stage("bundle", assemble, version=1)
