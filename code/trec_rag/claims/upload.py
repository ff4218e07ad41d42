"""Bringing a Qdrant collection in step with the claims. Other tools' points are left alone."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from trec_rag.claims import qdrant
from trec_rag.claims import qdrant as points
from trec_rag.claims.config import ClaimsConfig, QdrantConfig
from trec_rag.claims.dense import (
    UNFINISHED,
    Provider,
    Snapshot,
    same_model,
    snapshot_folder,
    write_snapshot,
)
from trec_rag.claims.index import ClaimIndexManifest, ClaimsFile, publish, read_manifest
from trec_rag.claims.parquet import PaperClaim, has_vectors, read_batches
from trec_rag.claims.qdrant import MARK, model_of, point_id
from trec_rag.core.errors import InputError, needs_extra
from trec_rag.core.protocols import Floats
from trec_rag.core.storage import files
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.origins import origin_of
from trec_rag.corpus.local.indexing import locked, new_generation

_POINTS_AT_ONCE = 256
# Embedded Qdrant sorts all its ids for each page.
_PAGE = 20_000
_REMEDY = "Set qdrant.collection to a new one, or replace all of it with --recreate."


class Filled(NamedTuple):
    claims: int
    written: int
    removed: int
    # Whether the vectors came with the claims.
    supplied: bool


def index_qdrant(
    settings: ClaimsConfig, cache: Cache, recreate: bool, on_progress: Callable[[str], None]
) -> Filled:
    path, contract = settings.paths.claims, settings.parquet_contract
    cache.set_origin(origin_of([path]))
    provider, supplied = Provider(settings, cache), has_vectors(path, contract)
    # Which model embeds queries says nothing of where given vectors came from.
    model = provider.identity((settings.dense.model or "") if supplied else provider.model)
    source, folder = ClaimsFile.of(path, contract), snapshot_folder(settings)

    def embedded() -> Iterator[tuple[list[PaperClaim], Floats]]:
        if not supplied:
            # A bad row near the end is found before minutes or money go into embedding.
            for _ in read_batches(path, contract):
                pass
        for claims, vectors in read_batches(path, contract):
            texts = [settings.dense.prefix + claim.claim_text for claim in claims]
            yield claims, provider.embedder.embed(texts) if vectors is None else vectors

    files.make_own_folder(settings.paths.artifacts)
    with locked(folder), files.scratch_folder(folder) as scratch:
        old = None if (folder / UNFINISHED).exists() else read_manifest(folder)
        same = old and old.source.same_claims(source) and old.source.path == source.path
        untouched = old and old.storage and old.storage == qdrant.storage_state(settings)
        if old and same and untouched and old.model == model and not recreate:
            return Filled(old.claims, 0, 0, supplied)
        with needs_extra("claims"):
            import qdrant_client  # noqa: F401 - missed before the work, and not after
        write_snapshot(scratch, embedded(), on_progress)
        source.check_unchanged()
        with closing(Snapshot(scratch)) as snapshot, qdrant.connected(settings) as client:
            count, name = len(snapshot.vectors.ids), settings.qdrant.collection
            held = _prepare(client, settings.qdrant, snapshot, model, recreate)
            (folder / UNFINISHED).touch()
            with qdrant.writing_fast(client, name):
                written = _upsert(client, settings.qdrant, snapshot, model, held, on_progress)
                if gone := list(held.keys() - set(map(point_id, snapshot.vectors.ids))):
                    client.delete(name, gone)
            only_ours = client.count(name).count == count
            storage = qdrant.storage_state(settings) if only_ours else ""
        built = ClaimIndexManifest(
            source=source, claims=count, generation=new_generation(), model=model, storage=storage
        )
        publish(folder, scratch, built)
        (folder / UNFINISHED).unlink()
    return Filled(count, written, len(gone), supplied)


def _prepare(
    client: Any, settings: QdrantConfig, snapshot: Snapshot, model: str, recreate: bool
) -> dict[str, Any]:
    """Make or check the collection. Gives the marks of our points in it."""
    from qdrant_client import models

    name, size = settings.collection, snapshot.vectors.dimension
    if recreate and client.collection_exists(name):
        client.delete_collection(name)
    if not client.collection_exists(name):
        shape = models.VectorParams(size=size, distance=models.Distance.COSINE)
        client.create_collection(name, _named(settings, shape))
        return {}
    if (found := qdrant.vector_size(client, settings)) != size:
        raise InputError(
            f"The collection '{name}' has {found} dimensions, and the claims {size}. {_REMEDY}"
        )
    held: dict[str, Any] = {}
    offset = None
    while True:
        page, offset = client.scroll(name, limit=_PAGE, offset=offset, with_payload=[MARK])
        held |= {str(point.id): point.payload for point in page if point.payload}
        if offset is None:
            break
    for other in set(map(model_of, held.values())):
        if other and model and not same_model(other, model):
            raise InputError(f"The collection '{name}' is from '{other}', not '{model}'. {_REMEDY}")
    if held and held.keys().isdisjoint(map(point_id, snapshot.vectors.ids)):
        raise InputError(f"The collection '{name}' holds {len(held):,} other claims. {_REMEDY}")
    return {id: payload[MARK] for id, payload in held.items()}


def _upsert(
    client: Any,
    settings: QdrantConfig,
    snapshot: Snapshot,
    model: str,
    held: dict[str, Any],
    on_progress: Callable[[str], None],
) -> int:
    from qdrant_client.models import PointStruct

    written, vectors = 0, snapshot.vectors
    for start in range(0, len(vectors.ids), _POINTS_AT_ONCE):
        some = slice(start, start + _POINTS_AT_ONCE)
        ids, changed = vectors.ids[some], []
        for id, body, row in zip(ids, snapshot.bodies(ids), vectors.rows[some], strict=True):
            point, mark = point_id(id), points.mark(body, row, model)
            if held.get(point) != mark:
                payload = json.loads(body) | {MARK: mark}
                vector = _named(settings, row.tolist())
                changed.append(PointStruct(id=point, vector=vector, payload=payload))
        if changed:
            client.upsert(settings.collection, changed)
        written += len(changed)
        on_progress(f"{written:,} points written")
    return written


def _named(settings: QdrantConfig, vector: Any) -> Any:
    return {settings.vector_name: vector} if settings.vector_name else vector
