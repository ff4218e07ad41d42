"""The run plan: all that workers must agree on, frozen before any of them starts."""

import json
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import JsonValue, ValidationError

from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config, Precision
from trec_rag.core.errors import CacheMiss, InputError, listing
from trec_rag.core.protocols import Scorer
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.files import read_text, write_atomically
from trec_rag.core.storage.hashing import key_of
from trec_rag.distributed.cloud.payload import code_version
from trec_rag.models import hub
from trec_rag.models.engines import devices
from trec_rag.models.scorer import Pin
from trec_rag.runner.checkpoints import Attempts
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.experiment import Experiment, Options, locked
from trec_rag.workflows.services import Services, local_corpus
from trec_rag.workflows.stages import stages_for

PLAN_FILE = "plan.json"
# Labels, and what belongs to one machine, never travel.
_STAYS_HERE = {"evaluation", "telemetry", "execution", "inputs"}
_FROZEN = ("command", "code", "config", "topics", "corpus", "precision")


class RunPlan(Record):
    version: Literal[1] = 1
    command: str
    code: str
    config: dict[str, JsonValue]
    topics: tuple[Topic, ...]
    # The corpus's identity: its digest, or its address and epoch.
    corpus: dict[str, str]
    # For a list of sources, the name that each has among a worker's inputs.
    sources: tuple[str, ...] = ()
    # None if only the Hub can say which commit the name means.
    model: hub.ModelRef | None
    precision: Precision
    attempts: dict[str, dict[str, int]]
    to_do: tuple[str, ...]
    seconds_per_search: float
    # What each topic may have cost on its worker, out of what is left of execution.max_cost_usd.
    most_usd: dict[str, float] | None
    sha256: str = ""

    def sealed(self) -> "RunPlan":
        seal = key_of(self.model_dump(mode="json", exclude={"sha256"}))
        return self.model_copy(update={"sha256": seal})

    def run_of(self, topic: Topic, folder: Path) -> TopicRun:
        return TopicRun(topic, topic, folder, attempts=self.attempts.get(topic.id, {}))


def initialize(
    command: str, config: Config, options: Options, on_gpu: bool = False
) -> tuple[RunPlan, Path]:
    """Write the plan, with no network or model call."""
    experiment = Experiment(command, config, replace(options, offline_cache_only=True))
    path = experiment.folder / PLAN_FILE
    with closing(experiment.services.cache), locked(experiment.folder):
        chatting = [stage.name for stage in experiment.pipeline.stages if stage.chats]
        attempts = Attempts.read(experiment.folder).begun(options.retry, chatting)
        plan = freeze(experiment, attempts, on_gpu)
        if path.exists() and not options.overwrite:
            earlier = read_plan(path)
            if changed := [key for key in _FROZEN if getattr(earlier, key) != getattr(plan, key)]:
                raise InputError(
                    f"{path} holds another plan, which workers may be using. Changed: "
                    f"{listing(changed)}. Pass --overwrite, or choose a new experiment.id."
                )
        if not options.dry_run:
            attempts.save(experiment.folder)
            write_atomically(path, plan.model_dump_json(indent=1))
    return plan, path


def freeze(experiment: Experiment, attempts: Attempts, on_gpu: bool = False) -> RunPlan:
    """This also settles the experiment's scorer, if it is known."""
    config, services, runs = experiment.config, experiment.services, experiment.runs
    if not all(isinstance(run.start, Topic) for run in runs):
        raise InputError("Answers from a handoff are written on one machine. Use `trec-rag rag`.")
    model, precision = _scorer(services, on_gpu)
    to_do = [run.topic.id for run in runs]
    if model:
        services.pin = Pin(model=model, precision=precision)
        fresh = [
            TopicRun(r.topic, r.topic, r.folder, attempts=attempts.topics.get(r.topic.id, {}))
            for r in runs
        ]
        to_do = [run.topic.id for run in fresh if not is_done(run, experiment.pipeline)]
    local = local_corpus(services.backend)
    if local and local.selection:
        config = load_config(config, {"retrieval.only": local.selection.portable_globs})
    return RunPlan(
        command=experiment.command,
        code=code_version(),
        config=travelling(config),
        topics=tuple(run.topic for run in runs),
        corpus=services.backend.identity,
        sources=local.source_names if local and len(config.retrieval.sources) > 1 else (),
        model=model,
        precision=precision,
        attempts=attempts.topics,
        to_do=tuple(to_do),
        seconds_per_search=services.backend.seconds_per_search,
        most_usd=_shares(experiment, to_do),
    ).sealed()


def travelling(config: Config) -> dict[str, JsonValue]:
    return config.model_dump(mode="json", exclude=_STAYS_HERE)


def is_done(run: TopicRun, pipeline: Pipeline) -> bool:
    run.advance(pipeline, compute=False)
    return not run.to_do


def scores(command: str, config: Config) -> bool:
    return any(Scorer in stage.uses for stage in stages_for(command, config))


def _scorer(services: Services, on_gpu: bool) -> tuple[hub.ModelRef | None, Precision]:
    """One precision for all workers, whatever device each has: it is part of every score's key."""
    settings, model = services.config.passage, None
    if recorded := services.recorded_pin:
        pin = services.pin if recorded.model.is_folder else recorded
        return pin.model, pin.precision
    with suppress(CacheMiss):
        model = hub.resolve(settings.model, settings.revision, services.cache)
    if settings.precision != "auto":
        return model, settings.precision
    if settings.device != "cpu" and (on_gpu or settings.device != "auto"):
        return model, "fp16" if model and model.convertible else "bf16"
    if not model:
        return None, "fp32"
    return model, devices.choose_precision(model, devices.choose_device(settings.device))


def _shares(experiment: Experiment, to_do: list[str]) -> dict[str, float] | None:
    if (cap := experiment.config.execution.max_cost_usd) is None:
        return None
    # Nothing already spent is credited back: a worker may never see the calls that it paid for.
    each = max(0, cap - experiment.services.budget.spent) / max(1, len(to_do))
    return {run.topic.id: each * (run.topic.id in to_do) for run in experiment.runs}


def read_plan(path: Path) -> RunPlan:
    return parse_plan(read_text(path), path)


def parse_plan(text: str, source: object) -> RunPlan:
    with suppress(ValidationError, ValueError):
        plan, stored = RunPlan.model_validate_json(text), json.loads(text)
        # The seal is of what is stored. The record, written again, may have gained fields.
        if stored.pop("sha256", None) == key_of(stored):
            return plan
    raise InputError(
        f"{source} is not a plan, or was edited, or is from a newer trec-rag. "
        "Make one with `trec-rag run CONFIG --initialize-only --overwrite`."
    )


def planned_command(config: Config) -> str:
    path = config.output_dir / PLAN_FILE
    return read_plan(path).command if path.exists() else "run"
