"""An index behind a Pyserini REST server."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, FiniteFloat

from trec_rag.core.cache import Cache
from trec_rag.core.errors import TrecRagError
from trec_rag.core.records import Topic
from trec_rag.corpus.attempts import Ledger
from trec_rag.corpus.endpoint import read_endpoint
from trec_rag.corpus.queries import capped
from trec_rag.corpus.rest import RestClient
from trec_rag.corpus.stored import body_of, with_bodies


class _Stored(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    docid: str
    doc: Any = None


class _Candidate(_Stored):
    score: FiniteFloat


class _Found(BaseModel):
    candidates: list[_Candidate]


class HostedIndex:
    def __init__(self, index: str, epoch: str, cache: Cache, least_interval: float = 0) -> None:
        endpoint = read_endpoint(index)
        endpoint = replace(endpoint, interval=max(endpoint.interval, least_interval))
        self._url, self._notes = endpoint.url, endpoint.notes
        self._client = RestClient(endpoint, Ledger(cache.root))
        self.seconds_per_search = endpoint.interval
        self.identity = {"retrieval.index": endpoint.url, "retrieval.corpus_epoch": epoch}

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        # No trial request: a run whose searches are all cached needs no server.
        return list(self._notes)

    def restate(self, query: str, topic: Topic | None) -> tuple[str, None]:
        return capped(query), None

    def search(
        self, query: str, depth: int, topic: Topic | None = None
    ) -> list[tuple[str, float, bytes]]:
        if not query.strip():
            return []
        found = self._client.get("search", _Found, query=query, hits=depth).candidates
        return with_bodies(((each.docid, each.score, each.doc) for each in found), self._url)

    def suggestions(self, text: str) -> dict[str, str]:
        return {}

    def body(self, id: str) -> bytes:
        if body := body_of(id, self._client.get(f"doc/{quote(id, safe='')}", _Stored).doc):
            return body
        raise TrecRagError(f"{self._url} no longer holds the text of '{id}'.")
