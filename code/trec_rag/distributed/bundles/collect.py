"""Packing an experiment's bundles, merging them, and publishing once all have arrived."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, InputError, listing
from trec_rag.core.records.retrieval import Topic
from trec_rag.distributed.bundles.archive import BundleRefused
from trec_rag.distributed.bundles.bundle import Contents, pack
from trec_rag.distributed.bundles.merge import Merged, merge_topic
from trec_rag.distributed.bundles.store import BundleStore, each_bundle
from trec_rag.runner.executor import CollectedExecutor
from trec_rag.runner.progress import Progress
from trec_rag.workflows.experiment import Options, chosen_runs, open_experiment
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.services import Services


def pack_topics(
    command: str, config: Config, options: Options, url: str, unfinished: bool = False
) -> Iterator[tuple[str, Contents]]:
    """Pack the finished topics or, with `unfinished`, the unfinished ones that made chat calls."""
    with open_experiment(command, config, options, offline=True) as experiment:
        store, runs, pipeline = BundleStore(url), experiment.runs, experiment.pipeline
        experiment.begin_attempts()
        if unfinished:
            paid = {call.topic for call in experiment.services.spending().calls()}
            runs = [run for run in runs if run.topic.id in paid and not run.restore(pipeline)]
        elif left := [run.topic.id for run in runs if not run.restore(pipeline)]:
            raise InputError(
                f"`{command}` is not finished for {listing(left)}. Run it first, or choose "
                "with --topic, --command or --unfinished."
            )
        for run in runs:
            yield pack(command, run, experiment.services, store)


def merge_bundles(config: Config, urls: list[str]) -> Iterator[Merged]:
    with _open_for_merging(config) as (services, topics):
        for bundle in each_bundle(urls):
            yield merge_topic(bundle, services, topics)


def collect(command: str, config: Config, options: Options, url: str) -> tuple[Outcome, int]:
    """Merge the bundles, and publish if none is missing. Also return how many were refused."""
    store, refusals, outdated, near = BundleStore(url), [], [], 0
    progress = Progress(options.progress)
    with _open_for_merging(config) as (services, topics):
        names = store.names()
        with progress.task("Bundles", total=len(names)):
            for name in names:
                try:
                    with store.opened(name) as bundle:
                        merged = merge_topic(bundle, services, topics)
                    near += merged.near
                    if merged.outdated:
                        outdated.append(f"{merged}.")
                except BundleRefused as refusal:
                    refusals.append(str(refusal))
                progress.advance(name)
    try:
        with open_experiment(command, config, options, offline=True) as experiment:
            outcome = experiment.run(CollectedExecutor())
    except CacheMiss as miss:
        if names:
            raise InputError(" ".join(refusals + outdated) or str(miss)) from None
        raise CacheMiss(f"No bundle has arrived in {url} yet.") from None
    notes = refusals + outdated
    if near:
        notes.append(f"{near:,} scores differ a little; the existing ones stay.")
    return outcome.model_copy(update={"notes": (*notes, *outcome.notes)}), len(refusals)


@contextmanager
def _open_for_merging(config: Config) -> Iterator[tuple[Services, set[Topic]]]:
    runs, folder = chosen_runs(config, Options(), from_handoff=False)
    with closing(Services(config, offline=False, folder=folder.root)) as services, folder.locked():
        yield services, {run.topic for run in runs}
