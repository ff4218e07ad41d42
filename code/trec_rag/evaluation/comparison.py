"""Comparing retrieval runs with a baseline, topic by topic."""

from collections.abc import Sequence
from pathlib import Path

from trec_rag.core.errors import InputError
from trec_rag.evaluation.ranking import RunEvaluation, score_run
from trec_rag.evaluation.result import Evaluation, shown
from trec_rag.evaluation.retrieval.runs import FinishedRun, evaluation_settings, open_run
from trec_rag.evaluation.statistics import Paired, corrected, paired
from trec_rag.evaluation.topics import refuse_different_topics

# The list is short, because each further test makes Holm's correction stricter.
_DEFAULT_METRICS = ("ndcg@10", "map", "set_P", "set_recall", "gain", "effort")
_TEST_COLUMNS = ["delta", "95% interval", "p", "corrected p", "wins/ties/losses"]


class Comparison(Evaluation):
    """`metrics` and `topics` hold every run's scores, under 'RUN/METRIC'."""

    baseline: str
    runs: dict[str, RunEvaluation]
    # By run, then by metric.
    differences: dict[str, dict[str, Paired]]

    def rows(self) -> list[list[str]]:
        rows = [["metric", "run", self.mean_label(), "judged", *_TEST_COLUMNS]]
        for metric in self.runs[self.baseline].asked:
            for name, run in self.runs.items():
                row = [metric, name, shown(run.metrics[metric])]
                if metric not in run.unavailable:
                    row.append(run.judged_rate(metric))
                if difference := self.differences.get(name, {}).get(metric):
                    row += _cells(difference)
                rows.append(row + [""] * (len(rows[0]) - len(row)))
        return rows


def _cells(each: Paired) -> list[str]:
    interval = "[{:+.4f}, {:+.4f}]".format(*each.interval) if each.interval else "unavailable"
    record = f"{each.wins}/{each.ties}/{each.losses}"
    return [f"{each.delta:+.4f}", interval, shown(each.p), shown(each.corrected_p), record]


def compare_runs(
    baseline: str | Path,
    *others: str | Path,
    qrels: str | Path | None = None,
    metrics: Sequence[str] = (),
    relevance_threshold: int | None = None,
    nugget_qrels: str | Path | None = None,
    nuggets: str | Path | None = None,
    topics: Sequence[str] = (),
    model_made: bool = False,
    seed: int = 0,
) -> Comparison:
    """Test whether runs differ from a baseline: paired randomization, with Holm's correction.

    >>> print(compare_runs("old.tsv", "new.tsv", qrels="qrels.txt"))

    Args:
        baseline, others: Each is a TREC run file, or a finished experiment's folder or config.
        metrics: The metrics to test. By default, six usual ones.
        seed: The seed of the randomization test.
        qrels, relevance_threshold, nugget_qrels, nuggets, topics, model_made: As in `evaluate_run`.
    """
    if not others:
        raise InputError("Give at least one run to compare with the baseline.")
    opened = [open_run(source) for source in (baseline, *others)]
    settings = evaluation_settings(
        opened,
        qrels=qrels,
        metrics=metrics,
        default_metrics=_DEFAULT_METRICS,
        relevance_threshold=relevance_threshold,
        nugget_qrels=nugget_qrels,
        nuggets=nuggets,
        topics=topics,
        model_made=model_made,
    )
    refuse_different_topics({run.path: run.rankings for run in opened}, settings.topics)
    names = _distinct_names(opened)
    runs = {name: score_run(run, settings) for name, run in zip(names, opened, strict=True)}
    differences = _differences(runs, seed)
    return Comparison(
        kind="compare",
        metrics={f"{name}/{m}": v for name in names for m, v in runs[name].metrics.items()},
        topics={
            topic: {f"{name}/{m}": v for name in names for m, v in runs[name].topics[topic].items()}
            for topic in settings.topics
        },
        unavailable={
            f"{name}/{m}": why for name in names for m, why in runs[name].unavailable.items()
        },
        inputs={f"run:{name}": runs[name].inputs["run"] for name in names} | settings.inputs,
        notes=_notes(runs, sum(map(len, differences.values()))),
        details={"seed": seed},
        baseline=names[0],
        runs=runs,
        differences=differences,
    )


def _distinct_names(runs: Sequence[FinishedRun]) -> list[str]:
    paths = [str(run.path) for run in runs]
    numbered = [f"{number}:{path}" for number, path in enumerate(paths, 1)]
    choices = ([run.name for run in runs], paths, numbered)
    return next(names for names in choices if len(set(names)) == len(runs))


def _differences(runs: dict[str, RunEvaluation], seed: int) -> dict[str, dict[str, Paired]]:
    def column(name: str, metric: str) -> dict[str, float]:
        return {t: v for t, each in runs[name].topics.items() if (v := each[metric]) is not None}

    first, *others = runs
    metrics = [metric for metric in runs[first].asked if metric not in runs[first].unavailable]
    tests = {
        (name, metric): paired(column(first, metric), column(name, metric), seed=seed)
        for name in others
        for metric in metrics
    }
    tests = dict(zip(tests, corrected(list(tests.values())), strict=True))
    return {name: {metric: tests[name, metric] for metric in metrics} for name in others}


def _notes(runs: dict[str, RunEvaluation], tests: int) -> tuple[str, ...]:
    first = next(iter(runs.values()))
    shared = [note for note in first.notes if all(note in run.notes for run in runs.values())]
    method = (
        f"Paired over {len(first.topics):,} topics: a randomization test, Holm-corrected over "
        f"the {tests} shown; intervals are not corrected. A win is a higher value."
    )
    return (
        method if len(first.topics) > 1 else "One topic allows no test and no interval.",
        *(f"{metric} is unavailable: {why}." for metric, why in first.unavailable.items()),
        *shared,
        *(f"{name}: {n}" for name, run in runs.items() for n in run.notes if n not in shared),
    )
