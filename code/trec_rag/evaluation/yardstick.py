"""What runs are scored against: judgments, metrics and topics, the same for every run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from trec_rag.core.errors import InputError, listing
from trec_rag.core.hashing import file_sha256
from trec_rag.evaluation.answers import as_list, population, population_note
from trec_rag.evaluation.finished_run import FinishedRun
from trec_rag.evaluation.gain import Supported, read_support
from trec_rag.evaluation.measures import Metric, parse_metric
from trec_rag.evaluation.qrels import Qrels, read_qrels
from trec_rag.evaluation.result import Input, inputs_of

_T = TypeVar("_T")


@dataclass(frozen=True)
class Yardstick:
    qrels: Qrels
    topics: list[str]
    metrics: list[Metric]
    threshold: int
    # By topic. None without nugget qrels.
    nuggets: dict[str, list[Supported]] | None
    inputs: dict[str, Input]

    def notes(self) -> list[str]:
        notes = [f"Relevant means grade {self.threshold} or more."]
        notes += population_note(self.topics, self.qrels.grades, "the qrels")
        if self.qrels.model_made:
            notes.append("The qrels are model-made: a model, not a person, gave grades in them.")
        if self.nuggets is not None and "nuggets" not in self.inputs:
            notes.append("In gain every nugget weighs the same; --nuggets gives vital and okay.")
        return notes


def yardstick_for(
    runs: Sequence[FinishedRun],
    *,
    qrels: str | Path | None,
    metrics: Sequence[str],
    default_metrics: Sequence[str],
    relevance_threshold: int | None,
    nugget_qrels: str | Path | None,
    nuggets: str | Path | None,
    topics: Sequence[str],
    model_made: bool,
) -> Yardstick:
    """What the caller leaves out comes from the runs' configs, which must agree."""
    configs = [run.settings for run in runs if run.settings]

    def file(key: str, given: str | Path | None) -> Path | None:
        named = [getattr(config, key) for config in configs]
        return Path(given) if given else _agreed(key, named, _content)

    names = as_list(metrics) or [name for config in configs for name in config.metrics]
    parsed = list(dict.fromkeys(map(parse_metric, names or default_metrics)))
    if not (qrels := file("qrels", qrels)):
        raise InputError("No qrels. Pass --qrels, or give a config that sets evaluation.qrels.")
    nugget_qrels = file("nugget_qrels", nugget_qrels)
    nuggets = file("nuggets", nuggets) if nugget_qrels else None
    if relevance_threshold is None:
        thresholds = [config.relevance_threshold for config in configs]
        relevance_threshold = _agreed("relevance_threshold", thresholds, str)
    if relevance_threshold is not None and not 1 <= relevance_threshold < 1000:
        raise InputError(f"The relevance threshold is {relevance_threshold}; give 1 to 999.")
    judged = read_qrels(qrels)
    experiments = {run.path: run.rankings for run in runs if run.is_experiment}
    return Yardstick(
        qrels=judged._replace(model_made=model_made or judged.model_made),
        topics=population(list(judged.grades), topics, qrels, experiments),
        metrics=parsed,
        threshold=relevance_threshold or judged.usual_threshold,
        nuggets=read_support(nugget_qrels, nuggets) if nugget_qrels else None,
        inputs=inputs_of(qrels=qrels, nugget_qrels=nugget_qrels, nuggets=nuggets),
    )


def _content(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the config's evaluation block.")
    return file_sha256(path)


def _agreed(key: str, values: Sequence[_T | None], identity: Callable[[_T], str]) -> _T | None:
    distinct = {identity(value): value for value in values if value is not None}
    if len(distinct) > 1:
        raise InputError(
            f"The experiments differ in evaluation.{key}: {listing(map(str, distinct.values()))}. "
            f"Pass --{key.replace('_', '-')} to score them all alike."
        )
    return next(iter(distinct.values()), None)
