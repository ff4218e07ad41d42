"""What the agents of one topic share: their services, and the state of the research.

A need is a question that the narrative requires to be answered. A nugget is a fact with its quotes.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from trec_rag.agentic.conversation import (
    PROMPTS,
    Conversation,
    Rows,
    ToolRefused,
    ToolResult,
    Tools,
    apply_rows,
    budget_spent,
)
from trec_rag.agentic.tools import CorpusTools, PassageSearcher, without_handles
from trec_rag.core.chat import Chat
from trec_rag.core.config.schema import AgentBudgetConfig
from trec_rag.core.records.answers import Sentence
from trec_rag.core.records.research import Need, Nugget, Step

_MOST_NEEDS = 16
# A page of snippets is small enough for this many to fill a prompt.
_PAGES_A_PROMPT = 6


@dataclass(frozen=True)
class AgentServices:
    chat: Chat
    native: bool
    searcher: PassageSearcher
    budget: AgentBudgetConfig

    @property
    def page_bytes(self) -> int:
        return self.chat.max_data_bytes // _PAGES_A_PROMPT

    def conversation(
        self,
        actor: str,
        task: Mapping[str, object],
        tools: Tools,
        steps: list[Step],
        citations: Callable[[], Sequence[str]] = tuple,
    ) -> Conversation:
        """The actor's role names its prompt: 'researcher 3' is given 'researcher'."""
        prompt = PROMPTS(actor.split()[0], "material")
        return Conversation(self.chat, self.native, actor, prompt, task, tools, steps, citations)


class NewNeed(BaseModel):
    question: str
    narrative_words: str
    facets: list[str] = []


class NameNeeds(BaseModel):
    """Name each thing that the narrative requires, as a question that stands alone, with the
    exact words of the narrative that call for it, and any facets that it has."""

    needs: Rows[NewNeed]


class Verdict(BaseModel):
    nugget: str
    keep: bool = True
    also_serves: list[str] = []
    contradicts: list[str] = []
    supersedes: list[str] = []


class Assessment(BaseModel):
    need: str
    status: Literal["unaddressed", "partial", "conflicted", "answerable"]
    draft: str = ""
    nuggets: list[str] = []


class ResearchState:
    """The needs, nuggets and steps so far. They are kept however the agent stops."""

    def __init__(self, narrative: str, corpus_tools: CorpusTools) -> None:
        self.narrative = narrative
        self.needs: dict[str, Need] = {}
        self.nuggets: dict[str, Nugget] = {}
        self.draft: list[Sentence] = []
        self.steps: list[Step] = []
        self.used: Counter[str] = Counter()
        # The lead agent's tools come first, and then each researcher's.
        self.corpus_tools = [corpus_tools]
        self._nuggets_issued = 0

    @property
    def live_nuggets(self) -> list[Nugget]:
        return [nugget for nugget in self.nuggets.values() if not nugget.superseded_by]

    @property
    def retrieval_calls(self) -> int:
        return sum(tools.used.total() for tools in self.corpus_tools)

    def count_call(self, counter: str, most: int) -> None:
        """Counts the lead agent's next model call, or raises `Stop` if none is left."""
        if self.used[counter] >= most:
            raise budget_spent("coordinator_calls")
        self.used[counter] += 1

    def name_needs(self, call: NameNeeds) -> ToolResult:
        errors = [] if call.needs else ["name at least one need"]
        count = apply_rows(call.needs, self.add_need, errors)
        return ToolResult({}, f"{count} needs", errors=errors)

    def add_need(self, new: NewNeed) -> None:
        question, words = without_handles(new.question), _normalized(new.narrative_words)
        if not (question and words.strip() and words in _normalized(self.narrative)):
            wanted = "a question, and words copied from the narrative"
            raise ToolRefused(f"'{question[:40]}' needs {wanted}")
        if len(self.needs) >= _MOST_NEEDS:
            raise ToolRefused(f"there may be at most {_MOST_NEEDS} needs")
        if all(_normalized(question) != _normalized(need.question) for need in self.needs.values()):
            id, facets = (
                f"R{len(self.needs) + 1}",
                tuple(filter(None, map(without_handles, new.facets))),
            )
            said = without_handles(new.narrative_words)
            self.needs[id] = Need(id=id, question=question, words=said, facets=facets)

    def add_nugget(self, found: Nugget) -> str | None:
        """Adds a nugget and returns its id, or merges it into a duplicate and returns None."""
        for id, known in self.nuggets.items():
            if _normalized(known.text) == _normalized(found.text):
                self._extend(id, quotes=found.quotes, need_ids=found.need_ids)
                return None
        self._nuggets_issued += 1
        id = f"N{self._nuggets_issued}"
        self.nuggets[id] = found.model_copy(update={"id": id})
        return id

    def judge(self, verdict: Verdict, new: Iterable[str]) -> None:
        """Applies a verdict. Only a new nugget may be dropped. An older one can be superseded."""
        nugget = self._nugget(verdict.nugget)
        if not verdict.keep:
            named = (id for n in self.nuggets.values() for id in (n.superseded_by, *n.contradicts))
            if nugget.id not in new or nugget.id in named:
                raise ToolRefused(f"{nugget.id} cannot be dropped; supersede it instead")
            del self.nuggets[nugget.id]
            return
        needs = [self.need(id).id for id in verdict.also_serves]
        rivals = [self._nugget(id).id for id in verdict.contradicts]
        older = [self._nugget(id) for id in verdict.supersedes]
        if nugget.id in (*rivals, *verdict.supersedes) or (older and nugget.superseded_by):
            fault = "cannot replace or contradict itself, or what replaced it"
            raise ToolRefused(f"{nugget.id} {fault}")
        needs += [id for old in older for id in old.need_ids]
        self._extend(nugget.id, need_ids=needs, contradicts=rivals)
        for old in older:
            self.nuggets[old.id] = old.model_copy(update={"superseded_by": nugget.id})

    def assess(self, assessment: Assessment) -> None:
        need, draft = self.need(assessment.need), without_handles(assessment.draft)
        used = [self._nugget(id) for id in dict.fromkeys(assessment.nuggets)]
        if old := [nugget.id for nugget in used if nugget.superseded_by]:
            raise ToolRefused(f"{', '.join(old)}: superseded, so no draft may rest on it")
        if assessment.status == "answerable" and not (draft and used):
            raise ToolRefused(f"{need.id} is answerable only with a draft and its nuggets")
        for nugget in used:
            self._extend(nugget.id, need_ids=[need.id])
        update: dict[str, object] = {"status": assessment.status}
        if draft and used:
            update |= {"draft": draft, "draft_nugget_ids": tuple(nugget.id for nugget in used)}
        self.needs[need.id] = need.model_copy(update=update)

    def update_statuses(self) -> None:
        """Makes each need's status and draft consistent with the live (unsuperseded) nuggets."""
        live = {nugget.id for nugget in self.live_nuggets}
        for id, need in self.needs.items():
            own = [nugget for nugget in self.live_nuggets if id in nugget.need_ids]
            if not live.issuperset(need.draft_nugget_ids):
                need = need.model_copy(update={"draft": "", "draft_nugget_ids": ()})
            if need.status == "answerable" and need.draft:
                continue
            status = "partial" if own else "unaddressed"
            if own and (need.status == "conflicted" or any(live & {*n.contradicts} for n in own)):
                status = "conflicted"
            self.needs[id] = need.model_copy(update={"status": status})

    def need(self, id: str) -> Need:
        if id not in self.needs:
            raise ToolRefused(f"'{id[:20]}' is no need; use {', '.join(self.needs)}")
        return self.needs[id]

    def _nugget(self, id: str) -> Nugget:
        if id not in self.nuggets:
            raise ToolRefused(f"'{id[:20]}' is no nugget in the ledger")
        return self.nuggets[id]

    def _extend(self, id: str, **more: Iterable[object]) -> None:
        """Appends the given values to each named field of a nugget, without duplicates."""
        old = self.nuggets[id]
        update = {key: tuple(dict.fromkeys([*getattr(old, key), *more[key]])) for key in more}
        self.nuggets[id] = old.model_copy(update=update)


def _normalized(text: str) -> str:
    """The text without case and punctuation, for comparing. A number keeps its sign."""
    return " ".join(re.findall(r"[-−+<>](?=\d)|[^\W_]+", text.casefold()))
