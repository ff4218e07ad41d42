"""Scoring one retrieval run against qrels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from trec_rag.core.errors import InputError, listing
from trec_rag.evaluation.result import Evaluation, inputs_of, means, shown
from trec_rag.evaluation.retrieval.measures import Metric, gain, parse_metric, topic_scores
from trec_rag.evaluation.retrieval.runs import (
    EvaluationSettings,
    FinishedRun,
    evaluation_settings,
    open_run,
    topic_notes,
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
    """Score a retrieval run against qrels, as trec_eval does.

    >>> evaluate_run("run.tsv", "qrels.txt", metrics=["ndcg@10"]).metrics["ndcg@10"]

    Args:
        run: A TREC run file, or a finished experiment's folder or config. A config's `evaluation`
            block gives the defaults of the next five arguments.
        qrels: Relevance judgments in the TREC or the BEIR format.
        metrics: Names such as "ndcg@10" and "map". By default, thirteen usual ones.
        relevance_threshold: The lowest relevant grade. By default 2 where grades reach 3, else 1.
        nugget_qrels: 'topic nugget docid label' lines, for the metric `gain`.
        nuggets: The nuggets themselves, so that in `gain` a vital one weighs twice an okay one.
        topics: The topics to score. By default the experiment's, or else all of the qrels'.
        model_made: Note in the result that a model made the qrels.
    """
    opened = open_run(run)
    settings = evaluation_settings(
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
    # A report uses each nugget's supporting documents to show at which stage the nugget was lost.
    supporters = {
        topic: {each.id: sorted(each.documents) for each in own}
        for topic, own in (settings.nuggets or {}).items()
        if topic in settings.topics
    }
    details = {"nugget_documents": supporters} if supporters else {}
    return score_run(opened, settings).model_copy(update={"details": details})


def score_run(run: FinishedRun, settings: EvaluationSettings) -> RunEvaluation:
    grades, asked = settings.qrels.grades, settings.metrics
    if run.rankings and grades.keys().isdisjoint(run.rankings):
        raise InputError(
            f"No topic of {run.path} ({listing(run.rankings)}) is judged in "
            f"{settings.inputs['qrels'].path} ({listing(grades)}). Give this run's qrels."
        )
    needed = dict.fromkeys([*asked, *(metric.judged_rate for metric in asked)])
    columns = {str(metric): _scores(metric, run, settings) for metric in needed}
    topics = {t: {name: each.get(t) for name, each in columns.items()} for t in settings.topics}
    missing = [topic for topic in topics if not run.rankings.get(topic)]
    unjudged = [topic for topic in run.rankings if topic not in grades]
    no_nuggets = [t for t in topics if settings.nuggets and t not in settings.nuggets]
    caveats = {
        "Judged but not in the run, so scored 0": missing,
        "In the run but not judged, so left out": unjudged,
        "Without nuggets, so left out of gain": no_nuggets,
    }
    reason = "no topic has nuggets" if settings.nuggets else "needs --nugget-qrels"
    return RunEvaluation(
        kind="run",
        metrics=means(topics, list(columns)),
        topics=topics,
        unavailable={name: reason for name, each in columns.items() if not each},
        inputs=inputs_of(run=run.path) | settings.inputs,
        notes=(*settings.notes(), *run.notes, *topic_notes(caveats)),
        asked=tuple(map(str, asked)),
        relevance_threshold=settings.threshold,
        model_made_qrels=settings.qrels.model_made,
        missing_topics=tuple(missing),
        unjudged_topics=tuple(unjudged),
    )


def _scores(metric: Metric, run: FinishedRun, settings: EvaluationSettings) -> Mapping[str, float]:
    if metric.name == "gain":
        nuggets = settings.nuggets or {}
        return {
            topic: gain(run.rankings.get(topic, [])[: metric.depth], nuggets[topic])
            for topic in settings.topics
            if topic in nuggets
        }
    grades = {topic: settings.qrels.grades[topic] for topic in settings.topics}
    return topic_scores(metric, run.rankings, grades, settings.threshold)
