"""The run plan (unrelated to facet planning): the settings that all workers must share."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import JsonValue, ValidationError

from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config, Precision
from trec_rag.core.errors import CacheMiss, InputError, listing
from trec_rag.core.formats.text import read_text
from trec_rag.core.protocols import Scorer
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import write_atomically
from trec_rag.core.storage.hashing import key_of
from trec_rag.distributed.cloud.payload import code_version
from trec_rag.models import hub
from trec_rag.models.engines import devices
from trec_rag.models.scorer import Pin
from trec_rag.runner.checkpoints import Attempts
from trec_rag.workflows.experiment import Experiment, Options, open_experiment
from trec_rag.workflows.services import Services, local_corpus
from trec_rag.workflows.stages import stages_for

_PLAN_FILE = "plan.json"
# These config blocks are not sent to workers: they name labels or concern only this machine.
_LOCAL_BLOCKS = {"evaluation", "telemetry", "execution", "inputs"}
_FROZEN = ("command", "code", "config", "topics", "corpus", "precision")


class RunPlan(Record):
    version: Literal[1] = 1
    command: str
    code: str
    config: dict[str, JsonValue]
    topics: tuple[Topic, ...]
    # The corpus's identity: its digest, or its address and epoch.
    corpus: dict[str, str]
    # If the corpus has several sources, the name of each in a worker's inputs folder.
    sources: tuple[str, ...] = ()
    # None if the model's name cannot be resolved to a commit without asking the Hub.
    model: hub.ModelRef | None
    precision: Precision
    attempts: dict[str, dict[str, int]]
    to_do: tuple[str, ...]
    seconds_per_search: float
    # Each topic's spending cap on its worker: its share of what is left of execution.max_cost_usd.
    most_usd: dict[str, float] | None
    sha256: str = ""

    def check_code(self) -> None:
        if self.code != code_version():
            raise InputError(
                f"The plan is for the code {self.code}, and this worker has {code_version()}. "
                "Install the same trec-rag on both machines."
            )

    def worker_pin(self, config: Config, cache: Cache) -> Pin | None:
        """The planned scorer, checked against this machine. None if no stage scores."""
        if not any(Scorer in stage.uses for stage in stages_for(self.command, config)):
            return None
        passage, model = config.passage, self.model
        if model and model.is_folder and not Path(model.name).is_dir():
            raise InputError(f"The plan's scorer is the folder {model.name}. Copy it here.")
        if not model or model.is_folder:
            model = hub.resolve(passage.model, passage.revision, cache)
        if self.model not in (None, model):
            raise InputError(f"{model.name} is not the scorer that was planned. Copy it again.")
        devices.scorer_device(passage.device, self.precision)
        return Pin(model=model, precision=self.precision)


def initialize(
    command: str, config: Config, options: Options, on_gpu: bool = False
) -> tuple[RunPlan, Path]:
    """Write the plan, with no network or model call."""
    path = config.output_dir / _PLAN_FILE
    with (
        open_experiment(command, config, options, offline=True) as experiment,
        experiment.folder.locked(),
    ):
        attempts = experiment.begin_attempts()
        plan, _ = freeze(experiment, attempts, on_gpu)
        if path.exists() and not options.overwrite:
            earlier = read_plan(path)
            if changed := [key for key in _FROZEN if getattr(earlier, key) != getattr(plan, key)]:
                raise InputError(
                    f"{path} holds another plan, which workers may be using. Changed: "
                    f"{listing(changed)}. Pass --overwrite, or choose a new experiment.id."
                )
        if not options.dry_run:
            attempts.save(config.output_dir)
            write_atomically(path, plan.model_dump_json(indent=1))
    return plan, path


def freeze(experiment: Experiment, attempts: Attempts, on_gpu: bool) -> tuple[RunPlan, Experiment]:
    """Build the run plan. Also return the experiment, pinned to the plan's scorer."""
    config, services, runs = experiment.config, experiment.services, experiment.runs
    if not all(isinstance(run.start, Topic) for run in runs):
        raise InputError("Answers from a handoff are written on one machine. Use `trec-rag rag`.")
    model, precision = _scorer(services, on_gpu)
    to_do = [run.topic.id for run in runs]
    if model:
        experiment = experiment.with_pin(Pin(model=model, precision=precision))
        to_do = [
            run.topic.id
            for run in runs
            if not run.restarted().restore(experiment.pipeline, keep_fallbacks=False)
        ]
    local = local_corpus(services.backend)
    if local and local.selection:
        config = load_config(config, {"retrieval.only": local.selection.portable_globs})
    plan = RunPlan(
        command=experiment.command,
        code=code_version(),
        config=portable_config(config),
        topics=tuple(run.topic for run in runs),
        corpus=services.backend.identity,
        sources=local.source_names if local and len(config.retrieval.sources) > 1 else (),
        model=model,
        precision=precision,
        attempts=attempts.topics,
        to_do=tuple(to_do),
        seconds_per_search=services.backend.seconds_per_search,
        most_usd=_cost_caps(experiment, to_do),
    )
    seal = key_of(plan.model_dump(mode="json", exclude={"sha256"}))
    return plan.model_copy(update={"sha256": seal}), experiment


def portable_config(config: Config) -> dict[str, JsonValue]:
    return config.model_dump(mode="json", exclude=_LOCAL_BLOCKS)


def read_plan(path: Path) -> RunPlan:
    return parse_plan(read_text(path), path)


def parse_plan(text: str, source: object) -> RunPlan:
    with suppress(ValidationError, ValueError):
        plan, stored = RunPlan.model_validate_json(text), json.loads(text)
        # Hash the stored JSON, since serializing the record again could add newer fields.
        if stored.pop("sha256", None) == key_of(stored):
            return plan
    raise InputError(
        f"{source} is not a plan, or was edited, or is from a newer trec-rag. "
        "Make one with `trec-rag run CONFIG --initialize-only --overwrite`."
    )


def planned_command(config: Config) -> str:
    path = config.output_dir / _PLAN_FILE
    return read_plan(path).command if path.exists() else "run"


def _scorer(services: Services, on_gpu: bool) -> tuple[hub.ModelRef | None, Precision]:
    """The scorer and precision for all workers on any device, since both are in scores' keys."""
    passage, model = services.config.passage, None
    if recorded := services.recorded_pin:
        pin = services.pin if recorded.model.is_folder else recorded
        return pin.model, pin.precision
    with suppress(CacheMiss):
        model = hub.resolve(passage.model, passage.revision, services.cache)
    if passage.precision != "auto":
        return model, passage.precision
    if passage.device != "cpu" and (on_gpu or passage.device != "auto"):
        return model, "fp16" if model and model.convertible else "bf16"
    if not model:
        return None, "fp32"
    return model, devices.choose_precision(model, devices.choose_device(passage.device))


def _cost_caps(experiment: Experiment, to_do: list[str]) -> dict[str, float] | None:
    if (cap := experiment.config.execution.max_cost_usd) is None:
        return None
    # A topic's earlier spending is not added to its share, as its worker may never see those calls.
    each = max(0, cap - experiment.services.spending().spent) / max(1, len(to_do))
    return {run.topic.id: each if run.topic.id in to_do else 0.0 for run in experiment.runs}
