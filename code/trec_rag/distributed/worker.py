"""A worker computes some of a run plan's topics in its own folder, and sends each as a bundle."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trec_rag.core import usage
from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, TrecRagError, listing, needs_extra
from trec_rag.core.formats.topics import choose
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.hashing import key_of
from trec_rag.corpus.cached import Backend
from trec_rag.distributed.bundles.archive import BundleRefused
from trec_rag.distributed.bundles.bundle import pack
from trec_rag.distributed.bundles.merge import merge_topic
from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.distributed.plan import RunPlan
from trec_rag.experiment.folder import ExperimentFolder
from trec_rag.runner.executor import Executor, LocalExecutor, Supervisor
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import TopicRun
from trec_rag.workflows.outcome import TopicOutcome, summarize
from trec_rag.workflows.services import Services, open_backend
from trec_rag.workflows.stages import pipeline_for

# The config keys that a worker may override. The corpus may move, but its content is checked.
_OVERRIDABLE = (
    "execution.topic_workers",
    "execution.backend",
    "execution.ray_address",
    "execution.gpus_per_worker",
    "passage.device",
    "retrieval.corpus",
    "retrieval.run",
)


@dataclass(frozen=True)
class Assignment:
    topics: Sequence[str] = ()
    # (K, N): the Kth of N shards, counted from 1.
    shard: tuple[int, int] | None = None
    # How many workers share the search rate limit. With a shard, N is used instead.
    workers: int = 1
    to: str | None = None
    work_dir: Path | None = None
    cache_dir: Path | None = None
    # Holds corpus/NAME and run/NAME, for a local corpus that is not where the config has it.
    inputs: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)


class WorkerReceipt(Record):
    version: Literal[1] = 1
    plan: str
    topics: dict[str, TopicOutcome]
    bundles: dict[str, str]
    totals: dict[str, int | float]
    spent_usd: float
    notes: tuple[str, ...]

    @property
    def finished(self) -> bool:
        return all(topic.status == "done" for topic in self.topics.values())


def work(plan: RunPlan, assignment: Assignment, show_progress: bool = False) -> WorkerReceipt:
    plan.check_code()
    topics = _assigned(plan, assignment)
    config, default_url = _config(plan, assignment, topics)
    folder, progress = ExperimentFolder.of(config), Progress(show_progress)
    store = BundleStore(assignment.to or default_url)
    runs = [TopicRun(t, t, folder.root, plan.attempts.get(t.id, {})) for t in topics]
    bundles: dict[str, str] = {}

    def send(run: TopicRun) -> None:
        """Unfinished topics are sent too, so that their paid chat replies are not lost."""
        bundles[run.topic.id] = pack(plan.command, run, services, store)[0]

    def try_sending(run: TopicRun) -> None:
        with suppress(TrecRagError):
            send(run)

    root = assignment.cache_dir or cache_root(config.execution.cache_dir)
    with closing(Cache(root.absolute())) as cache, usage.counting():
        backend, pin = _backend(plan, config, cache, assignment), plan.worker_pin(config, cache)
        services = Services(config, False, folder.root, cache=cache, backend=backend, pin=pin)
        pipeline = pipeline_for(plan.command, services)
        services.check_chats(pipeline.stages)
        store.check_writable()
        with folder.locked():
            if pin:
                services.record_pin(pin)
            services.prepare_corpus(progress)
            _resume(store, services, topics)
            with _executor(plan, services) as executor:
                executor.run(runs, pipeline, Supervisor(progress, try_sending))
            # A rented host's disk is lost when it stops, so failed uploads are tried once more.
            for run in (run for run in runs if run.topic.id not in bundles):
                try:
                    send(run)
                except TrecRagError as error:
                    reasons = f"{run.failure or ''} Its bundle was not sent: {error}"
                    run.fail(TrecRagError(reasons.strip()))
        outcome = summarize(runs, services)
    return WorkerReceipt(
        plan=plan.sha256,
        topics=outcome.topics,
        bundles=bundles,
        totals=outcome.totals,
        spent_usd=outcome.spent_usd,
        notes=outcome.notes,
    )


def _assigned(plan: RunPlan, assignment: Assignment) -> list[Topic]:
    if bool(assignment.topics) == bool(assignment.shard):
        raise InputError("Give either --topic ID or --shard K/N.")
    ids = assignment.topics
    if assignment.shard:
        number, count = assignment.shard
        ids = plan.to_do[number - 1 :: count]
    return choose(plan.topics, ids, "The plan")


def _config(plan: RunPlan, assignment: Assignment, topics: list[Topic]) -> tuple[Config, Path]:
    """The plan's config for this machine, and where its bundles go by default."""
    if frozen := [key for key in assignment.overrides if key not in _OVERRIDABLE]:
        raise InputError(
            f"The plan fixes {frozen[0]}. A worker may set {listing(_OVERRIDABLE, 9)}."
        )
    planned = load_config(plan.config)
    home, retrieval = planned.output_dir, planned.retrieval
    paths: dict[str, object] = {}
    if inputs := assignment.inputs:
        names = plan.sources or [path.name for path in retrieval.sources]
        paths["retrieval.corpus"] = [inputs / "corpus" / name for name in names]
        if retrieval.run:
            paths["retrieval.run"] = inputs / "run" / retrieval.run.name
    name = key_of([topic.id for topic in topics])[:12]
    cap = None if plan.most_usd is None else sum(plan.most_usd[topic.id] for topic in topics)
    own = {
        "experiment.output_dir": assignment.work_dir or home / "workers" / name,
        "execution.max_cost_usd": cap,
    }
    return load_config(plan.config, {**paths, **assignment.overrides, **own}), home / "bundles"


def _backend(plan: RunPlan, config: Config, cache: Cache, assignment: Assignment) -> Backend:
    workers = assignment.shard[1] if assignment.shard else assignment.workers
    backend = open_backend(config, cache, least_interval=plan.seconds_per_search * workers)
    if backend.identity != plan.corpus:
        retrieval = config.retrieval
        named = "INDEX_URL" if retrieval.index else listing(map(str, retrieval.sources))
        raise InputError(f"{named} is not the corpus that was planned. Use the same one.")
    return backend


def _resume(store: BundleStore, services: Services, topics: list[Topic]) -> None:
    """Merge earlier workers' bundles for these topics, so that no chat call is paid for twice."""
    for name in (name for topic in topics for name in store.names(topic.id)):
        try:
            with store.opened(name) as bundle:
                merge_topic(bundle, services, topics)
        except BundleRefused as refusal:
            usage.note(str(refusal))


@contextmanager
def _executor(plan: RunPlan, services: Services) -> Iterator[Executor]:
    if services.config.execution.backend == "local":
        yield LocalExecutor()
        return
    with needs_extra("ray"):
        from trec_rag.distributed.ray.driver import RayExecutor, connected

    with connected(services.config.execution):
        yield RayExecutor(plan, services)
