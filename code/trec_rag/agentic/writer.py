"""The writer: one agent that makes a brief, reads, writes, and reviews its answer once."""

from collections.abc import Mapping

from pydantic import BaseModel

from trec_rag.agentic.conversation import (
    PROMPTS,
    Conversation,
    Handlers,
    Rows,
    Stop,
    ToolRefused,
    ToolResult,
    Tools,
    apply,
    context_spent,
    spent,
)
from trec_rag.agentic.state import AgentServices, Assessment, NameNeeds, ResearchState, Work
from trec_rag.agentic.tools import TOOLS, MoreSnippets, Search, plain
from trec_rag.core import limits
from trec_rag.core.records.answers import Sentence
from trec_rag.core.records.research import Nugget, Quote
from trec_rag.rag.drafting import gaps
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


class WriterAgent:
    def __init__(self, setting: AgentServices, work: Work, most_words: int, headings: bool) -> None:
        self._setting, self._work, self._reader = setting, work, work.readers[0]
        self._form = {"most_words": most_words, "headings": headings}
        self._reviewed = False

    def lead(self, first_results: Mapping[str, object]) -> None:
        """Returns if it read what it wanted to, wrote and reviewed, and else raises why not."""
        setting, work = self._setting, self._work
        task = {"narrative": setting.searcher.topic.narrative, **self._form, **first_results}
        tools: Tools = {"name_needs": NameNeeds, **TOOLS, "write": Write, "review": Review}
        instructions = PROMPTS("writer", "material")
        self._talk = Conversation(
            setting.chat,
            setting.native,
            "writer",
            instructions,
            task,
            tools,
            work.steps,
            self._reader.snippets.citations,
        )
        for _ in range(_TRIES):
            if not work.ledger.needs:
                self._turn({"name_needs": self._brief})
        if not work.ledger.needs:
            raise Stop("no progress", "the model made no brief")
        cut_short = self._read()
        for _ in range(_TRIES):
            if not work.draft:
                self._talk.tell("Read no more. Write the answer now.")
                self._turn({"write": self._write})
        if not work.draft:
            raise cut_short or Stop("no progress", "the model wrote no cited sentence")
        self._talk.tell("Review the answer once against the needs.")
        self._turn({"review": self._review})
        if cut_short or not self._reviewed:
            raise cut_short or Stop("no progress", "the model gave no review")

    def _read(self) -> Stop | None:
        """Until the model writes. Gives what ended it otherwise."""
        budget, idle = self._setting.budget, 0
        tools: Handlers = {
            "search": self._retrieve,
            "more_snippets": self._retrieve,
            "write": self._write,
        }
        while not self._work.draft:
            if stop := self._limit():
                return stop
            if self._work.used["writer_calls"] >= budget.coordinator_calls - 2:
                return spent("coordinator_calls")
            if idle >= budget.idle_calls:
                return Stop("no progress", f"{idle} calls in a row found nothing new")
            try:
                idle = 0 if any(each.is_new for each in self._turn(tools)) else idle + 1
            except Stop as stop:
                # What was read before the index went down can still be written up.
                if stop.reason != "retrieval unavailable":
                    raise
                return stop
        return None

    def _limit(self) -> Stop | None:
        if self._work.retrieval_calls >= self._setting.budget.retrieval_calls:
            return spent("retrieval_calls")
        # The answer stays in the conversation for its review.
        if self._talk.room_left < 2.5 * self._setting.page_room:
            return context_spent()
        return None

    def _turn(self, handlers: Handlers) -> list[ToolResult]:
        if self._work.used["writer_calls"] >= self._setting.budget.coordinator_calls:
            raise spent("coordinator_calls")
        self._work.used["writer_calls"] += 1
        return self._talk.turn(handlers)

    def _brief(self, call: NameNeeds) -> ToolResult:
        ledger, errors = self._work.ledger, [] if call.needs else ["name at least one need"]
        count = apply(call.needs, ledger.add_need, errors)
        needs = {id: need.question for id, need in ledger.needs.items()}
        return ToolResult({"needs": needs}, f"{count} needs", errors=errors)

    def _retrieve(self, call: Search | MoreSnippets) -> ToolResult:
        if self._limit():
            raise ToolRefused("nothing more can be read; write the answer")
        if isinstance(call, Search):
            return self._reader.search(call)
        return self._reader.more_snippets(call)

    def _write(self, call: Write | Review) -> ToolResult:
        errors: list[str] = []
        if self._work.draft and isinstance(call, Write):
            raise ToolRefused("the answer is already in; change it in the review")
        lines: list[tuple[str, tuple[Quote, ...], str]] = []

        def take(item: AgentItem) -> None:
            quotes = self._reader.snippets.quotes(item.evidence, errors)
            texts = filter(None, map(plain, item.text.splitlines()))
            lines.extend(
                (text, quotes[: limits.CITATIONS_PER_SENTENCE], item.need) for text in texts
            )

        apply(call.items, take, errors)
        lines = [line for n, line in enumerate(lines) if not line[1] or line not in lines[:n]]
        passages = self._reader.snippets.passages
        sentences = with_kinds(
            [
                Sentence(
                    text=text,
                    citations=tuple(dict.fromkeys(passages[q.passage_id] for q in quotes)),
                )
                for text, quotes, _ in lines
            ]
        )
        cited = [line for line, each in zip(lines, sentences, strict=True) if each.citations]
        if not cited:
            return ToolResult({}, "not taken", errors=[*errors, "no sentence cites a snippet"])
        _record(self._work.ledger, cited)
        kept = [each for each in sentences if self._form["headings"] or each.kind != "heading"]
        self._work.draft = kept + gaps(map(plain, call.unanswered))
        words = word_count(self._work.draft)
        return ToolResult({"words": words}, f"{len(cited)} cited sentences", True, errors)

    def _review(self, call: Review) -> ToolResult:
        outcome = self._write(call) if call.items else ToolResult({}, "kept as it was")
        ledger, errors = self._work.ledger, list(outcome.errors)

        def meet(id: str) -> None:
            own = [nugget for nugget in ledger.nuggets.values() if id in nugget.need_ids]
            draft, ids = " ".join(each.text for each in own), [each.id for each in own]
            ledger.assess(Assessment(need=id, status="answerable", draft=draft, nuggets=ids))

        apply(call.met, meet, errors)
        self._reviewed = True
        return outcome._replace(errors=errors)


def _record(ledger: ResearchState, cited: list[tuple[str, tuple[Quote, ...], str]]) -> None:
    """Each cited sentence is a nugget, in place of those of any earlier answer."""
    ledger.nuggets.clear()
    for text, quotes, need in cited:
        needs = (need,) if need in ledger.needs else ()
        ledger.add_nugget(
            Nugget(id="", text=text, importance="vital", quotes=quotes, need_ids=needs)
        )
    ledger.settle()
