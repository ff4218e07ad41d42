"""Replaying a topic from a cache alone, which also shows which entries it needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from trec_rag.core import usage
from trec_rag.core.cache import Cache
from trec_rag.core.documents import Record
from trec_rag.core.errors import CacheMiss
from trec_rag.core.records import Result, Topic
from trec_rag.core.store import Store
from trec_rag.core.temporary import temporary_folder
from trec_rag.corpus.cached import Backend, Restating
from trec_rag.llm.budget import Budget
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.publications import publications

T = TypeVar("T")
# For a query: what the backend searches for instead, and whether the topic matters.
Restated = dict[str, tuple[str, bool]]


class _WatchedStore(Store):
    def __init__(self, path: Path, read: set[str]) -> None:
        super().__init__(path, rebuild=False)
        self._read = read

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = super().get(keys)
        self._read.update(found)
        return found


class WatchedCache(Cache):
    """An offline view of a cache, which notes each key that is read."""

    def __init__(self, cache: Cache, budget: Budget) -> None:
        super().__init__(cache.root, offline=True)
        self._cache, self._budget = cache, budget
        self.read: dict[str, set[str]] = defaultdict(set)
        self.rejected: set[str] = set()

    def _open(self, kind: str) -> Store:
        return _WatchedStore(self._cache.store(kind).path, self.read[kind])

    def fetch_many(
        self, kind: str, wanted: Mapping[str, T], compute: Callable[[list[T]], Sequence[bytes]]
    ) -> dict[str, bytes]:
        # An unusable reply is in no cache, yet the stage took its course from it.
        for key in self.store(kind).missing(list(wanted)) if kind == "replies" else ():
            if rejection := self._budget.rejection(key):
                self.rejected.add(key)
                raise rejection
        return super().fetch_many(kind, wanted, compute)


class AbsentCorpus:
    """Stands in for a corpus, so that a replay needs neither its files nor its address."""

    seconds_per_search = 0.0

    def __init__(
        self, identity: dict[str, str], restated: Restated, real: Backend | None = None
    ) -> None:
        self.identity, self.restated, self._real = identity, restated, real

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        if isinstance(self._real, Restating):
            asked, scope = self._real.restate(query, topic)
            self.restated[query] = asked, bool(scope)
        asked, scoped = self.restated.get(query, (query, False))
        return asked, topic if scoped else None

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        return []

    def search(self, query: str, depth: int, topic: Topic | None) -> list[tuple[str, float, bytes]]:
        raise CacheMiss("A replay searches nothing.")

    def suggestions(self, text: str) -> dict[str, str]:
        raise CacheMiss("A replay looks up no words.")

    def body(self, id: str) -> bytes:
        raise CacheMiss(f"A replay cannot fetch '{id}'.")


def replay(run: TopicRun, pipeline: Pipeline) -> dict[str, str]:
    """Run each stage on the ledger's own inputs. Gives why any does not come out as it is there.

    Past the ledger's end it goes on while the cache lasts, to reach unfinished stages' entries.
    """
    run.advance(pipeline, compute=False)
    records: dict[type[Record], Record] = {Topic: run.topic}
    faults = {}
    for stage in pipeline.stages:
        made: Result | None = None
        fault = "it comes out otherwise"
        with usage.counting(attempt=run.attempts.get(stage.name, 0)) as used:
            try:
                made = stage.call(records, pipeline.config, pipeline.services)
            except Exception as error:
                # A stage that crashed will crash again, and what it had paid for must still go.
                fault = str(error)
        if missed := used.counts["cache_misses"]:
            made, fault = None, f"{missed:,.0f} of its cache entries are absent"
        if run.has(stage.output):
            sealed = run.load(stage.output)
            if not (made and _alike(made.model_dump(mode="json"), sealed.model_dump(mode="json"))):
                faults[stage.name] = "an outage forced a fallback" if sealed.provisional else fault
            made = sealed
        if not made or made.unfinished:
            return faults
        records[stage.output] = made
    # Publishing reads the selected documents.
    for publication in [] if run.to_do else publications(pipeline, [run]):
        with temporary_folder() as scratch:
            publication.write(scratch)
    return faults


def _alike(one: object, other: object) -> bool:
    """Processors differ in the last digits of a sum."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-3)
    return one == other
