import json
from pathlib import Path

import pytest

from trec_rag.claims.config import load_claims_config
from trec_rag.claims.search import open_searcher


def test_sparse_results_explain_themselves(victus, indexed, claims):
    answer = victus("query", "sparse", "Do Turbines hurt fishes?", "--top-k", 1, "--json").json()
    (result,) = answer.pop("results")
    assert answer == {"query": "Do Turbines hurt fishes?", "top_k": 1, "result_count": 1}
    assert result.pop("score") > 0
    assert result == {
        "rank": 1,
        "external_id": "sea:1",
        "unit_type": "claim",
        "paper_id": "sea",
        "source_path": "papers/sea.pdf",
        "source_locator": "sea:1",
        "snippet": claims["sea:1"],
        "claim_text": claims["sea:1"],
        "metadata": {"source_file": "papers/sea.pdf", "support_section": "Results"},
        "matched_terms": ["Turbines", "fishes"],
        "term_counts": {"Turbines": 2, "fishes": 1},
        "support_section": "Results",
    }


def test_dense_finds_what_shares_no_word(victus, indexed, found):
    assert found("sparse", "heart attack prevention") == []
    best = victus("query", "dense", "heart attack prevention", "--json").json()["results"][0]
    assert best["external_id"] == "heart:1"
    assert (best["collection"], best["query_provider"]) == ("claims", "local")


def test_hybrid_gives_each_components_score_and_rank(victus, indexed):
    first, *_, last = victus("query", "hybrid", "sour bread", "--json").json()["results"]
    assert (first["external_id"], first["sparse_rank"], first["dense_rank"]) == ("loaf:1", 1, 1)
    assert first["score"] == pytest.approx(2 / 61) and first["dense_score"] > 0.5
    assert (last["sparse_score"], last["sparse_rank"], last["dense_rank"]) == (None, None, 5)
    assert "1. loaf:1 (" in victus("query", "hybrid", "sour bread").out
    assert "empty" in victus("query", "hybrid", " ", code=2).err


def test_an_index_of_older_claims_is_refused(victus, indexed, write_claims, claims, found):
    write_claims(claims | {"new": "Chess is a game."})
    assert "index sparse" in victus("query", "sparse", "chess", code=2).err
    victus("index", "sparse")
    assert "index qdrant" in victus("query", "hybrid", "chess", code=2).err
    Path("data/claims.parquet").unlink()
    assert found("sparse", "chess") == ["new"]
    assert "same claims in both" in victus("query", "hybrid", "chess", code=2).err


def test_the_span_is_an_audit_record(victus, indexed, claims):
    victus("query", "hybrid", "sour bread")
    assert not Path("artifacts/traces").exists()
    on = ("--set", "telemetry.enabled=true", "--set", "telemetry.max_documents=1")
    victus("query", "hybrid", "sour bread", "--top-k", 3, *on)
    (file,) = Path("artifacts/traces").glob("*.jsonl")
    (span,) = json.loads(file.read_bytes())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    attributes = {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]}
    first = "retrieval.documents.0.document."
    assert span["name"] == "rag.query"
    assert attributes == {
        "openinference.span.kind": "RETRIEVER",
        "app.pipeline_stage": "query",
        "dataset.name": "claims",
        "user.query.length_words": "2",
        "input.value": "sour bread",
        "retrieval.backend": "hybrid",
        "retrieval.top_k": "3",
        "retrieval.result_count": "3",
        "retrieval.collection": "claims",
        "retrieval.query_provider": "local",
        "retrieval.dense_model_name": "sentence-transformers/all-MiniLM-L6-v2",
        f"{first}rank": "1",
        f"{first}score": pytest.approx(2 / 61),
        f"{first}id": "loaf:1",
        f"{first}content": claims["loaf:1"],
        f"{first}source_locator": "loaf:1",
        f"{first}metadata": '{"source_file": null, "support_section": null}',
        f"{first}grounding": '{"paper_id": "loaf", "source_locator": "loaf:1"}',
    }


@pytest.mark.parametrize(
    ("mode", "kind", "part"), [("sparse", "sparse", "*.store"), ("dense", "qdrant", "vectors.f32")]
)
def test_a_damaged_index_is_refused_until_built_again(victus, indexed, found, mode, kind, part):
    path = next(Path("artifacts").rglob(part))
    path.write_bytes(path.read_bytes()[::-1])
    assert "is damaged" in victus("query", mode, "aspirin", code=2).err
    victus("index", kind)
    assert found(mode, "aspirin")[0] == "heart:1"


def test_a_second_reader_does_not_take_the_first_for_damage(indexed, found):
    with open_searcher(load_claims_config(), "dense") as first:
        first.search("aspirin", 1)
        assert found("dense", "aspirin")[0] == "heart:1"
