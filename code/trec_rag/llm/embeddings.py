"""Embeddings from an OpenAI-compatible server, behind the cache."""

from collections.abc import Sequence

import numpy as np

from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import Unavailable
from trec_rag.core.protocols import Floats
from trec_rag.core.secrets import read_key
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.llm.calls import lazy_endpoint, retrying
from trec_rag.llm.dialect import Request
from trec_rag.llm.server import classify

_TEXTS_AT_ONCE = 32


class EndpointEmbedder:
    def __init__(self, config: ChatConfig, block: str, cache: Cache) -> None:
        self._config, self._block, self._cache = config, block, cache
        self._endpoint = lazy_endpoint(config, block)

    @property
    def identity(self) -> dict[str, str]:
        return {"embedder": f"{self._config.model_name} at {self._config.base_url}"}

    def embed(self, texts: Sequence[str]) -> Floats:
        keys = [key_of(self.identity, text) for text in texts]
        found: dict[str, bytes] = {}
        # Each batch is cached as it arrives, since it may have been paid for.
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = slice(start, start + _TEXTS_AT_ONCE)
            wanted = dict(zip(keys[some], texts[some], strict=True))
            found |= self._cache.fetch_many("embeddings", wanted, self._compute)
        if len(set(map(len, found.values()))) > 1:
            raise Unavailable(f"{self._block}.model gave vectors of different lengths.")
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])

    def _compute(self, texts: list[str]) -> list[bytes]:
        read_key(self._config.key_name, f"{self._block}.model")
        request: Request = {
            "model": self._config.model_name,
            "input": texts,
            "encoding_format": "float",
        }
        if self._config.is_openrouter:
            request["provider"] = {"data_collection": "deny"}
        for attempt in retrying(self._config, self._block):
            with attempt:
                reply = self._endpoint().complete(request, "embeddings")
                if reply.get("error"):
                    raise classify(200, reply["error"], None, self._block)
        try:
            by_place = {row.get("index", n): row for n, row in enumerate(reply["data"])}
            rows = np.array([by_place[n]["embedding"] for n in range(len(texts))], np.float64)
            lengths = np.linalg.norm(rows, axis=1, keepdims=True)
            if rows.ndim != 2 or not (np.isfinite(lengths).all() and lengths.all()):
                raise ValueError
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Unavailable(
                f"{self._config.base_url} did not give one finite vector for each text. "
                f"Check that {self._block}.model is an embedding model."
            ) from None
        return [row.tobytes() for row in (rows / lengths).astype("<f4")]
