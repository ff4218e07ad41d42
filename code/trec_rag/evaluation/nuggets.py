"""The share of a topic's nuggets that its answer states."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from trec_rag.evaluation.formats.answers import experiment_topics, population, read_answers
from trec_rag.evaluation.formats.nuggets import GoldNugget, read_nuggets
from trec_rag.evaluation.judging.judge import (
    Judge,
    Judging,
    judge_checklists,
    local_nugget_judge,
    nothing_judged,
    population_notes,
)
from trec_rag.evaluation.judging.texts import judge_repaired
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means
from trec_rag.judges.nuggets import LABELS

METRICS = ("vital_strict", "all_strict", "vital", "all")

Labelled = Sequence[tuple[GoldNugget, str | None]]


def evaluate_nuggets(
    answers: str | Path,
    nuggets: str | Path,
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Means over the topics that have nuggets. `details` holds each label and sub-narrative."""
    submitted, listed = read_answers(Path(answers)), read_nuggets(Path(nuggets))
    ran = experiment_topics(Path(answers))
    ids = population([id for id in listed if listed[id]], topics, nuggets, ran)
    facts = {id: [nugget.text for nugget in listed[id]] for id in ids}
    with Judging(judge) as judging:
        labels = judge_checklists(
            judging, submitted, facts, "nuggets", LABELS, lambda: local_nugget_judge(judging.cache)
        )
    labelled = {id: list(zip(listed[id], labels[id], strict=True)) for id in ids}
    blank = nothing_judged(judging)

    def scores_of(some: Labelled) -> Scores:
        return dict.fromkeys(METRICS) if blank else nugget_scores(some)

    scores = {id: scores_of(labelled[id]) for id in ids}
    details: dict[str, Any] = {
        "sub_narratives": {
            id: {name: scores_of(some) for name, some in _by_sub_narrative(labelled[id]).items()}
            for id in ids
        },
        "nuggets": {
            id: [nugget._asdict() | {"label": label} for nugget, label in labelled[id]]
            for id in ids
        },
    }
    notes = judging.notes + population_notes(submitted, listed, ids, "nuggets")
    if none_vital := [id for id in ids if not any(nugget.vital for nugget in listed[id])]:
        notes.append(f"No vital nuggets, so the vital scores are 0: {', '.join(none_vital)}.")
    if not (judging.complete or blank):
        notes.append("A nugget with no label counts as unsupported: the scores are lower bounds.")
    return Evaluation(
        kind="nuggets",
        complete=judging.complete,
        metrics=means(scores, METRICS),
        topics=scores,
        unavailable=dict.fromkeys(METRICS, "no nugget was judged") if blank else {},
        inputs=inputs_of(answers=Path(answers), nuggets=Path(nuggets)),
        receipt=judging.receipt(
            repaired=False if judging.is_local else judge_repaired(Path(answers), judging)
        ),
        notes=tuple(notes),
        details=details,
    )


def nugget_scores(labelled: Labelled) -> Scores:
    """As nuggetizer's, where the vital scores are 0 if no nugget is vital."""

    def share(labels: list[str | None], partial: float) -> float:
        credit = {"support": 1.0, "partial_support": partial}
        return fmean(credit.get(label or "", 0.0) for label in labels) if labels else 0.0

    every = [label for _, label in labelled]
    vital = [label for nugget, label in labelled if nugget.vital]
    return {
        "vital_strict": share(vital, 0),
        "all_strict": share(every, 0),
        "vital": share(vital, 0.5),
        "all": share(every, 0.5),
    }


def _by_sub_narrative(labelled: Labelled) -> dict[str, Labelled]:
    names = dict.fromkeys(nugget.sub_narrative for nugget, _ in labelled if nugget.sub_narrative)
    return {name: [each for each in labelled if each[0].sub_narrative == name] for name in names}
