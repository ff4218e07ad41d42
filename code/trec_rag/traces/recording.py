"""Recording the spans of one command, and where they are sent."""

import os
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic import BaseModel

from trec_rag.core import tracing
from trec_rag.core.config.schema import TelemetryConfig, traces_url
from trec_rag.core.errors import InputError, needs_extra
from trec_rag.core.secrets import read_key
from trec_rag.core.storage.files import make_own_folder

_ENDPOINT, _KEY = "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_API_KEY"

if TYPE_CHECKING:
    from trec_rag.traces.exporting import Recorder


@dataclass(frozen=True)
class Destination:
    url: str
    key: str = field(repr=False)


def project_of(settings: TelemetryConfig) -> str:
    return settings.project or _variable("PHOENIX_PROJECT_NAME") or "trec-rag"


def destination_of(settings: TelemetryConfig) -> Destination | None:
    """None if no endpoint is named: there is no implicit one."""
    if not (endpoint := settings.endpoint or _variable(_ENDPOINT)):
        return None
    try:
        url = traces_url(endpoint)
    except ValueError as error:
        raise InputError(f"{_ENDPOINT}: {error}.") from None
    # The Phoenix key was meant for the server that is named beside it.
    beside = _variable(_KEY) and _same_server(url, _variable(_ENDPOINT))
    name = settings.api_key_env or (_KEY if beside else None)
    return Destination(url, read_key(name, "The collector"))


def _same_server(one: str, other: str) -> bool:
    try:
        return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]
    except ValueError:
        return False


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


class TraceReceipt(BaseModel):
    """Filled in when the recording ends."""

    project: str = ""
    with_text: bool = False
    spans: int = 0
    file: Path | None = None
    endpoint: str | None = None
    # The spans that the collector said it had taken.
    sent: int = 0
    # Whether that was all of them. None if sending was not tried.
    flushed: bool | None = None
    notes: list[str] = []


@contextmanager
def record(
    settings: TelemetryConfig, folder: Path | None, offline: bool
) -> Iterator[TraceReceipt | None]:
    """`folder` is the experiment's. With tracing off, OpenTelemetry is not imported."""
    if not settings.enabled:
        yield None
        return
    with needs_extra("tracing"):
        from trec_rag.traces.exporting import Recorder

    # A config that was handed to a worker process has not been read there.
    if settings.api_key_env:
        tracing.secret_variables.add(settings.api_key_env)
    destination = None if offline else destination_of(settings)
    receipt = TraceReceipt(
        project=project_of(settings),
        with_text=settings.include_text,
        file=_new_file(settings.trace_dir or (folder and folder / "traces")),
        endpoint=destination.url if destination else None,
    )
    recorder = Recorder(receipt.project, receipt.file, destination)
    token = tracing.recording.set(tracing.Recording(recorder.tracer, settings.include_text))
    try:
        yield receipt
    finally:
        tracing.recording.reset(token)
        recorder.close(settings.flush_seconds)
        receipt.spans = recorder.spans
        if recorder.courier and recorder.spans:
            receipt.sent = recorder.courier.collector.accepted
            receipt.flushed = receipt.sent == receipt.spans
        receipt.notes = list(_notes(receipt, recorder, settings, offline))


def _new_file(folder: Path | None) -> Path | None:
    if folder is None:
        return None
    make_own_folder(folder)
    return folder / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}.jsonl"


def _notes(
    receipt: TraceReceipt, recorder: "Recorder", settings: TelemetryConfig, offline: bool
) -> Iterator[str]:
    if not receipt.spans:
        yield "No span was recorded. Is OTEL_SDK_DISABLED set?"
        return
    if recorder.write_failure:
        yield f"The trace in {receipt.file} is incomplete: {recorder.write_failure}."
    if receipt.flushed:
        yield f"Sent {receipt.spans:,} spans to {receipt.endpoint}, project '{receipt.project}'."
        return
    if recorder.courier:
        yield (
            f"{receipt.endpoint} took {receipt.sent:,} of {receipt.spans:,} spans "
            f"({recorder.courier.failure})."
        )
    if receipt.file:
        command = ["trec-rag", "trace", "export", str(receipt.file)]
        command += ["--endpoint", settings.endpoint] if settings.endpoint else []
        command += ["--api-key-env", settings.api_key_env] if settings.api_key_env else []
        yield f"The trace is saved. To send it, run: {shlex.join(command)}"
    else:
        remedy = "" if offline or recorder.courier else " or telemetry.endpoint"
        yield f"The trace was not kept. Set telemetry.trace_dir{remedy}."
