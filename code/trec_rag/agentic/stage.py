"""Agentic retrieval: a chat model steers the search for one narrative."""

from collections import Counter
from functools import partial
from typing import Literal

from trec_rag.agentic.conversation import PROMPTS, Stop
from trec_rag.agentic.coordinator import Coordinator
from trec_rag.agentic.state import AgentServices, ResearchState
from trec_rag.agentic.tools import PAGE, CorpusTools, PassageSearcher
from trec_rag.agentic.writer import WriterAgent
from trec_rag.core import tracing
from trec_rag.core.chat import AccountBlocked, Agent
from trec_rag.core.config.schema import AgentBudgetConfig, Config
from trec_rag.core.errors import Halt
from trec_rag.core.protocols import Corpus, Scorer
from trec_rag.core.records.research import Research, Step
from trec_rag.core.records.retrieval import Topic
from trec_rag.passage_search import stage as passage_search
from trec_rag.ranking.fusion import reciprocal_rank_fusion
from trec_rag.runner.stage import Stage


def research(
    topic: Topic,
    corpus: Corpus,
    scorer: Scorer,
    chat: Agent,
    *,
    mode: Literal["coordinator", "writer"],
    tools: Literal["native", "json"],
    budget: AgentBudgetConfig,
    documents_per_query: int,
    scoring_budget: int | Literal["all"],
    rerank_depth: int | None,
    ranking: Literal["fused", "cross_encoder", "bm25"],
    chunk_max_characters: int,
    chunk_overlap_characters: int,
    maximum_words: int,
    headings: bool,
) -> Research:
    rank = partial(
        passage_search.search,
        corpus=corpus,
        scorer=scorer,
        scoring_budget=scoring_budget,
        rerank_depth=rerank_depth,
        ranking=ranking,
        passages_per_query=PAGE,
        chunk_max_characters=chunk_max_characters,
        chunk_overlap_characters=chunk_overlap_characters,
    )
    searcher = PassageSearcher(topic, corpus, documents_per_query, rank)
    services = AgentServices(chat, tools == "native", searcher, budget)
    state = ResearchState(topic.narrative, CorpusTools(searcher, services.page_bytes))
    agent: Coordinator | WriterAgent = Coordinator(services, state)
    if mode == "writer":
        agent = WriterAgent(services, state, maximum_words, headings)
    stop = Stop("complete")
    with tracing.span(mode, "AGENT", {"agent.name": mode}) as span:
        try:
            agent.lead(_first_search(state, mode))
        except Stop as early:
            stop = early
        span.set({"agent.stop_reason": stop.reason})
    # At the user's own spending cap, any nuggets found are a result. A blocked account is an error.
    cause = stop.cause
    if isinstance(cause, AccountBlocked) or (isinstance(cause, Halt) and not state.nuggets):
        raise cause
    return _record(mode, stop, state, searcher)


def _first_search(state: ResearchState, actor: str) -> dict[str, object]:
    corpus = state.corpus_tools[0]
    corpus.used["searches"] += 1
    found = corpus.search_narrative()
    step = Step(actor=actor, tool="search", arguments="the narrative", outcome=found.summary)
    state.steps.append(step)
    return {"found_for_the_narrative": found.shown}


def _record(
    mode: Literal["coordinator", "writer"],
    stop: Stop,
    state: ResearchState,
    searcher: PassageSearcher,
) -> Research:
    tools = state.corpus_tools
    search = searcher.joined(query for each in tools for query in each.queries)
    nuggets = tuple(state.nuggets.values())
    shown = {id: span for each in tools for id, span in each.snippets.passages.items()}
    used = sum((each.used for each in tools), Counter(state.used))
    faults = [step.outcome for step in state.steps[-3:] if step.failed and not step.tool]
    if stop.reason == "no progress" and faults:
        stop.detail += f"; lately, {faults[-1]}"
    early = f"The agent stopped early ({stop.reason}: {stop.detail})."
    return Research(
        mode=mode,
        reason=stop.reason,
        detail=stop.detail,
        search=search,
        passages={q.passage_id: shown[q.passage_id] for each in nuggets for q in each.quotes},
        needs=tuple(state.needs.values()),
        nuggets=nuggets,
        draft=tuple(state.draft),
        steps=tuple(state.steps),
        used=dict(sorted((used | Counter(retrieval_calls=state.retrieval_calls)).items())),
        fusion=tuple(reciprocal_rank_fusion([id for id, _ in r.ranking] for r in search.lanes)),
        notes=(early,) if nuggets and stop.reason != "complete" else (),
        provisional=bool(stop.cause),
    )


def _most_calls(config: Config) -> dict[type, int]:
    budget = config.agent.budget
    calls = budget.coordinator_calls
    if config.agent.mode == "coordinator":
        calls += budget.researchers * budget.researcher_model_calls
    return {Corpus: budget.retrieval_calls, Agent: calls}


STAGE = Stage(
    "research",
    research,
    f"{PROMPTS.version(1)}-{passage_search.STAGE.version}",
    blocks=("agent", "retrieval", "passage", "generation"),
    most_calls=_most_calls,
)
