import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from chat_server import Raw, error
from pydantic_core import to_json
from qdrant_client import QdrantClient, models

STORAGE = Path("artifacts/qdrant/collection/claims/storage.sqlite")


def store():
    return closing(QdrantClient(path="artifacts/qdrant"))


def all_points():
    with store() as client:
        return client.scroll("claims", limit=100, with_vectors=True)[0]


def test_indexing_twice_changes_nothing(victus, indexed):
    before = all_points()
    STORAGE.touch()
    assert victus("index", "qdrant", "--json").json()["written"] == 0
    assert all_points() == before and len(before) == 5
    payload = next(point.payload for point in before if point.payload["external_id"] == "loaf:1")
    place = [payload[name] for name in ("source_path", "source_locator", "paper_id")]
    assert place == ["", "loaf:1", "loaf"]


def test_only_changes_are_written(victus, write_claims, claims, found):
    write_claims()
    victus("index", "qdrant")
    del claims["heart:1"]
    write_claims(claims | {"sea:1": "Chess is a game."})
    assert "1 written, 1 removed" in victus("index", "qdrant").out
    assert found("dense", "board games")[0] == "sea:1" and len(all_points()) == 4
    write_claims({"other": "Another file altogether."})
    assert "holds 4 other claims" in victus("index", "qdrant", code=2).err
    victus("index", "qdrant", "--recreate")
    assert found("dense", "board games") == ["other"]


def test_a_half_filled_collection_is_not_searched(victus, write_claims, monkeypatch):
    upsert = QdrantClient.upsert

    def disk_fills(client, name, points):
        upsert(client, name, points[:2])
        raise OSError("No space left on device")

    write_claims()
    with monkeypatch.context() as patch:
        patch.setattr(QdrantClient, "upsert", disk_fills)
        victus("index", "qdrant", code=1)
    assert "has not finished" in victus("query", "dense", "yeast", code=2).err
    assert "3 written" in victus("index", "qdrant").out
    assert victus("query", "dense", "yeast", "--json").json()["result_count"] == 5


def test_the_snapshot_answers_as_qdrant_does_and_needs_no_lock(victus, indexed):
    with store():
        fast = victus("query", "dense", "yeast", "--json").json()["results"]
        STORAGE.touch()
        assert "open in another program" in victus("query", "dense", "yeast", code=1).err
    slow = victus("query", "dense", "yeast", "--json").json()["results"]
    assert slow == [each | {"score": pytest.approx(each["score"], abs=1e-4)} for each in fast]


def test_another_tools_points_are_used_and_kept(victus, indexed, embedder, found):
    text = "Chess is a game."
    vector = embedder.embed([text])[0].tolist()
    payloads = [{"page_content": text, "metadata": {"claim_id": "theirs"}}, {"text": text}]
    with store() as client:
        client.upsert("claims", models.Batch(ids=[1, 2], vectors=[vector] * 2, payloads=payloads))
    assert found("hybrid", "chess", "--top-k", 1) == ["theirs"]
    victus("index", "qdrant")
    answer = victus("query", "dense", "chess", "--top-k", 2, "--json")
    assert answer.json()["result_count"] == 2 and "no claim id" in answer.err
    assert answer.json()["results"][0]["claim_text"] == text


def test_another_model_or_dimension_is_refused(victus, indexed, write_claims):
    other = ("--set", "query_provider.model=other")
    assert "would be embedded by 'other'" in victus("query", "dense", "x", *other, code=2).err
    later = ("--set", "dense.revision=v2")
    assert "L6-v2@v2'" in victus("query", "dense", "x", *later, code=2).err
    write_claims(embedding=[[1.0, n] for n in range(5)])
    assert "has 384 dimensions, and the claims 2" in victus("index", "qdrant", code=2).err
    victus("index", "qdrant", "--recreate")
    assert "The index has 2 dimensions" in victus("query", "dense", "x", code=2).err


def test_unnamed_vectors_are_tested_against_the_model(
    victus, write_claims, claims, embedder, found
):
    vectors = embedder.embed(list(claims.values()))
    write_claims(embedding=list(3 * vectors))
    victus("index", "qdrant")
    assert found("dense", "heart attack")[0] == "heart:1"
    write_claims(embedding=list(np.roll(vectors, 1, axis=1)))
    victus("index", "qdrant")
    assert "Set dense.model" in victus("query", "dense", "heart attack", code=2).err


def test_an_endpoint_embeds_claims_and_queries(victus, write_claims, server, found, monkeypatch):
    def reply_to(request):
        server.requests.append(request)
        if len(server.requests) == 1:
            return error(503)
        vectors = [[2, 0] if "spirin" in text else [0, 1] for text in request["input"]]
        rows = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return Raw(200, {"data": [] if request["input"] == ["q: broken"] else rows[::-1]})

    server.reply_to = reply_to
    monkeypatch.setenv("EMBEDDER", "a-secret-key")
    write_claims()
    provider = {"model": "e", "api_base": server.url, "api_key_env": "EMBEDDER", "prefix": "q: "}
    config = ("--set", f"query_provider={json.dumps(provider)}")
    victus("index", "qdrant", *config)
    assert found("dense", "aspirin", *config)[0] == "heart:1"
    assert server.requests[-1]["input"] == ["q: aspirin"]
    assert server.headers[-1]["authorization"] == "Bearer a-secret-key"
    victus("query", "dense", "is a-secret-key mine", *config, "--set", "telemetry.enabled=true")
    assert "is [secret] mine" in next(Path("artifacts/traces").glob("*.jsonl")).read_text()
    assert "one finite vector" in victus("query", "dense", "broken", *config, code=1).err
    assert "are from 'e'" in victus("query", "dense", "aspirin", code=2).err


def test_claims_are_embedded_after_their_prefix_which_the_index_remembers(
    victus, write_claims, claims, embedder
):
    write_claims()
    victus("index", "qdrant")
    prefixed = ("--set", "dense.prefix=passage: ")
    assert "dense.prefix" in victus("query", "dense", "yeast", *prefixed, code=2).err
    assert 'prefix "passage: "' in victus("index", "qdrant", *prefixed, code=2).err
    victus("index", "qdrant", "--recreate", *prefixed)
    stored = {point.payload["claim_text"]: point.vector for point in all_points()}
    for text in claims.values():
        assert stored[text] == pytest.approx(embedder.embed([f"passage: {text}"])[0], abs=2e-3)
    best = victus("query", "dense", "yeast", "--json", *prefixed).json()["results"][0]
    assert best["claim_text"] == claims["loaf:2"]
    for other in ((), ("--set", "dense.prefix=passage:")):
        assert 'prefix "passage: "' in victus("query", "dense", "yeast", *other, code=2).err


@pytest.mark.parametrize(
    ("url", "port"),
    [("https://127.0.0.1", 443), ("https://127.0.0.1:6333", 6333), ("http://127.0.0.1", 6333)],
)
def test_a_url_without_a_port_gets_the_usual_one(victus, write_claims, monkeypatch, url, port):
    asked = []

    def refuse(address, *_, **__):
        asked.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr("socket.create_connection", refuse)
    write_claims(embedding=[[1.0, n] for n in range(5)])
    assert "its port" in victus("index", "qdrant", "--set", f"qdrant.url={url}", code=1).err
    assert asked == [("127.0.0.1", port)]


class _Qdrant(BaseHTTPRequestHandler):
    """The routes that are used, in front of qdrant-client's own store."""

    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        client, route = self.server.client, urlsplit(self.path).path.split("/claims")[1]
        match self.command, route:
            case "GET", "/exists":
                result = {"exists": client.collection_exists("claims")}
            case "GET", "":
                result = client.get_collection("claims")
            case "PUT", "":
                result = client.create_collection("claims", models.VectorParams(**body["vectors"]))
            case "PUT", "/points":
                result = client.upsert("claims", models.PointsList(**body).points)
            case "POST", "/points/scroll":
                shown = {"with_payload": body["with_payload"], "with_vectors": body["with_vector"]}
                result = {"points": client.scroll("claims", limit=body["limit"], **shown)[0]}
            case "POST", "/points/count":
                result = client.count("claims")
            case "POST", "/points/query":
                result = client.query_points(
                    "claims", body["query"]["nearest"], limit=body["limit"]
                )
        self.send_response(200 if self.headers["api-key"] == "right" else 401)
        self.end_headers()
        self.wfile.write(to_json({"result": result}))

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


def test_a_server_is_named_by_its_url(victus, write_claims, found, monkeypatch):
    write_claims()
    with HTTPServer(("127.0.0.1", 0), _Qdrant) as server:
        server.client = QdrantClient(":memory:")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = ("--set", f"qdrant.url={url}", "--set", "qdrant.api_key_env=QDRANT_KEY")
        monkeypatch.setenv("QDRANT_KEY", "wrong")
        assert "HTTP 401" in victus("index", "qdrant", *config, code=2).err
        monkeypatch.setenv("QDRANT_KEY", "right")
        assert "5 written" in victus("index", "qdrant", *config).out
        assert "0 written" in victus("index", "qdrant", *config).out
        assert found("dense", "heart attack", *config)[0] == "heart:1"
        server.shutdown()
    assert "No Qdrant answered" in victus("query", "dense", "x", *config, code=1).err
    assert not Path("artifacts/qdrant").exists()
