"""Against a real Pyserini server, whose search route is TREC_RAG_LIVE_INDEX_URL."""

import os
from pathlib import Path

import pytest

from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.pyserini.client import HostedIndex

URL = os.environ.get("TREC_RAG_LIVE_INDEX_URL", "").rstrip("/")
QUERY = "How is the relevance of retrieved information evaluated?"

pytestmark = pytest.mark.skipif(not URL, reason="TREC_RAG_LIVE_INDEX_URL is not set")


@pytest.fixture
def name(monkeypatch):
    monkeypatch.setenv("INDEX_URL", URL)
    return URL.split("/")[-2]


def test_a_hit_and_its_document_agree(name, empty_cache):
    index = HostedIndex(name, "1", Cache(empty_cache))
    rows = index.search(QUERY, 20)
    scores = [score for _, score, _ in rows]
    assert len(rows) == 20 and scores == sorted(scores, reverse=True) and scores[-1] > 0
    assert index.body(rows[0][0]) == rows[0][2]
    with pytest.raises(TrecRagError, match="corpus_epoch"):
        index.body("absent#1")


@pytest.mark.parametrize("filler", [" ".join(map(str, range(5000))), "潮汐😀" * 2000], ids=len)
def test_a_very_long_query_is_answered(name, empty_cache, filler):
    cache = Cache(empty_cache)
    assert CachedCorpus(HostedIndex(name, "1", cache), cache).search(f"{QUERY} {filler}", 5)


def test_a_wrong_index_or_token_is_bad_input(name, empty_cache, monkeypatch):
    monkeypatch.setenv("INDEX_URL", URL.replace(f"/{name}/search", "/absent/search"))
    with pytest.raises(InputError, match="HTTP 400"):
        HostedIndex("absent", "1", Cache(empty_cache)).search(QUERY, 5)
    if os.environ.get("PYSERINI_API_TOKEN"):
        monkeypatch.setenv("PYSERINI_API_TOKEN", "wrong")
        with pytest.raises(InputError, match="HTTP 401"):
            HostedIndex("absent", "1", Cache(empty_cache)).search(QUERY, 5)


def test_a_run_ends_in_an_answer(name, project, cli, empty_cache):
    Path("topics.tsv").write_text(f"1\t{QUERY}\n")
    keys = ["corpus=null", f"index={name}", "documents_per_query=50"]
    cli("run", "run.yaml", *(f"--set=retrieval.{key}" for key in keys))
    assert '"citations"' in (project.out / "rag_output_trec_rag_2026.jsonl").read_text()
