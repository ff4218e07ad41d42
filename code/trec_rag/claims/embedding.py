"""The embedder that the settings name."""

import json
from functools import cached_property

from trec_rag.claims.config import Settings
from trec_rag.core.cache import Cache
from trec_rag.core.chat_config import ChatModel
from trec_rag.core.errors import InputError
from trec_rag.core.services import Embedder, Floats
from trec_rag.models.embedder import CachedEmbedder, TorchEmbedder
from trec_rag.models.hub import EMBEDDER, resolve

_USUAL_REVISION = (None, EMBEDDER.revision)
_NOISE_COSINE = 0.5


def same_model(one: str, other: str) -> bool:
    """Hubs and gateways put the maker before a name, and the makers themselves do not."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


class Provider:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._dense, self._query, self._cache = settings.dense, settings.query_provider, cache
        # Empty if the default model is only assumed.
        self.named = self._query.model or self._dense.model or ""
        self.model = self.named or EMBEDDER.name
        self.kind = "openai_compatible" if self._query.api_base else "local"
        if self._query.api_base and not self.named:
            raise InputError("query_provider.api_base needs query_provider.model. Name the model.")
        self.refuse_other(self.identity(self._dense.model or ""))

    def identity(self, model: str) -> str:
        """As an index records it: another revision or prefix gives different vectors."""
        if model and self._dense.revision not in _USUAL_REVISION:
            model += f"@{self._dense.revision}"
        if model and self._dense.prefix:
            model += f" with the prefix {json.dumps(self._dense.prefix)}"
        return model

    def refuse_other(self, model: str) -> None:
        own = self.identity(self.model)
        if model and not same_model(model, own):
            raise InputError(
                f"The claims' vectors are from '{model}', and queries would be embedded by "
                f"'{own}'. Name the first in query_provider.model, dense.revision and "
                "dense.prefix, or change dense.model and run: victus-rag index qdrant --recreate"
            )

    def refuse_noise(self, model: str, text: str, vector: Floats | None) -> None:
        """Before the built-in embedder proved itself, it filled indexes with noise on ARM."""
        if not (model and text and vector is not None and self._is_built_in):
            return
        (own,) = self.embedder.embed([self._dense.prefix + text])
        if len(own) == len(vector) and own @ vector < _NOISE_COSINE:
            raise InputError(
                f"The claims' vectors are not those that '{model}' gives, as when an earlier "
                "version made them on an ARM processor. Run: victus-rag index qdrant --recreate"
            )

    @property
    def _is_built_in(self) -> bool:
        usual = same_model(self.model, EMBEDDER.name) and self._dense.revision in _USUAL_REVISION
        return usual and not self._query.api_base

    @cached_property
    def embedder(self) -> Embedder:
        if self._query.api_base:
            from trec_rag.llm.embeddings import EndpointEmbedder

            keys = self._query.model_dump(exclude={"prefix"}) | {"model": self.model}
            return EndpointEmbedder(ChatModel(**keys), "query_provider", self._cache)
        if self._is_built_in:
            return CachedEmbedder(self._cache)
        model = resolve(self.model, self._dense.revision, self._cache, "dense")
        return TorchEmbedder(model, self._cache)
