"""The search backend that a config names."""

from trec_rag.core.cache import Cache
from trec_rag.core.config import Config
from trec_rag.core.errors import InputError
from trec_rag.corpus.cached import Backend
from trec_rag.corpus.local import LocalCorpus


def open_backend(config: Config, cache: Cache) -> Backend:
    if not (path := config.retrieval.corpus):
        raise InputError("No corpus is named. Give --corpus, or retrieval.corpus in the config.")
    topics = config.topics.path
    return LocalCorpus(path, cache, exclude=[topics] if topics and topics.exists() else [])
