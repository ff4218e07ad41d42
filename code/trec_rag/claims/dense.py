"""Searching claims by meaning."""

from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Protocol

from trec_rag.claims import points, qdrant
from trec_rag.claims.built import Built, read_built, refuse_stale
from trec_rag.claims.claim import Claim
from trec_rag.claims.config import Settings
from trec_rag.claims.embedding import Provider
from trec_rag.claims.snapshot import UNFINISHED, Snapshot, snapshot_folder
from trec_rag.claims.sparse import Found
from trec_rag.core import usage
from trec_rag.core.cache import Cache
from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats
from trec_rag.corpus.vectors import unit_rows

# One model gives a text nearly the same vector each time. Two models' vectors are unrelated.
_SAME_MODEL_COSINE = 0.5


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
    def __init__(self, snapshot: Snapshot, built: Built) -> None:
        self._snapshot, self._model = snapshot, built.model
        self._ids = frozenset(snapshot.vectors.ids)
        self.dimension = snapshot.vectors.dimension

    def sample(self) -> _Sample:
        vectors = self._snapshot.vectors
        claim = Claim.model_validate_json(self._snapshot.bodies(vectors.ids[:1])[0])
        return _Sample(self._model, claim.claim_text, vectors.rows[0])

    def search(self, vector: Floats, depth: int) -> Found:
        ids, scores = zip(*self._snapshot.vectors.search(vector, depth), strict=True)
        claims = map(Claim.model_validate_json, self._snapshot.bodies(ids))
        return list(zip(claims, scores, strict=True))

    def holds(self, id: str) -> bool:
        return id in self._ids


class _InQdrant:
    def __init__(self, client: Any, settings: Settings, provider: Provider) -> None:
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
        claim = points.claim_of(payload, *self._columns)
        if not (claim and vector and any(vector)):
            return _Sample(points.model_of(payload))
        return _Sample(points.model_of(payload), claim.claim_text, unit_rows([vector])[0])

    def search(self, vector: Floats, depth: int) -> Found:
        name, using, limit = self._qdrant.collection, self._qdrant.vector_name or None, depth
        # Points with no id, and second points of one claim, must not take a result's place.
        while True:
            near = self._client.query_points(name, vector.tolist(), using=using, limit=limit).points
            found: dict[str, tuple[Claim, float]] = {}
            for point in near:
                self._provider.refuse_other(points.model_of(point.payload or {}))
                if claim := points.claim_of(point.payload or {}, *self._columns):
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
    def __init__(self, settings: Settings, cache: Cache, stack: ExitStack) -> None:
        self.provider, self._prefix = Provider(settings, cache), settings.query_provider.prefix
        folder, state = snapshot_folder(settings), qdrant.storage_state(settings)
        if (folder / UNFINISHED).exists():
            raise InputError("Indexing has not finished. Wait, or run: victus-rag index qdrant")
        self.built = built = read_built(folder)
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
