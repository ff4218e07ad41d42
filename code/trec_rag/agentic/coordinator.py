"""A coordinator that tracks the open needs, and the researchers to which it delegates them.

Each step is a conversation of its own that offers one tool, so no step can be skipped or reordered.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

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
)
from trec_rag.agentic.state import (
    AgentServices,
    Assessment,
    NameNeeds,
    NewNeed,
    ResearchState,
    Verdict,
)
from trec_rag.agentic.tools import (
    RETRIEVAL_TOOLS,
    CorpusTools,
    MoreSnippets,
    Search,
    without_handles,
)
from trec_rag.core import tracing
from trec_rag.core.chat import size_of
from trec_rag.core.records.research import Need, Nugget, Step

_TRIES_A_STEP = 3
_LONGEST_QUOTE = 300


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
    """Names the needs. Each round then delegates open ones, merges nuggets and assesses needs."""

    def __init__(self, services: AgentServices, state: ResearchState) -> None:
        self._services, self._state = services, state
        self._earlier_tasks: list[dict[str, object]] = []

    def lead(self, first_results: Mapping[str, object]) -> None:
        """Returns if every need is answerable, and otherwise raises `Stop` with the reason."""
        try:
            self._step("name_needs", NameNeeds, self._state.name_needs, first_results)
            self._ensure_a_need()
            self._rounds()
        except Stop as stop:
            if not stop.cause or stop.reason == "retrieval unavailable":
                self._synthesize()
            raise
        self._synthesize()
        if self._has_gaps:
            raise Stop("no progress", "the synthesis left a need open")

    def _ensure_a_need(self) -> None:
        state = self._state
        if not state.needs:
            state.needs["R1"] = Need(id="R1", question=state.narrative, words=state.narrative)
            outcome = "no need was named, so the whole narrative is R1"
            state.steps.append(Step(actor="coordinator", tool="", arguments="", outcome=outcome))

    @property
    def _has_gaps(self) -> bool:
        return any(need.status != "answerable" for need in self._state.needs.values())

    def _rounds(self) -> None:
        budget, idle = self._services.budget, 0
        while self._has_gaps:
            if idle >= budget.idle_rounds:
                raise Stop("no progress", f"{idle} rounds in a row found nothing new")
            before = self._progress()
            if new := self._research(self._delegate()):
                self._step("merge", Merge, partial(self._merge, new=new), {}, new)
            if self._state.nuggets:
                self._step("close_round", CloseRound, self._close, {})
            self._state.used["rounds"] += 1
            idle = 0 if self._progress() - before else idle + 1

    def _progress(self) -> set[str]:
        answered = (id for id, need in self._state.needs.items() if need.status == "answerable")
        return {*self._state.nuggets, *answered}

    def _delegate(self) -> list[Task]:
        budget, state = self._services.budget, self._state
        left = {
            "researchers": budget.researchers - state.used["researchers"],
            "retrieval_calls": budget.retrieval_calls - state.retrieval_calls,
        }
        for key, count in left.items():
            if count < 1:
                raise budget_spent(key)
        most = min(budget.researchers_at_once, *left.values())
        tasks: list[Task] = []

        def take(task: Task) -> None:
            self._state.need(task.need)
            if task not in tasks:
                tasks.append(task)

        def delegate(call: Delegate) -> ToolResult:
            errors = [] if call.tasks else ["name at least one task"]
            apply_rows(call.tasks, take, errors)
            return ToolResult({}, f"{min(most, len(tasks))} tasks", errors=errors)

        data = {"most_tasks": most, "earlier_tasks": self._earlier_tasks[-20:]}
        self._step("delegate", Delegate, delegate, data)
        return tasks[:most]

    def _research(self, tasks: list[Task]) -> list[str]:
        """Runs the tasks, and returns the new nuggets' ids. An outage is raised after recording."""
        services, state = self._services, self._state
        # The calls are divided first, so that no researcher's budget depends on another's speed.
        calls = (services.budget.retrieval_calls - state.retrieval_calls) // max(1, len(tasks))
        researchers = [
            _Researcher(services, f"researcher {number}", task, calls)
            for number, task in enumerate(tasks, state.used["researchers"] + 1)
        ]
        state.used["researchers"] += len(tasks)
        outages = services.chat.each(
            lambda each: each.work(state.need(each.task.need), state.live_nuggets), researchers
        )
        new: list[str] = []
        for researcher in researchers:
            state.corpus_tools.append(researcher.corpus)
            state.steps += researcher.steps
            state.used += {f"researcher_{key}": count for key, count in researcher.used.items()}
            ids = list(filter(None, map(state.add_nugget, researcher.nuggets)))
            need, goal = researcher.task.need, researcher.task.goal[:200]
            self._earlier_tasks.append({"need": need, "goal": goal, "nuggets": len(ids)})
            new += ids
        state.update_statuses()
        if outage := next(filter(None, outages), None):
            raise outage
        return new

    def _synthesize(self) -> None:
        if self._state.live_nuggets:
            self._step("synthesize", Synthesize, self._close, {})

    def _merge(self, call: Merge, new: list[str]) -> ToolResult:
        errors: list[str] = []
        count = apply_rows(call.verdicts, lambda verdict: self._state.judge(verdict, new), errors)
        return ToolResult({}, f"{count} verdicts", errors=errors)

    def _close(self, call: CloseRound | Synthesize) -> ToolResult:
        errors: list[str] = []
        apply_rows(getattr(call, "new_needs", ()), self._state.add_need, errors)
        count = apply_rows(call.assessments, self._state.assess, errors)
        return ToolResult({}, f"{count} needs assessed", errors=errors)

    def _step(
        self,
        tool: str,
        shape: type[BaseModel],
        handler: Callable[[Any], ToolResult],
        data: Mapping[str, object],
        new: Sequence[str] = (),
    ) -> None:
        """Offers one tool, and retries a call that has errors. `new` lists the nuggets to judge."""
        services, state = self._services, self._state
        task = {"narrative": state.narrative, **data}
        task |= self._view(services.chat.max_data_bytes * 2 // 3 - size_of(task), new)
        talk = services.conversation("coordinator", task, {tool: shape}, state.steps)
        most = services.budget.coordinator_calls
        if shape is not Synthesize:
            # The last call is kept for the synthesis.
            most -= 1
        for _ in range(_TRIES_A_STEP):
            state.count_call("coordinator_calls", most)
            results = talk.turn({tool: handler})
            state.update_statuses()
            succeeded = results and not any(result.errors for result in results)
            if succeeded or state.used["coordinator_calls"] >= most or talk.bytes_left < 0:
                return

    def _view(self, room: int, new: Sequence[str]) -> dict[str, object]:
        """The state as the model sees it. If it is too big, old and non-vital nuggets go first."""
        needs = [need.model_dump(exclude_defaults=True) for need in self._state.needs.values()]
        nuggets = self._state.live_nuggets[::-1]
        rows = []
        for nugget in sorted(nuggets, key=lambda n: (n.id not in new, n.importance != "vital")):
            row = nugget.model_dump(exclude={"quotes"}, exclude_defaults=True)
            source = nugget.quotes[0].span.sentence[:_LONGEST_QUOTE]
            rows.append(row | {"new": True, "source": source} if nugget.id in new else row)
        return {"needs": needs, "nuggets": _fitted(rows, room - size_of(needs))}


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


class _Researcher:
    """Works on one task. Researchers share no mutable state, so their timing cannot matter."""

    def __init__(self, services: AgentServices, name: str, task: Task, retrievals: int) -> None:
        self._services, self._name, self.task = services, name, task
        self._retrieval_calls, self._done = retrievals, False
        self.corpus = CorpusTools(services.searcher, services.page_bytes)
        self.used: Counter[str] = Counter()
        self.steps: list[Step] = []
        self.nuggets: list[Nugget] = []

    def work(self, need: Need, nuggets: Sequence[Nugget]) -> Stop | None:
        """Researches the need, given the known `nuggets`. Returns any outage that ended it."""
        known = [nugget.text for nugget in nuggets if need.id in nugget.need_ids]
        brief: dict[str, object] = {
            "question": need.question,
            "facets": need.facets,
            "goal": self.task.goal,
            "already_known": _fitted(known, self._services.page_bytes),
        }
        tools: Tools = {**RETRIEVAL_TOOLS, "report": Report}
        citations = self.corpus.snippets.citations
        with tracing.span(self._name, "AGENT", {"agent.name": self._name}):
            try:
                brief["found_for_the_narrative"] = self.corpus.search_narrative().shown
                self._talk = self._services.conversation(
                    self._name, brief, tools, self.steps, citations
                )
                self._loop()
            except Stop as stop:
                return stop if stop.cause else None
        return None

    def _loop(self) -> None:
        budget, last_turns = self._services.budget, 0
        for turns_left in range(budget.researcher_model_calls, 0, -1):
            tools = self._retrieval_tools()
            is_idle = self._talk.idle_turns >= budget.idle_calls
            most_calls = budget.researcher_tool_calls - self.used["tool_calls"]
            if last_turns or turns_left == 1 or is_idle or not tools:
                self._talk.tell("Read no more. Report now all that you have found.")
                tools, last_turns = {}, last_turns + 1
            else:
                # One tool call is kept for the report.
                most_calls -= 1
            self.used["model_calls"] += 1
            results = self._talk.turn({**tools, "report": self._report}, most_calls)
            self.used["tool_calls"] += len(results)
            may_correct = last_turns == 1 and any(result.errors for result in results)
            no_calls_left = self.used["tool_calls"] >= budget.researcher_tool_calls
            if self._done or no_calls_left or (last_turns and not may_correct):
                return

    def _retrieval_tools(self) -> Handlers:
        """The retrieval tools that the budgets still allow."""
        budget, used = self._services.budget, self.corpus.used
        if (
            self.used["tool_calls"] >= budget.researcher_tool_calls - 1
            or used.total() >= self._retrieval_calls
            or self._talk.bytes_left < 2 * self._services.page_bytes
        ):
            return {}
        allowed = {
            "search": used["searches"] < budget.researcher_searches,
            "more_snippets": used["snippet_pages"] < budget.researcher_snippet_pages,
        }
        return {name: partial(self._retrieve, name) for name in allowed if allowed[name]}

    def _retrieve(self, name: str, call: Search | MoreSnippets) -> ToolResult:
        # An earlier call in the same turn may have been the last one allowed.
        if name not in self._retrieval_tools():
            raise ToolRefused(f"no more calls of {name} are allowed")
        return self.corpus.retrieve(call)

    def _report(self, report: Report) -> ToolResult:
        errors: list[str] = []
        before = len(self.nuggets)

        def take(found: Found) -> None:
            text = without_handles(found.text)
            quotes = self.corpus.snippets.quotes(found.evidence, errors)
            if not (text and quotes):
                raise ToolRefused(f"'{text[:40]}' was not taken: it needs text and valid evidence")
            nugget = Nugget(
                id="",
                text=text,
                importance=found.importance,
                quotes=quotes,
                need_ids=(self.task.need,),
                facet=without_handles(found.facet),
            )
            if nugget not in self.nuggets:
                self.nuggets.append(nugget)

        taken = apply_rows(report.nuggets, take, errors)
        self._done = report.done and taken == len(report.nuggets)
        new = len(self.nuggets) - before
        return ToolResult({"taken": taken}, f"{new} nuggets", is_new=new > 0, errors=errors)


def _fitted(rows: Sequence[object], room: int) -> list[object]:
    return [row for row in rows if (room := room - size_of(row) - 2) >= 0]
