"""Many topics at once. One topic's failure does not stop the others."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun

_log = logging.getLogger(__name__)


class _Stopped(BaseException):
    pass


def run_topics(runs: Sequence[TopicRun], pipeline: Pipeline, progress: Progress) -> None:
    """Workers are threads: they share one loaded model, whose work releases the GIL."""
    stop = threading.Event()
    # The services are made here, before any two workers could each make their own.
    _log.debug("Settings: %s", pipeline.settings)

    def work(run: TopicRun) -> TopicRun:
        def on_stage(name: str) -> None:
            if stop.is_set():
                raise _Stopped
            progress.status(f"{run.topic.id}: {name}")

        try:
            run.advance(pipeline, compute=True, on_stage=on_stage)
        except InputError:
            # Bad input is bad for every topic.
            raise
        except TrecRagError as error:
            run.failure = str(error)
        except Exception as error:
            _log.debug("Topic %s failed", run.topic.id, exc_info=True)
            run.failure = f"{type(error).__name__}: {error}"
        return run

    pool = ThreadPoolExecutor(pipeline.config.execution.topic_workers)
    try:
        with progress.task("Topics", total=len(runs)):
            for future in as_completed([pool.submit(work, run) for run in runs]):
                run = future.result()
                progress.advance(f"{run.topic.id}: {'unfinished' if run.failure else 'done'}")
    except BaseException as error:
        stop.set()
        pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
        raise
    pool.shutdown()
