"""No secret reaches a file or a terminal, and users' text stays text."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from chat_server import Raw, completion, error, quoting_draft
from searching_bytes import holders

import trec_rag

MARKER = "m4rker"
SECRETS = {
    name: f"{MARKER}/{name.lower()}+1"
    for name in "OPENROUTER_API_KEY WRITER PYSERINI_API_TOKEN HF_TOKEN PHOENIX_API_KEY".split()
}
NO_SOCKET = """
import os, sys

def end_at_a_socket(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(end_at_a_socket)
from trec_rag.cli.main import main
main()
"""


@pytest.fixture
def echo(project, monkeypatch, shared_cache):
    """An index, a collector and a model hub in one, whose replies repeat the request's key."""
    state = SimpleNamespace(status=200, keys=set())
    rows = [{"docid": id, "score": 1, "doc": text} for id, text in project.documents.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self, status=None):
            state.keys.add(key := self.headers["authorization"].removeprefix("Bearer "))
            body = json.dumps({"error": f"{key} is wrong", "candidates": rows}).encode()
            self.send_response(status or state.status, key)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.do_GET(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        addresses = {
            "INDEX_URL": f"{state.url}/v1/web/search",
            "PHOENIX_COLLECTOR_ENDPOINT": state.url,
        }
        monkeypatch.setattr("trec_rag.corpus.pyserini.client.PAUSES", (0.01, 0.01))
        # The models are fetched first, so that no marker goes to the real hub.
        trec_rag.ask("What causes tides?", "corpus.jsonl")
        for name, value in (SECRETS | addresses).items():
            monkeypatch.setenv(name, value)
        yield state
        http.shutdown()
    assert not holders(MARKER, ".", shared_cache)


@pytest.fixture
def discreet(cli, caplog):
    """Runs a command with --debug, and checks what it prints and logs."""

    def call(*arguments, code=0):
        done = cli(*arguments, "--debug", code=code)
        assert MARKER not in done.out + done.err + caplog.text
        return done

    return call


@pytest.fixture
def hosted(echo, server):
    """A config that uses every service."""
    chat = {"model": "m", "api_base": server.url, "transport_max_attempts": 2}
    config = {
        "experiment": {"id": "all"},
        "topics": {"path": "topics.tsv"},
        "retrieval": {"index": "web", "corpus_epoch": server.url[-8:]},
        "planning": chat | {"strategy": "llm", "api_key_env": "OPENROUTER_API_KEY"},
        "generation": chat | {"api_key_env": "WRITER"},
        "telemetry": {"enabled": True, "include_text": True},
    }
    Path("all.yaml").write_text(json.dumps(config))
    return "all.yaml"


def test_a_whole_experiment_keeps_no_secret(discreet, hosted, echo, server):
    planner, writer = SECRETS["OPENROUTER_API_KEY"], SECRETS["WRITER"]
    server.script["Subnarratives"] = [error(400, f"bad key {planner}")]
    server.script["Written"] = [error(500, writer), completion(writer), quoting_draft]
    discreet("doctor", hosted, "--json")
    discreet("run", hosted, "--initialize-only")
    assert "bad key [" in discreet("run", hosted, "--json").out
    discreet("bundle", "pack", hosted)
    discreet("report", hosted, "--public")
    discreet("trace", "export", "outputs/all", code=1)
    discreet("pending", "--json")

    sent = echo.keys | {each["authorization"].removeprefix("Bearer ") for each in server.headers}
    assert sent == set(SECRETS.values()) - {SECRETS["HF_TOKEN"]}
    # The search sees into every kind of file.
    seen = {path.suffix for path in holders("Lactic acid", "outputs")}
    assert seen >= {".sqlite3", ".zst", ".zip", ".html", ".jsonl"}


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (error(401, SECRETS["WRITER"]), 2),
        (error(402, SECRETS["WRITER"]), 1),
        (Raw(502, f"<h1>{SECRETS['WRITER']}</h1>"), 1),
        (Raw(502, f"<a href='?key={MARKER}%2Fwriter%2B1'>"), 1),
        (Raw(502, f"<h1>{MARKER}&#x2F;writer+1</h1>"), 1),
        (Raw(502, f'["{MARKER}\\/writer+1"]'), 1),
        (Raw(200, {"error": {"metadata": {"raw": f'{{"key": "{MARKER}\\/writer+1"}}'}}}), 1),
    ],
)
def test_a_chat_servers_error_is_shown_without_the_key(discreet, hosted, server, reply, code):
    server.script["Written"] = [reply]
    assert "HTTP" in discreet("run", hosted, "--topic", "loaf", code=code).err


@pytest.mark.parametrize(("status", "code"), [(401, 2), (500, 1)])
def test_an_indexs_error_is_shown_without_the_token(discreet, hosted, echo, status, code):
    echo.status = status
    assert "is wrong" in discreet("run", hosted, code=code).err
    assert "is wrong" in discreet("pending").out


@pytest.mark.parametrize(
    "form", ["http://me:{}@{}/v1/web/search", "http://{1}/v1/web/search?k={0}"]
)
def test_credentials_in_a_url_are_refused_unseen(discreet, hosted, echo, monkeypatch, form):
    url = form.format(MARKER, echo.url.removeprefix("http://"))
    discreet("run", hosted, "--set", f"generation.api_base={url}", code=2)
    discreet("run", hosted, "--set", f"telemetry.endpoint={url}", code=2)
    monkeypatch.setenv("INDEX_URL", url)
    discreet("run", hosted, code=2)
    discreet("doctor", hosted, code=1)
    assert not echo.keys


def test_a_librarys_traceback_is_shown_without_the_token(echo):
    echo.status = 401
    command = [sys.executable, "-m", "trec_rag", "run", "run.yaml", "--debug"]
    done = subprocess.run(
        [*command, "--set", "passage.model=someone/private"],
        env=os.environ | {"HF_ENDPOINT": echo.url, "HF_HUB_OFFLINE": "0", "NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )
    assert echo.keys == {SECRETS["HF_TOKEN"]}
    assert "Traceback" in done.stderr and "is wrong" in done.stderr
    assert MARKER not in done.stdout + done.stderr


def test_a_default_run_opens_no_socket_whatever_keys_are_set(project, echo, empty_cache):
    command = [sys.executable, "-c", NO_SOCKET, "run", "run.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (project.out / "report/index.html").exists()


def test_odd_ids_act_on_no_terminal_and_name_no_file(cli, project, write_corpus):
    odd = "../\x1b]0;[/red]\x9b\u202e"
    write_corpus({f"{odd}d": project.documents["bread"]})
    Path("topics.jsonl").write_text(json.dumps({"id": odd, "text": f"Why is bread sour? {odd}"}))
    Path("qrels.txt").write_text(f"{odd} 0 {odd}d 1\nother{odd} 0 d 1\n")
    settings = ["--set", "topics.path=topics.jsonl"]
    shown = [
        cli("run", "run.yaml", *settings, "--dry-run"),
        cli("run", "run.yaml", *settings),
        cli("run", "run.yaml", *settings, "--show"),
        cli("run", "run.yaml", *settings, "--topic", f"{odd}?", "--debug", code=2),
        cli("bundle", "pack", "run.yaml", *settings),
        cli("query", "bread", "--corpus", "corpus.jsonl"),
        cli("eval", "run", project.out, "--qrels", "qrels.txt"),
        cli("validate", project.out / "r_output_trec_rag_2026.tsv", "--topics=topics.tsv", code=1),
    ]
    for done in shown:
        assert not re.search("[\x1b\x9b\u202e]", done.out + done.err)
    assert all(re.fullmatch(r"[\w.-]+", path.name, re.ASCII) for path in Path().rglob("*"))
    assert [path.name for path in Path("outputs").iterdir()] == ["tiny"]
