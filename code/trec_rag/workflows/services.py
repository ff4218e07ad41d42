"""The services that a config calls for. Each is made when a stage first needs it."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from trec_rag.core.cache import Cache, cache_root
from trec_rag.core.config import Config
from trec_rag.core.documents import Record
from trec_rag.core.errors import InputError
from trec_rag.core.files import write_atomically
from trec_rag.core.hashing import key_of
from trec_rag.core.services import Corpus, Embedder, Scorer, Service
from trec_rag.corpus.cached import Backend, CachedCorpus
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.scorer import CachedScorer, Pin, pin_scorer
from trec_rag.runner.progress import Progress
from trec_rag.workflows.corpora import open_backend

_PINS_FILE = "experiment.json"


class _Pins(Record):
    version: Literal[1] = 1
    # By the hash of the settings that were resolved.
    scorers: dict[str, Pin]


class Services:
    def __init__(self, config: Config, offline: bool, experiment: Path | None = None) -> None:
        self.config = config
        self.cache = Cache(cache_root(config.execution.cache_dir), offline)
        self._pins_path = experiment / _PINS_FILE if experiment else None

    def __call__(self, kind: type) -> Service:
        names: dict[type, str] = {Corpus: "corpus", Scorer: "scorer", Embedder: "embedder"}
        service: Service = getattr(self, names[kind])
        return service

    @cached_property
    def backend(self) -> Backend:
        return open_backend(self.config, self.cache)

    @cached_property
    def corpus(self) -> CachedCorpus:
        return CachedCorpus(self.backend, self.cache)

    @cached_property
    def embedder(self) -> CachedEmbedder:
        return CachedEmbedder(self.cache)

    @cached_property
    def scorer(self) -> CachedScorer:
        return CachedScorer(self._pin, self.config.passage, self.cache)

    def prepare_corpus(self, progress: Progress) -> list[str]:
        backend = self.backend
        if self.cache.offline:
            return []
        with progress.task("Indexing"):
            return backend.prepare(lambda count: progress.status(f"{count:,} documents"))

    def record_pin(self) -> None:
        """Keep the scorer's commit and precision, so that any machine resumes with the same."""
        pins = self._recorded_pins()
        if self._pins_path and pins.get(self._pin_key) != self._pin:
            record = _Pins(scorers=pins | {self._pin_key: self._pin})
            write_atomically(self._pins_path, record.model_dump_json(indent=1))

    @cached_property
    def _pin(self) -> Pin:
        recorded = self._recorded_pins().get(self._pin_key)
        if recorded and not Path(recorded.model.name).is_dir():
            return recorded
        # A folder's files may have changed since.
        pin = pin_scorer(self.config.passage, self.cache)
        return recorded if recorded and recorded.model == pin.model else pin

    @property
    def _pin_key(self) -> str:
        settings = self.config.passage
        return key_of(settings.model, settings.revision, settings.precision)[:16]

    def _recorded_pins(self) -> dict[str, Pin]:
        if not self._pins_path or not self._pins_path.is_file():
            return {}
        try:
            return _Pins.model_validate_json(self._pins_path.read_bytes()).scorers
        except ValidationError:
            raise InputError(f"{self._pins_path} is damaged, or not ours. Move it away.") from None
