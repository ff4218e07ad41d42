"""Running topics on a Ray cluster, with no shared file system."""

import logging
import math
import os
import uuid
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import ray

from trec_rag.core.config.schema import Config, ExecutionConfig
from trec_rag.core.errors import InputError, TrecRagError, Unavailable
from trec_rag.distributed.plan import RunPlan, freeze
from trec_rag.distributed.ray.nodes import starting_privately
from trec_rag.distributed.ray.tasks import abandon, merge_files, open_gate, pack_files, run_topic
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.executor import Supervisor
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.experiment import Options, open_experiment
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.services import Services

_TRIES = 3
_INDEX_VARIABLES = ("INDEX_URL", "PYSERINI_API_TOKEN", "PYSERINI_MIN_INTERVAL_SECONDS")


def run_on_ray(command: str, config: Config, options: Options) -> Outcome:
    with open_experiment(command, config, options, offline=False) as unpinned:
        unpinned.services.check_chats(unpinned.pipeline.stages)
        with connected(config.execution):
            # Each task is given its topic's attempts, which are read once the folder is locked.
            plan, experiment = freeze(unpinned, Attempts(), on_gpu=_gpus(config) > 0)
            return experiment.run(RayExecutor(plan, experiment.services))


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


@dataclass(frozen=True)
class RayExecutor:
    """Ray schedules the tasks. Retries are made here, as the gate must be told of lost workers."""

    plan: RunPlan
    services: Services

    def run(self, runs: Sequence[TopicRun], pipeline: Pipeline, supervisor: Supervisor) -> None:
        plan, services = self.plan, self.services
        workers, resources = _resources(services.config, plan)
        # Without max_calls=0, Ray would end a GPU worker, and its loaded model, after each task.
        task = ray.remote(max_calls=0, max_retries=0, **resources)(run_topic)
        index_variables = dict.fromkeys(_INDEX_VARIABLES, "") | _variables(_INDEX_VARIABLES)
        gate = open_gate(services, index_variables)
        api_keys = _variables(chat.key_name or "" for chat in services.config.chat_models.values())
        waiting, tries = deque(runs), Counter[str]()
        running: dict[Any, tuple[TopicRun, str]] = {}

        def end(run: TopicRun, failure: BaseException | None = None) -> None:
            if not run.restore(pipeline) or failure:
                run.fail(failure or TrecRagError("Its bundle did not finish it."))
            supervisor.end(run)

        def begin(run: TopicRun) -> None:
            if run.restarted().restore(pipeline, keep_fallbacks=False):
                end(run)
            elif supervisor.halts:
                end(run, supervisor.halts[0])
            else:
                name, bundle = uuid.uuid4().hex, pack_files(plan.command, run, services)
                started = task.remote(plan, run.topic, run.attempts, bundle, gate, name, api_keys)
                running[started] = run, name
                tries[run.topic.id] += 1

        def receive(ready: Any) -> None:
            run, name = running.pop(ready)
            try:
                result = ray.get(ready)
                merge_files(result.bundle, run.topic, services)
            except ray.exceptions.RayTaskError as error:
                supervisor.halt_if_fatal(error.cause)
                end(run, error.cause)
            except ray.exceptions.RayError as error:
                abandon(gate, name)
                lost = f"its worker was lost ({type(error).__name__})"
                supervisor.progress.note(f"{run.topic.id}: {lost}")
                if tries[run.topic.id] < _TRIES:
                    waiting.appendleft(run)
                else:
                    end(run, TrecRagError(f"{_TRIES} times, {lost}."))
            except TrecRagError as refusal:
                # A refused bundle fails only its own topic, and does not halt the others.
                end(run, refusal)
            else:
                supervisor.halt_if_fatal(result.failure)
                end(run, result.failure)
                # Restoring marked every stage as reused, so take the real costs from the worker.
                run.receipts, run.notes = result.receipts, result.notes

        try:
            with supervisor.watching(runs):
                while waiting or running:
                    if waiting and len(running) < workers:
                        begin(waiting.popleft())
                    else:
                        receive(ray.wait(list(running))[0][0])
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)
            ray.kill(gate)


def _variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _gpus(config: Config) -> float:
    present, wanted = ray.cluster_resources().get("GPU", 0), config.execution.gpus_per_worker
    if wanted and not present:
        raise InputError("execution.gpus_per_worker: the Ray cluster has no GPU. Set it to 0.")
    return float(present > 0 and config.passage.device != "cpu") if wanted is None else wanted


def _resources(config: Config, plan: RunPlan) -> tuple[int, dict[str, float]]:
    """How many topics run at once, and each one's resources: a GPU, or a share of a node's CPUs."""
    workers = config.execution.topic_workers
    if (gpus := _gpus(config)) and (plan.precision != "int8" or config.execution.gpus_per_worker):
        # In floating point, 1 // 0.2 is 4.
        workers = workers or int(ray.cluster_resources()["GPU"]) * int(round(1 / gpus, 6))
        return workers, {"num_gpus": gpus, "num_cpus": 1}
    cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    if not (cores := [count for count in cores if count]):
        raise InputError("No node of the Ray cluster offers a CPU. Start one that does.")
    workers = workers or len(cores)
    return workers, {"num_cpus": max(1, min(cores) // math.ceil(workers / len(cores)))}
