"""Sentence embeddings, behind the cache. The model loads on the first miss."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trec_rag.core import usage
from trec_rag.core.errors import needs_extra
from trec_rag.core.protocols import Floats
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.models.engines.proof import BuiltInModel
from trec_rag.models.hub import EMBEDDER, ModelRef, download

_WIDTH = 384


class CachedEmbedder:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._model = cache, BuiltInModel(EMBEDDER, "embedding", cache.root)

    @property
    def identity(self) -> dict[str, str]:
        return {"embedder": self._model.identity}

    def embed(self, texts: Sequence[str]) -> Floats:
        embedder = key_of(self.identity)
        keys = [key_of(embedder, text) for text in texts]
        wanted = dict(zip(keys, texts, strict=True))
        found = self._cache.fetch_many("embeddings", wanted, self._compute)
        rows = np.frombuffer(b"".join(found[key] for key in keys), "<f2").reshape(-1, _WIDTH)
        return rows.astype(np.float32)

    def _compute(self, texts: list[str]) -> list[bytes]:
        encoder = self._model.encoder()
        usage.count("model_batches")
        rows = np.stack(encoder.run([(text,) for text in texts]))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return [row.tobytes() for row in rows.astype("<f2")]


class TorchEmbedder:
    """Any other model, through sentence-transformers."""

    def __init__(self, model: ModelRef, cache: Cache) -> None:
        self._model, self._cache = model, cache
        self._encoder: Any = None

    @property
    def identity(self) -> dict[str, str]:
        return {"embedder": f"{self._model.name}@{self._model.revision} fp32"}

    def embed(self, texts: Sequence[str]) -> Floats:
        keys = [key_of(self.identity, text) for text in texts]
        wanted = dict(zip(keys, texts, strict=True))
        found = self._cache.fetch_many("embeddings", wanted, self._compute)
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])

    def _compute(self, texts: list[str]) -> list[bytes]:
        if self._encoder is None:
            with needs_extra("torch"):
                from sentence_transformers import SentenceTransformer

            folder = download(self._model, for_conversion=False)
            self._encoder = SentenceTransformer(str(folder), local_files_only=True).float()
        usage.count("model_batches")
        rows = self._encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return [row.tobytes() for row in rows.astype("<f4")]
