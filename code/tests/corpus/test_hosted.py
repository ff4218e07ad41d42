import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import pytest

from trec_rag.core import usage
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, InputError, TrecRagError, Unavailable
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.pyserini import client as rest
from trec_rag.corpus.pyserini.endpoint import RequestLog, read_endpoint
from trec_rag.workflows.services import open_backend

TOKEN = "s3cret-t0ken"


def found(*docs):
    rows = [
        {"docid": f"d#{rank}", "score": 9.123456 - rank, "rank": rank, "doc": doc}
        for rank, doc in enumerate(docs, 1)
    ]
    return 200, {"api": "v1", "index": "web", "query": {"text": ""}, "candidates": rows}, {}


def error(status, text="No", **headers):
    return status, {"error": text}, {k.replace("_", "-"): v for k, v in headers.items()}


@pytest.fixture
def server(monkeypatch, empty_cache):
    """Gives the replies of its script in turn, and then the last one for ever."""
    state = SimpleNamespace(script=[found("Tides rise.")], seen=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            state.seen.append(
                SimpleNamespace(
                    time=time.time(),
                    line=self.requestline,
                    path=url.path,
                    asked=dict(parse_qsl(url.query)),
                    login=self.headers["Authorization"],
                )
            )
            reply = state.script.pop(0) if state.script[1:] else state.script[0]
            if isinstance(reply, float):
                time.sleep(reply)
                return
            status, body, headers = reply
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(data)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.origin = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setenv("INDEX_URL", f"{state.origin}/v1/web/search")
        monkeypatch.setenv("PYSERINI_API_TOKEN", TOKEN)
        monkeypatch.delenv("PYSERINI_MIN_INTERVAL_SECONDS", raising=False)
        monkeypatch.setattr(rest, "PAUSES", (0.01, 0.01, 0.01))
        yield state
        http.shutdown()
    for path in [*empty_cache.rglob("*"), *Path().rglob("*")]:
        assert not path.is_file() or TOKEN.encode() not in path.read_bytes(), path


@pytest.fixture
def corpus(server, empty_cache):
    def make(offline=False, **keys):
        cache = Cache(empty_cache, offline)
        config = Config.model_validate({"retrieval": {"index": "web"} | keys})
        return CachedCorpus(open_backend(config, cache), cache)

    return make


def search_elsewhere(*queries):
    code = (
        "import sys; from trec_rag.core.storage.cache import Cache, cache_root;"
        "from trec_rag.corpus.pyserini.client import HostedIndex;"
        "index = HostedIndex('web', '1', Cache(cache_root()));"
        "[index.search(query, 5) for query in sys.argv[1:]]"
    )
    return subprocess.Popen([sys.executable, "-c", code, *queries], stderr=subprocess.PIPE)


def test_a_search_keeps_the_servers_scores_and_is_made_once(server, corpus):
    server.script = [found("One.", "Two.")]
    with usage.counting() as used:
        hits = corpus().search("tides & C++", 7, Topic(id="1", narrative="x"))
        assert corpus().search("tides & C++", 7, Topic(id="2", narrative="y")) == hits
    assert [hit[:2] for hit in hits] == [("d#1", 9.123456 - 1), ("d#2", 9.123456 - 2)]
    (request,) = server.seen
    assert (request.path, request.login) == ("/v1/web/search", f"Bearer {TOKEN}")
    assert request.asked == {"query": "tides & C++", "hits": "7"}
    assert used.counts["network_calls"] == 1


def test_depth_epoch_and_endpoint_are_in_the_key_but_not_the_token(server, corpus, monkeypatch):
    corpus().search("tides", 5)
    monkeypatch.setenv("PYSERINI_API_TOKEN", "another")
    corpus().search("tides", 5)
    assert len(server.seen) == 1
    corpus().search("tides", 6)
    corpus(corpus_epoch="2").search("tides", 5)
    monkeypatch.setenv("INDEX_URL", f"{server.origin}/mirror/v1/web/search")
    corpus().search("tides", 5)
    assert len(server.seen) == 4


def test_a_body_is_stored_once(server, corpus, empty_cache):
    server.script = [found("A singular text.")]
    hosted = corpus()
    for query in "abc":
        hosted.search(query, 5)
    hosted._cache.close()
    files = filter(Path.is_file, empty_cache.rglob("*"))
    assert sum(path.read_bytes().count(b"A singular text.") for path in files) == 1


@pytest.mark.parametrize(
    ("doc", "title", "text"),
    [
        ("Bare\ntext.", "", "Bare\ntext."),
        ({"title": "T", "url": "u", "headings": "H", "segment": "Text."}, "T", "Text."),
        ({"title": "None", "text": "None", "contents": "Text."}, "", "Text."),
        ({"contents": "Text.", "metadata": {"a": None}}, "", "Text."),
        (["One.", "Two."], "", "One.\nTwo."),
        ("None", "", ""),
        (42, "", "42"),
        ("Half \ud83d", "", "Half \ufffd"),
    ],
)
def test_every_shape_of_document(server, corpus, doc, title, text):
    server.script = [found(doc, None)]
    (hit,) = corpus().search("tides", 5)
    document = corpus().documents({"d#1": hit.body})["d#1"]
    assert (document.id, document.title, document.text) == ("d#1", title, text)


def test_an_index_without_text_is_refused(server, corpus):
    server.script = [found(None, None)]
    with pytest.raises(InputError, match="--storeRaw"):
        corpus().search("tides", 5)


def test_no_match_is_no_error_and_a_blank_query_is_not_sent(server, corpus):
    server.script = [found()]
    assert corpus().search("the", 5) == corpus().search(" \n", 5) == []
    assert len(server.seen) == 1


def test_a_lost_body_is_fetched_by_its_id(server, corpus, empty_cache):
    (hit,) = corpus().search("tides", 5)
    for path in empty_cache.glob("bodies.*"):
        path.unlink()
    server.script = [
        error(404, "Document not found: d#1"),
        (200, {"docid": "d#1", "doc": "Tides fall."}, {}),
        (200, {"docid": "d#1", "doc": "Tides rise."}, {}),
    ]
    for problem in ("corpus_epoch", "has changed since"):
        with pytest.raises(TrecRagError, match=problem) as raised:
            corpus().documents({"d#1": hit.body})
        assert not isinstance(raised.value, InputError)
    assert corpus().documents({"d#1": hit.body})["d#1"].text == "Tides rise."
    assert server.seen[-1].path == "/v1/web/doc/d%231"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(400, "Index not configured for this server: web"), "not configured"),
        (error(400, "Parameter 'hits' must be positive"), "'hits'"),
        (error(401, f"Invalid key {TOKEN}"), "PYSERINI_API_TOKEN"),
        (error(404, "Expected route /v1/{index}/search"), "INDEX_URL"),
        (error(405), "HTTP 405"),
        (error(302, Location="/v1/other/search"), "Redirects are not followed"),
        ((403, b"<html>", {}), "HTTP 403"),
    ],
)
def test_a_refusal_is_bad_input_and_is_not_repeated(server, corpus, reply, message):
    server.script = [reply]
    with pytest.raises(InputError, match=message) as raised:
        corpus().search("tides", 5)
    assert len(server.seen) == 1
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "reply",
    [
        error(429),
        error(429, Retry_After="soon"),
        error(500, f"Failed for {TOKEN}"),
        (502, b"<html>", {}),
        (200, b"<html>", {}),
        (200, {"candidates": [{"docid": "d", "score": float("nan")}]}, {}),
        (200, b'{"candi', {"Content-Length": 99}),
        0.0,
        0.5,
    ],
)
def test_an_outage_is_retried_and_never_cached(server, corpus, monkeypatch, empty_cache, reply):
    monkeypatch.setattr(rest, "TIMEOUT", 0.3 if reply == 0.5 else 30)
    server.script = [reply]
    with pytest.raises(Unavailable, match="failed 3 times") as raised:
        corpus().search("tides", 5)
    assert TOKEN not in str(raised.value)
    monkeypatch.setattr(rest, "TIMEOUT", 30)
    server.script = [reply, found("Text.")]
    assert len(corpus().search("tides", 5)) == 1
    outcomes = [attempt.outcome == "ok" for attempt in RequestLog(empty_cache).latest(9)]
    assert outcomes == [False] * 4 + [True]


@pytest.mark.parametrize(("after", "pause"), [("0.3", 0.01), ("0.01", 0.3)])
def test_after_a_429_it_waits_the_longer_time_and_goes_on(
    server, corpus, monkeypatch, after, pause
):
    monkeypatch.setattr(rest, "PAUSES", (pause, 0))
    server.script = [error(429, Retry_After=after), found("Text.")]
    assert corpus().search("tides", 5)
    assert server.seen[1].time - server.seen[0].time >= 0.3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_wait_binds_every_process_until_it_is_cleared(server, corpus, cli, as_date):
    assert cli("pending").out == "Nothing is pending.\n"
    after = formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    server.script = [error(429, "Busy", Retry_After=after), found("Text.")]
    with pytest.raises(Unavailable, match="trec-rag pending"):
        corpus().search("tides", 5)
    assert b"Unavailable" in search_elsewhere("waves").communicate()[1]
    assert len(server.seen) == 1
    assert f"{server.origin}: not before" in cli("pending").out
    report = cli("pending", "--json").json()
    assert report["pending"][0]["reason"] == report["attempts"][0]["outcome"] == "HTTP 429: Busy"
    assert len(cli("pending", "--clear", "--json").json()["cleared"]) == 1
    assert corpus().search("tides", 5)


def test_processes_and_restarts_share_the_pace(server, corpus, monkeypatch, empty_cache):
    monkeypatch.setenv("PYSERINI_MIN_INTERVAL_SECONDS", "0.3")
    for process in [search_elsewhere("a", "b"), search_elsewhere("c", "d")]:
        assert process.communicate()[1] == b""
    corpus().search("e", 5)
    assert len(server.seen) == 5
    assert min(b.time - a.time for a, b in pairwise(server.seen)) > 0.2


@pytest.mark.parametrize(
    ("host", "seconds"), [("index.invalid", 6), ("localhost", 0), ("[::1]:81", 0)]
)
def test_only_a_remote_server_is_paced_by_default(server, corpus, monkeypatch, host, seconds):
    monkeypatch.setenv("INDEX_URL", f"http://{host}/v1/web/search")
    assert corpus()._backend.seconds_per_search == seconds


@pytest.mark.parametrize("query", ["a b " * 3000, "潮汐" * 3000, "magnetohydrodynamics " * 900])
def test_a_long_query_is_cut_and_a_replay_says_so_too(server, corpus, query):
    for _ in range(2):
        with usage.counting() as used:
            corpus().search(query, 5)
        assert "was cut" in used.notes[0]
    (request,) = server.seen
    assert query.startswith(request.asked["query"])
    assert 100 < len(request.asked["query"].split()) < 1024 or len(request.asked["query"]) == 666
    assert len(request.line) < 8000


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("INDEX_URL", "", "needs INDEX_URL"),
        ("INDEX_URL", "{}/v1/news/search", "names the index 'news'"),
        ("INDEX_URL", "{}", "must have the form"),
        ("INDEX_URL", "{}x/v1/web/search", "must have the form"),
        ("INDEX_URL", f"{{}}/v1/web/search?key={TOKEN}", "must have the form"),
        ("PYSERINI_API_TOKEN", f"{TOKEN}\nmore", "PYSERINI_API_TOKEN"),
        ("PYSERINI_MIN_INTERVAL_SECONDS", "-1", "must be a number"),
    ],
)
def test_a_bad_environment_is_refused(server, corpus, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value.format(server.origin))
    with pytest.raises(InputError, match=message) as raised:
        corpus()
    assert TOKEN not in str(raised.value)


def test_an_index_and_a_corpus_exclude_each_other(corpus):
    with pytest.raises(InputError, match="both set"):
        corpus(corpus="notes")


def test_a_run_replays_without_a_socket_or_a_token(server, corpus, project, cli, monkeypatch):
    server.script = [found(*project.documents.values())]
    hosted = ["run.yaml", "--set", "retrieval.corpus=null", "--set", "retrieval.index=web"]
    cli("run", *hosted)
    monkeypatch.delenv("PYSERINI_API_TOKEN")
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("A socket was opened."))
    cli("run", *hosted, "--set", "experiment.output_dir=again", "--offline-cache-only")
    run = "r_output_trec_rag_2026.tsv"
    assert Path("again", run).read_text() == (project.out / run).read_text() != ""
    with pytest.raises(CacheMiss):
        corpus(offline=True).search("something new", 5)


def test_the_empty_query_and_spelling_send_no_request(server, corpus):
    assert corpus().search("", 5) == []
    assert corpus().suggestions("tdies") == {}
    assert not server.seen


@pytest.mark.parametrize("page", ["competition.md", "hosted-search.md"])
def test_the_manuals_lines_send_a_token_over_http_and_are_told_so(cli, server, monkeypatch, page):
    manual = (Path(__file__).parents[3] / "docs" / page).read_text()
    lines = manual.partition("```ini\n")[2].partition("```")[0]
    lines, replaced = re.subn(r"(?m)^INDEX_URL=http://[^/]+", f"INDEX_URL={server.origin}", lines)
    assert replaced == 1
    Path(".env").write_text(lines + "PYSERINI_MIN_INTERVAL_SECONDS=0\n")
    monkeypatch.delenv("INDEX_URL")
    monkeypatch.delenv("PYSERINI_API_TOKEN")
    search = ("ask", "Do tides rise?", "--index", "climbmix-400b")
    with patch.dict(os.environ):
        assert "unencrypted" not in cli(*search).err
        monkeypatch.setattr("trec_rag.corpus.pyserini.endpoint.is_loopback", lambda host: False)
        monkeypatch.setenv("no_proxy", "*")
        assert "queries and PYSERINI_API_TOKEN travel unencrypted" in cli(*search).err
        os.environ["INDEX_URL"] = os.environ["INDEX_URL"].replace("http:", "https:")
        assert read_endpoint("climbmix-400b").notes == []
    sent = {(each.path, each.login) for each in server.seen}
    assert sent == {("/v1/climbmix-400b/search", "Bearer your-token")}
