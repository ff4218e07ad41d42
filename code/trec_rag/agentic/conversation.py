"""One turn of a tool-calling loop: a model call, the tools that it names, and their results.

The model calls tools natively, or else writes one call as JSON that keeps to a schema.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, SkipValidation, ValidationError, WrapValidator, create_model

from trec_rag.core import tracing
from trec_rag.core.chat import (
    BadReply,
    Chat,
    ChatError,
    Message,
    Prompts,
    ToolCall,
    as_json,
    size_of,
    without_state,
)
from trec_rag.core.errors import Halt, Unavailable
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.records.research import Step, StopReason

T = TypeVar("T")

PROMPTS = Prompts(__file__)
_MOST_CALLS_A_TURN, _MOST_ERRORS, _LONGEST_ARGUMENTS = 8, 5, 2000


class Stop(Exception):
    """Ends an agent's work before it is complete."""

    def __init__(self, reason: StopReason, detail: str = "", cause: Exception | None = None):
        super().__init__(detail)
        # With a cause, something outside the agent stopped it, and a later run may get further.
        self.reason, self.detail, self.cause = reason, detail.rstrip("."), cause


def budget_spent(key: str) -> Stop:
    return Stop("budget spent", f"agent.budget.{key}")


def context_spent() -> Stop:
    return Stop("budget spent", "the model's context, or agent.max_prompt_tokens")


@contextmanager
def outages_as_stops() -> Iterator[None]:
    try:
        yield
    except Halt as error:
        raise Stop("budget spent", str(error), error) from error
    except Unavailable as error:
        raise Stop("retrieval unavailable", str(error), error) from error
    except ChatError as error:
        raise Stop("provider failure", str(error), error) from error


class ToolRefused(Exception):
    """A tool call that was not carried out. The message tells the model what to do instead."""


def _lenient(row: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(row)
    except ValidationError as error:
        return ToolRefused(f"a row's {_first_fault(error)}")


# A row that fails validation becomes a `ToolRefused`, so that the other rows can still be used.
Rows = list[Annotated[T, WrapValidator(_lenient)]]


def apply_rows(rows: Iterable[T], action: Callable[[T], object], errors: list[str]) -> int:
    """Applies `action` to each row, and counts the successes. Refusals are added to `errors`."""
    done = 0
    for row in rows:
        try:
            if isinstance(row, ToolRefused):
                raise row
            action(row)
            done += 1
        except ToolRefused as error:
            errors.append(str(error))
    return done


class ToolResult(NamedTuple):
    # `shown` is sent to the model, and `summary` is recorded in the research's steps.
    shown: dict[str, object]
    summary: str
    # Whether the call gave the agent something that it did not have.
    is_new: bool = False
    # The errors of the rows that were refused. The other rows were applied.
    errors: Sequence[str] = ()


# By a tool's name: the model of its arguments, and the function that carries it out.
Tools = Mapping[str, type[BaseModel]]
Handlers = Mapping[str, Callable[[Any], ToolResult]]


@dataclass
class Conversation:
    """An agent's messages. They are only appended to, so that a provider can cache the prefix."""

    chat: Chat
    native: bool
    actor: str
    instructions: str
    task: Mapping[str, object]
    tools: Tools
    steps: list[Step]
    # The valid citations. In JSON mode, the reply's schema limits `evidence` to these.
    citations: Callable[[], Sequence[str]]
    # The number of consecutive turns, up to now, that brought nothing new.
    idle_turns: int = 0
    _history: list[Message] = field(default_factory=list)
    _ids: list[str] = field(default_factory=list)

    @property
    def bytes_left(self) -> int:
        """The bytes left. Provider state is not counted, as its size says little of its tokens."""
        messages = self._messages()
        return self.chat.max_data_bytes - size_of(
            without_state(messages) if self.native else messages
        )

    def tell(self, text: str) -> None:
        self._history.append({"role": "user", "content": text})

    def turn(self, handlers: Handlers, most_calls: int = _MOST_CALLS_A_TURN) -> list[ToolResult]:
        """One model call, and its tool calls. Only the tools with a handler may be used now."""
        if self.bytes_left < 0:
            raise context_spent()
        most = min(most_calls, _MOST_CALLS_A_TURN)
        with outages_as_stops():
            try:
                calls, fault = self._native(most) if self.native else self._as_json(handlers), ""
            except BadReply as error:
                calls, fault = [], str(error)
        results: list[ToolResult] = []
        try:
            results.extend(self._carry_out(call, handlers) for call in calls[:most])
        finally:
            # Providers refuse a history in which a call has no result.
            for call in calls[len(results) : most]:
                self._show(call, {"errors": ["the corpus cannot be reached"]})
        if len(calls) > most:
            fault = f"only {most} of the calls were carried out"
        elif not calls and not fault:
            fault = "no tool was called"
        if fault:
            self._record_step("", "", fault, failed=True)
            self.tell(f"Error: {fault}. Call {' or '.join(handlers)}, and be brief.")
        self.idle_turns = 0 if any(result.is_new for result in results) else self.idle_turns + 1
        return results

    def _messages(self) -> list[Message]:
        return [{"role": "user", "content": as_json(self.task)}, *self._history]

    def _native(self, most: int) -> list[ToolCall]:
        system = {"role": "system", "content": self.instructions}
        reply = self.chat.converse([system, *self._messages()], self.tools)
        calls = []
        for call in reply.tool_calls:
            usable = call.id and call.id not in self._ids
            calls.append(call if usable else call._replace(id=f"call{len(self._ids):05}"))
            self._ids.append(calls[-1].id)
        message: Message = {"role": "assistant", "content": reply.text, **reply.state}
        if calls:
            message["tool_calls"] = [self._for_history(call) for call in calls[:most]]
        self._history.append(message)
        return calls

    def _for_history(self, call: ToolCall) -> Message:
        """The call for the history, without a bad name or bad or oversized arguments.

        Providers refuse malformed calls, and oversized arguments would fill the context.
        """
        arguments = _arguments_json(call.arguments)
        function = {
            "name": call.name if call.name in self.tools else "unknown",
            "arguments": arguments if len(arguments) < self.bytes_left * 2 // 3 else "{}",
        }
        return {"id": call.id, "type": "function", "function": function, **call.state}

    def _as_json(self, allowed: Collection[str]) -> list[ToolCall]:
        shape = _action_schema(tuple((name, self.tools[name]) for name in allowed))
        data = {**self.task, "history": self._history}
        instructions = f"{self.instructions}\n{PROMPTS('as_json')}"
        reply = self.chat.ask(instructions, data, shape, {"evidence": self.citations()})
        call = dict(dict(reply)["call"])
        self._history.append({"role": "assistant", **call})
        return [ToolCall("", call["tool"], as_json(call["arguments"]))]

    def _carry_out(self, call: ToolCall, handlers: Handlers) -> ToolResult:
        name, arguments = call.name[:60], _arguments_json(call.arguments)
        label = name if name in self.tools else "unknown tool"
        with tracing.span(label, "TOOL", {"tool.name": label}) as span:
            try:
                if name not in handlers:
                    raise ToolRefused(f"'{name}' cannot be used now; call {' or '.join(handlers)}")
                with outages_as_stops():
                    result = handlers[name](_parsed(self.tools[name], call.arguments))
            except ToolRefused as error:
                result = ToolResult({}, "", errors=[str(error)])
            except Stop as stop:
                self._record_step(name, arguments, stop.detail, failed=True)
                raise
            errors = list(dict.fromkeys(result.errors))[:_MOST_ERRORS]
            shown = result.shown | ({"errors": errors} if errors else {})
            span.text(lambda: {"input.value": arguments, "output.value": as_json(shown)})
            if errors:
                span.fail("Refused", "; ".join(errors))
        outcome = "; ".join(filter(None, [result.summary, *errors]))
        self._record_step(name, arguments, outcome, failed=bool(errors))
        self._show(call, shown)
        return result

    def _show(self, call: ToolCall, result: Mapping[str, object]) -> None:
        native = {"tool_call_id": call.id, "content": as_json(result)}
        self._history.append({"role": "tool", **(native if self.native else result)})

    def _record_step(self, tool: str, arguments: str, outcome: str, failed: bool) -> None:
        cut = arguments[:_LONGEST_ARGUMENTS]
        step = Step(actor=self.actor, tool=tool, arguments=cut, outcome=outcome, failed=failed)
        self.steps.append(step)


@cache
def _action_schema(tools: tuple[tuple[str, type[BaseModel]], ...]) -> type[BaseModel]:
    # Arguments are checked as a native call's are, so that a fault in them gets its own error.
    literal: Any = Literal
    unchecked: Any = SkipValidation
    calls = [create_model(name, tool=literal[name], arguments=unchecked[of]) for name, of in tools]
    return create_model("Action", call=reduce(or_, calls))


def _parsed(shape: type[BaseModel], arguments: object) -> BaseModel:
    text = arguments if isinstance(arguments, str) else as_json(arguments)
    try:
        return shape.model_validate_json(text)
    except ValidationError as error:
        raise ToolRefused(_first_fault(error, whole="arguments")) from None


def _first_fault(error: ValidationError, whole: str = "") -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or whole}: {fault['msg']}"


def _arguments_json(arguments: object) -> str:
    """The arguments as a JSON object. Servers give text or an object, and bad JSON becomes {}."""
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = {}
    return well_formed(as_json(parsed if isinstance(parsed, dict) else {}))
