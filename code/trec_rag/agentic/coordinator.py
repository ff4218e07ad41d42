"""A coordinator that tracks what is still needed, and the researchers that it sends after it.

Each step is a conversation of its own that offers one tool, so no step can be skipped or reordered.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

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
    outages_as_stops,
    spent,
)
from trec_rag.agentic.state import AgentServices, Assessment, NameNeeds, NewNeed, Verdict, Work
from trec_rag.agentic.tools import TOOLS, CorpusTools, plain
from trec_rag.core import tracing
from trec_rag.core.chat import size_of
from trec_rag.core.records.research import Nugget

_TRIES_A_STEP, _LONGEST_QUOTE = 3, 300


class Found(BaseModel):
    text: str
    evidence: list[str]
    importance: Literal["vital", "okay"] = "okay"
    facet: str = ""


class Report(BaseModel):
    """Hand in nuggets. `evidence` cites what you read, as S3, S3.2 or S3.2-4. Set `done` when the
    task is finished, or cannot be."""

    nuggets: Rows[Found]
    done: bool = True


class Researcher:
    """It shares nothing that changes with the others, so their order of finishing cannot matter."""

    def __init__(
        self,
        setting: AgentServices,
        name: str,
        need_id: str,
        task: Mapping[str, object],
        calls: int,
    ) -> None:
        self._setting, self._name, self._need_id = setting, name, need_id
        self._retrieval_calls, self._done = calls, False
        self.reader = CorpusTools(setting.searcher, setting.page_room)
        self.used: Counter[str] = Counter()
        self.nuggets: list[Nugget] = []
        self.outage: Stop | None = None
        tools: Tools = {**TOOLS, "report": Report}
        self.talk = Conversation(
            setting.chat,
            setting.native,
            name,
            PROMPTS("researcher", "material"),
            task,
            tools,
            citations=self.reader.snippets.citations,
        )

    def work(self) -> None:
        with tracing.span(self._name, "AGENT", {"agent.name": self._name}):
            try:
                with outages_as_stops():
                    first = self.reader.results(self._setting.searcher.topic.narrative)
                self.talk.task = {**self.talk.task, "found_for_the_narrative": first.shown}
                self._loop()
            except Stop as stop:
                self.outage = stop if stop.cause else None

    def _loop(self) -> None:
        budget, idle, last_turns = self._setting.budget, 0, 0
        for left in range(budget.researcher_model_calls, 0, -1):
            tools = self._reading_tools()
            if last_turns or left == 1 or idle >= budget.idle_calls or not tools:
                self.talk.tell("Read no more. Report now all that you have found.")
                tools, last_turns = {}, last_turns + 1
            self.used["model_calls"] += 1
            # While it may read, one tool call is kept for the report.
            most = budget.researcher_tool_calls - self.used["tool_calls"] - bool(tools)
            outcomes = self.talk.turn({**tools, "report": self._report}, most)
            self.used["tool_calls"] += len(outcomes)
            idle = 0 if any(outcome.is_new for outcome in outcomes) else idle + 1
            may_correct = last_turns == 1 and any(outcome.errors for outcome in outcomes)
            no_calls_left = self.used["tool_calls"] >= budget.researcher_tool_calls
            if self._done or no_calls_left or (last_turns and not may_correct):
                return

    def _reading_tools(self) -> Handlers:
        """Those that the budgets still allow."""
        budget, used = self._setting.budget, self.reader.used
        if (
            self.used["tool_calls"] >= budget.researcher_tool_calls - 1
            or used.total() >= self._retrieval_calls
            or self.talk.room_left < 2 * self._setting.page_room
        ):
            return {}
        left = {
            "search": used["searches"] < budget.researcher_searches,
            "more_snippets": used["snippet_pages"] < budget.researcher_snippet_pages,
        }
        return {name: self._guarded(name) for name, allowed in left.items() if allowed}

    def _guarded(self, name: str) -> Callable[[Any], ToolResult]:
        def call(arguments: Any) -> ToolResult:
            # An earlier call in the same turn may have been the last one allowed.
            if name not in self._reading_tools():
                raise ToolRefused(f"no more calls of {name} are allowed")
            outcome: ToolResult = getattr(self.reader, name)(arguments)
            return outcome

        return call

    def _report(self, report: Report) -> ToolResult:
        errors: list[str] = []
        before = len(self.nuggets)

        def take(found: Found) -> None:
            text, quotes = plain(found.text), self.reader.snippets.quotes(found.evidence, errors)
            if not (text and quotes):
                raise ToolRefused(f"'{text[:40]}' was not taken: it needs text and valid evidence")
            nugget = Nugget(
                id="",
                text=text,
                importance=found.importance,
                quotes=quotes,
                need_ids=(self._need_id,),
                facet=plain(found.facet),
            )
            self.nuggets += [nugget] * (nugget not in self.nuggets)

        taken = apply(report.nuggets, take, errors)
        self._done = report.done and taken == len(report.nuggets)
        new = len(self.nuggets) - before
        return ToolResult({"taken": taken}, f"{new} nuggets", is_new=new > 0, errors=errors)


class Task(BaseModel):
    need: str
    goal: str


class Delegate(BaseModel):
    """Send a researcher after each of the most important gaps. `need` is an id such as R1."""

    tasks: Rows[Task]


class Merge(BaseModel):
    """Judge the new nuggets, by id. One that you do not name is kept as it is."""

    verdicts: Rows[Verdict]


class CloseRound(BaseModel):
    """Give each need its status, with a draft answer and the ids of the nuggets that it rests on.
    Add any need that the narrative has and the ledger lacks."""

    assessments: Rows[Assessment]
    new_needs: Rows[NewNeed] = []


class Synthesize(BaseModel):
    """Research is over. Give each need its last status, and the best draft that it can have."""

    assessments: Rows[Assessment]


class Coordinator:
    def __init__(self, setting: AgentServices, work: Work) -> None:
        self._setting, self._work, self._ledger = setting, work, work.ledger
        self._tried: list[dict[str, object]] = []

    def lead(self, first_results: Mapping[str, object]) -> None:
        """Returns if every need is answerable, and else raises why it stopped."""
        try:
            self._step("name_needs", NameNeeds, self._name_needs, first_results)
            self._work.ensure_a_need("coordinator", self._setting.searcher.topic.narrative)
            self._rounds()
        except Stop as stop:
            if not stop.cause or stop.reason == "retrieval unavailable":
                self._synthesize()
            raise
        self._synthesize()
        if self._has_gaps:
            raise Stop("no progress", "the synthesis left a need open")

    @property
    def _has_gaps(self) -> bool:
        return any(need.status != "answerable" for need in self._ledger.needs.values())

    def _rounds(self) -> None:
        budget, idle = self._setting.budget, 0
        while self._has_gaps:
            if idle >= budget.idle_rounds:
                raise Stop("no progress", f"{idle} rounds in a row found nothing new")
            before = self._progress()
            new, outage = self._research(self._delegate())
            if outage:
                raise outage
            if new:
                self._step("merge", Merge, partial(self._merge, new=new), {}, new)
            if self._ledger.nuggets:
                self._step("close_round", CloseRound, self._close, {})
            self._work.used["rounds"] += 1
            idle = 0 if self._progress() - before else idle + 1

    def _progress(self) -> set[str]:
        answered = (id for id, need in self._ledger.needs.items() if need.status == "answerable")
        return {*self._ledger.nuggets, *answered}

    def _delegate(self) -> list[Task]:
        budget, work = self._setting.budget, self._work
        left = {
            "researchers": budget.researchers - work.used["researchers"],
            "retrieval_calls": budget.retrieval_calls - work.retrieval_calls,
        }
        for key in (key for key, count in left.items() if count < 1):
            raise spent(key)
        most = min(budget.researchers_at_once, *left.values())
        tasks: list[Task] = []

        def take(task: Task) -> None:
            self._ledger.need(task.need)
            tasks.extend([task] * (task not in tasks))

        def delegate(call: Delegate) -> ToolResult:
            errors = [] if call.tasks else ["name at least one task"]
            apply(call.tasks, take, errors)
            return ToolResult({}, f"{min(most, len(tasks))} tasks", errors=errors)

        data = {"most_tasks": most, "earlier_tasks": self._tried[-20:]}
        self._step("delegate", Delegate, delegate, data)
        return tasks[:most]

    def _research(self, tasks: list[Task]) -> tuple[list[str], Stop | None]:
        """The ids of the new nuggets, and the outage that cut a researcher short, if any."""
        setting, work = self._setting, self._work
        # Shared out beforehand, so that no researcher's budget depends on another's speed.
        calls = (setting.budget.retrieval_calls - work.retrieval_calls) // max(1, len(tasks))
        researchers = []
        for task in tasks:
            work.used["researchers"] += 1
            need, name = self._ledger.need(task.need), f"researcher {work.used['researchers']}"
            known = [n.text for n in self._ledger.live if need.id in n.need_ids]
            brief: dict[str, object] = {
                "question": need.question,
                "facets": need.facets,
                "goal": task.goal,
            }
            brief |= {"already_known": _fitted(known, setting.page_room)}
            researchers.append(Researcher(setting, name, need.id, brief, calls))
        setting.chat.each(Researcher.work, researchers)
        new: list[str] = []
        for task, researcher in zip(tasks, researchers, strict=True):
            work.readers.append(researcher.reader)
            work.steps += researcher.talk.steps
            work.used += {f"researcher_{key}": count for key, count in researcher.used.items()}
            ids = list(filter(None, map(self._ledger.add_nugget, researcher.nuggets)))
            self._tried.append({"need": task.need, "goal": task.goal[:200], "nuggets": len(ids)})
            new += ids
        self._ledger.settle()
        return new, next((each.outage for each in researchers if each.outage), None)

    def _synthesize(self) -> None:
        if self._ledger.live:
            self._step("synthesize", Synthesize, self._close, {})

    def _name_needs(self, call: NameNeeds) -> ToolResult:
        errors = [] if call.needs else ["name at least one need"]
        return ToolResult(
            {}, f"{apply(call.needs, self._ledger.add_need, errors)} needs", errors=errors
        )

    def _merge(self, call: Merge, new: list[str]) -> ToolResult:
        errors: list[str] = []
        count = apply(call.verdicts, lambda verdict: self._ledger.judge(verdict, new), errors)
        return ToolResult({}, f"{count} verdicts", errors=errors)

    def _close(self, call: CloseRound | Synthesize) -> ToolResult:
        errors: list[str] = []
        apply(getattr(call, "new_needs", ()), self._ledger.add_need, errors)
        count = apply(call.assessments, self._ledger.assess, errors)
        return ToolResult({}, f"{count} needs assessed", errors=errors)

    def _step(
        self,
        tool: str,
        shape: type[BaseModel],
        handler: Callable[[Any], ToolResult],
        data: Mapping[str, object],
        new: Sequence[str] = (),
    ) -> None:
        setting, work = self._setting, self._work
        task = {"narrative": setting.searcher.topic.narrative, **data}
        task |= self._view(setting.chat.room * 2 // 3 - size_of(task), new)
        instructions = PROMPTS("coordinator", "material")
        talk = Conversation(
            setting.chat,
            setting.native,
            "coordinator",
            instructions,
            task,
            {tool: shape},
            work.steps,
        )
        # The last call is kept for the synthesis.
        most = setting.budget.coordinator_calls - (shape is not Synthesize)
        for attempt in range(_TRIES_A_STEP):
            if work.used["coordinator_calls"] >= most or (attempt and talk.room_left < 0):
                if attempt:
                    break
                raise spent("coordinator_calls")
            work.used["coordinator_calls"] += 1
            outcomes = talk.turn({tool: handler})
            self._ledger.settle()
            if outcomes and not any(outcome.errors for outcome in outcomes):
                break

    def _view(self, room: int, new: Sequence[str]) -> dict[str, object]:
        """The ledger as the model sees it. What does not fit is the oldest and least vital."""
        needs = [need.model_dump(exclude_defaults=True) for need in self._ledger.needs.values()]
        newest_first = self._ledger.live[::-1]
        rows = []
        for nugget in sorted(
            newest_first, key=lambda n: (n.id not in new, n.importance != "vital")
        ):
            row = nugget.model_dump(exclude={"quotes"}, exclude_defaults=True)
            source = nugget.quotes[0].span.sentence[:_LONGEST_QUOTE]
            rows.append(row | {"new": True, "source": source} if nugget.id in new else row)
        return {"needs": needs, "nuggets": _fitted(rows, room - size_of(needs))}


def _fitted(rows: Sequence[object], room: int) -> list[object]:
    return [row for row in rows if (room := room - size_of(row) - 2) >= 0]
