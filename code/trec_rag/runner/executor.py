"""Many topics at once. One topic's failure does not stop the others."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import copy_context

from trec_rag.core import tracing
from trec_rag.core.errors import Halt, InputError, TrecRagError
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun

_log = logging.getLogger(__name__)


def run_topics(
    runs: Sequence[TopicRun],
    pipeline: Pipeline,
    progress: Progress,
    on_end: Callable[[TopicRun], None] = lambda _: None,
) -> None:
    """Workers are threads: they share one loaded model, whose work releases the GIL.

    With a hosted index, one more thread does the searches of later topics while these are scored.
    """
    config = pipeline.config
    # Topics that wait on a chat model leave the processor to others.
    chatting = [chat.concurrency for chat in config.chat_models.values()]
    workers = config.execution.topic_workers or max([1, *chatting])
    ahead = bool(config.retrieval.index)
    # The services are made here, before any two workers could each make their own.
    _log.debug("Settings: %s", pipeline.settings)
    halted: list[BaseException] = []
    early = max((n for n, stage in enumerate(pipeline.stages, 1) if stage.runs_ahead), default=0)

    def work(run: TopicRun, stages: int | None, after: Future[TopicRun] | None = None) -> TopicRun:
        def on_stage(name: str) -> None:
            if halted:
                raise TrecRagError(str(halted[0]))
            progress.status(f"{run.topic.id}: {name}")

        try:
            if not (after and after.result().failure):
                with tracing.span(f"topic {run.topic.id}", "CHAIN") as span:
                    span.text(lambda: {"input.value": run.topic.narrative})
                    run.advance(pipeline, compute=True, on_stage=on_stage, stages=stages)
        except TrecRagError as error:
            run.failure = str(error)
            if isinstance(error, InputError | Halt):
                halted.append(error)
        except Exception as error:
            _log.debug("Topic %s failed", run.topic.id, exc_info=True)
            run.failure = f"{type(error).__name__}: {error}"
        return run

    pools = scout, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(workers)
    try:
        with progress.task("Topics", total=len(runs)):
            started = [
                scout.submit(copy_context().run, work, run, early) if ahead else None
                for run in runs
            ]
            futures = [
                pool.submit(copy_context().run, work, run, None, after)
                for run, after in zip(runs, started, strict=True)
            ]
            for run in (future.result() for future in as_completed(futures)):
                on_end(run)
                if not halted:
                    progress.advance(f"{run.topic.id}: {'unfinished' if run.failure else 'done'}")
    except KeyboardInterrupt as interrupt:
        halted.append(interrupt)
        raise
    finally:
        for each in pools:
            each.shutdown(wait=False, cancel_futures=True)
    # Bad input is bad for every topic.
    if bad := next((error for error in halted if isinstance(error, InputError)), None):
        raise bad
