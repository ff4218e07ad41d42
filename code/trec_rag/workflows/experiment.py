"""A command on a config: check the inputs, run the topics, publish."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from trec_rag.core import files
from trec_rag.core.config import Config
from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.hashing import key_of
from trec_rag.core.publish import publish, refuse_changed_settings
from trec_rag.core.services import Corpus, Scorer
from trec_rag.runner.attempts import Attempts
from trec_rag.runner.pool import run_topics
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.estimate import estimate
from trec_rag.workflows.outcome import Outcome, summarize
from trec_rag.workflows.publications import (
    planned_settings,
    publications,
    stale_answers,
)
from trec_rag.workflows.scoring import labelled_topics, score_published
from trec_rag.workflows.selecting import Options, chosen_runs
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import UPSTREAM, stages_for

RECEIPT_FILE = "cache-operation-manifest.json"


def run_experiment(command: str, config: Config, options: Options) -> Outcome:
    folder = config.output_dir
    from_handoff = command == "rag" or (command == "run" and bool(config.inputs.handoff_manifest))
    runs, target = chosen_runs(config, options, from_handoff)
    labelled = labelled_topics(config)
    services = Services(config, options.offline_cache_only, folder, options.dry_run)
    pipeline = Pipeline(
        stages_for("rag" if from_handoff else command, config),
        config,
        services,
        UPSTREAM * options.cached_upstream_rescore,
    )
    searches = any(Corpus in stage.uses for stage in pipeline.stages)
    with closing(services.cache):
        if searches and config.retrieval.corpus:
            _keep_apart(config.retrieval.corpus, folder)
        if options.dry_run:
            return _dry_run(runs, pipeline, services, target, options)
        progress = Progress(options.progress)
        services.check_chats(pipeline.stages)
        notes = services.prepare_corpus(progress) if searches else []
        if not options.overwrite:
            _refuse_changes(runs, pipeline, target)
        with _locked(folder):
            attempts = _with_attempts(runs, pipeline, options)
            attempts.save(folder)
            _compute(runs, pipeline, services, progress)
            receipt = summarize(folder, runs, notes=notes).model_copy(
                update={"spent_usd": services.budget.spent}
            )
            unsealed = {"output_dir", "files", "estimate", "evaluations"}
            files.write_atomically(
                folder / RECEIPT_FILE, receipt.model_dump_json(exclude=unsealed, indent=1)
            )
            retried = any(run.topic.id in attempts.under_way for run in runs)
            published = _publish(
                runs, pipeline, target, replace(options, overwrite=options.overwrite or retried)
            )
            if not receipt.unfinished:
                attempts.ended(receipt.topics).save(folder)
            done = {run.topic.id for run in runs if not run.failure}
            judged = {kind: ids & done for kind, ids in labelled.items()}
            scores = score_published(config, published, judged, options.offline_cache_only)
        notes += [
            f"The {kind} evaluation's labels hold none of these topics."
            for kind, ids in judged.items()
            if published and not ids
        ]
        ended = {
            "files": tuple(published),
            "evaluations": scores,
            "notes": (*notes, *stale_answers(target)),
        }
        return receipt.model_copy(update=ended)


def _compute(
    runs: list[TopicRun], pipeline: Pipeline, services: Services, progress: Progress
) -> None:
    config = pipeline.config
    scores = any(Scorer in stage.uses for stage in pipeline.stages)
    if scores and not services.cache.offline:
        services.record_pin()
    # Topics that wait on a chat model leave the processor to others.
    chatting = [chat.concurrency for chat in config.chat_models.values()]
    workers = config.execution.topic_workers or max([1, *chatting])
    run_topics(runs, pipeline, progress, workers, ahead=bool(config.retrieval.index))
    if scores and not all(run.failure for run in runs):
        # Offline, the precision was a guess until the cache bore it out.
        services.record_pin()


def _publish(
    runs: list[TopicRun], pipeline: Pipeline, target: Path, options: Options
) -> list[Path]:
    done = [run for run in runs if not run.failure]
    if len(done) < len(runs):
        name = f"partial-{key_of([run.topic.id for run in done])[:8]}"
        target = pipeline.config.output_dir / "subsets" / name
        if not (done and options.allow_partial):
            return []
    written = publications(pipeline, done)
    return publish(target, written, options.overwrite) if written else []


def _with_attempts(runs: list[TopicRun], pipeline: Pipeline, options: Options) -> Attempts:
    chatting = [stage.name for stage in pipeline.stages if stage.chats]
    attempts = Attempts.read(pipeline.config.output_dir).begun(options.retry, chatting)
    for run in runs:
        run.attempts = attempts.topics.get(run.topic.id, {})
    return attempts


def _keep_apart(corpus: Path, output: Path) -> None:
    corpus, output = corpus.resolve(), output.resolve()
    if corpus == output or (output.is_relative_to(corpus) and files.holds_other_files(output)):
        raise InputError(
            f"experiment.output_dir: {output} is part of the corpus. Choose a new folder."
        )


def _refuse_changes(runs: list[TopicRun], pipeline: Pipeline, target: Path) -> None:
    for name, settings in planned_settings(pipeline, runs).items():
        refuse_changed_settings(target / name, settings)


def _dry_run(
    runs: list[TopicRun], pipeline: Pipeline, services: Services, target: Path, options: Options
) -> Outcome:
    _with_attempts(runs, pipeline, options)
    for run in runs:
        run.to_do = [stage.name for stage in pipeline.stages]
    # A scorer that was never resolved has no results yet, and resolving it needs the network.
    with suppress(CacheMiss):
        if not options.overwrite:
            _refuse_changes(runs, pipeline, target)
        for run in runs:
            run.advance(pipeline, compute=False)
    most = estimate(runs, pipeline.config, services)
    outcome = summarize(pipeline.config.output_dir, runs)
    return outcome.model_copy(update={"estimate": most, "spent_usd": most.spent_usd})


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
