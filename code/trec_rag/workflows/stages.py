"""The stages that a config calls for, and which of them each command runs."""

from collections.abc import Sequence

from trec_rag.agentic import results as agent_results
from trec_rag.agentic import stage as agent
from trec_rag.canonicalization import stage as canonicalization
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError
from trec_rag.core.records.evidence import EvidenceBundle
from trec_rag.core.records.research import Research
from trec_rag.core.records.retrieval import Result
from trec_rag.evidence_bundle import stage as evidence
from trec_rag.handoff import stage as handoff
from trec_rag.passage_search import stage as search
from trec_rag.planning import llm as chat_plan
from trec_rag.planning import stage as local_plan
from trec_rag.rag import drafting, extractive, multi_stage, repair
from trec_rag.runner.stage import Stage
from trec_rag.runner.topic import Pipeline
from trec_rag.submission import stage as selection
from trec_rag.workflows.services import Services

ANSWERING = ("draft", "answer")
UPSTREAM = ("plan", "hits", "research", "search")

_WRITERS = {
    "extractive": [extractive.STAGE],
    "single_pass": [drafting.STAGE, repair.STAGE],
    "multi_stage": [multi_stage.STAGE, repair.STAGE],
}
_LAST_STAGE = {"search": "search", "evidence": "evidence", "canonicalize": "claims"}


def pipeline_for(command: str, services: Services, cache_only: Sequence[str] = ()) -> Pipeline:
    stages = stages_for(command, services.config)
    return Pipeline(stages, services.config, services, cache_only, services.cache.offline)


def stages_for(command: str, config: Config) -> list[Stage]:
    answering = _WRITERS[config.generation.strategy]
    agent_writes = bool(config.agent.model) and config.agent.mode == "writer"
    if command == "rag" and agent_writes and not config.inputs.handoff_manifest:
        raise InputError(
            "In agent.mode: writer the agent answers, so run `trec-rag agentic`. To answer from "
            "its evidence in another way, name its handoff in another experiment's "
            "inputs.handoff_manifest."
        )
    if command == "rag":
        return answering
    if command == "agentic" and not config.agent.model:
        raise InputError("`agentic` needs a chat model. Set agent.model.")
    retrieval, selecting = _agentic(config) if config.agent.model else _standard(config)
    if command == "plan":
        return retrieval[:1]
    if command in _LAST_STAGE:
        return retrieval[: [stage.name for stage in retrieval].index(_LAST_STAGE[command]) + 1]
    # `ask` writes no run files, so it selects no documents.
    exporting = [] if command == "ask" else [selecting, evidence.BUNDLE_STAGE]
    stages = [*retrieval, *exporting, handoff.STAGE]
    if command in ("run", "ask") or (command == "agentic" and agent_writes):
        stages += agent_results.ANSWERING if agent_writes else answering
    return stages


def starts_from_handoff(command: str, config: Config) -> bool:
    return command == "rag" or (command == "run" and bool(config.inputs.handoff_manifest))


def made_by(command: str, config: Config) -> type[Result]:
    """The type of record that a command's --show prints for each topic."""
    shown: dict[str, type[Result]] = {
        "export": EvidenceBundle,
        "retrieve": EvidenceBundle,
        "agentic": Research,
    }
    return shown.get(command) or stages_for(command, config)[-1].output


def _standard(config: Config) -> tuple[list[Stage], Stage]:
    """The stages from a topic to its claims, and the one that selects its documents."""
    plan = chat_plan.STAGE if config.planning.chats else local_plan.STAGE
    retrieval = [plan, search.HITS_STAGE, search.STAGE, evidence.STAGE, _claims_stage(config)]
    return retrieval, selection.STAGE


def _agentic(config: Config) -> tuple[list[Stage], Stage]:
    claims = _claims_stage(config) if config.agent.canonicalize else agent_results.CLAIMS
    retrieval = [agent.STAGE, agent_results.SEARCH, agent_results.EVIDENCE, claims]
    if config.agent.documents == "searched":
        return retrieval, selection.STAGE
    if len(config.submission.orderings) > 1:
        raise InputError(
            "An agent's cited documents have one order. Name one in submission.orderings, or set "
            "agent.documents: searched."
        )
    return retrieval, agent_results.SELECTION


def _claims_stage(config: Config) -> Stage:
    return canonicalization.CHAT_STAGE if config.nuggets.chats else canonicalization.STAGE
