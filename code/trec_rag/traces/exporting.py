"""Writing spans as they end, and sending them over OTLP/HTTP, at once or from saved files.

The exporters of OpenTelemetry and Phoenix take headers, proxies and addresses from the
environment and from files in parent folders, and do not say how many spans were accepted.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from pydantic import BaseModel
from requests.adapters import HTTPAdapter, Retry

from trec_rag.core.config.schema import TelemetryConfig
from trec_rag.core.errors import InputError, Unavailable
from trec_rag.traces.otlp import Encoder, Message, as_line, files_in, move_to_project, read_trace
from trec_rag.traces.recording import Destination, destination_of

_PROTOBUF = "application/x-protobuf"
_REQUEST_BYTES = 2_000_000
_REQUEST_SECONDS = 20
_PAUSE_SECONDS = 1.0
# A collector whose queue is full answers with one of these.
_WHEN_BUSY = Retry(
    connect=0,
    read=False,
    other=0,
    status=3,
    status_forcelist=(429, 503),
    allowed_methods=None,
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,
)


class Collector:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.accepted = 0

    def send(self, messages: Iterable[Message]) -> None:
        """It stops at the first request that fails."""
        with requests.Session() as session:
            session.trust_env = False
            session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
            session.mount(self.destination.url, HTTPAdapter(max_retries=_WHEN_BUSY))
            for batch in _batches(messages):
                rejected = self._post(session, batch)
                self.accepted += max(0, len(batch.resource_spans) - rejected)
                if rejected:
                    raise Unavailable(f"it rejected {rejected:,}")

    def _post(self, session: requests.Session, batch: Message) -> int:
        """The number of spans that it rejected."""
        url, key = self.destination.url, self.destination.key
        headers = {"content-type": _PROTOBUF} | ({"authorization": f"Bearer {key}"} if key else {})
        try:
            reply = session.post(
                url,
                batch.SerializeToString(),
                headers=headers,
                timeout=_REQUEST_SECONDS,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            raise Unavailable(f"no answer: {type(error).__name__}") from None
        if reply.status_code in (401, 403) and not key:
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


def _batches(messages: Iterable[Message]) -> Iterator[Message]:
    batch, size = Message(), 0
    for message in messages:
        if size and size + message.ByteSize() > _REQUEST_BYTES:
            yield batch
            batch, size = Message(), 0
        batch.MergeFrom(message)
        size += message.ByteSize()
    if size:
        yield batch


class BackgroundExporter:
    """Sends in the background, so that no worker ever waits for the collector."""

    def __init__(self, destination: Destination) -> None:
        self.collector = Collector(destination)
        self.failure = ""
        self._waiting: deque[Message] = deque()
        self._closing, self._abandoned = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="traces", daemon=True)
        self._thread.start()

    def add(self, message: Message) -> None:
        self._waiting.append(message)

    def close(self, seconds: float) -> None:
        self._closing.set()
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._abandoned.set()
            self.failure = self.failure or f"not done within {seconds:g} s"

    def _work(self) -> None:
        last = False
        while not (last or self._abandoned.is_set()):
            last = self._closing.wait(_PAUSE_SECONDS)
            taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
            try:
                self.collector.send(each for each in taken if not self._abandoned.is_set())
            except Unavailable as error:
                # These are dropped, so that memory does not grow. The file has them.
                self.failure = str(error)


class Recorder(SpanProcessor):
    def __init__(self, project: str, path: Path | None, destination: Destination | None) -> None:
        self.spans, self.write_failure = 0, ""
        self._encode, self._lock, self._closed = Encoder(project), threading.Lock(), False
        try:
            self._file = path.open("x", encoding="utf-8", buffering=1) if path else None
        except OSError as error:
            raise InputError(f"{path}: cannot write there ({error.strerror}).") from error
        self.courier = BackgroundExporter(destination) if destination else None
        # All is given, since what is left out comes from OTEL_* variables. The default limit
        # would drop attributes past 128, and a cut value could keep half of a secret.
        limits = SpanLimits(*[SpanLimits.UNSET] * 8)
        provider = TracerProvider(
            ALWAYS_ON, self._encode.resource, shutdown_on_exit=False, span_limits=limits
        )
        provider.add_span_processor(self)
        self.tracer = provider.get_tracer("trec-rag")

    def on_end(self, span: ReadableSpan) -> None:
        message = self._encode(span)
        with self._lock:
            # After an interrupt, workers outlive the recording.
            if self._closed:
                return
            self.spans += 1
            if self.courier:
                self.courier.add(message)
            if self._file and not self.write_failure:
                try:
                    self._file.write(as_line(message))
                except OSError as error:
                    self.write_failure = error.strerror or type(error).__name__

    def close(self, seconds: float) -> None:
        with self._lock:
            self._closed = True
        if self._file:
            # Each line was flushed, so this can only repeat a failure that is known.
            with suppress(OSError):
                self._file.close()
        if self.courier:
            self.courier.close(seconds)


class Exported(BaseModel):
    endpoint: str
    sent: int
    notes: list[str]


def export_traces(paths: Sequence[Path], settings: TelemetryConfig) -> Exported:
    """Nothing is sent unless every file can be read."""
    if not (destination := destination_of(settings)):
        raise InputError("Name the collector: give --endpoint, or set PHOENIX_COLLECTOR_ENDPOINT.")
    notes: list[str] = []
    spans = [span for path in files_in(paths, ["traces"]) for span in read_trace(path, notes)]
    if not spans:
        raise InputError(f"{paths[0]} holds no spans. Name a saved trace.")
    if settings.project:
        for span in spans:
            move_to_project(span, settings.project)
    collector = Collector(destination)
    try:
        collector.send(spans)
    except Unavailable as error:
        raise Unavailable(
            f"{destination.url} took {collector.accepted:,} of {len(spans):,} spans ({error})."
        ) from None
    return Exported(endpoint=destination.url, sent=collector.accepted, notes=notes)
