"""One topic on a Ray worker, and the driver's actor that its searches and costs pass through.

Every search and every reservation passes the gate, so one machine's rate limit and cost cap hold
for the cluster, and workers need neither the corpus nor its token.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trec_rag.core import usage
from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import Halt, InputError, TrecRagError
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.storage.store import Store
from trec_rag.corpus.cached import Restating
from trec_rag.distributed.bundles.archive import ARCHIVE, MARKER
from trec_rag.distributed.bundles.bundle import pack
from trec_rag.distributed.bundles.merge import merge_topic
from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.distributed.plan import RunPlan, scores
from trec_rag.distributed.worker import check_code, pin_planned_scorer
from trec_rag.llm.budget import SPENDING_FILE, Budget
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import stages_for

Rows = list[tuple[str, float, bytes]]

# A bundle's two files, by name.
Parcel = dict[str, bytes]


def open_gate(services: Services, variables: dict[str, str]) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Searches and reservations wait, so settling, which ends those waits, has a thread of its own.
    threads = {"max_concurrency": 8, "concurrency_groups": {"reserve": 4, "settle": 1}}
    gate = ray.remote(num_cpus=0, **threads)(Gate).options(scheduling_strategy=here)
    return gate.remote(services.config, Path.cwd(), services.cache.root, variables)


def abandon(gate: Any, task: str) -> None:
    _ask(gate.abandon.options(concurrency_group="settle"), task)


class Gate:
    def __init__(self, config: Config, home: Path, cache: Path, variables: dict[str, str]) -> None:
        os.chdir(home)
        os.environ.update(variables)
        self._services = Services(config, False, config.output_dir, cache=Cache(cache))
        self._corpus, self._budget = self._services.corpus, self._services.budget
        self._open: dict[str, dict[str, float]] = defaultdict(dict)
        self._lost: set[str] = set()
        self._lock = threading.Lock()

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        backend = self._services.backend
        return backend.restate(query, topic) if isinstance(backend, Restating) else (query, None)

    def search(self, query: str, depth: int, topic: Topic | None) -> tuple[Rows, float]:
        """Through the driver's cache, so that a lost worker's searches are not made again."""
        with usage.counting() as used:
            hits = self._corpus.search(query, depth, topic)
            store, keys = self._services.cache.store("bodies"), [hit.body for hit in hits]
            if len(bodies := store.get(keys)) < len(set(keys)):
                # One search costs less than a request for each document that the cache lacks.
                rows = self._services.backend.search(query, depth, topic)
            else:
                rows = [(hit.document_id, hit.score, bodies[hit.body]) for hit in hits]
        return rows, used.counts["network_calls"]

    def suggestions(self, text: str) -> dict[str, str]:
        return self._corpus.suggestions(text)

    def body(self, id: str) -> bytes:
        return self._services.backend.body(id)

    def reserve(self, task: str, usd: float, model: str, label: str) -> str:
        with usage.counting(label):
            call = self._budget.reserve(usd, model)
        with self._lock:
            if task in self._lost:
                self._budget.settle(call, 0)
            else:
                self._open[task][call] = usd
        return call

    def settle(self, task: str, call: str, usd: float) -> None:
        with self._lock:
            self._open[task].pop(call, None)
            self._budget.settle(call, usd)

    def abandon(self, task: str) -> None:
        """A lost worker's calls may have been billed, and nobody must wait for them."""
        with self._lock:
            self._lost.add(task)
            for call, usd in self._open.pop(task, {}).items():
                self._budget.settle(call, usd)


def _ask(method: Any, *arguments: object) -> Any:
    try:
        return ray.get(method.remote(*arguments))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayActorError as error:
        raise Halt("The Ray process that keeps the limits has ended. Run this again.") from error


class GatedCorpus:
    seconds_per_search = 0.0

    def __init__(self, gate: Any, identity: dict[str, str]) -> None:
        self._gate, self.identity = gate, identity

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        return []

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        asked, scope = _ask(self._gate.restate, query, topic)
        return asked, scope

    def search(self, query: str, depth: int, topic: Topic | None) -> Rows:
        rows, requests = _ask(self._gate.search, query, depth, topic)
        usage.count("network_calls", requests)
        return list(rows)

    def suggestions(self, text: str) -> dict[str, str]:
        return dict(_ask(self._gate.suggestions, text))

    def body(self, id: str) -> bytes:
        return bytes(_ask(self._gate.body, id))


class GatedBudget(Budget):
    """Only its rejected replies are kept on the worker."""

    def __init__(self, gate: Any, task: str, path: Path) -> None:
        super().__init__(None, path)
        self._gate, self._task = gate, task

    def reserve(self, usd: float, model: str) -> str:
        reserve = self._gate.reserve.options(concurrency_group="reserve")
        return str(_ask(reserve, self._task, usd, model, usage.current().label))

    def settle(self, call: str, usd: float) -> None:
        _ask(self._gate.settle.options(concurrency_group="settle"), self._task, call, usd)


def wrap(command: str, run: TopicRun, services: Services) -> Parcel:
    with temporary_folder() as scratch:
        folder = Path(pack(command, run, services, BundleStore(scratch))[0])
        return {name: (folder / name).read_bytes() for name in (ARCHIVE, MARKER)}


def unwrap(parcel: Parcel, topic: Topic, services: Services) -> None:
    with temporary_folder() as scratch:
        for name in (ARCHIVE, MARKER):
            (scratch / name).write_bytes(parcel[name])
        with BundleStore(scratch).opened("") as bundle:
            merge_topic(bundle, services, [topic])


@dataclass(frozen=True)
class Returned:
    parcel: Parcel
    receipts: dict[str, dict[str, float]]
    notes: list[str]
    failure: Exception | None


class _TopicCache(Cache):
    """Entries that last for one topic, beside the machine's own converted models."""

    def __init__(self) -> None:
        super().__init__(cache_root())
        self.folder = self.root

    def _store_under_root(self, kind: str) -> Store:
        return Store(self.folder / f"{kind}.sqlite3")

    def move_to(self, folder: Path) -> None:
        self.close()
        self.folder, self._stores = folder, {}


# Ray keeps a worker's process between tasks, and this keeps its models loaded, by plan.
_loaded: dict[str, Services] = {}


def run_topic(
    plan: RunPlan, topic: Topic, seed: Parcel, gate: Any, task: str, keys: dict[str, str]
) -> Returned:
    check_code(plan)
    os.environ.update(keys)
    with temporary_folder() as scratch:
        services = _services(plan, scratch)
        services.backend = GatedCorpus(gate, plan.corpus)
        services.budget = GatedBudget(gate, task, scratch / SPENDING_FILE)
        config, run = services.config, plan.run_of(topic, scratch)
        pipeline, failure = Pipeline(stages_for(plan.command, config), config, services), None
        with closing(services.cache):
            unwrap(seed, topic, services)
            try:
                run.advance(pipeline, compute=True)
            except TrecRagError as error:
                kind = next(k for k in (InputError, Halt, TrecRagError) if isinstance(error, k))
                failure = kind(str(error))
            except Exception as error:
                failure = TrecRagError(f"{type(error).__name__}: {error}")
            return Returned(wrap(plan.command, run, services), run.receipts, run.notes, failure)


def _services(plan: RunPlan, folder: Path) -> Services:
    config = load_config(plan.config, {"experiment.output_dir": folder})
    earlier = _loaded.get(plan.sha256)
    cache = earlier.cache if earlier else _TopicCache()
    assert isinstance(cache, _TopicCache)
    cache.move_to(folder / "cache")
    services = Services(config, False, folder, cache=cache)
    if scores(plan.command, config):
        pin_planned_scorer(plan, services)
        if earlier:
            services.scorer = earlier.scorer
    if earlier:
        services.embedder, services.verifier = earlier.embedder, earlier.verifier
        services.reader = earlier.reader
    _loaded.clear()
    _loaded[plan.sha256] = services
    return services
