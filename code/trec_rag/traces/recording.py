"""Recording the trace spans of one command, and choosing where they are sent."""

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

if TYPE_CHECKING:
    from trec_rag.traces.exporting import Recorder

_ENDPOINT, _KEY = "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_API_KEY"


class TraceReceipt(BaseModel):
    """A summary of a recording, which is completed when the recording ends."""

    project: str = ""
    with_text: bool = False
    spans: int = 0
    file: Path | None = None
    endpoint: str | None = None
    # The number of spans that the collector accepted.
    sent: int = 0
    # Whether the collector accepted every span. None if sending was not tried.
    flushed: bool | None = None
    notes: list[str] = []


@dataclass(frozen=True)
class Destination:
    url: str
    key: str = field(repr=False)


@contextmanager
def record(
    config: TelemetryConfig, folder: Path | None, offline: bool
) -> Iterator[TraceReceipt | None]:
    """Record a trace in the experiment's `folder`. If disabled, OpenTelemetry is not imported."""
    if not config.enabled:
        yield None
        return
    with needs_extra("tracing"):
        from trec_rag.traces.exporting import Recorder

    # Loading a config registers its secrets, but a worker process gets its config already loaded.
    if config.api_key_env:
        tracing.secret_variables.add(config.api_key_env)
    destination = None if offline else destination_of(config)
    receipt = TraceReceipt(
        project=project_of(config),
        with_text=config.include_text,
        file=_new_file(config.trace_dir or (folder and folder / "traces")),
        endpoint=destination.url if destination else None,
    )
    recorder = Recorder(receipt.project, receipt.file, destination)
    token = tracing.recording.set(tracing.Recording(recorder.tracer, config.include_text))
    try:
        yield receipt
    finally:
        tracing.recording.reset(token)
        recorder.close(config.flush_seconds)
        receipt.spans = recorder.spans
        if recorder.exporter and recorder.spans:
            receipt.sent = recorder.exporter.accepted
            receipt.flushed = receipt.sent == receipt.spans
        receipt.notes = list(_notes(receipt, recorder, config, offline))


def project_of(config: TelemetryConfig) -> str:
    return config.project or _variable("PHOENIX_PROJECT_NAME") or "trec-rag"


def destination_of(config: TelemetryConfig) -> Destination | None:
    """Return the collector, or None if no endpoint is set. There is no default endpoint."""
    if not (endpoint := config.endpoint or _variable(_ENDPOINT)):
        return None
    try:
        url = traces_url(endpoint)
    except ValueError as error:
        raise InputError(f"{_ENDPOINT}: {error}.") from None
    # PHOENIX_API_KEY is sent by default only to the server in PHOENIX_COLLECTOR_ENDPOINT.
    is_phoenix_server = _variable(_KEY) and _same_server(url, _variable(_ENDPOINT))
    name = config.api_key_env or (_KEY if is_phoenix_server else None)
    return Destination(url, read_key(name, "The collector"))


def _same_server(one: str, other: str) -> bool:
    try:
        return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]
    except ValueError:
        return False


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _new_file(folder: Path | None) -> Path | None:
    if folder is None:
        return None
    make_own_folder(folder)
    return folder / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}.jsonl"


def _notes(
    receipt: TraceReceipt, recorder: "Recorder", config: TelemetryConfig, offline: bool
) -> Iterator[str]:
    if not receipt.spans:
        yield "No span was recorded. Is OTEL_SDK_DISABLED set?"
        return
    if recorder.write_failure:
        yield f"The trace in {receipt.file} is incomplete: {recorder.write_failure}."
    if receipt.flushed:
        yield f"Sent {receipt.spans:,} spans to {receipt.endpoint}, project '{receipt.project}'."
        return
    if recorder.exporter:
        yield (
            f"{receipt.endpoint} took {receipt.sent:,} of {receipt.spans:,} spans "
            f"({recorder.exporter.failure})."
        )
    if receipt.file:
        command = ["trec-rag", "trace", "export", str(receipt.file)]
        if config.endpoint:
            command += ["--endpoint", config.endpoint]
        if config.api_key_env:
            command += ["--api-key-env", config.api_key_env]
        yield f"The trace is saved. To send it, run: {shlex.join(command)}"
    else:
        remedy = "" if offline or recorder.exporter else " or telemetry.endpoint"
        yield f"The trace was not kept. Set telemetry.trace_dir{remedy}."
