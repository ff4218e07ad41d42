"""Synchronizing a Qdrant collection with the claims. Other tools' points are left alone."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from trec_rag.claims import qdrant
from trec_rag.claims.config import ClaimsConfig, QdrantConfig
from trec_rag.claims.dense import (
    UNFINISHED,
    EmbeddingProvider,
    Snapshot,
    same_model,
    snapshot_folder,
    write_snapshot,
)
from trec_rag.claims.index import ClaimIndexManifest, ClaimsFile, publish, read_manifest
from trec_rag.claims.parquet import has_vectors, read_batches
from trec_rag.claims.qdrant import MARK, mark_of, model_of, point_id
from trec_rag.claims.records import PaperClaim
from trec_rag.core.errors import InputError, needs_extra
from trec_rag.core.protocols import Floats
from trec_rag.core.storage import files
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import seems_intact
from trec_rag.core.storage.origins import origin_of
from trec_rag.corpus.local import lifecycle

_UPSERT_BATCH_SIZE = 256
# Pages are large, because embedded Qdrant sorts all its ids for each page.
_SCROLL_PAGE_SIZE = 20_000
_REMEDY = "Set qdrant.collection to a new one, or replace all of it with --recreate."


class UploadSummary(NamedTuple):
    claims: int
    written: int
    removed: int
    # Whether the vectors came with the claims.
    supplied: bool


def index_qdrant(
    config: ClaimsConfig, cache: Cache, recreate: bool, on_progress: Callable[[str], None]
) -> UploadSummary:
    path, contract = config.paths.claims, config.parquet_contract
    cache.set_origin(origin_of([path]))
    provider, supplied = EmbeddingProvider(config, cache), has_vectors(path, contract)
    # The model that embeds queries is no evidence of which model made the supplied vectors.
    model = provider.identity((config.dense.model or "") if supplied else provider.model)
    source, folder = ClaimsFile.of(path, contract), snapshot_folder(config)

    def embedded() -> Iterator[tuple[list[PaperClaim], Floats]]:
        if not supplied:
            # Validate every row first, before time or money goes into embedding.
            for _ in read_batches(path, contract):
                pass
        for claims, vectors in read_batches(path, contract):
            texts = [config.dense.prefix + claim.claim_text for claim in claims]
            yield claims, provider.embedder.embed(texts) if vectors is None else vectors

    files.make_own_folder(config.paths.artifacts)
    with lifecycle.locked(folder):
        old = None if (folder / UNFINISHED).exists() else read_manifest(folder)
        if old and not recreate and old.model == model:
            same = old.source.same_claims(source) and old.source.path == source.path
            untouched = old.storage and old.storage == qdrant.storage_state(config)
            if same and untouched and seems_intact(folder / old.generation, cache):
                return UploadSummary(old.claims, 0, 0, supplied)
        with needs_extra("claims"):
            import qdrant_client  # noqa: F401 - fail before the work if it is not installed
        generation = lifecycle.new_generation()
        with lifecycle.building(folder / generation) as scratch:
            write_snapshot(scratch, embedded(), on_progress)
            source.check_unchanged()
            with closing(Snapshot(scratch, model)) as snapshot, qdrant.connected(config) as client:
                count, name = len(snapshot.vectors.ids), config.qdrant.collection
                marks = _prepare(client, config.qdrant, snapshot, recreate)
                (folder / UNFINISHED).touch()
                written = _upsert(client, config.qdrant, snapshot, marks, on_progress)
                if removed := list(marks.keys() - set(map(point_id, snapshot.vectors.ids))):
                    client.delete(name, removed)
                only_ours = client.count(name).count == count
                storage = qdrant.storage_state(config) if only_ours else ""
        manifest = ClaimIndexManifest(
            source=source, claims=count, generation=generation, model=model, storage=storage
        )
        publish(folder, manifest)
        (folder / UNFINISHED).unlink()
    return UploadSummary(count, written, len(removed), supplied)


def _prepare(
    client: Any, config: QdrantConfig, snapshot: Snapshot, recreate: bool
) -> dict[str, Any]:
    """Create or check the collection. Return the mark of each point of ours, by point id."""
    from qdrant_client import models

    name, size, model = config.collection, snapshot.dimension, snapshot.model
    if recreate and client.collection_exists(name):
        client.delete_collection(name)
    if not client.collection_exists(name):
        shape = models.VectorParams(size=size, distance=models.Distance.COSINE)
        client.create_collection(name, _named(config, shape))
        return {}
    if (found := qdrant.vector_size(client, config)) != size:
        raise InputError(
            f"The collection '{name}' has {found} dimensions, and the claims {size}. {_REMEDY}"
        )
    payloads: dict[str, Any] = {}
    offset = None
    while True:
        page, offset = client.scroll(
            name, limit=_SCROLL_PAGE_SIZE, offset=offset, with_payload=[MARK]
        )
        payloads |= {str(point.id): point.payload for point in page if point.payload}
        if offset is None:
            break
    for other in set(map(model_of, payloads.values())):
        if other and model and not same_model(other, model):
            raise InputError(f"The collection '{name}' is from '{other}', not '{model}'. {_REMEDY}")
    if payloads and payloads.keys().isdisjoint(map(point_id, snapshot.vectors.ids)):
        raise InputError(f"The collection '{name}' holds {len(payloads):,} other claims. {_REMEDY}")
    return {id: payload[MARK] for id, payload in payloads.items()}


def _upsert(
    client: Any,
    config: QdrantConfig,
    snapshot: Snapshot,
    marks: dict[str, Any],
    on_progress: Callable[[str], None],
) -> int:
    from qdrant_client.models import PointStruct

    written, vectors = 0, snapshot.vectors
    for start in range(0, len(vectors.ids), _UPSERT_BATCH_SIZE):
        some = slice(start, start + _UPSERT_BATCH_SIZE)
        ids, changed = vectors.ids[some], []
        for id, body, row in zip(ids, snapshot.bodies(ids), vectors.rows[some], strict=True):
            point, mark = point_id(id), mark_of(body, row, snapshot.model)
            if marks.get(point) != mark:
                payload = json.loads(body) | {MARK: mark}
                vector = _named(config, row.tolist())
                changed.append(PointStruct(id=point, vector=vector, payload=payload))
        if changed:
            client.upsert(config.collection, changed)
        written += len(changed)
        on_progress(f"{written:,} points written")
    return written


def _named(config: QdrantConfig, vector: Any) -> Any:
    return {config.vector_name: vector} if config.vector_name else vector
