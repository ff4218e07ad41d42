"""Spans as OTLP messages, and as the lines of a trace file, which are OTLP's JSON."""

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
from opentelemetry.trace import Status, StatusCode

from trec_rag.core.errors import InputError, Unreadable
from trec_rag.core.secrets import Scrubber
from trec_rag.core.storage.files import file_kind, read_lines

# Ours hold one span each, so that they can be joined into requests of any size.
Message = ExportTraceServiceRequest

_SCOPE = InstrumentationScope("trec-rag", version="1")
_PROJECT = "openinference.project.name"
_ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


def logged_rows(path: Path, notes: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, with its place for an error message."""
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


def files_in(paths: Sequence[Path], usual: Sequence[str]) -> list[Path]:
    """Files as they are given, and a folder's from the first of its `usual` subfolders."""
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


class Encoder:
    """The only way from a span to a file or a collector, so that no secret gets round it."""

    def __init__(self, project: str) -> None:
        # Resource.create would add OTEL_RESOURCE_ATTRIBUTES.
        self.resource = Resource({"service.name": "trec-rag", _PROJECT: project})
        self._scrub = Scrubber()

    def __call__(self, span: ReadableSpan) -> Message:
        failure = Status(StatusCode.ERROR, self._scrub(span.status.description or ""))
        clean = ReadableSpan(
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
        return encode_spans([clean])

    def _clean(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._clean(each) for each in value]
        return self._scrub(value) if isinstance(value, str) else value


def as_line(message: Message) -> str:
    row = json_format.MessageToDict(message, use_integers_for_enums=True)
    _recode_ids(row, lambda id, _: base64.b64decode(id).hex())
    return json.dumps(row, separators=(",", ":")) + "\n"


def read_trace(path: Path, notes: list[str]) -> Iterator[Message]:
    for where, row in logged_rows(path, notes):
        try:
            _recode_ids(row, _from_hex)
            message = json_format.ParseDict(row, Message())
            [resource] = message.resource_spans
            [scope] = resource.scope_spans
            [_] = scope.spans
        except (json_format.ParseError, AttributeError, KeyError, TypeError, ValueError):
            remedy = "; for Pi's events, run 'trec-rag trace import' first" * ("type" in row)
            raise Unreadable(f"not a span that trec-rag saved{remedy}", where) from None
        if (scope.scope.name, scope.scope.version) != (_SCOPE.name, _SCOPE.version):
            raise Unreadable("saved by another program or version; export it with that", where)
        yield message


def move_to_project(message: Message, project: str) -> None:
    for attribute in message.resource_spans[0].resource.attributes:
        if attribute.key == _PROJECT:
            attribute.value.string_value = project


def _recode_ids(row: dict[str, Any], recode: Callable[[str, int], str]) -> None:
    """OTLP's JSON writes ids in hex, where protobuf's has base64."""
    span = row["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    for key, size in _ID_BYTES.items():
        if key in span or key != "parentSpanId":
            span[key] = recode(span[key], size)


def _from_hex(id: str, size: int) -> str:
    if len(id) != 2 * size:
        raise ValueError(id)
    return base64.b64encode(bytes.fromhex(id)).decode()
