import json
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from chat_server import ChatServer
from hypothesis import settings

import trec_rag
from trec_rag.cli.main import invoke
from trec_rag.core.storage.cache import Cache
from trec_rag.llm import calls
from trec_rag.models.embedder import CachedEmbedder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DOCUMENTS = {
    "tides": "Tides are caused by the gravity of the Moon and the Sun. Most coasts see two high "
    "tides in each day. Spring tides occur at the new and the full Moon.",
    "turbines": "Tidal turbines turn the flow of the tides into electricity. A tidal turbine can "
    "harm fish that swim close to its blades. Salt water corrodes the turbines within years.",
    "bread": "Sourdough bread rises because wild yeast ferments the flour. Lactic acid bacteria "
    "give sourdough bread its sour taste.",
    "chess": "A chess game begins with sixteen pieces on each side. The queen moves any number of "
    "squares in a straight line.",
}
TOPICS = {
    "sea": "I am studying tidal power for a school project. What causes the tides, and how do "
    "tidal turbines harm fish?",
    "loaf": "Why does sourdough bread taste sour?",
}


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(tmp_path, shared_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREC_RAG_CACHE_ROOT", str(shared_cache))


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("TREC_RAG_CACHE_ROOT", str(root))
    return root


@pytest.fixture(scope="session")
def embedder(shared_cache):
    return CachedEmbedder(Cache(shared_cache))


@pytest.fixture(scope="session")
def sample():
    return Path(trec_rag.__file__).parent / "sample"


@pytest.fixture
def cli(capsys):
    def call(*arguments, code=0):
        actual = invoke([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert actual == code, err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return call


@pytest.fixture
def write_corpus():
    def write(documents, name="corpus.jsonl"):
        rows = [json.dumps({"_id": id, "text": text}) + "\n" for id, text in documents.items()]
        Path(name).write_text("".join(rows))
        return Path(name)

    return write


@pytest.fixture
def project(write_corpus):
    """A tiny corpus, two topics and run.yaml in the working directory."""
    write_corpus(DOCUMENTS)
    Path("topics.tsv").write_text("".join(f"{id}\t{text}\n" for id, text in TOPICS.items()))
    Path("run.yaml").write_text(
        "experiment: {id: tiny}\ntopics: {path: topics.tsv}\nretrieval: {corpus: corpus.jsonl}\n"
    )
    return SimpleNamespace(documents=DOCUMENTS, topics=TOPICS, out=Path("outputs/tiny"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE", 0.001)
    with ChatServer() as server:
        # Ports are reused, and replies are cached by address.
        server.url += f"/{uuid.uuid4().hex}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def chatting(server):
    """The options that point config blocks at the scripted server."""

    def options(*blocks, **settings):
        keys = {f"{block}.model": "m" for block in blocks} | {
            f"{block}.api_base": server.url for block in blocks
        }
        keys |= {key.replace("__", "."): value for key, value in settings.items()}
        return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]

    return options


@pytest.fixture
def machine(tmp_path, shared_cache, monkeypatch):
    """Moves to a named cache that starts empty, but for the converted models."""
    (shared_cache / "converted").mkdir(exist_ok=True)

    def use(name):
        root = tmp_path / "caches" / name
        if not root.exists():
            root.mkdir(parents=True)
            (root / ".trec-rag").touch()
            (root / "converted").symlink_to(shared_cache / "converted")
        monkeypatch.setenv("TREC_RAG_CACHE_ROOT", str(root))
        return root

    return use
