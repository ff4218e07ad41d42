"""The part of a bundle that a writer may read."""

from trec_rag.core.evidence import EvidenceBundle, Handoff
from trec_rag.runner.stage import Stage


def project(bundle: EvidenceBundle) -> Handoff:
    return Handoff(
        topic=bundle.topic,
        groups=bundle.groups,
        passages=bundle.passages,
        claims=bundle.claims,
        citable_ids=tuple(sorted({span.document_id for span in bundle.spans.values()})),
    )


STAGE = Stage("handoff", project, version=1)
