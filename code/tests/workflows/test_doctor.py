import socket
from pathlib import Path

import pytest

from trec_rag.models import hub

CHAT = "generation: {model: writer, api_base: '%s', api_key_env: MY_KEY}"


@pytest.fixture(autouse=True)
def bare_machine(isolated, monkeypatch):
    for name in ("INDEX_URL", "MY_KEY", "PYSERINI_API_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


@pytest.fixture
def no_models(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def doctor(cli):
    def call(config, *flags, code=0):
        Path("run.yaml").write_text(config)
        report = cli("doctor", "run.yaml", "--json", *flags, code=code).json()
        assert report["ready"] == (code == 0)
        return {each["name"]: f"{each['status']}: {each['detail']}" for each in report["findings"]}

    return call


def test_a_downloaded_scorer_scores_a_pair(doctor):
    hub.download(hub.SCORER, for_conversion=True)
    found = doctor("passage: {device: cpu}")
    assert found["engine"].startswith("ok: OpenVINO on cpu")
    assert found["scorer proof"].count("agrees with the plain path") == 1
    assert float(found["scored pair"].split()[1]) > 5


def test_a_device_that_cannot_score_is_a_problem(doctor, monkeypatch):
    def no_kernel(*_):
        raise RuntimeError("no kernel image is available")

    hub.download(hub.SCORER, for_conversion=True)
    monkeypatch.setattr("trec_rag.models.engines.proof.Engines.load", no_kernel)
    assert "no kernel image" in doctor("passage: {device: cpu}", code=1)["scorer"]


def test_nothing_is_downloaded(doctor, no_models, monkeypatch):
    found = doctor("")
    assert "not downloaded" in found["scorer"] and "not downloaded" in found["embedder"]
    assert "scored pair" not in found and not Path("hub").exists()
    assert "not downloaded" in doctor("passage: {model: some/other}")["scorer"]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in doctor("", code=1)["scorer"]


def test_what_a_config_lacks_comes_with_a_remedy(doctor, no_models, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("TREC_RAG_CACHE_ROOT", "file/cache")
    config = "topics: {path: trec-rag-data/t.tsv}\nretrieval: {index: web}\n"
    found = doctor(config + CHAT % "http://127.0.0.1/v1", code=1)
    problems = {name for name, said in found.items() if said.startswith("problem")}
    assert problems == {"cache", "topics.path", "MY_KEY", "INDEX_URL"}
    assert "data fetch" in found["topics.path"]


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("http://me:secret@127.0.0.1/v1/web/search?key=secret#secret", 0),
        ("http://me:1/secret@127.0.0.1/v1", 1),
        ("me:secret@127.0.0.1", 1),
    ],
)
def test_no_secret_is_shown(cli, no_models, monkeypatch, url, code):
    monkeypatch.setenv("INDEX_URL", url)
    monkeypatch.setenv("PYSERINI_API_TOKEN", "secret")
    done = cli("doctor", code=code)
    assert "secret" not in done.out + done.err
    assert ["ok", "PYSERINI_API_TOKEN", "set"] in map(str.split, done.out.splitlines())


def test_an_endpoint_is_contacted_only_on_request(doctor, no_models, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        config = CHAT % f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        assert "not contacted" in doctor(config)["generation"]
        with pytest.raises(BlockingIOError):
            server.accept()
        assert "takes connections" in doctor(config, "--connect")["generation"]
        with server.accept()[0] as connection:
            assert connection.recv(1) == b""
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        config = CHAT % f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        assert "Start the server" in doctor(config, "--connect", code=1)["generation"]
