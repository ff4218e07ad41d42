from pathlib import Path

import pytest

from trec_rag.core.config.loading import load_config
from trec_rag.core.errors import CacheMiss
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.distributed.bundles.bundle import AbsentCorpus
from trec_rag.workflows.services import Services

TEXTS = {
    "1": "Turbines generate electricity. Adobe studies the turbines in 2022, and the house.",
    "2": "Müller sold a house and a horse. Это электричество.",
}


@pytest.fixture
def corpus(write_corpus):
    def make(**keys):
        config = load_config({"retrieval": {"corpus": write_corpus(TEXTS), **keys}})
        return Services(config, offline=False).corpus

    return make


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("turbnies", "turbines"),
        ("electricty", "electricity"),
        ("Elektrisity", "electricity"),
        ("studeis", "studies"),
        ("adboe", "Adobe"),
        ("daobe", "Adobe"),
        ("mouse", ""),
        ("Muler", "Müller"),
        ("электричиство", "электричество"),
        # As near to 'horse', which is rarer.
        ("hovse", "house"),
        ("zebra", ""),
        ("2023", ""),
    ],
)
def test_an_unknown_word_gets_the_nearest_word_of_the_documents(corpus, typed, meant):
    assert corpus().suggestions(f"What about the {typed} of a turbine?") == {typed: meant}


def test_other_forms_of_known_words_and_function_words_get_none(corpus):
    assert corpus().suggestions("Why doesn't Muller's turbine keep generating?") == {"keep": ""}


def test_the_whole_corpus_counts_in_any_mode(corpus):
    assert corpus(only="1", mode="dense").suggestions("horse hoarse") == {"hoarse": "horse"}


def test_suggestions_are_replayed_from_the_cache(corpus):
    real = corpus()
    expected = real.suggestions("turbnies")
    Path("corpus.jsonl").unlink()
    absent = CachedCorpus(AbsentCorpus(real.identity, {}), Cache(cache_root(), offline=True))
    assert absent.suggestions("turbnies") == expected
    with pytest.raises(CacheMiss):
        absent.suggestions("never asked")
