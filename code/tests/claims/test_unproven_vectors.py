from trec_rag.models.embedder import CachedEmbedder


def test_an_index_filled_with_noise_is_refused_until_it_is_made_again(
    victus, write_claims, found, monkeypatch
):
    write_claims()
    embed = CachedEmbedder.embed
    with monkeypatch.context() as patch:
        patch.setattr(CachedEmbedder, "embed", lambda *args: embed(*args)[:, ::-1].copy())
        victus("index", "qdrant")
    assert "index qdrant --recreate" in victus("query", "dense", "heart attack", code=2).err
    victus("index", "qdrant", "--recreate")
    assert found("dense", "heart attack")[0] == "heart:1"


def test_supplied_vectors_of_other_text_are_searched(victus, write_claims, found, embedder):
    papers = ["A study of chess openings.", "A study of sourdough bread."]
    write_claims({"a": "It rose.", "b": "It fell."}, embedding=embedder.embed(papers).tolist())
    named = ["--set", "dense.model=sentence-transformers/all-MiniLM-L6-v2"]
    victus("index", "qdrant", *named)
    assert found("dense", "baking", *named)[0] == "b"
