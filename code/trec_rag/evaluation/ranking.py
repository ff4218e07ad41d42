"""Scoring one retrieval run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from trec_rag.core.errors import InputError, listing
from trec_rag.evaluation.result import Evaluation, inputs_of, means, shown
from trec_rag.evaluation.retrieval.measures import Metric, gain, parse_metric, topic_scores
from trec_rag.evaluation.retrieval.runs import (
    EvaluationSettings,
    FinishedRun,
    open_run,
    topics_note,
    yardstick_for,
)

_DEFAULT_METRICS = (
    "ndcg@10 precision@10 mrr@10 hit_rate@10 ideal_dcg_coverage@10 recall@100 graded_recall@100 "
    "relevant_count@100 map set_P set_recall gain effort"
).split()


class RunEvaluation(Evaluation):
    """`metrics` and `topics` also hold the judged rate at each depth that is scored."""

    asked: tuple[str, ...]
    relevance_threshold: int
    model_made_qrels: bool
    # Scored topics for which the run has nothing. They score 0.
    missing_topics: tuple[str, ...]
    # The run's topics that the qrels lack. They are left out.
    unjudged_topics: tuple[str, ...]

    def judged_rate(self, metric: str) -> str:
        return f"{self.metrics[str(parse_metric(metric).judged_rate)]:.1%}"

    def rows(self) -> list[list[str]]:
        rows = [
            [name, shown(self.metrics[name]), self.unavailable.get(name) or self.judged_rate(name)]
            for name in self.asked
        ]
        return [["metric", self.mean_label(), "judged"], *rows]


def evaluate_run(
    run: str | Path,
    qrels: str | Path | None = None,
    *,
    metrics: Sequence[str] = (),
    relevance_threshold: int | None = None,
    nugget_qrels: str | Path | None = None,
    nuggets: str | Path | None = None,
    topics: Sequence[str] = (),
    model_made: bool = False,
) -> RunEvaluation:
    """Score a run file, or a finished experiment given as its output folder or its config."""
    opened = open_run(run)
    yardstick = yardstick_for(
        [opened],
        qrels=qrels,
        metrics=metrics,
        default_metrics=_DEFAULT_METRICS,
        relevance_threshold=relevance_threshold,
        nugget_qrels=nugget_qrels,
        nuggets=nuggets,
        topics=topics,
        model_made=model_made,
    )
    # With these, a report can follow each nugget through the stages.
    holders = {
        topic: {each.id: sorted(each.documents) for each in own}
        for topic, own in (yardstick.nuggets or {}).items()
        if topic in yardstick.topics
    }
    details = {"nugget_documents": holders} if holders else {}
    return score_run(opened, yardstick).model_copy(update={"details": details})


def score_run(run: FinishedRun, yardstick: EvaluationSettings) -> RunEvaluation:
    grades, asked = yardstick.qrels.grades, yardstick.metrics
    if run.rankings and grades.keys().isdisjoint(run.rankings):
        raise InputError(
            f"No topic of {run.path} ({listing(run.rankings)}) is judged in "
            f"{yardstick.inputs['qrels'].path} ({listing(grades)}). Give this run's qrels."
        )
    needed = dict.fromkeys([*asked, *(metric.judged_rate for metric in asked)])
    columns = {str(metric): _scores(metric, run, yardstick) for metric in needed}
    topics = {t: {name: each.get(t) for name, each in columns.items()} for t in yardstick.topics}
    missing = [topic for topic in topics if not run.rankings.get(topic)]
    unjudged = [topic for topic in run.rankings if topic not in grades]
    no_nuggets = [t for t in topics if yardstick.nuggets and t not in yardstick.nuggets]
    caveats = {
        "Judged but not in the run, so scored 0": missing,
        "In the run but not judged, so left out": unjudged,
        "Without nuggets, so left out of gain": no_nuggets,
    }
    reason = "no topic has nuggets" if yardstick.nuggets else "needs --nugget-qrels"
    return RunEvaluation(
        kind="run",
        metrics=means(topics, list(columns)),
        topics=topics,
        unavailable={name: reason for name, each in columns.items() if not each},
        inputs=inputs_of(run=run.path) | yardstick.inputs,
        notes=(
            *yardstick.notes(),
            *run.notes,
            *(topics_note(what, ids) for what, ids in caveats.items() if ids),
        ),
        asked=tuple(map(str, asked)),
        relevance_threshold=yardstick.threshold,
        model_made_qrels=yardstick.qrels.model_made,
        missing_topics=tuple(missing),
        unjudged_topics=tuple(unjudged),
    )


def _scores(metric: Metric, run: FinishedRun, yardstick: EvaluationSettings) -> Mapping[str, float]:
    if metric.name == "gain":
        nuggets = yardstick.nuggets or {}
        return {
            topic: gain(run.rankings.get(topic, [])[: metric.depth], nuggets[topic])
            for topic in yardstick.topics
            if topic in nuggets
        }
    grades = {topic: yardstick.qrels.grades[topic] for topic in yardstick.topics}
    return topic_scores(metric, run.rankings, grades, yardstick.threshold)
