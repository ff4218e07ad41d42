"""What the agents of one topic share: services, the narrative's needs, and the nuggets found."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from trec_rag.agentic.conversation import Rows, ToolRefused
from trec_rag.agentic.tools import CorpusTools, PassageSearcher, plain
from trec_rag.core.chat import Chat
from trec_rag.core.config.schema import AgentBudgetConfig
from trec_rag.core.records.answers import Sentence
from trec_rag.core.records.research import Need, Nugget, Step

_MOST_NEEDS = 16

# The share of a prompt that one page of snippets may take.
_PAGES_A_PROMPT = 6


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
    def __init__(self, narrative: str) -> None:
        self._narrative = _words(narrative)
        self.needs: dict[str, Need] = {}
        self.nuggets: dict[str, Nugget] = {}
        self._issued = 0

    @property
    def live(self) -> list[Nugget]:
        return [nugget for nugget in self.nuggets.values() if not nugget.superseded_by]

    def add_need(self, new: NewNeed) -> None:
        question, words = plain(new.question), _words(new.narrative_words)
        if not (question and words.strip() and words in self._narrative):
            raise ToolRefused(
                f"'{question[:40]}' needs a question, and words copied from the narrative"
            )
        if len(self.needs) >= _MOST_NEEDS:
            raise ToolRefused(f"there may be at most {_MOST_NEEDS} needs")
        if all(_words(question) != _words(need.question) for need in self.needs.values()):
            id, facets = f"R{len(self.needs) + 1}", tuple(filter(None, map(plain, new.facets)))
            said = plain(new.narrative_words)
            self.needs[id] = Need(id=id, question=question, words=said, facets=facets)

    def add_nugget(self, found: Nugget) -> str | None:
        """Its id, unless it only repeats one that is there, which then gains its evidence."""
        for id, known in self.nuggets.items():
            if _words(known.text) == _words(found.text):
                quotes = tuple(dict.fromkeys(known.quotes + found.quotes))
                needs = tuple(dict.fromkeys(known.need_ids + found.need_ids))
                self._change(id, quotes=quotes, need_ids=needs)
                return None
        self._issued += 1
        id = f"N{self._issued}"
        self.nuggets[id] = found.model_copy(update={"id": id})
        return id

    def judge(self, verdict: Verdict, new: Iterable[str]) -> None:
        """Only a new nugget may be dropped. An older one can be superseded."""
        nugget = self.nugget(verdict.nugget)
        if not verdict.keep:
            named = any(
                nugget.id in (n.superseded_by, *n.contradicts) for n in self.nuggets.values()
            )
            if nugget.id not in new or named:
                raise ToolRefused(f"{nugget.id} cannot be dropped; supersede it instead")
            del self.nuggets[nugget.id]
            return
        needs = [self.need(id).id for id in verdict.also_serves]
        rivals = [self.nugget(id).id for id in verdict.contradicts]
        older = [self.nugget(id) for id in verdict.supersedes]
        if nugget.id in (*rivals, *verdict.supersedes) or (older and nugget.superseded_by):
            raise ToolRefused(
                f"{nugget.id} cannot replace or contradict itself, or what replaced it"
            )
        needs += [id for old in older for id in old.need_ids]
        self._change(
            nugget.id,
            need_ids=tuple(dict.fromkeys([*nugget.need_ids, *needs])),
            contradicts=tuple(dict.fromkeys([*nugget.contradicts, *rivals])),
        )
        for old in older:
            self._change(old.id, superseded_by=nugget.id)

    def assess(self, assessment: Assessment) -> None:
        need, draft = self.need(assessment.need), plain(assessment.draft)
        used = [self.nugget(id) for id in dict.fromkeys(assessment.nuggets)]
        if old := [nugget.id for nugget in used if nugget.superseded_by]:
            raise ToolRefused(f"{', '.join(old)}: superseded, so no draft may rest on it")
        if assessment.status == "answerable" and not (draft and used):
            raise ToolRefused(f"{need.id} is answerable only with a draft and its nuggets")
        for nugget in used:
            self._change(nugget.id, need_ids=tuple(dict.fromkeys([*nugget.need_ids, need.id])))
        update: dict[str, object] = {"status": assessment.status}
        if draft and used:
            update |= {"draft": draft, "draft_nugget_ids": tuple(nugget.id for nugget in used)}
        self.needs[need.id] = need.model_copy(update=update)

    def settle(self) -> None:
        """Makes each status true to the live nuggets."""
        live = {nugget.id for nugget in self.live}
        for id, need in self.needs.items():
            own = [self.nuggets[each] for each in live if id in self.nuggets[each].need_ids]
            if not live.issuperset(need.draft_nugget_ids):
                need = need.model_copy(update={"draft": "", "draft_nugget_ids": ()})
            status = need.status
            if not (status == "answerable" and need.draft):
                disputed = status == "conflicted" or any(live & {*n.contradicts} for n in own)
                status = "unaddressed" if not own else "conflicted" if disputed else "partial"
            self.needs[id] = need.model_copy(update={"status": status})

    def need(self, id: str) -> Need:
        if id not in self.needs:
            raise ToolRefused(f"'{id[:20]}' is no need; use {', '.join(self.needs)}")
        return self.needs[id]

    def nugget(self, id: str) -> Nugget:
        if id not in self.nuggets:
            raise ToolRefused(f"'{id[:20]}' is no nugget in the ledger")
        return self.nuggets[id]

    def _change(self, id: str, **update: object) -> None:
        self.nuggets[id] = self.nuggets[id].model_copy(update=update)


def _words(text: str) -> str:
    """For comparing words, whatever their case and punctuation. A figure keeps its sign."""
    return " ".join(re.findall(r"[-−+<>](?=\d)|[^\W_]+", text.casefold()))


@dataclass(frozen=True)
class AgentServices:
    chat: Chat
    native: bool
    searcher: PassageSearcher
    budget: AgentBudgetConfig

    @property
    def page_room(self) -> int:
        return self.chat.room // _PAGES_A_PROMPT


@dataclass
class Work:
    """It is kept whatever stops the agent."""

    ledger: ResearchState
    readers: list[CorpusTools] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    used: Counter[str] = field(default_factory=Counter)
    draft: list[Sentence] = field(default_factory=list)

    def ensure_a_need(self, actor: str, narrative: str) -> None:
        if not self.ledger.needs:
            self.ledger.needs["R1"] = Need(id="R1", question=narrative, words=narrative)
            outcome = "no need was named, so the whole narrative is R1"
            self.steps.append(Step(actor=actor, tool="", arguments="", outcome=outcome))

    @property
    def retrieval_calls(self) -> int:
        return sum(reader.used.total() for reader in self.readers)
