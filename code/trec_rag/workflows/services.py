"""The services that a config calls for. Each is made when a stage first needs it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from trec_rag.core import usage
from trec_rag.core.chat import Agent, Extractor, Helper, Planner, Writer
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Corpus, Embedder, Reader, Scorer, Service, Verifier
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.files import write_atomically
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.origins import origin_of
from trec_rag.corpus.cached import Backend, CachedCorpus
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.corpus.local.dense import DenseCorpus
from trec_rag.corpus.local.sources import distinct
from trec_rag.corpus.published import PublishedRun
from trec_rag.corpus.pyserini.lucene import LuceneIndex, lucene_commits
from trec_rag.judges.support import LocalVerifier
from trec_rag.llm.budget import SPENDING_FILE, Budget
from trec_rag.llm.client import ChatClient
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.reader import CachedReader
from trec_rag.models.scorer import CachedScorer, Pin, pin_scorer
from trec_rag.runner.progress import Progress
from trec_rag.runner.stage import Stage

CHAT_BLOCKS: dict[type, str] = {
    Planner: "planning",
    Extractor: "nuggets",
    Writer: "generation",
    Helper: "generation.helper",
    Agent: "agent",
}
_MODELS: dict[type, str] = {
    Scorer: "scorer",
    Embedder: "embedder",
    Reader: "reader",
    Verifier: "verifier",
}
_PINS_FILE = "experiment.json"


class _Pins(Record):
    version: Literal[1] = 1
    # Keyed by a hash of passage.model, passage.revision and passage.precision.
    scorers: dict[str, Pin]


class Services:
    """`folder` is the experiment's folder, which holds the spending log and the scorer's pin.

    A given cache, backend, budget or pin replaces the one that the config calls for.
    With `models_from`, the local models are shared with that instance, and not loaded again.
    """

    def __init__(
        self,
        config: Config,
        offline: bool,
        folder: Path | None = None,
        *,
        cache: Cache | None = None,
        backend: Backend | None = None,
        budget: Budget | None = None,
        pin: Pin | None = None,
        models_from: "Services | None" = None,
    ) -> None:
        self.config, self._offline, self._folder = config, offline, folder
        self.cache = cache or Cache(cache_root(config.execution.cache_dir), offline)
        self._spending_log = folder / SPENDING_FILE if folder else None
        self._pins_path = folder / _PINS_FILE if folder else None
        self._budget = budget or Budget(config.execution.max_cost_usd, self._spending_log)
        self._backend, self._pin, self._models_from = backend, pin, models_from
        self._chats: dict[str, ChatClient] = {}

    def __call__(self, kind: type) -> Service:
        """The service for the Protocol that a stage names."""
        if kind in CHAT_BLOCKS:
            return self.chat(CHAT_BLOCKS[kind])
        if kind is Corpus:
            return self.corpus
        model: Service = getattr(self._models_from or self, _MODELS[kind])
        return model

    def close(self) -> None:
        self.cache.close()

    def with_pin(self, pin: Pin) -> "Services":
        """New services with the same cache and corpus, and with the scorer that `pin` fixes."""
        return Services(
            self.config,
            self._offline,
            self._folder,
            cache=self.cache,
            backend=self.backend,
            pin=pin,
        )

    @cached_property
    def backend(self) -> Backend:
        return self._backend or open_backend(self.config, self.cache)

    @cached_property
    def corpus(self) -> CachedCorpus:
        return CachedCorpus(self.backend, self.cache)

    @cached_property
    def embedder(self) -> CachedEmbedder:
        return CachedEmbedder(self.cache)

    @cached_property
    def reader(self) -> CachedReader:
        return CachedReader(self.cache)

    @cached_property
    def scorer(self) -> CachedScorer:
        # Outside an experiment no pin is resolved here, since BM25 alone needs no model.
        pin = self.pin if self._folder else self._pin
        return CachedScorer(pin, self.config.passage, self.cache)

    @cached_property
    def verifier(self) -> LocalVerifier:
        return LocalVerifier(self.cache)

    def chat(self, block: str) -> ChatClient:
        if block not in self._chats:
            model = self.config.chat_models[block]
            self._chats[block] = ChatClient(
                model, block, self.cache, self._budget, not self._offline
            )
        return self._chats[block]

    def spending(self) -> Budget:
        """The spending log as it is now. A merge or another process may have added to it."""
        return Budget(None, self._spending_log)

    def check_chats(self, stages: Sequence[Stage]) -> None:
        for kind in (kind for stage in stages for kind in stage.uses):
            if kind in CHAT_BLOCKS and not self.cache.offline:
                self.chat(CHAT_BLOCKS[kind]).check()

    def prepare_corpus(self, progress: Progress) -> None:
        # Opening the backend checks the config, so it is done even offline.
        backend = self.backend
        if not self.cache.offline:
            with progress.task("Indexing"):
                usage.note(*backend.prepare(lambda count: progress.status(f"{count:,} documents")))

    @cached_property
    def pin(self) -> Pin:
        """The scorer's commit and precision: as given, or as recorded, or else resolved now."""
        if self._models_from:
            return self._models_from.pin
        if self._pin:
            return self._pin
        recorded = self.recorded_pin
        if recorded and not Path(recorded.model.name).is_dir():
            return recorded
        # No pin is recorded, or it names a local folder whose files may have changed since.
        pin = pin_scorer(self.config.passage, self.cache)
        return recorded if recorded and recorded.model == pin.model else pin

    @property
    def recorded_pin(self) -> Pin | None:
        return self._recorded_pins().get(self._pin_key)

    def record_pin(self, pin: Pin) -> None:
        """Save the pin with the experiment, so that any machine resumes with the same scorer."""
        pins = self._recorded_pins()
        if self._pins_path and pins.get(self._pin_key) != pin:
            record = _Pins(scorers=pins | {self._pin_key: pin})
            write_atomically(self._pins_path, record.model_dump_json(indent=1))

    @property
    def _pin_key(self) -> str:
        passage = self.config.passage
        return key_of(passage.model, passage.revision, passage.precision)[:16]

    def _recorded_pins(self) -> dict[str, Pin]:
        if not self._pins_path or not self._pins_path.is_file():
            return {}
        try:
            return _Pins.model_validate_json(self._pins_path.read_bytes()).scorers
        except ValidationError:
            raise InputError(f"{self._pins_path} is damaged, or not ours. Move it away.") from None


def open_backend(config: Config, cache: Cache, least_interval: float = 0) -> Backend:
    """`least_interval` slows the searches of a hosted index that several workers share."""
    retrieval = config.retrieval
    if retrieval.mode == "sparse":
        return _sparse_backend(config, cache, least_interval)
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


def _sparse_backend(config: Config, cache: Cache, least_interval: float = 0) -> Backend:
    retrieval = config.retrieval
    paths = distinct(retrieval.sources)
    if retrieval.index and (paths or retrieval.run):
        other = "corpus" if paths else "run"
        raise InputError(f"retrieval.index and retrieval.{other} are both set. Keep one.")
    if retrieval.index:
        _refuse_only_filter(config, "a hosted index (retrieval.index)")
        # The HTTP libraries would slow the start of every local question.
        from trec_rag.corpus.pyserini.client import HostedIndex

        return HostedIndex(retrieval.index, retrieval.corpus_epoch, cache, least_interval)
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
        _refuse_only_filter(config, "a published run (retrieval.run)")
        cache.set_origin(origin_of([retrieval.run, paths[0]]))
        return PublishedRun(retrieval.run, paths[0], cache)
    if len(paths) == 1 and lucene_commits(paths[0]):
        _refuse_only_filter(config, f"a Lucene index ({paths[0]})")
        cache.set_origin(origin_of(paths))
        return LuceneIndex(paths[0])
    topics = config.topics.path
    return LocalCorpus(paths, cache, [topics] if topics and topics.exists() else [], retrieval.only)


def local_corpus(backend: Backend) -> LocalCorpus | None:
    """The local corpus that a backend searches, if there is one."""
    if isinstance(backend, DenseCorpus):
        return backend.local
    return backend if isinstance(backend, LocalCorpus) else None


def _refuse_only_filter(config: Config, kind: str) -> None:
    if config.retrieval.only:
        raise InputError(
            f"--only (retrieval.only) cannot narrow the search of {kind}. Leave it out, or give "
            "the documents' own files as the corpus."
        )
