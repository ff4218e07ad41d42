"""Running many topics at once, and deciding which failures stop them all."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Protocol

from trec_rag.core.errors import Halt, InputError, TrecRagError
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun

_log = logging.getLogger(__name__)


@dataclass
class Supervisor:
    """Tracks how topics end. Only a failure that every topic would hit stops the others."""

    progress: Progress
    on_end: Callable[[TopicRun], None] = lambda _: None
    # Once this holds an error, no more work begins.
    halts: list[TrecRagError] = field(default_factory=list)

    @contextmanager
    def watching(self, runs: Sequence[TopicRun]) -> Iterator[None]:
        """Show progress. An InputError is raised at the end, since it concerns every topic."""
        try:
            with self.progress.task("Topics", total=len(runs)):
                yield
        except KeyboardInterrupt:
            self.halts.append(Halt("The run was interrupted."))
            raise
        for error in self.halts:
            if isinstance(error, InputError):
                raise error

    def halt_if_fatal(self, failure: BaseException | None) -> None:
        if isinstance(failure, InputError | Halt):
            self.halts.append(failure)

    def end(self, run: TopicRun) -> None:
        self.on_end(run)
        if not self.halts:
            self.progress.advance(f"{run.topic.id}: {'unfinished' if run.failure else 'done'}")


class Executor(Protocol):
    def run(self, runs: Sequence[TopicRun], pipeline: Pipeline, supervisor: Supervisor) -> None:
        """Leave each run with its results or its failure."""


class LocalExecutor:
    """Workers are threads: they share one loaded model, whose work releases the GIL.

    With a hosted index, one more thread does the searches of later topics while these are scored.
    """

    def run(self, runs: Sequence[TopicRun], pipeline: Pipeline, supervisor: Supervisor) -> None:
        config = pipeline.config
        # A topic that waits for a chat model uses no CPU, so several can run at once.
        chat_concurrency = [chat.concurrency for chat in config.chat_models.values()]
        workers = config.execution.topic_workers or max([1, *chat_concurrency])
        # Reading the settings creates the services now, so that threads do not race to create them.
        _log.debug("Settings: %s", pipeline.settings)
        ahead = max((n for n, each in enumerate(pipeline.stages, 1) if each.runs_ahead), default=0)
        searches = replace(pipeline, stages=pipeline.stages[:ahead])

        def work(run: TopicRun, stages: Pipeline, after: Future[TopicRun] | None) -> TopicRun:
            def on_stage(name: str) -> None:
                if supervisor.halts:
                    # Threads must not share one error's traceback.
                    raise copy(supervisor.halts[0])
                supervisor.progress.status(f"{run.topic.id}: {name}")

            if not (after and after.result().failure):
                run.compute(stages, on_stage)
                supervisor.halt_if_fatal(run.failure)
            return run

        pools = searcher, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(workers)
        try:
            with supervisor.watching(runs):
                futures = []
                for run in runs:
                    searched = None
                    if config.retrieval.index:
                        searched = searcher.submit(copy_context().run, work, run, searches, None)
                    futures.append(pool.submit(copy_context().run, work, run, pipeline, searched))
                for future in as_completed(futures):
                    supervisor.end(future.result())
        finally:
            for each in pools:
                each.shutdown(wait=False, cancel_futures=True)


class CollectedExecutor:
    """Computes nothing. The results came from other machines, and are in the checkpoints."""

    def run(self, runs: Sequence[TopicRun], pipeline: Pipeline, supervisor: Supervisor) -> None:
        for run in runs:
            if not run.restore(pipeline):
                run.fail(TrecRagError("no finished bundle has been merged"))
