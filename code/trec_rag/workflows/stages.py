"""The fixed list of stages, and the part of it that each command runs."""

from trec_rag.canonicalization.stage import STAGE as CLAIMS
from trec_rag.core.records import Result
from trec_rag.evidence_bundle.bundle import STAGE as BUNDLE
from trec_rag.evidence_bundle.stage import STAGE as EVIDENCE
from trec_rag.handoff.stage import STAGE as HANDOFF
from trec_rag.passage_search.retrieval import STAGE as HITS
from trec_rag.passage_search.stage import STAGE as SEARCH
from trec_rag.planning.stage import STAGE as PLAN
from trec_rag.rag.stage import STAGE as ANSWER
from trec_rag.runner.stage import Stage
from trec_rag.submission.stage import STAGE as SELECTION

__all__ = ["ANSWER", "COMMANDS", "HANDOFF", "RETRIEVAL", "made_by"]

RETRIEVAL = [PLAN, HITS, SEARCH, EVIDENCE, CLAIMS, SELECTION, BUNDLE, HANDOFF]

COMMANDS: dict[str, list[Stage]] = {
    "plan": [PLAN],
    "search": [PLAN, HITS, SEARCH],
    "evidence": [PLAN, HITS, SEARCH, EVIDENCE],
    "canonicalize": [PLAN, HITS, SEARCH, EVIDENCE, CLAIMS],
    "handoff": RETRIEVAL,
    "export": RETRIEVAL,
    "retrieve": RETRIEVAL,
    "rag": [ANSWER],
    "run": [*RETRIEVAL, ANSWER],
}


def made_by(command: str) -> type[Result]:
    """The record that a command shows for a topic."""
    return (BUNDLE if command in ("export", "retrieve") else COMMANDS[command][-1]).output
