from pathlib import Path

import numpy as np
import pytest

from trec_rag.core.config.loading import load_config
from trec_rag.core.errors import InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.local.dense import Vectors, write_vectors
from trec_rag.workflows.services import open_backend

ASPIRIN = "Aspirin lowers the risk of myocardial infarction."
QUERY = "heart attack prevention"


def corpus_of(**retrieval):
    cache = Cache(cache_root())
    return CachedCorpus(open_backend(load_config({"retrieval": retrieval}), cache), cache)


def best(query, **retrieval):
    return [hit.document_id for hit in corpus_of(**retrieval).search(query, 1)]


def test_the_end_of_a_long_document_is_found_by_its_meaning(project, write_corpus):
    long = f"{project.documents['chess']}\n\n" * 30 + f"{ASPIRIN} " * 15
    path = write_corpus(project.documents | {"long": long})
    assert best(QUERY, corpus=path) == []
    assert best(QUERY, corpus=path, mode="dense") == ["long"]
    assert best(QUERY, corpus=path, mode="hybrid") == ["long"]


def test_each_mode_has_its_own_identity_and_positive_scores(project):
    corpora = [corpus_of(corpus="corpus.jsonl", mode=m) for m in ("sparse", "dense", "hybrid")]
    assert len({str(each.identity) for each in corpora}) == 3
    for each in corpora:
        hits = each.search("Why is sourdough sour?", 10)
        assert hits[0].document_id == "bread" and all(hit.score > 0 for hit in hits)
    assert hits[0].score == pytest.approx(2 / 61)


def test_a_built_index_gets_vectors_and_keeps_them_in_step(cli, project, write_corpus):
    cli("index", "corpus.jsonl", "--output", "built")
    with pytest.raises(InputError, match="--output built --dense"):
        best("the ocean", corpus="built", mode="dense")
    cli("index", "corpus.jsonl", "--output", "built", "--dense")
    assert best("baking", corpus="built", mode="dense") == ["bread"]
    write_corpus(project.documents | {"aspirin": ASPIRIN})
    cli("index", "corpus.jsonl", "--output", "built")
    assert best(QUERY, corpus="built", mode="dense") == ["aspirin"]
    assert len(list(Path("built").glob("vectors-*"))) == 1


def test_an_experiment_runs_on_hybrid_search_and_replays(cli, project):
    cli("run", "run.yaml", "--set", "retrieval.mode=hybrid")
    run = (project.out / "r_output_trec_rag_2026.tsv").read_text()
    assert "bread" in run and "turbines" in run
    again = ("--set", "experiment.output_dir=again", "--offline-cache-only")
    cli("run", "run.yaml", "--set", "retrieval.mode=hybrid", *again)
    assert Path("again/r_output_trec_rag_2026.tsv").read_text() == run


@pytest.mark.parametrize("retrieval", [{"index": "hosted"}, {"run": "run.tsv", "corpus": "a.zip"}])
def test_backends_without_vectors_are_refused(retrieval):
    with pytest.raises(InputError, match="has no vectors"):
        corpus_of(mode="hybrid", **retrieval)


def test_an_ids_best_row_counts_and_ties_go_to_the_lower_id(tmp_path):
    across, up = np.eye(2, dtype=np.float32)
    batches = [(["c", "b"], np.array([up, across])), (["b", "a"], np.array([up, across]))]
    write_vectors(tmp_path, batches)
    assert Vectors(tmp_path).search(up, 1) == [("b", 1)]
    assert Vectors(tmp_path).search(up, 9) == [("b", 1), ("c", 1), ("a", 0)]
