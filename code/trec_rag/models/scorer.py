"""The cross-encoder, behind the cache. The model loads on the first miss."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from trec_rag.core import tracing, usage
from trec_rag.core.config.schema import PassageConfig, Precision
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.protocols import Floats, Pair
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.models import hub
from trec_rag.models.engines import devices
from trec_rag.models.engines.proof import BuiltInModel, Engine, Engines
from trec_rag.models.engines.runtime import ENGINE_VERSION

_WINDOW_OVERLAP = 0.125


class Pin(Record):
    """The model and precision that a config resolved to. An experiment stores them."""

    model: hub.ModelRef
    precision: Precision


def pin_scorer(config: PassageConfig, cache: Cache) -> Pin:
    model = hub.resolve(config.model, config.revision, cache)
    # Offline, use the precision of the scores that were last written to the cache.
    key = _precision_key(model, config)
    if cache.offline and (cached_precision := cache.store("models").get([key]).get(key)):
        return Pin.model_validate({"model": model, "precision": cached_precision.decode()})
    precision = wanted_precision(model, config)
    if precision != "fp32" and not cache.offline:
        # A model that cannot run here may have all its scores cached. If not, `_load` raises.
        with suppress(TrecRagError):
            precision = scoring_engines(model, precision, config, cache).choose().precision
    return Pin(model=model, precision=precision)


def wanted_precision(model: hub.ModelRef, config: PassageConfig) -> Precision:
    if config.precision != "auto":
        return config.precision
    return devices.choose_precision(model, devices.choose_device(config.device))


def scoring_engines(
    model: hub.ModelRef, precision: Precision, config: PassageConfig, cache: Cache
) -> Engines:
    device = devices.scorer_device(config.device, precision)
    return Engines(model, "scoring", precision, device, cache.root)


def _precision_key(model: hub.ModelRef, config: PassageConfig) -> str:
    named = [] if config.precision == "auto" else [config.precision]
    return key_of("precision", model.revision, *named)


class _Scorer(ABC):
    def __init__(self, config: PassageConfig, cache: Cache) -> None:
        self._config, self._cache = config, cache
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    @property
    @abstractmethod
    def identity(self) -> dict[str, str]: ...

    @abstractmethod
    def _load(self) -> Engine: ...

    def score(self, pairs: Sequence[Pair]) -> Floats:
        scorer = key_of(self.identity)
        asked = {query: key_of(scorer, query) for query in {query for query, _ in pairs}}
        keys = [key_of(asked[query], passage) for query, passage in pairs]
        computed: list[Pair] = []

        def compute(missing: list[Pair]) -> list[bytes]:
            computed.extend(missing)
            return self._compute(missing)

        attributes: tracing.Attributes = {
            "reranker.model_name": self.identity["passage.model"],
            "reranker.pairs": len(keys),
        }
        with tracing.span("rerank", "RERANKER", attributes) as span:
            span.text(lambda: {"reranker.query": "\n".join(sorted(asked))})
            found = self._cache.fetch_many("scores", dict(zip(keys, pairs, strict=True)), compute)
            scores = np.frombuffer(b"".join(found[key] for key in keys), "<f4")
            if span.recorded:
                span.set({"reranker.pairs_scored": len(computed), "cache.hit": not computed})
                _trace_top_passages(span, pairs, scores)
        return scores

    def engine(self) -> Engine:
        with self._lock:
            self._engine = self._engine or self._load()
            return self._engine

    def _compute(self, pairs: list[Pair]) -> list[bytes]:
        engine = self.engine()
        usage.count("model_batches")
        usage.count("pairs_scored", len(pairs))
        whole = self._config.overflow == "windows"
        parts = fit_window(pairs, engine) if whole else [[pair] for pair in pairs]
        starts = np.cumsum([0, *map(len, parts)])[:-1]
        logits = np.maximum.reduceat(engine.score([p for each in parts for p in each]), starts)
        if not np.isfinite(logits).all():
            raise TrecRagError(
                "The scorer gave a score that is no number. Try passage.precision: fp32."
            )
        return [logit.tobytes() for logit in logits.astype("<f4")]


class CachedScorer(_Scorer):
    def __init__(self, pin: Pin | None, config: PassageConfig, cache: Cache) -> None:
        """With no `pin`, resolve the model on first use, since verifying an engine runs it."""
        super().__init__(config, cache)
        self._given = pin

    @functools.cached_property
    def _pin(self) -> Pin:
        return self._given or pin_scorer(self._config, self._cache)

    @property
    def identity(self) -> dict[str, str]:
        model = self._pin.model
        return {
            "passage.model": model.revision if model.is_folder else model.name,
            "passage.revision": model.revision,
            "passage.precision": self._pin.precision,
            "passage.overflow": self._config.overflow,
            "engine": f"v{ENGINE_VERSION}",
        }

    def _load(self) -> Engine:
        model, precision, config = self._pin.model, self._pin.precision, self._config
        engines = scoring_engines(model, precision, config, self._cache)
        if engines.choose().precision != precision:
            # The pin is from another machine, and fp32 scores must not be cached under its key.
            raise InputError(
                f"New scores are needed in {precision}, which failed its proof on this machine "
                "(see trec-rag doctor). Set passage.precision to fp32."
            )
        if config.precision not in ("auto", precision):
            usage.note(f"{config.precision} failed its proof, so passages are scored in fp32.")
        self._cache.store("models").put({_precision_key(model, config): precision.encode()})
        engine: Engine = engines.load()
        return engine


class JudgeScorer(_Scorer):
    """The default scorer as the local judges use it, whatever the config names."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(PassageConfig(overflow="windows"), cache)
        self._model = BuiltInModel(hub.SCORER, "scoring", cache.root)

    @property
    def identity(self) -> dict[str, str]:
        return {"passage.model": self._model.identity}

    def _load(self) -> Engine:
        return self._model.encoder()


def _trace_top_passages(span: tracing.TraceSpan, pairs: Sequence[Pair], scores: Floats) -> None:
    best, prefix = np.argsort(-scores)[: tracing.RESULTS_SHOWN], "reranker.output_documents"
    span.set(tracing.ranked(prefix, "score", scores[best].tolist()))
    span.text(lambda: tracing.ranked(prefix, "content", (pairs[n][1] for n in best)))


def fit_window(pairs: Sequence[Pair], engine: Engine) -> list[list[Pair]]:
    """Split each pair into pairs that fit the model's window and together cover the passage.

    A query is cut to at most half of the window, so that it is the same for every passage.
    """
    limit = engine.window - engine.template_tokens
    # A token takes at least a byte, so most short pairs need not be counted.
    sizes = {pair: (len(pair[0].encode()), len(pair[1].encode())) for pair in pairs}
    to_count = [pair for pair, (q, p) in sizes.items() if q + p + 2 > limit or q >= limit // 2]
    tokens = engine.tokens.of(text for pair in to_count for text in pair)
    offsets_of = functools.cache(engine.tokens.offsets)
    split = {}
    for query, passage in to_count:
        asked, length = len(tokens[query]), len(tokens[passage])
        if asked + length > limit or asked > limit // 2:
            query_tokens = min(asked, limit // 2)
            head = query[: offsets_of(query)[query_tokens - 1][1]] if query_tokens else ""
            # Cutting inside a word can cost a few more tokens than were counted.
            size = max(1, limit - query_tokens - 4)
            step, offsets = max(1, int(size * (1 - _WINDOW_OVERLAP))), offsets_of(passage)
            split[query, passage] = [
                (head, passage[offsets[start][0] : offsets[min(start + size, length) - 1][1]])
                for start in range(0, max(1, length - size + step), step)
                if start < length
            ] or [(head, passage)]
    return [split.get(pair, [pair]) for pair in pairs]
