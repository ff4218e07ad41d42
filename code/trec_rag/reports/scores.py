"""An experiment's numbers: retrieval, coverage and citation scores, and a row for each topic."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from trec_rag.core.records.retrieval import Topic
from trec_rag.evaluation.result import SCORED_INPUTS, SavedScores, saved_path
from trec_rag.experiment.folder import RETRIEVAL_MANIFEST
from trec_rag.reports.results import FinishedExperiment, Note, TopicRecords

NOT_EVALUATED = "not evaluated yet"
_COSTS = ("seconds", "chat_calls", "input_tokens", "output_tokens", "cost_usd", "pairs_scored")


class ScoreKind(NamedTuple):
    family: str
    title: str
    # The command that produces these scores.
    command: str
    # The metrics that comparisons test, with their short names. The first is the headline metric.
    primary: dict[str, str]


FAMILIES = {
    "Retrieval": "Were the right documents found?",
    "Coverage": "Is all that was asked answered?",
    "Citations": "Do the sources bear the sentences out?",
}

KINDS = {
    "run": ScoreKind(
        "Retrieval",
        "The run, by qrels",
        "eval run CONFIG --qrels FILE",
        {name: name for name in ("ndcg@10", "map", "set_P", "set_recall", "gain")},
    ),
    "nuggets": ScoreKind(
        "Coverage",
        "Gold nuggets in the answers",
        "eval nuggets ANSWERS --nuggets FILE",
        {"vital_strict": "vital nuggets", "all": "all nuggets"},
    ),
    "coverage": ScoreKind(
        "Coverage",
        "Obligations met by the claims",
        "eval coverage CONFIG",
        {"required_coverage": "obligations"},
    ),
    "rubrics": ScoreKind(
        "Coverage",
        "Rubrics met by the answers",
        "eval rubrics ANSWERS --rubrics FILE",
        {"ternary_score": "rubrics"},
    ),
    "support": ScoreKind(
        "Citations",
        "Support for the answers",
        "eval support ANSWERS",
        {
            "weighted_precision_first_citation": "support",
            "weighted_recall_first_citation": "support recall",
        },
    ),
}


class KindScores(NamedTuple):
    """One kind of evaluation: its result, or else why there is none."""

    name: str
    kind: ScoreKind
    result: SavedScores | None
    reason: str = ""
    # Whether running the kind's command would give a result.
    possible: bool = False

    @property
    def metrics(self) -> list[str]:
        if not self.result:
            return []
        return list(getattr(self.result, "asked", self.result.metrics))

    @property
    def primary(self) -> dict[str, str]:
        known = [m for m in self.metrics if self.result and self.result.metrics[m] is not None]
        usual = {metric: short for metric, short in self.kind.primary.items() if metric in known}
        return usual or {metric: metric for metric in known if self.name == "run"}

    @property
    def headline(self) -> str | None:
        return next(iter(self.primary), None)

    def is_low(self, topic_id: str) -> bool:
        value = self.of(topic_id)
        mean = self.result.metrics[self.headline] if self.result and self.headline else None
        return value is not None and mean is not None and round(value - mean, 9) < 0

    def of(self, topic_id: str, metric: str | None = None) -> float | None:
        own = self.result.topics.get(topic_id, {}) if self.result else {}
        return own.get(metric or self.headline or "")


def scores_of(experiment: FinishedExperiment) -> list[KindScores]:
    """Collect the scores of every kind. Rubrics are left out if they were never evaluated."""
    found = []
    for name, kind in KINDS.items():
        if SCORED_INPUTS[name][1] == RETRIEVAL_MANIFEST:
            manifest, files = experiment.retrieval, "retrieval files"
        else:
            manifest, files = experiment.answering, "answers"
        if result := experiment.evaluations.get(name):
            found.append(KindScores(name, kind, result))
        elif saved_path(experiment.folder.path, name).exists():
            reason = "the stored scores are not those of the file that is published now"
            found.append(KindScores(name, kind, None, reason, possible=True))
        elif name != "rubrics":
            reason = NOT_EVALUATED if manifest else f"this experiment has no {files}"
            found.append(KindScores(name, kind, None, reason, possible=bool(manifest)))
    return found


class TopicRow(NamedTuple):
    """One topic's numbers. A number is None if the experiment has no record of it."""

    topic: Topic
    # How many documents are in the run.
    depth: int | None
    spans: int | None
    words: int | None
    cited_documents: int | None
    gaps: int
    # Sentences that the verifier did not find fully supported.
    doubtful: int
    seconds: float | None
    dollars: float | None
    stop_reason: str
    notes: list[Note]
    costs: dict[str, dict[str, float]]

    @property
    def flags(self) -> list[str]:
        conditions = {
            "fallback or note": self.notes,
            "gap in the answer": self.gaps,
            "doubtful sentence": self.doubtful,
            "empty run": self.depth == 0,
            f"stopped: {self.stop_reason}": self.stop_reason,
        }
        return [flag for flag, applies in conditions.items() if applies]


def topic_row(records: TopicRecords) -> TopicRow:
    answer, submission = records.answer, records.submission
    sentences = answer.sentences if answer else ()
    return TopicRow(
        topic=records.topic,
        depth=sum(each.selected for each in submission.selections) if submission else None,
        spans=len(records.handoff.spans) if records.handoff else None,
        words=sum(len(each.text.split()) for each in sentences) if answer else None,
        cited_documents=len(answer.references) if answer else None,
        gaps=sum(each.kind == "gap" for each in sentences),
        doubtful=sum(each.support in ("PS", "NS") for each in sentences),
        seconds=records.total("seconds"),
        dollars=records.total("cost_usd"),
        stop_reason=records.research.reason if records.research else "",
        notes=records.notes,
        costs=records.costs,
    )


def stage_totals(rows: Iterable[TopicRow]) -> dict[str, dict[str, float]]:
    totals: dict[str, Counter[str]] = {}
    for stage, cost in (item for row in rows for item in row.costs.items()):
        totals.setdefault(stage, Counter()).update({k: cost[k] for k in _COSTS if k in cost})
    return {stage: dict(total) for stage, total in totals.items() if total}


def grouped_notes(rows: Iterable[TopicRow]) -> dict[Note, list[str]]:
    topics: dict[Note, list[str]] = {}
    for row in rows:
        for note in row.notes:
            topics.setdefault(note, []).append(row.topic.id)
    return topics
