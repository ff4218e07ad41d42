"""Bundles into and out of an experiment: pack, merge, and collect and publish."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, InputError, listing
from trec_rag.core.records.retrieval import Topic
from trec_rag.distributed.bundles.archive import BundleRefused
from trec_rag.distributed.bundles.bundle import Contents, pack
from trec_rag.distributed.bundles.merge import Merged, merge_topic
from trec_rag.distributed.bundles.store import BundleStore, each_bundle
from trec_rag.distributed.plan import is_done
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.progress import Progress
from trec_rag.workflows.experiment import Experiment, Options, chosen_runs, locked
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.services import Services


def pack_topics(
    command: str, config: Config, options: Options, url: str, unfinished: bool = False
) -> Iterator[tuple[str, Contents]]:
    """The finished topics, or else the unfinished ones whose chat calls workers must not redo."""
    experiment = Experiment(command, config, replace(options, offline_cache_only=True))
    pipeline, shelf = replace(experiment.pipeline, keeps_fallbacks=True), BundleStore(url)
    with closing(experiment.services.cache):
        attempts = Attempts.read(experiment.folder)
        for run in experiment.runs:
            run.attempts = attempts.topics.get(run.topic.id, {})
        runs, paid = experiment.runs, {call.topic for call in experiment.services.budget.calls()}
        if unfinished:
            runs = [run for run in runs if run.topic.id in paid and not is_done(run, pipeline)]
        elif left := [run.topic.id for run in runs if not is_done(run, pipeline)]:
            raise InputError(
                f"`{command}` is not finished for {listing(left)}. Run it first, or choose "
                "with --topic, --command or --unfinished."
            )
        for run in runs:
            yield pack(command, run, experiment.services, shelf)


def merge_bundles(config: Config, urls: list[str]) -> Iterator[Merged]:
    with _receiving(config) as (services, topics):
        for bundle in each_bundle(urls):
            yield merge_topic(bundle, services, topics)


def collect(command: str, config: Config, options: Options, url: str) -> tuple[Outcome, int]:
    """Merge what has arrived, and publish if that is all. Also gives how many were refused."""
    shelf, refusals, outdated, near = BundleStore(url), [], [], 0
    progress = Progress(options.progress)
    with _receiving(config) as (services, topics):
        names = shelf.names()
        with progress.task("Bundles", total=len(names)):
            for name in names:
                try:
                    with shelf.opened(name) as bundle:
                        merged = merge_topic(bundle, services, topics)
                    near += merged.near
                    if merged.outdated:
                        outdated.append(f"{merged}.")
                except BundleRefused as refusal:
                    refusals.append(str(refusal))
                progress.advance(name)
    reader = Services(config, offline=True, experiment=config.output_dir)
    with closing(reader.cache):
        try:
            outcome = _Collected(command, config, options, reader).run()
        except CacheMiss as miss:
            if names:
                raise InputError(" ".join(refusals + outdated) or str(miss)) from None
            raise CacheMiss(f"No bundle has arrived in {url} yet.") from None
    notes = refusals + outdated
    if near:
        notes.append(f"{near:,} scores differ a little; the existing ones stay.")
    return outcome.model_copy(update={"notes": (*notes, *outcome.notes)}), len(refusals)


class _Collected(Experiment):
    def _run_topics(self, progress: Progress) -> None:
        pipeline = replace(self.pipeline, keeps_fallbacks=True)
        for run in self.runs:
            if not is_done(run, pipeline):
                run.failure = "no finished bundle has been merged"


@contextmanager
def _receiving(config: Config) -> Iterator[tuple[Services, set[Topic]]]:
    topics = {run.topic for run in chosen_runs(config, Options(), from_handoff=False)[0]}
    services = Services(config, offline=False, experiment=config.output_dir)
    with closing(services.cache), locked(config.output_dir):
        yield services, topics
