"""Converting the events of the Pi coding agent (`pi --mode json`) to a trace file.

Pi records only the start time of a model call and the end time of a tool call. So those spans have
zero duration, and `pi.time_is` says which moment their timestamp marks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode
from pydantic import AwareDatetime, BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel

from trec_rag.core import tracing
from trec_rag.core.chat import as_json
from trec_rag.core.config.schema import TelemetryConfig
from trec_rag.core.errors import InputError, Unreadable
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.formats.text import file_kind
from trec_rag.core.storage import files
from trec_rag.core.storage.hashing import key_of
from trec_rag.traces.otlp import SpanCleaner, as_line, files_in, logged_rows
from trec_rag.traces.recording import project_of

_Count = Annotated[int, Field(ge=0, lt=2**53)]

_EPOCH = datetime.fromtimestamp(0, UTC)
# Past this, nanoseconds overflow OTLP's integers.
_LAST_MILLISECOND = 2**63 // 10**6
_REMEDY = "give what 'pi --mode json' printed, such as piika's raw-events/"

_FAILED_STOPS = ("error", "aborted", "length")
_UNFINISHED = ("unfinished", "the events end before this did")
# These event types only repeat other events.
_REPEATS = ("turn_start", "turn_end", "tool_execution_update")

_EVENT_FOLDERS = ("raw-events", "merged/raw-events")


class Imported(BaseModel):
    file: Path
    traces: int = 0
    spans: int = 0
    failed_topics: list[str] = []
    notes: list[str] = []


def import_events(
    paths: Sequence[Path],
    output: Path,
    config: TelemetryConfig,
    run_id: str | None,
    overwrite: bool,
) -> Imported:
    sources = files_in(paths, _EVENT_FOLDERS)
    files.check_output(output, "--output", r'\{"resourceSpans":', sources)
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Name another file, or add --overwrite.")
    project, with_text = project_of(config), config.include_text
    clean, done, lines, seen = SpanCleaner(project), Imported(file=output), [], set()
    for path in sources:
        topic = path.name[: path.name.lower().rfind(file_kind(path))]
        run = well_formed(run_id or _run_of(path))
        for header, events in _sessions(path, done.notes):
            # Ids are deterministic, so that a collector can deduplicate a repeated import.
            key = key_of(well_formed(header.id), header.milliseconds, project, run, with_text)
            if key in seen:
                done.notes.append(f"{path} repeats a session, which was imported once.")
                continue
            seen.add(key)
            root = _Session(topic, header).steps(events)
            root.attributes["session.id"] = run
            lines += [as_line(clean(span)) for span in _spans(root, key, None, with_text)]
            if root.failure:
                done.failed_topics.append(topic)
    if not lines:
        raise InputError(f"{paths[0]} holds no events. Give what 'pi --mode json' printed.")
    files.write_atomically(output, "".join(lines))
    return done.model_copy(update={"traces": len(seen), "spans": len(lines)})


def _run_of(path: Path) -> str:
    """Name the run after the nearest parent folder, skipping 'raw-events' and 'merged'."""
    names = (folder.name for folder in path.resolve().parents)
    return next((name for name in names if name not in ("raw-events", "merged", "")), "pi")


class PiRecord(BaseModel, alias_generator=to_camel, extra="allow"):
    def original(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)


class PiUsage(PiRecord):
    # `input` excludes the tokens that were read from or written to the provider's cache.
    input: _Count = 0
    output: _Count = 0
    cache_read: _Count = 0
    cache_write: _Count = 0
    total_tokens: _Count | None = None
    cost: dict[str, float] = {}


class PiPart(PiRecord):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


class PiMessage(PiRecord):
    role: str
    content: list[PiPart] | str = ""
    timestamp: int | None = Field(None, ge=0, lt=_LAST_MILLISECOND)
    model: str | None = None
    provider: str | None = None
    usage: PiUsage | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str = ""

    @property
    def parts(self) -> list[PiPart]:
        said = self.content
        return [PiPart(type="text", text=said)] if isinstance(said, str) else said

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.type == "text")


class PiEvent(PiRecord):
    type: str
    message: PiMessage | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    args: Any = None
    result: Any = None
    is_error: bool = False


class PiHeader(PiRecord):
    id: str
    timestamp: AwareDatetime = Field(ge=_EPOCH, lt=datetime(2262, 1, 1, tzinfo=UTC))

    @property
    def milliseconds(self) -> int:
        return (self.timestamp - _EPOCH) // timedelta(milliseconds=1)


def _sessions(path: Path, notes: list[str]) -> Iterator[tuple[PiHeader, list[PiEvent]]]:
    """Yield each session's header and events. Only concatenated files have several sessions."""
    header: PiHeader | None = None
    events: list[PiEvent] = []
    for where, row in logged_rows(path, notes):
        try:
            event = PiEvent.model_validate(row)
            new_header = PiHeader.model_validate(row) if event.type == "session" else None
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"][:3]))
            raise Unreadable(f"not a Pi event ({key}: {fault['msg']}); {_REMEDY}", where) from None
        if new_header:
            if header:
                yield header, events
            header, events = new_header, []
        elif not header:
            raise Unreadable(f"Pi's events begin with a 'session' line; {_REMEDY}", where)
        elif event.type == "message":
            raise Unreadable(f"this is a saved session, not events; {_REMEDY}", where)
        else:
            # Each update repeats the whole message so far, so only the latest is kept.
            if events and events[-1].type == event.type == "message_update":
                events.pop()
            events.append(event)
    if header:
        yield header, events
    else:
        notes.append(f"{path} holds no events, and was left out.")


@dataclass
class _Step:
    """A span, before it has an id. Times are in milliseconds."""

    name: str
    kind: tracing.Kind
    start: int
    end: int
    attributes: dict[str, Any]
    # Attributes that are recorded only if `telemetry.include_text` is set.
    text: dict[str, Any] = field(default_factory=dict)
    # The kind of failure and its message, which may quote the user's text.
    failure: tuple[str, str] | None = None
    children: list["_Step"] = field(default_factory=list)


class _Session:
    def __init__(self, topic: str, header: PiHeader) -> None:
        self._now = header.milliseconds
        attributes = {"agent.name": "pi", "pi.session_id": header.id}
        self._root = _Step(f"topic {topic}", "AGENT", self._now, self._now, attributes)
        self._tools: dict[str, _Step] = {}
        self._new_input: list[PiMessage] = []
        self._streaming: PiMessage | None = None
        self._ended = False

    def steps(self, events: list[PiEvent]) -> _Step:
        """Return the session's root step, with all other steps below it."""
        for event in events:
            self._read(event)
        root = self._root
        if self._streaming:
            self._call(self._streaming, finished=False)
        if not self._ended:
            root.failure = _UNFINISHED
        root.start = min(step.start for step in [root, *root.children])
        root.end, root.attributes["pi.time_is"] = self._now, "first to last noted time"
        return root

    def _read(self, event: PiEvent) -> None:
        message = event.message
        if message and message.timestamp:
            self._now = max(self._now, message.timestamp)
        if event.type in ("agent_start", "agent_end"):
            self._ended = event.type == "agent_end"
        elif event.type in ("message_start", "message_update"):
            self._streaming = message if message and message.role == "assistant" else None
        elif event.type == "message_end" and message:
            self._streaming = None
            self._message(message)
        elif event.type == "tool_execution_start":
            self._begin_tool(event)
        elif event.type == "tool_execution_end":
            _end_tool(self._tools.get(event.tool_call_id) or self._begin_tool(event), event)
        elif event.type not in _REPEATS:
            self._other(event)

    def _add(self, name: str, kind: tracing.Kind, attributes: dict[str, Any]) -> _Step:
        step = _Step(
            name, kind, self._now, self._now, {"pi.time_is": "last noted time", **attributes}
        )
        self._root.children.append(step)
        return step

    def _message(self, message: PiMessage) -> None:
        if message.role == "assistant":
            # The session has failed if its last call has.
            self._root.failure = self._call(message, finished=True).failure
            self._root.text["output.value"] = message.text or None
            return
        self._new_input.append(message)
        if message.role == "user":
            self._root.text.setdefault("input.value", message.text)
        if tool := self._tools.pop(message.tool_call_id, None):
            for step in [tool, *tool.children]:
                _set_time(step, message, "end")

    def _call(self, message: PiMessage, finished: bool) -> _Step:
        # While a message streams, its stop reason is a placeholder.
        stop = message.stop_reason if finished else None
        attributes = {"llm.model_name": message.model, "llm.provider": message.provider}
        step = self._add(
            "chat", "LLM", attributes | {"llm.finish_reason": stop} | _usage(message.usage)
        )
        _set_time(step, message, "start")
        step.text = {
            **tracing.messages("input", map(_as_chat, self._new_input)),
            **tracing.messages("output", [_as_chat(message)]),
            "pi.message": as_json(message.original()),
        }
        if not finished:
            step.failure = _UNFINISHED
        elif stop in _FAILED_STOPS:
            step.failure = (stop, message.error_message or stop)
        if stop != "error":
            self._new_input = []
        return step

    def _begin_tool(self, event: PiEvent) -> _Step:
        attributes = {"tool.name": event.tool_name, "tool.id": event.tool_call_id}
        step = self._tools[event.tool_call_id] = self._add(
            event.tool_name or "tool", "TOOL", attributes
        )
        step.failure = _UNFINISHED
        if event.args is not None:
            step.text = {"input.value": as_json(event.args), "input.mime_type": "application/json"}
        if isinstance(event.args, dict) and isinstance(query := event.args.get("query"), str):
            step.text["pi.query"] = query
        return step

    def _other(self, event: PiEvent) -> None:
        """Add a step for any other event, such as a retry or a compaction."""
        original = event.original()
        step = self._add(event.type, "CHAIN", _numbers("pi", original))
        step.text["pi.event"] = as_json(original)
        said = original.get("errorMessage") or original.get("finalError")
        if said or original.get("success") is False or original.get("aborted"):
            step.failure = ("error", str(said or "error"))


def _end_tool(step: _Step, event: PiEvent) -> None:
    result = event.result if isinstance(event.result, dict) else {}
    details = result["details"] if isinstance(result.get("details"), dict) else {}
    parts = result["content"] if isinstance(result.get("content"), list) else []
    said = "\n".join(
        str(part["text"]) for part in parts if isinstance(part, dict) and "text" in part
    )
    step.attributes |= _numbers("pi.details", details)
    step.text |= {"output.value": said, "pi.result": as_json(event.result)}
    step.failure = ("error", said or "error") if event.is_error else None
    # piika's tools say which documents they found.
    if isinstance(docid := details.get("docid"), str):
        step.attributes["pi.details.docid"] = docid
    if isinstance(ids := details.get("retrievedDocids"), list):
        attributes = {f"retrieval.documents.{n}.document.id": str(id) for n, id in enumerate(ids)}
        attributes |= {"pi.time_is": step.attributes["pi.time_is"]}
        text = {"input.value": step.text.get("pi.query")}
        step.children.append(_Step("search", "RETRIEVER", step.start, step.end, attributes, text))


def _set_time(step: _Step, message: PiMessage, moment: str) -> None:
    if message.timestamp:
        step.start = step.end = message.timestamp
        step.attributes["pi.time_is"] = moment


def _usage(usage: PiUsage | None) -> dict[str, Any]:
    if not usage:
        return {}
    attributes = _numbers("pi.usage", usage.original())
    prompt = usage.input + usage.cache_read + usage.cache_write
    # Pi writes zeros where the server gave no count, and where it knows no price.
    if prompt + usage.output:
        attributes |= {
            "llm.token_count.prompt": prompt,
            "llm.token_count.completion": usage.output,
            "llm.token_count.total": usage.total_tokens,
            "llm.token_count.prompt_details.cache_read": usage.cache_read,
            "llm.token_count.prompt_details.cache_write": usage.cache_write,
        }
    return attributes | {"llm.cost.total": usage.cost.get("total") or None}


def _as_chat(message: PiMessage) -> dict[str, Any]:
    calls = [
        {"id": part.id, "function": {"name": part.name, "arguments": as_json(part.arguments)}}
        for part in message.parts
        if part.type == "toolCall"
    ]
    role = "tool" if message.role == "toolResult" else message.role
    ids = {"tool_calls": calls, "tool_call_id": message.tool_call_id}
    return {"role": role, "content": message.text, **ids}


def _numbers(prefix: str, values: dict[str, Any], depth: int = 2) -> dict[str, Any]:
    """Flatten the numeric values into attributes. Unlike strings, they cannot leak user text."""
    found = {}
    for key, value in values.items():
        if not (key.isascii() and key.isidentifier()):
            continue
        if isinstance(value, int | float) and abs(value) < 2**63:
            found[f"{prefix}.{key}"] = value
        elif isinstance(value, dict) and depth > 1:
            found |= _numbers(f"{prefix}.{key}", value, depth - 1)
    return found


def _spans(
    step: _Step, key: str, parent: SpanContext | None, with_text: bool
) -> Iterator[ReadableSpan]:
    trace_id = parent.trace_id if parent else int(key[:32], 16)
    context = SpanContext(trace_id, int(key[32:48], 16), is_remote=False)
    values = {
        "openinference.span.kind": step.kind,
        **step.attributes,
        **(step.text if with_text else {}),
    }
    status = Status()
    if step.failure:
        kind, message = step.failure
        status = Status(StatusCode.ERROR, message if with_text else kind)
    yield ReadableSpan(
        step.name,
        context,
        parent,
        attributes={name: value for name, value in values.items() if value is not None},
        status=status,
        start_time=step.start * 10**6,
        end_time=step.end * 10**6,
        resource=Resource.get_empty(),
    )
    for number, child in enumerate(step.children):
        yield from _spans(child, key_of(key, number), context, with_text)
