"""Writing spans as they end, and sending them through Phoenix's exporter, at once or from files."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import tenacity
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from phoenix.otel import HTTPSpanExporter
from pydantic import BaseModel

from trec_rag.core.config.schema import TelemetryConfig
from trec_rag.core.errors import InputError, Unavailable
from trec_rag.traces.otlp import SpanCleaner, as_line, files_in, read_trace
from trec_rag.traces.recording import Destination, destination_of

_REQUEST_BYTES = 2_000_000
_REQUEST_SECONDS = 20
# OpenTelemetry takes any setting that is not given here from OTEL_* variables.
_BATCHING: dict[str, Any] = {
    # Past this, a collector that hangs loses spans instead of filling the memory.
    "max_queue_size": 100_000,
    "max_export_batch_size": 512,
    "schedule_delay_millis": 1000,
    "export_timeout_millis": 1000 * _REQUEST_SECONDS,
}
# The default limits would drop attributes past 128, and a cut value could keep half of a secret.
_NO_LIMITS = SpanLimits(*[SpanLimits.UNSET] * 8)

# A failure is reported once, in a note, and not by the exporter for each request.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class Recorder(SpanProcessor):
    """Saves spans, and sends them in the background so that no worker waits for the collector."""

    def __init__(self, project: str, path: Path | None, destination: Destination | None) -> None:
        self.spans, self.write_failure = 0, ""
        self._clean, self._lock, self._closed = SpanCleaner(project), threading.Lock(), False
        try:
            self._file = path.open("x", encoding="utf-8", buffering=1) if path else None
        except OSError as error:
            raise InputError(f"{path}: cannot write there ({error.strerror}).") from error
        self.exporter = CountingExporter(destination) if destination else None
        self._queue = BatchSpanProcessor(self.exporter, **_BATCHING) if self.exporter else None
        provider = TracerProvider(
            ALWAYS_ON, self._clean.resource, shutdown_on_exit=False, span_limits=_NO_LIMITS
        )
        provider.add_span_processor(self)
        self.tracer = provider.get_tracer("trec-rag")

    def on_end(self, span: ReadableSpan) -> None:
        span = self._clean(span)
        with self._lock:
            # After an interrupt, workers outlive the recording.
            if self._closed:
                return
            self.spans += 1
            if self._queue:
                self._queue.on_end(span)
            if self._file and not self.write_failure:
                try:
                    self._file.write(as_line(span))
                except OSError as error:
                    self.write_failure = error.strerror or type(error).__name__

    def close(self, seconds: float) -> None:
        with self._lock:
            self._closed = True
        if self._file:
            # Each line was flushed, so an error here only repeats a known write failure.
            with suppress(OSError):
                self._file.close()
        if self._queue and self.exporter:
            # The queue's flush ignores its timeout, and its shutdown waits for the collector too.
            flush = threading.Thread(target=self._queue.force_flush, daemon=True)
            flush.start()
            flush.join(seconds)
            if flush.is_alive():
                self.exporter.failure = self.exporter.failure or f"not done within {seconds:g} s"
            self.exporter.shutdown()
            threading.Thread(target=self._queue.shutdown, daemon=True).start()


class Exported(BaseModel):
    endpoint: str
    sent: int
    notes: list[str]


def export_traces(paths: Sequence[Path], config: TelemetryConfig) -> Exported:
    """Send saved traces to the collector. Nothing is sent unless every file can be read."""
    if not (destination := destination_of(config)):
        raise InputError("Name the collector: give --endpoint, or set PHOENIX_COLLECTOR_ENDPOINT.")
    notes: list[str] = []
    files = files_in(paths, ["traces"])
    spans = [span for path in files for span in read_trace(path, config.project, notes)]
    if not spans:
        raise InputError(f"{paths[0]} holds no spans. Name a saved trace.")
    exporter = CountingExporter(destination)
    if exporter.export(spans) is SpanExportResult.FAILURE:
        taken = f"{exporter.accepted:,} of {len(spans):,} spans"
        raise Unavailable(f"{destination.url} took {taken} ({exporter.failure}).")
    return Exported(endpoint=destination.url, sent=exporter.accepted, notes=notes)


class CountingExporter(SpanExporter):
    """Phoenix's exporter, with a count of the spans that the collector accepted."""

    def __init__(self, destination: Destination) -> None:
        self.accepted, self.failure = 0, ""
        self._session = _Session()
        self._exporter = HTTPSpanExporter(
            endpoint=destination.url,
            # Without this header, Phoenix would look for a key in the environment and .env.phoenix.
            headers={"authorization": destination.key and f"Bearer {destination.key}"},
            timeout=_REQUEST_SECONDS,
            compression=Compression.NoCompression,
            session=self._session,
            max_request_size=0,
        )
        # The exporter has just set these from OTEL_* variables.
        self._session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        self._session.cert = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Send spans in batches, and stop at the first request that fails."""
        with self._session as session:
            for batch in _batches(spans):
                if self._exporter.export(batch) is SpanExportResult.FAILURE:
                    self.failure = session.failure or self.failure
                    return SpanExportResult.FAILURE
                self.accepted += max(0, len(batch) - session.rejected)
                if session.rejected:
                    self.failure = f"it rejected {session.rejected:,}"
                    return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call,unused-ignore]


class _Session(requests.Session):
    """Stops the exporter from taking headers and proxies from the environment, and from counting
    a redirect, a login page or a partial rejection as success."""

    def __init__(self) -> None:
        super().__init__()
        self.trust_env = False
        # The outcome of the last request, since the exporter returns neither response nor error.
        self.rejected, self.failure = 0, ""

    def request(self, method: str, url: str, **given: Any) -> requests.Response:  # type: ignore[override]
        authorization = given["headers"]["authorization"] or None
        headers = {"content-type": "application/x-protobuf", "authorization": authorization}
        try:
            reply = self._post(url, given["data"], headers)
            self.rejected = _rejected(reply, bool(authorization))
        except Unavailable as error:
            self.failure = str(error)
            raise
        return reply

    @tenacity.retry(
        # A collector whose queue is full answers with one of these.
        retry=tenacity.retry_if_result(lambda reply: reply.status_code in (429, 503)),
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_exponential(0.5),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    def _post(self, url: str, data: bytes, headers: dict[str, Any]) -> requests.Response:
        try:
            return super().request(
                "POST",
                url,
                data=data,
                headers=headers,
                timeout=_REQUEST_SECONDS,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            raise Unavailable(f"no answer: {type(error).__name__}") from None


def _rejected(reply: requests.Response, has_key: bool) -> int:
    if reply.status_code in (401, 403) and not has_key:
        raise Unavailable(
            f"HTTP {reply.status_code}, and no key was sent; set PHOENIX_API_KEY with "
            "PHOENIX_COLLECTOR_ENDPOINT, or telemetry.api_key_env"
        )
    if reply.status_code // 100 != 2:
        raise Unavailable(f"HTTP {reply.status_code}")
    try:
        answer = ExportTraceServiceResponse.FromString(reply.content)
    except DecodeError:
        raise Unavailable("its answer is not OTLP; check the address") from None
    return int(answer.partial_success.rejected_spans)


def _batches(spans: Sequence[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    batch: list[ReadableSpan] = []
    total = 0
    for span in spans:
        size = encode_spans([span]).ByteSize()
        if batch and total + size > _REQUEST_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(span)
        total += size
    if batch:
        yield batch
