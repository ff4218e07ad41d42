"""The writer: one agent that names the needs, searches, writes, and reviews its answer once."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel

from trec_rag.agentic.conversation import (
    Handlers,
    Rows,
    Stop,
    ToolRefused,
    ToolResult,
    Tools,
    apply_rows,
    budget_spent,
    context_spent,
)
from trec_rag.agentic.state import AgentServices, Assessment, NameNeeds, ResearchState
from trec_rag.agentic.tools import RETRIEVAL_TOOLS, MoreSnippets, Search, without_handles
from trec_rag.core import limits
from trec_rag.core.records.answers import Sentence
from trec_rag.core.records.research import Nugget, Quote
from trec_rag.rag.drafting import compose
from trec_rag.rag.shape import with_kinds, word_count

_TRIES = 2


class AgentItem(BaseModel):
    text: str
    evidence: list[str] = []
    need: str = ""


class Write(BaseModel):
    """Hand in the whole answer. `evidence` cites what you read, as S3, S3.2 or S3.2-4, and `need`
    is the id of the need that an item serves, such as R1."""

    items: Rows[AgentItem]
    unanswered: list[str] = []


class Review(BaseModel):
    """Name the ids of the needs that the answer meets in full. To change the answer, give all of
    it again in `items` and `unanswered`; to keep it, leave them empty."""

    met: list[str]
    items: Rows[AgentItem] = []
    unanswered: list[str] = []


class _Line(NamedTuple):
    text: str
    quotes: tuple[Quote, ...]
    need: str


class WriterAgent:
    def __init__(
        self, services: AgentServices, state: ResearchState, most_words: int, headings: bool
    ) -> None:
        self._services, self._state, self._corpus = services, state, state.corpus_tools[0]
        self._most_words, self._headings = most_words, headings
        self._reviewed = False

    def lead(self, first_results: Mapping[str, object]) -> None:
        """Returns if the agent finished reading, wrote and reviewed. Otherwise it raises `Stop`."""
        state, citations = self._state, self._corpus.snippets.citations
        form = {"most_words": self._most_words, "headings": self._headings}
        task = {"narrative": state.narrative, **form, **first_results}
        tools: Tools = {
            "name_needs": NameNeeds,
            **RETRIEVAL_TOOLS,
            "write": Write,
            "review": Review,
        }
        self._talk = self._services.conversation("writer", task, tools, state.steps, citations)
        for _ in range(_TRIES):
            if not state.needs:
                self._turn({"name_needs": self._name_needs})
        if not state.needs:
            raise Stop("no progress", "the model made no brief")
        cut_short = self._read()
        for _ in range(_TRIES):
            if not state.draft:
                self._talk.tell("Read no more. Write the answer now.")
                self._turn({"write": self._write})
        if not state.draft:
            raise cut_short or Stop("no progress", "the model wrote no cited sentence")
        self._talk.tell("Review the answer once against the needs.")
        self._turn({"review": self._review})
        if cut_short or not self._reviewed:
            raise cut_short or Stop("no progress", "the model gave no review")

    def _read(self) -> Stop | None:
        """Lets the model search until it writes. Returns a `Stop` if something ended that early."""
        budget = self._services.budget
        tools: Handlers = {**dict.fromkeys(RETRIEVAL_TOOLS, self._retrieve), "write": self._write}
        self._talk.idle_turns = 0
        while not self._state.draft:
            if stop := self._retrieval_stop():
                return stop
            # Two calls are kept, for the answer and its review.
            if self._state.used["writer_calls"] >= budget.coordinator_calls - 2:
                return budget_spent("coordinator_calls")
            if (idle := self._talk.idle_turns) >= budget.idle_calls:
                return Stop("no progress", f"{idle} calls in a row found nothing new")
            try:
                self._turn(tools)
            except Stop as stop:
                # What was read before the index went down can still be written up.
                if stop.reason != "retrieval unavailable":
                    raise
                return stop
        return None

    def _retrieval_stop(self) -> Stop | None:
        if self._state.retrieval_calls >= self._services.budget.retrieval_calls:
            return budget_spent("retrieval_calls")
        # The answer stays in the conversation for its review.
        if self._talk.bytes_left < 2.5 * self._services.page_bytes:
            return context_spent()
        return None

    def _turn(self, handlers: Handlers) -> None:
        self._state.count_call("writer_calls", self._services.budget.coordinator_calls)
        self._talk.turn(handlers)

    def _name_needs(self, call: NameNeeds) -> ToolResult:
        result = self._state.name_needs(call)
        result.shown["needs"] = {id: need.question for id, need in self._state.needs.items()}
        return result

    def _retrieve(self, call: Search | MoreSnippets) -> ToolResult:
        if self._retrieval_stop():
            raise ToolRefused("nothing more can be read; write the answer")
        return self._corpus.retrieve(call)

    def _write(self, call: Write | Review) -> ToolResult:
        if self._state.draft and isinstance(call, Write):
            raise ToolRefused("the answer is already in; change it in the review")
        errors: list[str] = []
        lines: list[_Line] = []

        def take(item: AgentItem) -> None:
            quotes = self._corpus.snippets.quotes(item.evidence, errors)
            for text in filter(None, map(without_handles, item.text.splitlines())):
                line = _Line(text, quotes[: limits.CITATIONS_PER_SENTENCE], item.need)
                if not quotes or line not in lines:
                    lines.append(line)

        apply_rows(call.items, take, errors)
        sentences = with_kinds([self._sentence(line) for line in lines])
        cited = [line for line, each in zip(lines, sentences, strict=True) if each.citations]
        if not cited:
            return ToolResult({}, "not taken", errors=[*errors, "no sentence cites a snippet"])
        self._replace_nuggets(cited)
        self._state.draft = compose(
            sentences, map(without_handles, call.unanswered), self._headings
        )
        words = word_count(self._state.draft)
        return ToolResult({"words": words}, f"{len(cited)} cited sentences", True, errors)

    def _sentence(self, line: _Line) -> Sentence:
        passages = self._corpus.snippets.passages
        cited = dict.fromkeys(passages[quote.passage_id] for quote in line.quotes)
        return Sentence(text=line.text, citations=tuple(cited))

    def _replace_nuggets(self, cited: list[_Line]) -> None:
        """Makes each cited sentence a nugget, replacing the nuggets of any earlier answer."""
        self._state.nuggets.clear()
        for text, quotes, need in cited:
            needs = (need,) if need in self._state.needs else ()
            nugget = Nugget(id="", text=text, importance="vital", quotes=quotes, need_ids=needs)
            self._state.add_nugget(nugget)
        self._state.update_statuses()

    def _review(self, call: Review) -> ToolResult:
        result = self._write(call) if call.items else ToolResult({}, "kept as it was")
        state, errors = self._state, list(result.errors)

        def mark_answerable(id: str) -> None:
            own = [nugget for nugget in state.nuggets.values() if id in nugget.need_ids]
            draft, ids = " ".join(each.text for each in own), [each.id for each in own]
            state.assess(Assessment(need=id, status="answerable", draft=draft, nuggets=ids))

        apply_rows(call.met, mark_answerable, errors)
        self._reviewed = True
        return result._replace(errors=errors)
