"""One topic on a Ray worker: a bundle comes in, and a fuller one goes back."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trec_rag.core.cache import Cache, cache_root
from trec_rag.core.config_file import load_config
from trec_rag.core.errors import Halt, InputError, TrecRagError
from trec_rag.core.records import Topic
from trec_rag.core.store import Store
from trec_rag.core.temporary import temporary_folder
from trec_rag.distributed.archive import ARCHIVE, MARKER
from trec_rag.distributed.bundle import pack
from trec_rag.distributed.merge import merge_topic
from trec_rag.distributed.plan import Plan, scores
from trec_rag.distributed.ray_gate import GatedBudget, GatedCorpus
from trec_rag.distributed.shelf import Shelf
from trec_rag.distributed.worker import check_code, pin_planned_scorer
from trec_rag.llm.budget import LEDGER_FILE
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import stages_for

# A bundle's two files, by name.
Parcel = dict[str, bytes]


def wrap(command: str, run: TopicRun, services: Services) -> Parcel:
    with temporary_folder() as scratch:
        folder = Path(pack(command, run, services, Shelf(scratch))[0])
        return {name: (folder / name).read_bytes() for name in (ARCHIVE, MARKER)}


def unwrap(parcel: Parcel, topic: Topic, services: Services) -> None:
    with temporary_folder() as scratch:
        for name in (ARCHIVE, MARKER):
            (scratch / name).write_bytes(parcel[name])
        with Shelf(scratch).opened("") as bundle:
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

    def _open(self, kind: str) -> Store:
        return Store(self.folder / f"{kind}.sqlite3")

    def move_to(self, folder: Path) -> None:
        self.close()
        self.folder, self._stores = folder, {}


# Ray keeps a worker's process between tasks, and this keeps its models loaded, by plan.
_loaded: dict[str, Services] = {}


def run_topic(
    plan: Plan, topic: Topic, seed: Parcel, gate: Any, task: str, keys: dict[str, str]
) -> Returned:
    check_code(plan)
    os.environ.update(keys)
    with temporary_folder() as scratch:
        services = _services(plan, scratch)
        services.backend = GatedCorpus(gate, plan.corpus)
        services.budget = GatedBudget(gate, task, scratch / LEDGER_FILE)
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


def _services(plan: Plan, folder: Path) -> Services:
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
