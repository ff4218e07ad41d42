"""Qdrant, embedded or as a server, and claims as its points."""

import pickle
import sqlite3
import uuid
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trec_rag.claims.config import ClaimsConfig, QdrantConfig
from trec_rag.claims.records import PaperClaim
from trec_rag.core.errors import InputError, Unavailable, listing, needs_extra
from trec_rag.core.formats.tables import as_id, first_of
from trec_rag.core.network import is_loopback
from trec_rag.core.protocols import Floats
from trec_rag.core.secrets import Scrubber, read_key
from trec_rag.core.storage.hashing import key_of, sha256

# The payload's key that marks a point as ours, and says how it was made.
MARK = "victus_rag"
_VERSION = 1
_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_URL, "trec-rag:claims")
_ID_NAMES = ("external_id", "claim_id", "doc_id", "_id", "id")
_TEXT_NAMES = ("claim_text", "text", "page_content", "content", "document")
_PLACE_NAMES = ("source_path", "source_file", "source_locator", "paper_id")


def storage_folder(config: ClaimsConfig) -> Path:
    return config.qdrant.path or config.paths.artifacts / "qdrant"


def storage_state(config: ClaimsConfig) -> str:
    """A hash that changes whenever the embedded collection is written. Empty for a server."""
    folder = storage_folder(config) / "collection" / config.qdrant.collection
    if config.qdrant.url or not folder.is_dir():
        return ""
    stats = {path.name: path.stat() for path in folder.iterdir()}
    return key_of({name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()})


@contextmanager
def connected(config: ClaimsConfig) -> Iterator[Any]:
    with needs_extra("claims"):
        from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

    url = config.qdrant.url
    with warnings.catch_warnings():
        # The warning is about searching large embedded collections, but searches use the snapshot.
        warnings.filterwarnings("ignore", "Local mode is not recommended")
        client = _server(config.qdrant) if url else _embedded(storage_folder(config))
        try:
            with closing(client):
                yield client
        except UnexpectedResponse as error:
            message = Scrubber()(error.content.decode(errors="replace"))
            message = f"Qdrant at {url} answered HTTP {error.status_code}: {message[:200]}."
            if error.status_code in (401, 403):
                raise InputError(f"{message} Check qdrant.api_key_env.") from None
            raise Unavailable(f"{message} Check the qdrant section, or try again.") from None
        except ApiException as error:
            cause = type(getattr(error, "source", error)).__name__
            raise Unavailable(
                f"No Qdrant answered at {url} ({cause}). Check qdrant.url and its port."
            ) from None


def vector_size(client: Any, config: QdrantConfig) -> int:
    vectors = client.get_collection(config.collection).config.params.vectors
    named = vectors if isinstance(vectors, dict) else {"": vectors} if vectors else {}
    if not (vector := named.get(config.vector_name)):
        raise InputError(
            f"The collection '{config.collection}' has no vector '{config.vector_name}'. "
            f"Set qdrant.vector_name to one of: {listing(map(repr, named))}."
        )
    if vector.distance not in ("Cosine", "Dot"):
        raise InputError(
            f"The collection '{config.collection}' measures by {vector.distance.value}. "
            "Set qdrant.collection to a new one, or to one that measures by Cosine or Dot."
        )
    return int(vector.size)


def point_id(claim_id: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, claim_id))


def mark_of(body: bytes, vector: Floats, model: str) -> dict[str, Any]:
    """A point's mark: its model and a content hash, so unchanged points are not rewritten."""
    return {"version": _VERSION, "model": model, "sha256": sha256(body + vector.tobytes())[:32]}


def model_of(payload: dict[str, Any]) -> str:
    found = payload.get(MARK) or {}
    if found.get("version", _VERSION) > _VERSION:
        raise InputError("The collection was written by a newer trec-rag. Upgrade to use it.")
    return str(found.get("model", ""))


def claim_of(payload: dict[str, Any], id_column: str, text_column: str) -> PaperClaim | None:
    """Read a claim from a payload, or None if it has no claim id. The point's id is not used."""
    id_names, text_names = (_ID_NAMES[0], id_column, *_ID_NAMES), (text_column, *_TEXT_NAMES)
    inner = payload.get("metadata")
    metadata = inner if isinstance(inner, dict) else {}
    if MARK in payload:
        return PaperClaim.model_validate(
            {name: payload.get(name) for name in PaperClaim.model_fields}
        )
    fields = metadata | {name: value for name, value in payload.items() if value is not None}
    id = first_of(fields, id_names)
    if not isinstance(id, str | int) or not as_id(id):
        return None
    taken = {*id_names, *text_names, "metadata"}
    others = {name: value for name, value in payload.items() if name not in taken}
    place = {name: fields.get(name) for name in _PLACE_NAMES}
    return PaperClaim.of(
        as_id(id), str(first_of(fields, text_names) or ""), others | metadata, **place
    )


def _server(config: QdrantConfig) -> Any:
    from qdrant_client import QdrantClient

    url = urlsplit(config.url or "")
    is_local = is_loopback(url.hostname)
    if is_local:
        warnings.filterwarnings("ignore", "Api key is used with an insecure connection")
    return QdrantClient(
        url=config.url,
        # This applies only if the URL has no port.
        port=443 if url.scheme == "https" else 6333,
        api_key=read_key(config.api_key_env, "qdrant.url") or None,
        timeout=config.timeout_seconds,
        # The check would start a thread, and only to print a warning.
        check_compatibility=False,
        # Ignore proxy settings for a server on this machine.
        trust_env=not is_local,
    )


def _embedded(folder: Path) -> Any:
    from qdrant_client import QdrantClient

    try:
        return QdrantClient(path=str(folder))
    except RuntimeError:
        raise Unavailable(
            f"{folder} is open in another program. Close that, or use a server (qdrant.url)."
        ) from None
    except (ValueError, KeyError, EOFError, sqlite3.Error, pickle.UnpicklingError) as error:
        raise InputError(f"{folder} is damaged ({error}). Delete it and index again.") from None
