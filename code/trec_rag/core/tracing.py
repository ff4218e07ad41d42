"""Trace spans, with OpenInference attributes. They cost nothing unless a trace is recorded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

Kind = Literal["CHAIN", "RETRIEVER", "RERANKER", "LLM", "AGENT", "TOOL"]
Attributes = Mapping[str, str | bool | int | float]


class Recording(NamedTuple):
    # An OpenTelemetry tracer.
    tracer: Any
    with_text: bool


recording: ContextVar[Recording | None] = ContextVar("recording", default=None)

# Variables that a config names as holding a key, whatever they are called.
secret_variables: set[str] = set()

# A search's or a reranking's span lists this many of its best results.
RESULTS_SHOWN = 20


class TraceSpan(NamedTuple):
    recorded: Any = None
    with_text: bool = False

    def set(self, attributes: Attributes) -> None:
        """Record attributes that hold none of the user's text."""
        if self.recorded:
            self.recorded.set_attributes(attributes)

    def text(self, attributes: Callable[[], Attributes]) -> None:
        """Record queries, passages or messages. `attributes` is called only if text is recorded."""
        if self.with_text:
            self.set(attributes())

    def fail(self, kind: str, message: str) -> None:
        if self.recorded:
            from opentelemetry.trace import StatusCode

            self.recorded.set_status(StatusCode.ERROR, message if self.with_text else kind)


@contextmanager
def span(name: str, kind: Kind, attributes: Attributes | None = None) -> Iterator[TraceSpan]:
    if not (current := recording.get()):
        yield TraceSpan()
        return
    attributes = {"openinference.span.kind": kind, **(attributes or {})}
    # An error's message may quote the user's text.
    with current.tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as recorded:
        own = TraceSpan(recorded, current.with_text)
        try:
            yield own
        except BaseException as error:
            own.fail(type(error).__name__, str(error))
            raise


def messages(side: Literal["input", "output"], chat: Iterable[Mapping[str, Any]]) -> Attributes:
    """Chat messages in OpenAI's shape, as an LLM span's text."""
    found: dict[str, str] = {}
    for number, message in enumerate(chat):
        values = {key: message.get(key) for key in ("role", "content", "tool_call_id")}
        for place, call in enumerate(message.get("tool_calls") or []):
            prefix, function = f"tool_calls.{place}.tool_call", call["function"]
            values[f"{prefix}.id"] = call.get("id")
            values |= {
                f"{prefix}.function.{key}": function.get(key) for key in ("name", "arguments")
            }
        prefix = f"llm.{side}_messages.{number}.message"
        found |= {f"{prefix}.{key}": str(value) for key, value in values.items() if value}
    return found


def ranked(prefix: str, field: str, values: Iterable[str | float]) -> Attributes:
    """One field of each document in a list."""
    return {f"{prefix}.{number}.document.{field}": value for number, value in enumerate(values)}
