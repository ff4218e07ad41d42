"""Running a command on a config: check the inputs, compute the topics, publish, and evaluate."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trec_rag.core import tracing, usage
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.formats.topics import choose, read_subset, read_topics
from trec_rag.core.protocols import Corpus, Scorer
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.files import holds_other_files, write_atomically
from trec_rag.evaluation.result import Evaluation, drop_stale, save
from trec_rag.experiment.folder import ANSWERS_FILE, RUN_FILE, ExperimentFolder
from trec_rag.experiment.publish import publish, refuse_changed_settings
from trec_rag.handoff.stage import HandoffFile, read_handoff_file
from trec_rag.models.scorer import Pin
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.executor import Executor, LocalExecutor, Supervisor
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.traces.recording import record
from trec_rag.workflows.outcome import Outcome, estimate, summarize
from trec_rag.workflows.publications import planned_settings, publications
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import UPSTREAM, pipeline_for, starts_from_handoff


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


def runs_on_ray(command: str, config: Config, options: Options) -> bool:
    """A dry run, or work from a local handoff or cache, stays local whatever the backend."""
    from_cache = options.dry_run or options.offline_cache_only or options.cached_upstream_rescore
    starts_here = from_cache or starts_from_handoff(command, config)
    return config.execution.backend == "ray" and not starts_here


def run_here(command: str, config: Config, options: Options) -> Outcome:
    with open_experiment(command, config, options, options.offline_cache_only) as experiment:
        if options.dry_run:
            return experiment.dry_run()
        outcome = experiment.run(LocalExecutor())
    if config.execution.backend == "ray":
        note = "This ran here, not on Ray: it starts from this machine's handoff or cache."
        return outcome.model_copy(update={"notes": (note, *outcome.notes)})
    return outcome


@contextmanager
def open_experiment(
    command: str, config: Config, options: Options, offline: bool
) -> Iterator["Experiment"]:
    """Check the inputs and open the services. Nothing is computed."""
    runs, folder = chosen_runs(config, options, starts_from_handoff(command, config))
    labelled = _labelled_topics(config)
    # A dry run computes nothing, but it may ask a chat server for its prices.
    cache = Cache(cache_root(config.execution.cache_dir), offline or options.dry_run)
    with closing(Services(config, offline, folder.root, cache=cache)) as services:
        experiment = Experiment(command, config, options, services, folder, runs, labelled)
        if experiment.pipeline.uses(Corpus):
            for source in config.retrieval.sources:
                _check_outside_corpus(source, folder.root)
        yield experiment


@dataclass(frozen=True)
class Experiment:
    command: str
    config: Config
    options: Options
    services: Services
    folder: ExperimentFolder
    runs: list[TopicRun]
    # By kind of evaluation ("run" or "nuggets"), the topics that have qrels or gold nuggets.
    labelled: dict[str, set[str]]

    @cached_property
    def pipeline(self) -> Pipeline:
        command = "rag" if starts_from_handoff(self.command, self.config) else self.command
        cache_only = UPSTREAM if self.options.cached_upstream_rescore else ()
        return pipeline_for(command, self.services, cache_only)

    def with_pin(self, pin: Pin) -> "Experiment":
        return replace(self, services=self.services.with_pin(pin))

    def run(self, executor: Executor) -> Outcome:
        progress = Progress(self.options.progress)
        with usage.counting():
            self.services.check_chats(self.pipeline.stages)
            if self.pipeline.uses(Corpus):
                self.services.prepare_corpus(progress)
            self._refuse_changes()
            with self.folder.locked():
                attempts = self.begin_attempts()
                attempts.save(self.folder.root)
                outcome = self._compute(executor, progress)
                retried = any(id in attempts.under_way for id in outcome.topics)
                target, files = self._publish(self.options.overwrite or retried)
                if not outcome.unfinished:
                    attempts.with_finished(outcome.topics).save(self.folder.root)
                return self._evaluate_and_report(outcome, target, files) if files else outcome

    def dry_run(self) -> Outcome:
        self.begin_attempts()
        for run in self.runs:
            run.to_do = [stage.name for stage in self.pipeline.stages]
        # A scorer that was never resolved has no results yet, and resolving it needs the network.
        with suppress(CacheMiss):
            self._refuse_changes()
            for run in self.runs:
                run.restore(self.pipeline, keep_fallbacks=False)
        upper_bound = estimate(self.runs, self.pipeline.stages, self.services)
        return summarize(self.runs, self.services).model_copy(update={"estimate": upper_bound})

    def begin_attempts(self) -> Attempts:
        """Set each topic's attempt counts, adding one for --retry. The caller saves them."""
        chat_stages = [stage.name for stage in self.pipeline.stages if stage.chats]
        attempts = Attempts.read(self.folder.root).with_started(self.options.retry, chat_stages)
        for run in self.runs:
            run.attempts = attempts.topics.get(run.topic.id, {})
        return attempts

    def _refuse_changes(self) -> None:
        if not self.options.overwrite:
            for name, settings in planned_settings(self.pipeline, self.runs).items():
                refuse_changed_settings(self.folder.path / name, settings)

    def _compute(self, executor: Executor, progress: Progress) -> Outcome:
        config, services = self.config, self.services
        if self.pipeline.uses(Scorer) and not services.cache.offline:
            services.record_pin(services.pin)
        with (
            record(config.telemetry, self.folder.root, services.cache.offline) as trace,
            tracing.span(
                f"trec-rag {self.command}", "CHAIN", {"session.id": config.run_id}
            ) as span,
        ):
            executor.run(self.runs, self.pipeline, Supervisor(progress))
            if failures := [run.failure for run in self.runs if run.failure]:
                span.fail("Unfinished", str(failures[0]))
        if self.pipeline.uses(Scorer) and len(failures) < len(self.runs):
            # Offline, the pinned precision was a guess until a topic found its scores in the cache.
            services.record_pin(services.pin)
        if trace:
            usage.note(*trace.notes)
        outcome = summarize(self.runs, services).model_copy(update={"trace": trace})
        write_atomically(self.folder.receipt_path, outcome.receipt())
        return outcome

    def _publish(self, overwrite: bool) -> tuple[ExperimentFolder, list[Path]]:
        target, done = self.folder, [run for run in self.runs if not run.failure]
        if len(done) < len(self.runs):
            if not (done and self.options.allow_partial):
                return target, []
            target = self.folder.partial([run.topic.id for run in done])
        written = publications(self.pipeline, done)
        return target, publish(target.path, written, overwrite) if written else []

    def _evaluate_and_report(
        self, outcome: Outcome, target: ExperimentFolder, files: list[Path]
    ) -> Outcome:
        """Evaluate the published files, write the report, and add both to the outcome."""
        from trec_rag.reports.experiment import refresh_report

        done = outcome.topics.keys() - outcome.unfinished.keys()
        judged = {kind: ids & done for kind, ids in self.labelled.items()}
        scores = _score_published(self.config, files, judged, self.options.offline_cache_only)
        report, notes = refresh_report(target)
        usage.note(*notes)
        for kind, ids in judged.items():
            if not ids:
                usage.note(f"The {kind} evaluation's labels hold none of these topics.")
        if target.has_stale_answers():
            usage.note(
                f"{target.path / ANSWERS_FILE} is from another handoff. "
                "`trec-rag rag --overwrite` renews it."
            )
        added = {"files": tuple(files), "evaluations": scores, "report": report}
        return outcome.model_copy(update={**added, "notes": tuple(usage.current().notes)})


def chosen_runs(
    config: Config, options: Options, from_handoff: bool
) -> tuple[list[TopicRun], ExperimentFolder]:
    """The topics to compute, and the folder that their files belong in."""
    if options.topics and options.topic_subset:
        raise InputError("Give --topic or --topic-subset, not both.")
    ids = read_subset(options.topic_subset) if options.topic_subset else list(options.topics)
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
    folder = ExperimentFolder.of(config)
    if len(topics) < len(everything):
        folder = folder.subset(ids, options.topic_subset)
    if not from_handoff:
        return [TopicRun(topic, topic, folder.root) for topic in topics], folder
    if not source:
        source = folder.newest_handoff()
        file = read_handoff_file(source)
    runs = []
    for topic in topics:
        handoff = file.handoffs.get(topic.id)
        if not handoff or handoff.topic != topic:
            problem = "another narrative for" if handoff else "nothing for"
            raise InputError(
                f"{source} has {problem} topic '{topic.id}'. Retrieve for these topics first."
            )
        runs.append(
            TopicRun(topic, handoff, folder.root, digests={Handoff: file.digests[topic.id]})
        )
    return runs, folder


def _check_outside_corpus(corpus: Path, output: Path) -> None:
    corpus, output = corpus.resolve(), output.resolve()
    if corpus == output or (output.is_relative_to(corpus) and holds_other_files(output)):
        raise InputError(
            f"experiment.output_dir: {output} is part of the corpus. Choose a new folder."
        )


def _labelled_topics(config: Config) -> dict[str, set[str]]:
    """The judged topics, by kind of evaluation. Reading the labels now finds errors early."""
    labels, topics = config.evaluation, {}
    if labels.qrels:
        from trec_rag.evaluation.formats.qrels import read_qrels
        from trec_rag.evaluation.retrieval.measures import parse_metric

        for metric in labels.metrics:
            parse_metric(metric)
        topics["run"] = set(read_qrels(labels.qrels).grades)
    if labels.nuggets:
        from trec_rag.evaluation.formats.nuggets import read_nuggets

        topics["nuggets"] = {id for id, nuggets in read_nuggets(labels.nuggets).items() if nuggets}
    return topics


def _score_published(
    config: Config, published: Collection[Path], topics: dict[str, set[str]], offline: bool
) -> dict[str, Evaluation]:
    """Evaluate the run and the answers, if they have judged topics. No chat judge is called."""
    labels = config.evaluation
    results: dict[str, Evaluation] = {}
    # Of files with the same name the shallowest wins: that is the first ordering's run.
    by_name = {path.name: path for path in sorted(published, key=lambda path: -len(path.parts))}
    for folder in {by_name[name].parent for name in (RUN_FILE, ANSWERS_FILE) if name in by_name}:
        drop_stale(folder)
    if topics.get("run") and RUN_FILE in by_name:
        from trec_rag.evaluation.ranking import evaluate_run

        results["run"] = evaluate_run(
            by_name[RUN_FILE],
            labels.qrels,
            metrics=labels.metrics,
            relevance_threshold=labels.relevance_threshold,
            nugget_qrels=labels.nugget_qrels,
            nuggets=labels.nuggets if labels.nugget_qrels else None,
        )
    if topics.get("nuggets") and labels.nuggets and ANSWERS_FILE in by_name:
        from trec_rag.evaluation.judging.judge import Judge
        from trec_rag.evaluation.nuggets import evaluate_nuggets

        judge, path = Judge(config=config, offline_cache_only=offline), by_name[ANSWERS_FILE]
        results["nuggets"] = evaluate_nuggets(path, labels.nuggets, judge=judge)
    for result in results.values():
        save(result, replace_other_judge=False)
    return results
