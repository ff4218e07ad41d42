"""A worker: some topics of a plan, in its own folder and cache, each ending as a bundle."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, TrecRagError, listing, needs_extra
from trec_rag.core.formats.topics import choose
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.distributed.bundles.archive import BundleRefused
from trec_rag.distributed.bundles.bundle import pack
from trec_rag.distributed.bundles.merge import merge_topic
from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.distributed.cloud.payload import code_version
from trec_rag.distributed.plan import RunPlan, scores
from trec_rag.models import hub
from trec_rag.models.engines import devices
from trec_rag.models.scorer import Pin
from trec_rag.runner.executor import run_topics
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.experiment import locked
from trec_rag.workflows.outcome import TopicOutcome, summarize
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import stages_for

# What may differ between machines. The corpus's content is checked.
_OWN_KEYS = (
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
    # Which of how many, from 1.
    shard: tuple[int, int] | None = None
    # How many workers share the search rate, where no shard says so.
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
    check_code(plan)
    topics = _assigned(plan, assignment)
    config, default_shelf = _config(plan, assignment, topics)
    folder, progress = config.output_dir, Progress(show_progress)
    shelf = BundleStore(assignment.to or default_shelf)
    cache = Cache(assignment.cache_dir.absolute()) if assignment.cache_dir else None
    services = Services(config, offline=False, experiment=folder, cache=cache)
    pipeline = Pipeline(stages_for(plan.command, config), config, services)
    runs, bundles = [plan.run_of(topic, folder) for topic in topics], {}

    def send(run: TopicRun) -> None:
        """An unfinished topic goes too, with what was paid for."""
        bundles[run.topic.id] = pack(plan.command, run, services, shelf)[0]

    def try_sending(run: TopicRun) -> None:
        with suppress(TrecRagError):
            send(run)

    with closing(services.cache):
        _open_corpus(plan, services, assignment)
        services.check_chats(pipeline.stages)
        shelf.check_writable()
        with locked(folder):
            if scores(plan.command, config):
                pin_planned_scorer(plan, services)
                services.record_pin()
            notes = services.prepare_corpus(progress) + _resume(shelf, services, topics)
            if config.execution.backend == "ray":
                with needs_extra("ray"):
                    from trec_rag.distributed.ray.driver import connected, run_on_ray
                with connected(config.execution):
                    run_on_ray(plan, runs, pipeline, services, progress, try_sending)
            else:
                run_topics(runs, pipeline, progress, try_sending)
            # A rented host's disk ends with it, so a store that was down gets another chance.
            for run in (run for run in runs if run.topic.id not in bundles):
                try:
                    send(run)
                except TrecRagError as error:
                    run.failure = f"{run.failure} Its bundle was not sent: {error}".strip()
    outcome = summarize(folder, runs)
    return WorkerReceipt(
        plan=plan.sha256,
        topics=outcome.topics,
        bundles=bundles,
        totals=outcome.totals,
        spent_usd=services.budget.spent,
        notes=tuple(notes),
    )


def check_code(plan: RunPlan) -> None:
    if plan.code != code_version():
        raise InputError(
            f"The plan is for the code {plan.code}, and this worker has {code_version()}. "
            "Install the same trec-rag on both machines."
        )


def pin_planned_scorer(plan: RunPlan, services: Services) -> None:
    settings, model = services.config.passage, plan.model
    if not model or model.is_folder:
        if model and not Path(model.name).is_dir():
            raise InputError(f"The plan's scorer is the folder {model.name}. Copy it here.")
        model = hub.resolve(settings.model, settings.revision, services.cache)
    if plan.model not in (None, model):
        raise InputError(f"{model.name} is not the scorer that was planned. Copy it again.")
    devices.scorer_device(settings.device, plan.precision)
    services.pin = Pin(model=model, precision=plan.precision)


def _assigned(plan: RunPlan, assignment: Assignment) -> list[Topic]:
    if bool(assignment.topics) == bool(assignment.shard):
        raise InputError("Give either --topic ID or --shard K/N.")
    ids = assignment.topics
    if assignment.shard:
        number, count = assignment.shard
        ids = plan.to_do[number - 1 :: count]
    return choose(plan.topics, ids, "The plan")


def _config(plan: RunPlan, assignment: Assignment, topics: list[Topic]) -> tuple[Config, Path]:
    if frozen := [key for key in assignment.overrides if key not in _OWN_KEYS]:
        raise InputError(f"The plan fixes {frozen[0]}. A worker may set {listing(_OWN_KEYS, 9)}.")
    planned = load_config(plan.config)
    home, retrieval = planned.output_dir, planned.retrieval
    moved: dict[str, object] = {}
    if inputs := assignment.inputs:
        names = plan.sources or [path.name for path in retrieval.sources]
        moved["retrieval.corpus"] = [inputs / "corpus" / name for name in names]
        if retrieval.run:
            moved["retrieval.run"] = inputs / "run" / retrieval.run.name
    name = key_of([topic.id for topic in topics])[:12]
    cap = None if plan.most_usd is None else sum(plan.most_usd[topic.id] for topic in topics)
    own = {
        "experiment.output_dir": assignment.work_dir or home / "workers" / name,
        "execution.max_cost_usd": cap,
    }
    return load_config(plan.config, {**moved, **assignment.overrides, **own}), home / "bundles"


def _open_corpus(plan: RunPlan, services: Services, assignment: Assignment) -> None:
    retrieval = services.config.retrieval
    if retrieval.index and not retrieval.corpus:
        from trec_rag.corpus.pyserini.client import HostedIndex

        workers = assignment.shard[1] if assignment.shard else assignment.workers
        interval = plan.seconds_per_search * workers
        services.backend = HostedIndex(
            retrieval.index, retrieval.corpus_epoch, services.cache, interval
        )
    if services.backend.identity != plan.corpus:
        named = "INDEX_URL" if retrieval.index else listing(map(str, retrieval.sources))
        raise InputError(f"{named} is not the corpus that was planned. Use the same one.")


def _resume(shelf: BundleStore, services: Services, topics: list[Topic]) -> list[str]:
    """Go on from what an earlier worker left on the shelf, so that nothing is bought twice."""
    notes = []
    for name in (name for topic in topics for name in shelf.names(topic.id)):
        try:
            with shelf.opened(name) as bundle:
                merge_topic(bundle, services, topics)
        except BundleRefused as refusal:
            notes.append(str(refusal))
    return notes
