"""The Ray task that computes one topic, and the gate: an actor on the driver's node.

Every search and every cost reservation goes through the gate, so one rate limit and one cost cap
hold for the whole cluster, and workers need neither the corpus nor its token.
"""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trec_rag.core import usage
from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import Halt, TrecRagError
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.storage.store import Store
from trec_rag.corpus.cached import Restating
from trec_rag.distributed.bundles.archive import ARCHIVE, MARKER
from trec_rag.distributed.bundles.bundle import pack
from trec_rag.distributed.bundles.merge import merge_topic
from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.distributed.plan import RunPlan
from trec_rag.llm.budget import SPENDING_FILE, Budget
from trec_rag.runner.topic import TopicRun
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import pipeline_for

_Rows = list[tuple[str, float, bytes]]
# A bundle's two files, by name.
_BundleFiles = dict[str, bytes]

# Ray reuses a worker's process, so these keep a plan's models and temporary folder between tasks.
_loaded: dict[str, Services] = {}
_folders = ExitStack()


@dataclass(frozen=True)
class _TaskResult:
    bundle: _BundleFiles
    receipts: dict[str, dict[str, float]]
    notes: list[str]
    failure: TrecRagError | None


def run_topic(
    plan: RunPlan,
    topic: Topic,
    attempts: dict[str, int],
    partial_bundle: _BundleFiles,
    gate: Any,
    task: str,
    keys: dict[str, str],
) -> _TaskResult:
    """Resume from `partial_bundle`, and return a new bundle. The worker keeps no topic data."""
    plan.check_code()
    os.environ.update(keys)
    models = _models(plan)
    folder = models.config.output_dir
    folder.mkdir(exist_ok=True)
    services = Services(
        models.config,
        offline=False,
        folder=folder,
        cache=models.cache,
        backend=_GatedCorpus(gate, plan.corpus),
        budget=_GatedBudget(gate, task, folder / SPENDING_FILE),
        models_from=models,
    )
    run = TopicRun(topic, topic, folder, attempts)
    try:
        merge_files(partial_bundle, topic, services)
        run.compute(pipeline_for(plan.command, services))
        bundle = pack_files(plan.command, run, services)
    finally:
        services.close()
        shutil.rmtree(folder)
    return _TaskResult(bundle, run.receipts, run.notes, run.failure)


def _models(plan: RunPlan) -> Services:
    """The plan's models. They use the machine's converted files, but cache in a topic's folder."""
    if plan.sha256 not in _loaded:
        _loaded.clear()
        _folders.close()
        folder = _folders.enter_context(temporary_folder()) / "topic"
        config = load_config(plan.config, {"experiment.output_dir": folder})
        cache = Cache(cache_root(), open_store=lambda kind: Store(folder / f"cache/{kind}.sqlite3"))
        pin = plan.worker_pin(config, cache)
        _loaded[plan.sha256] = Services(config, offline=False, cache=cache, pin=pin)
    return _loaded[plan.sha256]


def pack_files(command: str, run: TopicRun, services: Services) -> _BundleFiles:
    with temporary_folder() as scratch:
        folder = Path(pack(command, run, services, BundleStore(scratch))[0])
        return {name: (folder / name).read_bytes() for name in (ARCHIVE, MARKER)}


def merge_files(files: _BundleFiles, topic: Topic, services: Services) -> None:
    with temporary_folder() as scratch:
        for name in (ARCHIVE, MARKER):
            (scratch / name).write_bytes(files[name])
        with BundleStore(scratch).opened("") as bundle:
            merge_topic(bundle, services, [topic])


def open_gate(services: Services, variables: dict[str, str]) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Searches and reservations can block. Settling unblocks reservations, so it has its own thread.
    threads = {"max_concurrency": 8, "concurrency_groups": {"reserve": 4, "settle": 1}}
    gate = ray.remote(num_cpus=0, **threads)(_Gate).options(scheduling_strategy=here)
    return gate.remote(services.config, Path.cwd(), services.cache.root, variables)


def abandon(gate: Any, task: str) -> None:
    _call_gate(gate.abandon.options(concurrency_group="settle"), task)


class _Gate:
    def __init__(self, config: Config, home: Path, cache: Path, variables: dict[str, str]) -> None:
        os.chdir(home)
        os.environ.update(variables)
        self._services = Services(config, False, cache=Cache(cache))
        self._corpus = self._services.corpus
        self._budget = Budget(config.execution.max_cost_usd, config.output_dir / SPENDING_FILE)
        self._reservations: dict[str, dict[str, float]] = defaultdict(dict)
        self._lost: set[str] = set()
        self._lock = threading.Lock()

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        backend = self._services.backend
        return backend.restate(query, topic) if isinstance(backend, Restating) else (query, None)

    def search(self, query: str, depth: int, topic: Topic | None) -> tuple[_Rows, float]:
        """Search through the driver's cache, so that a lost worker's searches are not repeated."""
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
                self._reservations[task][call] = usd
        return call

    def settle(self, task: str, call: str, usd: float) -> None:
        with self._lock:
            self._reservations[task].pop(call, None)
            self._budget.settle(call, usd)

    def abandon(self, task: str) -> None:
        """Settle a lost worker's calls in full: they may be billed, and must not block others."""
        with self._lock:
            self._lost.add(task)
            for call, usd in self._reservations.pop(task, {}).items():
                self._budget.settle(call, usd)


def _call_gate(method: Any, *arguments: object) -> Any:
    try:
        return ray.get(method.remote(*arguments))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayActorError as error:
        raise Halt("The Ray process that keeps the limits has ended. Run this again.") from error


class _GatedCorpus:
    seconds_per_search = 0.0

    def __init__(self, gate: Any, identity: dict[str, str]) -> None:
        self._gate, self.identity = gate, identity

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        return []

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        asked, scope = _call_gate(self._gate.restate, query, topic)
        return asked, scope

    def search(self, query: str, depth: int, topic: Topic | None) -> _Rows:
        rows, requests = _call_gate(self._gate.search, query, depth, topic)
        usage.count("network_calls", requests)
        return list(rows)

    def suggestions(self, text: str) -> dict[str, str]:
        return dict(_call_gate(self._gate.suggestions, text))

    def body(self, id: str) -> bytes:
        return bytes(_call_gate(self._gate.body, id))


class _GatedBudget(Budget):
    """Reserves and settles costs through the gate. Only rejected replies are stored locally."""

    def __init__(self, gate: Any, task: str, path: Path) -> None:
        super().__init__(None, path)
        self._gate, self._task = gate, task

    def reserve(self, usd: float, model: str) -> str:
        reserve = self._gate.reserve.options(concurrency_group="reserve")
        return str(_call_gate(reserve, self._task, usd, model, usage.current().label))

    def settle(self, call: str, usd: float) -> None:
        _call_gate(self._gate.settle.options(concurrency_group="settle"), self._task, call, usd)
