"""Dense search of claims, in Qdrant or in a local snapshot of the same vectors.

Qdrant is filled from a snapshot, so a bad row is found before any point changes. Embedded Qdrant
loads every point before it answers, so queries use the snapshot as long as the two are identical.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.claims import qdrant
from trec_rag.claims.config import ClaimsConfig
from trec_rag.claims.index import read_manifest, refuse_stale
from trec_rag.claims.qdrant import claim_of, model_of, storage_folder
from trec_rag.claims.records import ClaimRanking, PaperClaim
from trec_rag.core import usage
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of, sha256
from trec_rag.core.storage.store import Store
from trec_rag.corpus.local import lifecycle
from trec_rag.corpus.local.dense import Vectors, unit_rows, write_vectors
from trec_rag.models.embedder import CachedEmbedder, TorchEmbedder
from trec_rag.models.hub import EMBEDDER, resolve

_DEFAULT_REVISION = (None, EMBEDDER.revision)
# This file marks the snapshot's folder while Qdrant is being filled and lacks some claims.
UNFINISHED = ".unfinished"
_CLAIMS = "claims.sqlite3"
# A model re-embeds a text with a cosine near 1, while two models' vectors are unrelated.
_SAME_MODEL_COSINE = 0.5


class DenseIndex:
    def __init__(self, config: ClaimsConfig, cache: Cache, stack: ExitStack) -> None:
        self.provider, self._prefix = EmbeddingProvider(config, cache), config.query_provider.prefix
        folder, state = snapshot_folder(config), qdrant.storage_state(config)
        if (folder / UNFINISHED).exists():
            raise InputError("Indexing has not finished. Wait, or run: victus-rag index qdrant")
        if manifest := read_manifest(folder):
            refuse_stale(manifest, config, "qdrant")
        self.source = manifest.source if manifest else None
        self._points: Snapshot | _Collection
        if manifest and state and manifest.storage == state:
            generation = lifecycle.verified(folder / manifest.generation, cache)
            self._points = stack.enter_context(closing(Snapshot(generation, manifest.model)))
        elif config.qdrant.url or (storage_folder(config) / "meta.json").exists():
            client = stack.enter_context(qdrant.connected(config))
            self._points = _Collection(client, config, self.provider)
        else:
            raise InputError(
                f"{storage_folder(config)} holds no index. Run: victus-rag index qdrant"
            )
        self.holds = self._points.holds
        self._check_model(config)

    def search(self, query: str, depth: int) -> ClaimRanking:
        return self._points.search(self._embed(self._prefix + query), depth)

    def _embed(self, text: str) -> Floats:
        vector: Floats = self.provider.embedder.embed([text])[0]
        if len(vector) != self._points.dimension:
            raise InputError(
                f"The index has {self._points.dimension} dimensions, and '{self.provider.model}' "
                f"gives {len(vector)}. Set dense.model to the model of the claims' vectors."
            )
        return vector

    def _check_model(self, config: ClaimsConfig) -> None:
        """Check the vectors' model by re-embedding a claim, as many models share a dimension."""
        provider, (model, text, vector) = self.provider, self._points.sample()
        provider.refuse_other_model(model)
        if not text or vector is None:
            return
        text = config.dense.prefix + text
        if model and provider.is_built_in:
            # Earlier versions of the built-in embedder filled indexes with noise on ARM processors.
            (own,) = provider.embedder.embed([text])
            differs = len(own) == len(vector) and own @ vector < _SAME_MODEL_COSINE
            if differs and not self._vectors_were_supplied(config):
                raise InputError(
                    f"The claims' vectors are not those that '{model}' gives, as when an earlier "
                    "version made them on an ARM processor. Run: victus-rag index qdrant --recreate"
                )
        is_unnamed = not (model or provider.named)
        if is_unnamed and self._embed(text) @ vector < _SAME_MODEL_COSINE:
            raise InputError(
                f"The claims' vectors are not from '{provider.model}', which would embed "
                "the queries. Set dense.model to the model that they are from."
            )

    def _vectors_were_supplied(self, config: ClaimsConfig) -> bool:
        """A user's own vectors may be of other text than the claim's, such as its paragraph."""
        from trec_rag.claims.parquet import has_vectors

        path = self.source.path if self.source else config.paths.claims
        contract = self.source.contract if self.source else config.parquet_contract
        return path.is_file() and has_vectors(path, contract)


def same_model(one: str, other: str) -> bool:
    """Compare model names with or without the 'organization/' prefix that hubs and gateways add."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


class EmbeddingProvider:
    def __init__(self, config: ClaimsConfig, cache: Cache) -> None:
        self._dense, self._query, self._cache = config.dense, config.query_provider, cache
        # The model that the config names. Empty if it names none, and the default is used.
        self.named = self._query.model or self._dense.model or ""
        self.model = self.named or EMBEDDER.name
        self.kind = "openai_compatible" if self._query.api_base else "local"
        usual = same_model(self.model, EMBEDDER.name) and self._dense.revision in _DEFAULT_REVISION
        self.is_built_in = usual and not self._query.api_base
        if self._query.api_base and not self.named:
            raise InputError("query_provider.api_base needs query_provider.model. Name the model.")
        self.refuse_other_model(self.identity(self._dense.model or ""))

    def identity(self, model: str) -> str:
        """The model's name as an index records it, with any non-default revision or prefix."""
        if model and self._dense.revision not in _DEFAULT_REVISION:
            model += f"@{self._dense.revision}"
        if model and self._dense.prefix:
            model += f" with the prefix {json.dumps(self._dense.prefix)}"
        return model

    def refuse_other_model(self, model: str) -> None:
        own = self.identity(self.model)
        if model and not same_model(model, own):
            raise InputError(
                f"The claims' vectors are from '{model}', and queries would be embedded by "
                f"'{own}'. Name the first in query_provider.model, dense.revision and "
                "dense.prefix, or change dense.model and run: victus-rag index qdrant --recreate"
            )

    @cached_property
    def embedder(self) -> Embedder:
        if self._query.api_base:
            from trec_rag.llm.embeddings import EndpointEmbedder

            keys = self._query.model_dump(exclude={"prefix"}) | {"model": self.model}
            return EndpointEmbedder(ChatConfig(**keys), "query_provider", self._cache)
        if self.is_built_in:
            return CachedEmbedder(self._cache)
        model = resolve(self.model, self._dense.revision, self._cache, "dense")
        return TorchEmbedder(model, self._cache)


def snapshot_folder(config: ClaimsConfig) -> Path:
    place = config.qdrant.url or (config.qdrant.path and ascii(storage_folder(config).absolute()))
    name = f"{config.qdrant.collection}-{key_of(place, config.qdrant.vector_name)[:8]}"
    return config.paths.artifacts / "dense" / name


def write_snapshot(
    folder: Path,
    batches: Iterable[tuple[list[PaperClaim], Floats]],
    on_progress: Callable[[str], None],
) -> None:
    def stored(store: Store) -> Iterator[tuple[list[str], Floats]]:
        count = 0
        for claims, vectors in batches:
            store.put({sha256(c.external_id): c.model_dump_json().encode() for c in claims})
            yield [claim.external_id for claim in claims], vectors
            count += len(claims)
            on_progress(f"{count:,} claims read")

    with closing(Store(folder / _CLAIMS)) as store:
        write_vectors(folder, stored(store))


class _Sample(NamedTuple):
    """One of an index's vectors, with the model and the text that it is said to come from."""

    model: str
    text: str = ""
    vector: Floats | None = None


class Snapshot:
    def __init__(self, folder: Path, model: str) -> None:
        self.vectors, self._store = Vectors(folder), Store(folder / _CLAIMS)
        self.model, self.dimension = model, self.vectors.dimension
        self._ids = frozenset(self.vectors.ids)

    def bodies(self, ids: Sequence[str]) -> list[bytes]:
        """Return the JSON of each of these claims."""
        keys = list(map(sha256, ids))
        if len(found := self._store.get(keys)) < len(keys):
            folder = self._store.path.parents[1]
            raise InputError(f"{folder} is damaged. Delete it and index again.")
        return [found[key] for key in keys]

    def sample(self) -> _Sample:
        claim = PaperClaim.model_validate_json(self.bodies(self.vectors.ids[:1])[0])
        return _Sample(self.model, claim.claim_text, self.vectors.rows[0])

    def search(self, vector: Floats, depth: int) -> ClaimRanking:
        ids, scores = zip(*self.vectors.search(vector, depth), strict=True)
        claims = map(PaperClaim.model_validate_json, self.bodies(ids))
        return list(zip(claims, scores, strict=True))

    def holds(self, id: str) -> bool:
        return id in self._ids

    def close(self) -> None:
        self._store.close()


class _Collection:
    def __init__(self, client: Any, config: ClaimsConfig, provider: EmbeddingProvider) -> None:
        self._client, self._qdrant, self._provider = client, config.qdrant, provider
        self._columns = config.parquet_contract.id_column, config.parquet_contract.text_column
        name = self._qdrant.collection
        if not client.collection_exists(name) or not client.count(name).count:
            raise InputError(f"Qdrant has no claims in '{name}'. Run: victus-rag index qdrant")
        self.dimension = qdrant.vector_size(client, self._qdrant)

    def sample(self) -> _Sample:
        point = self._client.scroll(self._qdrant.collection, limit=1, with_vectors=True)[0][0]
        vector, payload = point.vector, point.payload or {}
        vector = vector.get(self._qdrant.vector_name) if isinstance(vector, dict) else vector
        claim = claim_of(payload, *self._columns)
        if not (claim and vector and any(vector)):
            return _Sample(model_of(payload))
        return _Sample(model_of(payload), claim.claim_text, unit_rows([vector])[0])

    def search(self, vector: Floats, depth: int) -> ClaimRanking:
        name, using, limit = self._qdrant.collection, self._qdrant.vector_name or None, depth
        # Widen the search until it has `depth` claims, skipping duplicates and points with no id.
        while True:
            near = self._client.query_points(name, vector.tolist(), using=using, limit=limit).points
            found: dict[str, tuple[PaperClaim, float]] = {}
            for point in near:
                self._provider.refuse_other_model(model_of(point.payload or {}))
                if claim := claim_of(point.payload or {}, *self._columns):
                    found.setdefault(claim.external_id, (claim, round(point.score, 5)))
                else:
                    usage.note(f"Points of '{name}' with no claim id were left out.")
            if len(found) >= depth or len(near) < limit or (not found and limit > 1000):
                break
            limit *= 4
        if near and not found:
            raise InputError(
                f"The points of '{name}' have no claim id in their payload. "
                "Name its key in parquet_contract.id_column."
            )
        return sorted(found.values(), key=lambda hit: (-hit[1], hit[0].external_id))[:depth]

    def holds(self, id: str) -> bool:
        """Always true, because points written by other tools cannot be looked up by claim id."""
        return True
