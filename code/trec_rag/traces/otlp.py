"""Scrubbing secrets from spans, and reading and writing trace files (lines of OTLP JSON)."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import json_format  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode

from trec_rag.core.errors import InputError, Unreadable
from trec_rag.core.formats.text import file_kind, read_lines
from trec_rag.core.secrets import Scrubber

_SCOPE = InstrumentationScope("trec-rag", version="1")
_PROJECT = "openinference.project.name"
_ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


class SpanCleaner:
    """Scrubs secrets. Every recorded or imported span passes through it before it is output."""

    def __init__(self, project: str) -> None:
        # Resource.create would add OTEL_RESOURCE_ATTRIBUTES.
        self.resource = Resource({"service.name": "trec-rag", _PROJECT: project})
        self._scrub = Scrubber()

    def __call__(self, span: ReadableSpan) -> ReadableSpan:
        failure = Status(StatusCode.ERROR, self._scrub(span.status.description or ""))
        return ReadableSpan(
            name=self._scrub(span.name),
            context=span.context,
            parent=span.parent,
            resource=self.resource,
            attributes={key: self._clean(value) for key, value in (span.attributes or {}).items()},
            status=Status(StatusCode.OK) if span.status.is_ok else failure,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=_SCOPE,
        )

    def _clean(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._clean(each) for each in value]
        return self._scrub(value) if isinstance(value, str) else value


def as_line(span: ReadableSpan) -> str:
    row = json_format.MessageToDict(encode_spans([span]), use_integers_for_enums=True)
    _recode_ids(row, lambda id, _: base64.b64decode(id).hex())
    return json.dumps(row, separators=(",", ":")) + "\n"


def read_trace(path: Path, project: str | None, notes: list[str]) -> Iterator[ReadableSpan]:
    """Yield a trace file's spans. `project`, if given, replaces their project name."""
    for where, row in logged_rows(path, notes):
        try:
            span = _decoded(row, {_PROJECT: project} if project else {})
        except (json_format.ParseError, AttributeError, KeyError, TypeError, ValueError):
            reason = "not a span that trec-rag saved"
            if "type" in row:
                reason += "; for Pi's events, run 'trec-rag trace import' first"
            raise Unreadable(reason, where) from None
        if span.instrumentation_scope != _SCOPE:
            raise Unreadable("saved by another program or version; export it with that", where)
        yield span


def files_in(paths: Sequence[Path], usual: Sequence[str]) -> list[Path]:
    """Expand each folder to its .jsonl files, or to those of its first `usual` subfolder."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        folder = next((path / name for name in usual if (path / name).is_dir()), path)
        inside = [
            each
            for each in sorted(folder.iterdir())
            if file_kind(each) == ".jsonl" and not each.name.startswith(".")
        ]
        if not inside:
            raise InputError(f"{folder} holds no .jsonl file. Name the files, or their folder.")
        found += inside
    return list(dict.fromkeys(found))


def logged_rows(path: Path, notes: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location, for error messages, and the object of each line in a JSONL log."""
    if path.is_file() and not path.stat().st_size:
        return
    any_read = False
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        where = f"{path}, line {number}"
        try:
            row = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            if any_read and not line.endswith("\n"):
                notes.append(f"{where}: the last line is cut off, and was left out.")
                return
            row = None
        if not isinstance(row, dict):
            raise Unreadable("not a JSON object; the file must hold one {…} a line", where)
        any_read = True
        yield where, row


def _decoded(row: dict[str, Any], resource: dict[str, str]) -> ReadableSpan:
    _recode_ids(row, _from_hex)
    [saved] = json_format.ParseDict(row, ExportTraceServiceRequest()).resource_spans
    [scope] = saved.scope_spans
    [span] = scope.spans

    def context(id: bytes) -> SpanContext:
        return SpanContext(int.from_bytes(span.trace_id), int.from_bytes(id), is_remote=False)

    return ReadableSpan(
        name=span.name,
        context=context(span.span_id),
        parent=context(span.parent_span_id) if span.parent_span_id else None,
        resource=Resource({a.key: _value(a.value) for a in saved.resource.attributes} | resource),
        attributes={each.key: _value(each.value) for each in span.attributes},
        status=Status(StatusCode(span.status.code), span.status.message or None),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=InstrumentationScope(scope.scope.name, scope.scope.version),
    )


def _value(value: Any) -> Any:
    if value.HasField("array_value"):
        return [_value(each) for each in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def _recode_ids(row: dict[str, Any], recode: Callable[[str, int], str]) -> None:
    """Convert the ids in place: OTLP's JSON has them in hex, and protobuf's JSON in base64."""
    span = row["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    for key, size in _ID_BYTES.items():
        if key in span or key != "parentSpanId":
            span[key] = recode(span[key], size)


def _from_hex(id: str, size: int) -> str:
    if len(id) != 2 * size:
        raise ValueError(id)
    return base64.b64encode(bytes.fromhex(id)).decode()
