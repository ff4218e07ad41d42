"""A command on a config: check the inputs, run the topics, publish."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trec_rag.core import files
from trec_rag.core.config import Config
from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.hashing import key_of
from trec_rag.core.publish import publish, read_manifest, refuse_changed_settings
from trec_rag.core.records import Topic
from trec_rag.core.services import Corpus, Scorer
from trec_rag.core.topics import choose, read_subset, read_topics
from trec_rag.handoff.file import FILE_NAME as HANDOFF_FILE
from trec_rag.handoff.file import read_handoff
from trec_rag.runner.pool import run_topics
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.outcome import Outcome, summarize
from trec_rag.workflows.publications import (
    RETRIEVAL_MANIFEST,
    planned_settings,
    publications,
    stale_answers,
)
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import ANSWER, COMMANDS

RECEIPT_FILE = "cache-operation-manifest.json"


@dataclass(frozen=True)
class Options:
    topics: Sequence[str] = ()
    topic_subset: Path | None = None
    offline_cache_only: bool = False
    dry_run: bool = False
    overwrite: bool = False
    allow_partial: bool = False
    progress: bool = False


def run_experiment(command: str, config: Config, options: Options) -> Outcome:
    folder = config.output_dir
    stages = [ANSWER] if command == "run" and config.inputs.handoff_manifest else COMMANDS[command]
    runs, target = _chosen_runs(config, options, from_handoff=stages == [ANSWER])
    services = Services(config, options.offline_cache_only or options.dry_run, folder)
    pipeline = Pipeline(stages, config, services)
    uses = {kind for stage in stages for kind in stage.uses}
    with closing(services.cache):
        if Corpus in uses and config.retrieval.corpus:
            _keep_apart(config.retrieval.corpus, folder)
        if options.dry_run:
            return _dry_run(runs, pipeline, target, options.overwrite)
        progress = Progress(options.progress)
        notes = services.prepare_corpus(progress) if Corpus in uses else []
        if not options.overwrite:
            _refuse_changes(runs, pipeline, target)
        with _locked(folder):
            if Scorer in uses and not options.offline_cache_only:
                services.record_pin()
            run_topics(runs, pipeline, progress)
            receipt = summarize(folder, runs, notes=notes).model_dump_json(
                exclude={"output_dir", "files"}, indent=1
            )
            files.write_atomically(folder / RECEIPT_FILE, receipt)
            done = [run for run in runs if not run.failure]
            if Scorer in uses and done:
                # Offline, the precision was a guess until the cache bore it out.
                services.record_pin()
            if len(done) < len(runs):
                if not (done and options.allow_partial):
                    return summarize(folder, runs, notes=notes)
                target = (
                    folder / "subsets" / f"partial-{key_of([run.topic.id for run in done])[:8]}"
                )
            written = publications(pipeline, done)
            published = publish(target, written, options.overwrite) if written else []
        return summarize(folder, runs, published, notes + stale_answers(target))


def _chosen_runs(
    config: Config, options: Options, from_handoff: bool
) -> tuple[list[TopicRun], Path]:
    """The topics to compute, and the folder that their files belong in."""
    folder = config.output_dir
    if options.topics and options.topic_subset:
        raise InputError("Give --topic or --topic-subset, not both.")
    ids = read_subset(options.topic_subset) if options.topic_subset else list(options.topics)
    name = options.topic_subset.stem if options.topic_subset else "_".join(sorted(set(ids)))
    subset = folder / "subsets" / files.safe_name(name)
    source = config.inputs.handoff_manifest if from_handoff else None
    handoffs = {each.topic.id: each for each in read_handoff(source)} if source else {}
    if config.topics.path:
        everything = read_topics(config.topics.path)
    elif source:
        everything = [handoff.topic for handoff in handoffs.values()]
    else:
        raise InputError("The config names no topics. Add 'topics: {path: topics.tsv}'.")
    topics = choose(everything, ids, config.topics.path or source) if ids else everything
    target = subset if len(topics) < len(everything) else folder
    if not from_handoff:
        return [TopicRun(topic, topic, folder) for topic in topics], target
    if not source:
        source = _own_handoff([target, folder])
        handoffs = {each.topic.id: each for each in read_handoff(source)}
    for topic in topics:
        _check_handed_off(topic, handoffs[topic.id].topic if topic.id in handoffs else None, source)
    return [TopicRun(topic, handoffs[topic.id], folder) for topic in topics], target


def _keep_apart(corpus: Path, output: Path) -> None:
    corpus, output = corpus.resolve(), output.resolve()
    if corpus == output or (output.is_relative_to(corpus) and files.holds_other_files(output)):
        raise InputError(
            f"experiment.output_dir: {output} is part of the corpus. Choose a new folder."
        )


def _own_handoff(folders: list[Path]) -> Path:
    """The one that was sealed last."""
    seals = [folder / RETRIEVAL_MANIFEST for folder in folders]
    if sealed := [seal for seal in seals if read_manifest(seal)]:
        return max(sealed, key=lambda seal: seal.stat().st_mtime_ns).with_name(HANDOFF_FILE)
    raise InputError(
        f"{folders[0]} holds no sealed handoff. Run `trec-rag retrieve` on this config first, "
        "or set inputs.handoff_manifest."
    )


def _check_handed_off(topic: Topic, found: Topic | None, source: Path) -> None:
    if found != topic:
        problem = "another narrative for" if found else "nothing for"
        raise InputError(
            f"{source} has {problem} topic '{topic.id}'. Retrieve for these topics first."
        )


def _refuse_changes(runs: list[TopicRun], pipeline: Pipeline, target: Path) -> None:
    for name, settings in planned_settings(pipeline, [run.topic for run in runs]).items():
        refuse_changed_settings(target / name, settings)


def _dry_run(runs: list[TopicRun], pipeline: Pipeline, target: Path, overwrite: bool) -> Outcome:
    for run in runs:
        run.to_do = [stage.name for stage in pipeline.stages]
    # A scorer that was never resolved has no results yet, and resolving it needs the network.
    with suppress(CacheMiss):
        if not overwrite:
            _refuse_changes(runs, pipeline, target)
        for run in runs:
            run.advance(pipeline, compute=False)
    return summarize(pipeline.config.output_dir, runs)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    files.make_own_folder(folder)
    try:
        with FileLock(folder / ".lock", timeout=0):
            for parent in [folder, *folder.glob("subsets/*")]:
                files.remove_scratch_folders(parent)
            yield
    except Timeout:
        raise InputError(f"Another process is working on {folder}. Wait for it to end.") from None
