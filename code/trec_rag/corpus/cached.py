"""Any search backend behind the cache, with each document's body stored once."""

import json
from collections.abc import Callable, Mapping
from typing import Protocol, runtime_checkable

from trec_rag.core import tracing
from trec_rag.core.errors import TrecRagError
from trec_rag.core.protocols import Service
from trec_rag.core.records.documents import Document
from trec_rag.core.records.retrieval import Hit, Topic
from trec_rag.core.storage import origins
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of, sha256

# Raise this when a code change gives different suggestions for the same text and index.
_SPELLING_VERSION = 1


class Backend(Service, Protocol):
    """A search backend. A body is a `Document` as JSON. The constructor opens no socket and
    builds no index."""

    @property
    def seconds_per_search(self) -> float:
        """The minimum interval between two searches."""

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        """Check and update the index before any search, and return notes for the user."""

    def search(
        self, query: str, depth: int, topic: Topic | None
    ) -> list[tuple[str, float, bytes]]: ...

    def suggestions(self, text: str) -> dict[str, str]: ...

    def body(self, id: str) -> bytes: ...


@runtime_checkable
class Restating(Protocol):
    """A backend that rewrites queries, or whose results also depend on the topic."""

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        """Return the query to search for, and the topic if the results depend on it."""


class CachedCorpus:
    def __init__(self, backend: Backend, cache: Cache) -> None:
        self._backend, self._cache = backend, cache

    @property
    def identity(self) -> dict[str, str]:
        return self._backend.identity

    def search(self, query: str, depth: int, topic: Topic | None = None) -> list[Hit]:
        if isinstance(self._backend, Restating):
            query, topic = self._backend.restate(query, topic)
        else:
            topic = None
        searched = False

        def compute() -> bytes:
            nonlocal searched
            searched = True
            rows = self._backend.search(query, depth, topic)
            hits = [Hit(id, score, sha256(body)) for id, score, body in rows]
            bodies = {hit.body: row[2] for hit, row in zip(hits, rows, strict=True)}
            self._cache.add("bodies", bodies)
            return json.dumps(hits).encode()

        scope = (topic.id, topic.narrative) if topic else ()
        key = key_of(self.identity, query, depth, *scope)
        with tracing.span("search", "RETRIEVER", {"retrieval.depth": depth}) as span:
            span.text(lambda: {"input.value": query})
            stored = self._cache.fetch("searches", key, compute)
            hits = [Hit(*row) for row in json.loads(stored)]
            best = hits[: tracing.RESULTS_SHOWN]
            span.set({"retrieval.hits": len(hits), "cache.hit": not searched})
            ids = (hit.document_id for hit in best)
            span.set(tracing.ranked("retrieval.documents", "id", ids))
            span.set(tracing.ranked("retrieval.documents", "score", (hit.score for hit in best)))
        return hits

    def suggestions(self, text: str) -> dict[str, str]:
        def compute() -> bytes:
            return json.dumps(self._backend.suggestions(text)).encode()

        key = key_of("suggestions", _SPELLING_VERSION, self.identity, text)
        found: dict[str, str] = json.loads(self._cache.fetch("searches", key, compute))
        return found

    def documents(self, bodies: Mapping[str, str]) -> dict[str, Document]:
        def read_again(id: str) -> bytes:
            body = self._backend.body(id)
            if sha256(body) != bodies[id]:
                raise TrecRagError(f"The document '{id}' has changed since it was retrieved.")
            return body

        wanted = {key: id for id, key in bodies.items()}
        found = self._cache.fetch_many("bodies", wanted, lambda ids: list(map(read_again, ids)))
        documents = {id: Document.model_validate_json(found[key]) for id, key in bodies.items()}
        origins.note_read(document.file for document in documents.values())
        return documents
