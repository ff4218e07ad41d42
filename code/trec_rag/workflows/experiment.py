"""A command on a config: check the inputs, run the topics, publish."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trec_rag.core import tracing
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.formats.topics import choose, read_subset, read_topics
from trec_rag.core.protocols import Corpus, Scorer
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage import files
from trec_rag.core.storage.hashing import key_of
from trec_rag.evaluation.result import Evaluation, drop_stale, keep
from trec_rag.experiment.publish import (
    RECEIPT_FILE,
    RETRIEVAL_MANIFEST,
    publish,
    read_manifest,
    refuse_changed_settings,
)
from trec_rag.handoff.stage import FILE_NAME as HANDOFF_FILE
from trec_rag.handoff.stage import HandoffFile, read_handoff_file
from trec_rag.rag.shape import ANSWERS_FILE
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.executor import run_topics
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.submission.files import RUN_FILE
from trec_rag.traces.recording import record
from trec_rag.workflows.outcome import Outcome, estimate, summarize
from trec_rag.workflows.publications import planned_settings, publications, stale_answers
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import UPSTREAM, stages_for, starts_from_handoff


@dataclass(frozen=True)
class Options:
    topics: Sequence[str] = ()
    topic_subset: Path | None = None
    retry: Sequence[str] = ()
    offline_cache_only: bool = False
    cached_upstream_rescore: bool = False
    dry_run: bool = False
    overwrite: bool = False
    allow_partial: bool = False
    progress: bool = False


def chosen_runs(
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
    file = read_handoff_file(source) if source else HandoffFile()
    if config.topics.path:
        everything = read_topics(config.topics.path)
    elif source:
        everything = [handoff.topic for handoff in file.handoffs.values()]
    else:
        raise InputError("The config names no topics. Add 'topics: {path: topics.tsv}'.")
    topics = choose(everything, ids, config.topics.path or source) if ids else everything
    choose(topics, options.retry, "--retry: the selection")
    target = subset if len(topics) < len(everything) else folder
    if not from_handoff:
        return [TopicRun(topic, topic, folder) for topic in topics], target
    if not source:
        source = _own_handoff([target, folder])
        file = read_handoff_file(source)
    runs = []
    for topic in topics:
        handoff = _handed_off(topic, file, source)
        runs.append(TopicRun(topic, handoff, folder, digests={Handoff: file.digests[topic.id]}))
    return runs, target


def _own_handoff(folders: list[Path]) -> Path:
    """The one that was sealed last."""
    seals = [folder / RETRIEVAL_MANIFEST for folder in folders]
    if sealed := [seal for seal in seals if read_manifest(seal)]:
        return max(sealed, key=lambda seal: seal.stat().st_mtime_ns).with_name(HANDOFF_FILE)
    raise InputError(
        f"{folders[0]} holds no sealed handoff. Run `trec-rag retrieve` on this config first, "
        "or set inputs.handoff_manifest."
    )


def _handed_off(topic: Topic, file: HandoffFile, source: Path) -> Handoff:
    found = file.handoffs.get(topic.id)
    if not found or found.topic != topic:
        problem = "another narrative for" if found else "nothing for"
        raise InputError(
            f"{source} has {problem} topic '{topic.id}'. Retrieve for these topics first."
        )
    return found


def labelled_topics(config: Config) -> dict[str, set[str]]:
    """By kind of evaluation. Reading the labels before any work finds their faults early."""
    labels, topics = config.evaluation, {}
    if labels.qrels:
        from trec_rag.evaluation.formats.qrels import read_qrels
        from trec_rag.evaluation.retrieval.measures import parse_metric

        for metric in labels.metrics:
            parse_metric(metric)
        topics["run"] = set(read_qrels(labels.qrels).grades)
    if labels.nuggets:
        from trec_rag.evaluation.formats.nuggets import read_nuggets

        topics["nuggets"] = {id for id, own in read_nuggets(labels.nuggets).items() if own}
    return topics


def score_published(
    config: Config, published: Collection[Path], topics: dict[str, set[str]], offline: bool
) -> dict[str, Evaluation]:
    """Each kind for which `topics` has any that are labelled. A chat judge is not called."""
    labels = config.evaluation
    results: dict[str, Evaluation] = {}
    # The first ordering's run lies least deep.
    files = {path.name: path for path in sorted(published, key=lambda path: -len(path.parts))}
    for folder in {files[name].parent for name in (RUN_FILE, ANSWERS_FILE) if name in files}:
        drop_stale(folder)
    if topics.get("run") and RUN_FILE in files:
        from trec_rag.evaluation.ranking import evaluate_run

        results["run"] = evaluate_run(
            files[RUN_FILE],
            labels.qrels,
            metrics=labels.metrics,
            relevance_threshold=labels.relevance_threshold,
            nugget_qrels=labels.nugget_qrels,
            nuggets=labels.nuggets if labels.nugget_qrels else None,
        )
    if topics.get("nuggets") and labels.nuggets and ANSWERS_FILE in files:
        from trec_rag.evaluation.judging.judge import Judge
        from trec_rag.evaluation.nuggets import evaluate_nuggets

        judge, path = Judge(config=config, offline_cache_only=offline), files[ANSWERS_FILE]
        results["nuggets"] = evaluate_nuggets(path, labels.nuggets, judge=judge)
    for result in results.values():
        keep(result, replace_other_judge=False)
    return results


def run_experiment(command: str, config: Config, options: Options) -> Outcome:
    experiment = Experiment(command, config, options)
    with closing(experiment.services.cache):
        return experiment.dry_run() if options.dry_run else experiment.run()


class Experiment:
    """Making one checks its inputs, and does no work."""

    def __init__(
        self, command: str, config: Config, options: Options, services: Services | None = None
    ) -> None:
        self.command, self.config, self.options = command, config, options
        self.folder = config.output_dir
        handed_off = starts_from_handoff(command, config)
        self.runs, self.target = chosen_runs(config, options, handed_off)
        self._labelled = labelled_topics(config)
        self.services = services or Services(
            config, options.offline_cache_only, self.folder, options.dry_run
        )
        stages = stages_for("rag" if handed_off else command, config)
        cache_only = UPSTREAM * options.cached_upstream_rescore
        self.pipeline = Pipeline(
            stages, config, self.services, cache_only, self.services.cache.offline
        )
        if self._uses(Corpus):
            for source in config.retrieval.sources:
                _keep_apart(source, self.folder)

    def run(self) -> Outcome:
        progress = Progress(self.options.progress)
        self.services.check_chats(self.pipeline.stages)
        notes = self.services.prepare_corpus(progress) if self._uses(Corpus) else []
        self._refuse_changes()
        with locked(self.folder):
            attempts = self._attempts()
            attempts.save(self.folder)
            outcome = self._compute(progress, notes)
            published = self._publish(any(id in attempts.under_way for id in outcome.topics))
            if not outcome.unfinished:
                attempts.ended(outcome.topics).save(self.folder)
            return self._reviewed(outcome, published) if published else outcome

    def dry_run(self) -> Outcome:
        self._attempts()
        for run in self.runs:
            run.to_do = [stage.name for stage in self.pipeline.stages]
        # A scorer that was never resolved has no results yet, and resolving it needs the network.
        with suppress(CacheMiss):
            self._refuse_changes()
            for run in self.runs:
                run.advance(self.pipeline, compute=False)
        most = estimate(self.runs, self.pipeline.stages, self.services)
        outcome = summarize(self.folder, self.runs)
        return outcome.model_copy(update={"estimate": most, "spent_usd": most.spent_usd})

    def _compute(self, progress: Progress, notes: list[str]) -> Outcome:
        config, services = self.config, self.services
        if self._uses(Scorer) and not services.cache.offline:
            services.record_pin()
        with (
            record(config.telemetry, self.folder, services.cache.offline) as trace,
            tracing.span(
                f"trec-rag {self.command}", "CHAIN", {"session.id": config.run_id}
            ) as span,
        ):
            self._run_topics(progress)
            if failures := [run.failure for run in self.runs if run.failure]:
                span.fail("Unfinished", failures[0])
        if self._uses(Scorer) and not all(run.failure for run in self.runs):
            # Offline, the precision was a guess until the cache bore it out.
            services.record_pin()
        outcome = summarize(self.folder, self.runs, notes=notes + (trace.notes if trace else []))
        outcome = outcome.model_copy(update={"spent_usd": services.budget.spent, "trace": trace})
        files.write_atomically(self.folder / RECEIPT_FILE, outcome.receipt())
        return outcome

    def _run_topics(self, progress: Progress) -> None:
        """Leave each run with its results or its failure."""
        run_topics(self.runs, self.pipeline, progress)

    def _publish(self, retried: bool) -> list[Path]:
        done = [run for run in self.runs if not run.failure]
        if len(done) < len(self.runs):
            if not (done and self.options.allow_partial):
                return []
            name = f"partial-{key_of([run.topic.id for run in done])[:8]}"
            self.target = self.folder / "subsets" / name
        written = publications(self.pipeline, done)
        return publish(self.target, written, self.options.overwrite or retried) if written else []

    def _reviewed(self, outcome: Outcome, published: list[Path]) -> Outcome:
        """With the scores of what was published, and its report."""
        from trec_rag.reports.experiment import report_after_run

        done = outcome.topics.keys() - outcome.unfinished.keys()
        judged = {kind: ids & done for kind, ids in self._labelled.items()}
        scores = score_published(self.config, published, judged, self.options.offline_cache_only)
        report, notes = report_after_run(
            self.target, self.folder, self.config.inputs.handoff_manifest
        )
        notes += [
            f"The {kind} evaluation's labels hold none of these topics."
            for kind, ids in judged.items()
            if not ids
        ]
        notes = [*outcome.notes, *notes, *stale_answers(self.target)]
        ended = {"files": tuple(published), "evaluations": scores, "report": report}
        return outcome.model_copy(update={**ended, "notes": tuple(notes)})

    def _uses(self, service: type) -> bool:
        return any(service in stage.uses for stage in self.pipeline.stages)

    def _attempts(self) -> Attempts:
        chatting = [stage.name for stage in self.pipeline.stages if stage.chats]
        attempts = Attempts.read(self.folder).begun(self.options.retry, chatting)
        for run in self.runs:
            run.attempts = attempts.topics.get(run.topic.id, {})
        return attempts

    def _refuse_changes(self) -> None:
        if not self.options.overwrite:
            for name, settings in planned_settings(self.pipeline, self.runs).items():
                refuse_changed_settings(self.target / name, settings)


def _keep_apart(corpus: Path, output: Path) -> None:
    corpus, output = corpus.resolve(), output.resolve()
    if corpus == output or (output.is_relative_to(corpus) and files.holds_other_files(output)):
        raise InputError(
            f"experiment.output_dir: {output} is part of the corpus. Choose a new folder."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    files.make_own_folder(folder)
    try:
        with FileLock(folder / ".lock", timeout=0):
            for parent in [folder, *folder.glob("subsets/*")]:
                files.remove_scratch_folders(parent)
            yield
    except Timeout:
        raise InputError(f"Another process is working on {folder}. Wait for it to end.") from None
