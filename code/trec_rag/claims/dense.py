"""Searching claims by meaning, in Qdrant or in a snapshot of its vectors.

Qdrant is filled from a snapshot, so a bad row is found before any point changes. Embedded Qdrant
loads every point before it answers, so queries read the snapshot while the two hold the same.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trec_rag.claims import qdrant
from trec_rag.claims.config import ClaimsConfig
from trec_rag.claims.index import ClaimIndexManifest, Found, read_manifest, refuse_stale
from trec_rag.claims.parquet import PaperClaim
from trec_rag.claims.qdrant import claim_of, model_of, storage_folder
from trec_rag.core import usage
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of, sha256
from trec_rag.core.storage.store import Store
from trec_rag.corpus.local.dense import Vectors, unit_rows, write_vectors
from trec_rag.models.embedder import CachedEmbedder, TorchEmbedder
from trec_rag.models.hub import EMBEDDER, resolve

_USUAL_REVISION = (None, EMBEDDER.revision)
_NOISE_COSINE = 0.5

# In the folder while Qdrant is being filled, when it holds only some of the claims.
UNFINISHED = ".unfinished"
_CLAIMS = "claims.sqlite3"

# One model gives a text nearly the same vector each time. Two models' vectors are unrelated.
_SAME_MODEL_COSINE = 0.5


def same_model(one: str, other: str) -> bool:
    """Hubs and gateways put the maker before a name, and the makers themselves do not."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


class Provider:
    def __init__(self, settings: ClaimsConfig, cache: Cache) -> None:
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
            return EndpointEmbedder(ChatConfig(**keys), "query_provider", self._cache)
        if self._is_built_in:
            return CachedEmbedder(self._cache)
        model = resolve(self.model, self._dense.revision, self._cache, "dense")
        return TorchEmbedder(model, self._cache)


def snapshot_folder(settings: ClaimsConfig) -> Path:
    qdrant = settings.qdrant
    place = qdrant.url or (qdrant.path and ascii(storage_folder(settings).absolute()))
    name = f"{qdrant.collection}-{key_of(place, qdrant.vector_name)[:8]}"
    return settings.paths.artifacts / "dense" / name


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
            on_progress(f"{(count := count + len(claims)):,} claims read")

    with closing(Store(folder / _CLAIMS)) as store:
        write_vectors(folder, stored(store))


class Snapshot:
    def __init__(self, folder: Path) -> None:
        self.vectors, self._store = Vectors(folder), Store(folder / _CLAIMS)

    def bodies(self, ids: Sequence[str]) -> list[bytes]:
        """Each claim, as JSON."""
        keys = list(map(sha256, ids))
        if len(found := self._store.get(keys)) < len(keys):
            folder = self._store.path.parents[1]
            raise InputError(f"{folder} is damaged. Delete it and index again.")
        return [found[key] for key in keys]

    def close(self) -> None:
        self._store.close()


class _Sample(NamedTuple):
    model: str
    text: str = ""
    vector: Floats | None = None


class _Points(Protocol):
    dimension: int

    def sample(self) -> _Sample: ...

    def search(self, vector: Floats, depth: int) -> Found: ...

    def holds(self, id: str) -> bool: ...


class _InSnapshot:
    def __init__(self, snapshot: Snapshot, built: ClaimIndexManifest) -> None:
        self._snapshot, self._model = snapshot, built.model
        self._ids = frozenset(snapshot.vectors.ids)
        self.dimension = snapshot.vectors.dimension

    def sample(self) -> _Sample:
        vectors = self._snapshot.vectors
        claim = PaperClaim.model_validate_json(self._snapshot.bodies(vectors.ids[:1])[0])
        return _Sample(self._model, claim.claim_text, vectors.rows[0])

    def search(self, vector: Floats, depth: int) -> Found:
        ids, scores = zip(*self._snapshot.vectors.search(vector, depth), strict=True)
        claims = map(PaperClaim.model_validate_json, self._snapshot.bodies(ids))
        return list(zip(claims, scores, strict=True))

    def holds(self, id: str) -> bool:
        return id in self._ids


class _InQdrant:
    def __init__(self, client: Any, settings: ClaimsConfig, provider: Provider) -> None:
        self._client, self._qdrant, self._provider = client, settings.qdrant, provider
        self._columns = settings.parquet_contract.id_column, settings.parquet_contract.text_column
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

    def search(self, vector: Floats, depth: int) -> Found:
        name, using, limit = self._qdrant.collection, self._qdrant.vector_name or None, depth
        # Points with no id, and second points of one claim, must not take a result's place.
        while True:
            near = self._client.query_points(name, vector.tolist(), using=using, limit=limit).points
            found: dict[str, tuple[PaperClaim, float]] = {}
            for point in near:
                self._provider.refuse_other(model_of(point.payload or {}))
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
        """Other tools' points cannot be looked up by claim, so none is called missing."""
        return True


class DenseIndex:
    def __init__(self, settings: ClaimsConfig, cache: Cache, stack: ExitStack) -> None:
        self.provider, self._prefix = Provider(settings, cache), settings.query_provider.prefix
        folder, state = snapshot_folder(settings), qdrant.storage_state(settings)
        if (folder / UNFINISHED).exists():
            raise InputError("Indexing has not finished. Wait, or run: victus-rag index qdrant")
        self.built = built = read_manifest(folder)
        if built:
            refuse_stale(built, settings, "qdrant")
        self._points: _Points
        if built and state and built.storage == state:
            snapshot = stack.enter_context(closing(Snapshot(folder / built.generation)))
            self._points = _InSnapshot(snapshot, built)
        elif settings.qdrant.url or (qdrant.storage_folder(settings) / "meta.json").exists():
            client = stack.enter_context(qdrant.connected(settings))
            self._points = _InQdrant(client, settings, self.provider)
        else:
            where = qdrant.storage_folder(settings)
            raise InputError(f"{where} holds no index. Run: victus-rag index qdrant")
        self.holds = self._points.holds
        self._check_model(settings.dense.prefix)

    def search(self, query: str, depth: int) -> Found:
        return self._points.search(self._embed(self._prefix + query), depth)

    def _embed(self, text: str) -> Floats:
        vector: Floats = self.provider.embedder.embed([text])[0]
        if len(vector) != self._points.dimension:
            raise InputError(
                f"The index has {self._points.dimension} dimensions, and '{self.provider.model}' "
                f"gives {len(vector)}. Set dense.model to the model of the claims' vectors."
            )
        return vector

    def _check_model(self, claim_prefix: str) -> None:
        """Many models have the same dimension, so unnamed vectors are put to a test."""
        sample = self._points.sample()
        self.provider.refuse_other(sample.model)
        self.provider.refuse_noise(sample.model, sample.text, sample.vector)
        if sample.model or self.provider.named or not sample.text or sample.vector is None:
            return
        if self._embed(claim_prefix + sample.text) @ sample.vector < _SAME_MODEL_COSINE:
            raise InputError(
                f"The claims' vectors are not from '{self.provider.model}', which would embed "
                "the queries. Set dense.model to the model that they are from."
            )
