"""The search backend that a config names."""

from trec_rag.core.cache import Cache
from trec_rag.core.config import Config
from trec_rag.core.errors import InputError
from trec_rag.core.origins import origin_of
from trec_rag.corpus.cached import Backend
from trec_rag.corpus.dense import DenseCorpus
from trec_rag.corpus.local import LocalCorpus
from trec_rag.corpus.lucene import LuceneIndex, lucene_commits
from trec_rag.corpus.published import PublishedRun
from trec_rag.corpus.sources import distinct
from trec_rag.models.embedder import CachedEmbedder


def open_backend(config: Config, cache: Cache) -> Backend:
    retrieval = config.retrieval
    if retrieval.mode == "sparse":
        return _sparse_backend(config, cache)
    if retrieval.index or retrieval.run:
        kind = "a hosted index (retrieval.index)" if retrieval.index else "a run (retrieval.run)"
    elif isinstance(corpus := _sparse_backend(config, cache), LocalCorpus):
        return DenseCorpus(corpus, CachedEmbedder(cache), retrieval.mode)
    else:
        kind = f"a Lucene index ({retrieval.sources[0]})"
    raise InputError(
        f"retrieval.mode is '{retrieval.mode}', but {kind} has no vectors. Set it to 'sparse', "
        "or give the documents' own files as retrieval.corpus."
    )


def _sparse_backend(config: Config, cache: Cache) -> Backend:
    retrieval = config.retrieval
    paths = distinct(retrieval.sources)
    if retrieval.index and (paths or retrieval.run):
        other = "corpus" if paths else "run"
        raise InputError(f"retrieval.index and retrieval.{other} are both set. Keep one.")
    if retrieval.index:
        _refuse_only(config, "a hosted index (retrieval.index)")
        # The HTTP libraries would slow the start of every local question.
        from trec_rag.corpus.hosted import HostedIndex

        return HostedIndex(retrieval.index, retrieval.corpus_epoch, cache)
    if retrieval.run and not paths:
        raise InputError("retrieval.run needs its documents archive as retrieval.corpus.")
    if not paths:
        raise InputError(
            "No corpus is named. Give --corpus, or set retrieval.corpus or retrieval.index."
        )
    if retrieval.run:
        if len(paths) > 1:
            raise InputError(
                "retrieval.run cannot be searched together with other sources. Give its "
                "documents archive alone as retrieval.corpus."
            )
        _refuse_only(config, "a published run (retrieval.run)")
        cache.set_origin(origin_of([retrieval.run, paths[0]]))
        return PublishedRun(retrieval.run, paths[0], cache)
    if len(paths) == 1 and lucene_commits(paths[0]):
        _refuse_only(config, f"a Lucene index ({paths[0]})")
        cache.set_origin(origin_of(paths))
        return LuceneIndex(paths[0])
    topics = config.topics.path
    return LocalCorpus(paths, cache, [topics] if topics and topics.exists() else [], retrieval.only)


def local_corpus(backend: Backend) -> LocalCorpus | None:
    """The files and the index behind a backend, if it has any."""
    if isinstance(backend, DenseCorpus):
        return backend.local
    return backend if isinstance(backend, LocalCorpus) else None


def _refuse_only(config: Config, kind: str) -> None:
    if config.retrieval.only:
        raise InputError(
            f"--only (retrieval.only) cannot narrow the search of {kind}. Leave it out, or give "
            "the documents' own files as the corpus."
        )
