import pytest

from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.ranking.term_matrix import TermMatrix


def test_bm25_is_the_indexs(project, tmp_path):
    query = "Tides, tides and the Moon's turbines"
    hits = LocalCorpus(tmp_path / "corpus.jsonl", Cache(tmp_path / "cache")).search(query, 10)
    scores = dict(
        zip(project.documents, TermMatrix(project.documents.values()).bm25(query), strict=True)
    )
    assert {id: score for id, score, _ in hits} == pytest.approx(
        {id: score for id, score in scores.items() if score}, abs=1e-3
    )


def test_further_texts_fit_the_first_and_new_words_dilute_them():
    first = TermMatrix(["tidal turbines", "sour bread", "of the"])
    further = TermMatrix(["tidal turbines", "tidal turbines in Brittany", ""], background=first)
    same, diluted, empty = (further.vectors() @ first.vectors().T).toarray().tolist()
    assert same == pytest.approx([1, 0, 0])
    assert 0 < diluted[0] < 1
    assert empty == [0, 0, 0]
