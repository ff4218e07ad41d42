"""Running topics on a Ray cluster, with no shared file system."""

import logging
import math
import os
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import ray

from trec_rag.core.config.schema import Config, ExecutionConfig
from trec_rag.core.errors import Halt, InputError, TrecRagError, Unavailable
from trec_rag.distributed.plan import RunPlan, freeze, is_done
from trec_rag.distributed.ray.nodes import starting_privately
from trec_rag.distributed.ray.tasks import Returned, abandon, open_gate, run_topic, unwrap, wrap
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.experiment import Experiment
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.services import Services

_TRIES = 3
_INDEX_VARIABLES = ("INDEX_URL", "PYSERINI_API_TOKEN", "PYSERINI_MIN_INTERVAL_SECONDS")


@contextmanager
def connected(execution: ExecutionConfig) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    address = execution.ray_address
    if address == "auto":
        # Ray would read this itself, and for 'local' start a node that is not private.
        address = os.environ.get("RAY_ADDRESS") or address
    # Workers' output would land on stdout, among the results.
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    # Under `uv run`, Ray would upload the working directory, with its .env.
    with patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        try:
            if address not in (None, "local"):
                ray.init(address, **options)
            else:
                with starting_privately():
                    ray.init("local", include_dashboard=False, **options)
        except (ConnectionError, ray.exceptions.RayError) as error:
            raise Unavailable(
                f"Ray cannot be reached ({' '.join(str(error).split())[:300]}). Check "
                "execution.ray_address, and run this on one of the cluster's machines."
            ) from error
    try:
        yield
    finally:
        ray.shutdown()


class RayExperiment(Experiment):
    def run(self) -> Outcome:
        self.services.check_chats(self.pipeline.stages)
        with connected(self.config.execution):
            self._plan = freeze(self, Attempts(), on_gpu=_gpus(self.config) > 0)
            return super().run()

    def _run_topics(self, progress: Progress) -> None:
        plan = self._plan.model_copy(update={"attempts": Attempts.read(self.folder).topics})
        run_on_ray(plan, self.runs, self.pipeline, self.services, progress)


def run_on_ray(
    plan: RunPlan,
    runs: Sequence[TopicRun],
    pipeline: Pipeline,
    services: Services,
    progress: Progress,
    on_end: Callable[[TopicRun], None] = lambda _: None,
) -> None:
    """Ray places the tasks. Retries are made here, since the gate must hear of each loss."""
    config, settled = services.config, replace(pipeline, keeps_fallbacks=True)
    workers, resources = _resources(config, plan)
    # Without max_calls=0, Ray would end a GPU worker, and its loaded model, after each task.
    task = ray.remote(max_calls=0, max_retries=0, **resources)(run_topic)
    gate = open_gate(services, dict.fromkeys(_INDEX_VARIABLES, "") | _variables(_INDEX_VARIABLES))
    keys = _variables(chat.key_name or "" for chat in config.chat_models.values())
    waiting, tries = deque(runs), Counter[str]()
    running: dict[Any, tuple[TopicRun, str]] = {}
    halted: list[Exception] = []

    def end(run: TopicRun, failure: Exception | None = None, back: Returned | None = None) -> None:
        if not is_done(run, settled) or failure:
            run.failure = str(failure or "Its bundle did not finish it.")
        if back:
            run.receipts, run.notes = back.receipts, back.notes
        if isinstance(failure, InputError | Halt) and failure not in halted:
            halted.append(failure)
        on_end(run)
        progress.advance(f"{run.topic.id}: {'unfinished' if run.failure else 'done'}")

    try:
        with progress.task("Topics", total=len(runs)):
            while waiting or running:
                while waiting and len(running) < workers:
                    run, name = waiting.popleft(), uuid.uuid4().hex
                    if is_done(plan.run_of(run.topic, run.folder), pipeline):
                        end(run)
                    elif halted:
                        end(run, halted[0])
                    else:
                        seed = wrap(plan.command, run, services)
                        running[task.remote(plan, run.topic, seed, gate, name, keys)] = run, name
                        tries[run.topic.id] += 1
                for ready in ray.wait(list(running))[0] if running else []:
                    run, name = running.pop(ready)
                    try:
                        back = ray.get(ready)
                        unwrap(back.parcel, run.topic, services)
                    except ray.exceptions.RayTaskError as error:
                        end(run, error.cause)
                    except ray.exceptions.RayError as error:
                        abandon(gate, name)
                        lost = f"its worker was lost ({type(error).__name__})"
                        progress.note(f"{run.topic.id}: {lost}")
                        if tries[run.topic.id] < _TRIES:
                            waiting.appendleft(run)
                        else:
                            end(run, TrecRagError(f"{_TRIES} times, {lost}."))
                    except TrecRagError as refusal:
                        end(run, TrecRagError(str(refusal)))
                    else:
                        end(run, back.failure, back)
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
        ray.kill(gate)
        # The gate has added to the spending ledger.
        vars(services).pop("budget", None)
    if bad := next((error for error in halted if isinstance(error, InputError)), None):
        raise bad


def _variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _gpus(config: Config) -> float:
    present, wanted = ray.cluster_resources().get("GPU", 0), config.execution.gpus_per_worker
    if wanted and not present:
        raise InputError("execution.gpus_per_worker: the Ray cluster has no GPU. Set it to 0.")
    return float(present > 0 and config.passage.device != "cpu") if wanted is None else wanted


def _resources(config: Config, plan: RunPlan) -> tuple[int, dict[str, float]]:
    """How many topics run at once, and what each asks for: a GPU, or else a machine's cores."""
    workers = config.execution.topic_workers
    if (gpus := _gpus(config)) and (plan.precision != "int8" or config.execution.gpus_per_worker):
        workers = workers or int(ray.cluster_resources()["GPU"] * (1 // gpus))
        return workers, {"num_gpus": gpus, "num_cpus": 1}
    cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    if not (cores := [count for count in cores if count]):
        raise InputError("No node of the Ray cluster offers a CPU. Start one that does.")
    workers = workers or len(cores)
    return workers, {"num_cpus": max(1, min(cores) // math.ceil(workers / len(cores)))}
