import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from chat_server import completion, error, quoting_draft
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse,
)

from trec_rag.core import tracing
from trec_rag.core.config.schema import TelemetryConfig
from trec_rag.traces.recording import record


def traced(**keys):
    keys = {"enabled": True, **keys}
    return [word for key, value in keys.items() for word in ("--set", f"telemetry.{key}={value}")]


def one_span(attributes=None, offline=False, **keys):
    with (
        record(TelemetryConfig(enabled=True, **keys), Path("out"), offline) as receipt,
        tracing.span("work", "CHAIN", attributes),
    ):
        pass
    return receipt


def test_a_run_is_one_tree_with_no_text(cli, project, collector, server, chatting):
    cli("run", "run.yaml", *traced(endpoint=collector.url), *chatting("generation"))
    names = {span.id: span.name for span in collector.spans}
    assert [span.name for span in collector.spans if span.parent not in names] == ["trec-rag run"]
    assert {names[span.parent] for span in collector.of_kind("LLM")} == {"draft"}
    assert collector.of_kind("RERANKER")[0].values["reranker.pairs"] > 0
    best = {s.values["retrieval.documents.0.document.id"] for s in collector.of_kind("RETRIEVER")}
    assert "bread" in best
    receipt = json.loads((project.out / "cache-operation-manifest.json").read_text())["trace"]
    assert receipt["flushed"] and receipt["sent"] == receipt["spans"] == len(names)
    for word in (b"ourdough", b"Moon", b"school"):
        assert word not in collector.bytes + Path(receipt["file"]).read_bytes()


def test_text_is_recorded_on_request_and_secrets_never(
    cli, project, collector, chatting, monkeypatch
):
    monkeypatch.setenv("WRITER", "open-sesame-42")
    monkeypatch.setenv("HF_TOKEN", 'odd"secret/value')
    question = 'Why is sourdough sour? I use open-sesame-42, odd"secret/value and sk-' + "a1" * 15
    options = chatting("generation", generation__api_key_env="WRITER")
    options += traced(endpoint=collector.url, include_text=True)
    cli("ask", question, "--corpus", "corpus.jsonl", *options)
    asked = collector.spans[-1].values["input.value"]
    assert asked == "Why is sourdough sour? I use [secret], [secret] and [secret]"
    # The first pairs that are scored are the calibration's.
    chat, rerank = collector.of_kind("LLM")[0].values, collector.of_kind("RERANKER")[1].values
    assert "Sourdough" in chat["llm.input_messages.1.message.content"]
    assert "Sourdough" in chat["llm.output_messages.0.message.content"]
    assert "Sourdough" in rerank["reranker.output_documents.0.document.content"]
    for secret in (b"open-sesame-42", b"secret/value", b"a1a1a1"):
        assert secret not in collector.bytes


def test_every_attempt_is_counted_and_a_cached_reply_is_not(
    cli, project, collector, server, chatting
):
    server.script["Written"] = [completion(""), quoting_draft]
    options = [*chatting("generation"), *traced(endpoint=collector.url)]
    for _ in range(2):
        cli("ask", "Why is sourdough sour?", "--corpus", "corpus.jsonl", *options)
    paid, cached = (span.values for span in collector.of_kind("LLM"))
    assert (paid["llm.attempts"], paid["llm.token_count.total"]) == (2, 4100)
    assert (paid["cache.hit"], paid["llm.cost.total"]) == (False, 0.002)
    assert (cached["cache.hit"], cached["llm.cost.total"]) == (True, 0)
    assert not [key for key in cached if "token" in key]


def test_a_failed_call_is_an_error_that_quotes_nothing(cli, project, collector, server, chatting):
    server.script["Written"] = [error(500, "cannot read 'sourdough'")]
    options = [*chatting("generation"), *traced(endpoint=collector.url)]
    cli("run", "run.yaml", "--topic", "loaf", *options, code=1)
    assert {span.error for span in collector.of_kind("LLM")} == {"ChatError"}
    assert b"sourdough" not in collector.bytes


def test_variables_alone_switch_nothing_on(project, collector, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", collector.url)
    script = (
        "import sys; from trec_rag.cli.main import invoke; assert not invoke(['run', 'run.yaml']);"
        "assert not [name for name in sys.modules if name.startswith(('opentelemetry', 'phoenix'))]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not collector.requests and not (project.out / "traces").exists()


def test_the_phoenix_key_goes_to_its_own_server_only(collector, bystander, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", collector.url)
    monkeypatch.setenv("PHOENIX_API_KEY", "phoenix-key")
    monkeypatch.setenv("PHOENIX_PROJECT_NAME", "tides")
    one_span()
    assert collector.requests[0].headers["authorization"] == "Bearer phoenix-key"
    assert collector.requests[0].path == "/v1/traces"
    assert collector.spans[0].resource["openinference.project.name"] == "tides"
    one_span(endpoint=bystander.url)
    one_span(endpoint=bystander.url, api_key_env="PHOENIX_API_KEY")
    sent = [request.headers["authorization"] for request in bystander.requests]
    assert sent == [None, "Bearer phoenix-key"]


def test_nothing_else_redirects_cuts_or_adds_to_spans(collector, bystander, monkeypatch):
    Path(".env.phoenix").write_text(
        f"PHOENIX_COLLECTOR_ENDPOINT={bystander.url}\nPHOENIX_API_KEY=from-a-file\n"
    )
    for name, value in {
        "http_proxy": bystander.url,
        "no_proxy": "",
        "OTEL_EXPORTER_OTLP_ENDPOINT": bystander.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-other=1,authorization=other",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": "absent.pem",
        "OTEL_BSP_MAX_QUEUE_SIZE": "0",
        "PHOENIX_CLIENT_HEADERS": "x-other=2",
        "OTEL_RESOURCE_ATTRIBUTES": "user=me",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert one_span().endpoint is None
    many = {f"key.{number}": "whole" for number in range(600)}
    assert one_span(many | {"half": "\ud83d"}, endpoint=collector.url).flushed
    [span] = collector.spans
    assert many.items() <= span.values.items() and "user" not in span.resource
    assert "x-other" not in collector.requests[0].headers
    assert "authorization" not in collector.requests[0].headers
    collector.status, collector.reply_headers = 307, {"location": bystander.url}
    assert one_span(endpoint=collector.url).flushed is False
    assert not bystander.requests


REJECTED = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (500, b"", "HTTP 500"),
        (401, b"", "no key was sent"),
        (None, b"", "not done within 1 s"),
        (200, b"<!doctype html><p>Sign in", "not OTLP"),
        (200, REJECTED, "it rejected 1"),
    ],
)
def test_the_receipt_admits_a_failed_flush(collector, status, body, reason):
    collector.status, collector.body = status, body
    receipt = one_span(endpoint=collector.url, flush_seconds=5 if status else 1)
    assert (receipt.flushed, receipt.sent, receipt.spans) == (False, 0, 1)
    assert reason in receipt.notes[0]


def test_only_a_busy_collector_is_asked_again(collector):
    for status, requests in [(500, 1), (503, 4)]:
        collector.status, collector.requests = status, []
        receipt = one_span(endpoint=collector.url, flush_seconds=20)
        assert len(collector.requests) == requests and f"HTTP {status}" in receipt.notes[0]


def test_a_saved_span_is_sent_as_it_would_have_been(cli, collector):
    values = {"text": "tides", "flag": False, "count": 0, "cost": 0.0, "ids": ["a", "b"]}
    saved = one_span(values, endpoint=collector.url).file
    cli("trace", "export", saved, "--endpoint", collector.url)
    at_once, later = collector.requests
    assert later.body == at_once.body


def test_a_run_outlives_its_collector_and_is_exported_later(cli, project, collector):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        trace = cli("run", "run.yaml", "--json", *traced(endpoint=down)).json()["trace"]
        failed = cli("trace", "export", project.out, "--endpoint", down, code=1)
    assert trace["flushed"] is False and "trec-rag trace export" in trace["notes"][-1]
    assert f"took 0 of {trace['spans']} spans" in failed.err
    cli("trace", "export", project.out, "--endpoint", collector.url, "--project", "later")
    saved = [json.loads(line) for line in Path(trace["file"]).read_text().splitlines()]
    ids = [row["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] for row in saved]
    assert [span.id for span in collector.spans] == ids and len(ids) == trace["spans"]
    assert collector.spans[0].resource["openinference.project.name"] == "later"


def test_offline_a_trace_is_only_saved(collector):
    receipt = one_span(offline=True, endpoint=collector.url)
    assert receipt.flushed is None and receipt.file.read_text() and not collector.requests


def test_export_refuses_before_it_sends(cli, collector):
    good = one_span().file
    assert "--endpoint" in cli("trace", "export", good, code=2).err
    Path("new.jsonl").write_text(good.read_text().replace('"version":"1"', '"version":"2"'))
    Path("pi.jsonl").write_text('{"type": "session"}\n')
    for name, reason in {"new.jsonl": "version", "pi.jsonl": "trace import"}.items():
        said = cli("trace", "export", good, name, "--endpoint", collector.url, code=2).err
        assert f"{name}, line 1" in said and reason in said
    with_password = collector.url.replace("//", "//me:hunter2@")
    assert "hunter2" not in cli("trace", "export", good, "--endpoint", with_password, code=2).err
    assert not collector.requests
