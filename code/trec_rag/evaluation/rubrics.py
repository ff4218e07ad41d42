"""How well an answer meets weighted criteria, as ResearchRubrics and RAGDoll score it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import first_of, well_formed
from trec_rag.evaluation.formats.answers import experiment_topics, population, read_answers
from trec_rag.evaluation.formats.nuggets import read_lists
from trec_rag.evaluation.judging.judge import (
    Judge,
    Judging,
    judge_checklists,
    nothing_judged,
    population_notes,
)
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means

METRICS = ("ternary_score", "binary_score")
LABELS = ("not_satisfied", "partially_satisfied", "satisfied")


class Criterion(NamedTuple):
    text: str
    # Negative if it describes a fault.
    weight: float
    axis: str


def evaluate_rubrics(
    answers: str | Path,
    rubrics: str | Path,
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Means over the topics that have criteria. Only a chat model can judge them."""
    submitted, listed = read_answers(Path(answers)), read_rubrics(Path(rubrics))
    ran = experiment_topics(Path(answers))
    ids = population([id for id in listed if listed[id]], topics, rubrics, ran)
    texts = {id: [criterion.text for criterion in listed[id]] for id in ids}
    labels: dict[str, list[str | None]] = {id: [None] * len(texts[id]) for id in ids}
    with Judging(judge) as judging:
        if judging.is_local:
            reason = "needs a chat judge; name one with --judge-model"
        else:
            labels = judge_checklists(judging, submitted, texts, "rubrics", LABELS)
            reason = "no criterion was judged" if nothing_judged(judging) else ""
    labelled = {id: list(zip(listed[id], labels[id], strict=True)) for id in ids}
    scores = {id: dict.fromkeys(METRICS) if reason else rubric_scores(labelled[id]) for id in ids}
    criteria: dict[str, Any] = {
        id: [criterion._asdict() | {"label": label} for criterion, label in labelled[id]]
        for id in ids
    }
    notes = judging.notes + population_notes(submitted, listed, ids, "criteria")
    if not (judging.complete or reason):
        notes.append("A criterion with no label counts at its worst: the scores are lower bounds.")
    return Evaluation(
        kind="rubrics",
        complete=judging.complete and not reason,
        metrics=means(scores, METRICS),
        topics=scores,
        unavailable=dict.fromkeys(METRICS, reason) if reason else {},
        inputs=inputs_of(answers=Path(answers), rubrics=Path(rubrics)),
        receipt=None if judging.is_local else judging.receipt(),
        notes=tuple(notes),
        details={"criteria": criteria},
    )


def rubric_scores(labelled: Sequence[tuple[Criterion, str | None]]) -> Scores:
    """The weight that is met ÷ the positive weight, so faults can take a score below 0."""
    possible = sum(max(criterion.weight, 0) for criterion, _ in labelled)

    def score(partial: float) -> float:
        credit = dict(zip(LABELS, (0, partial, 1), strict=True))
        # An unjudged fault counts as present, or the score would be no lower bound.
        earned = (
            criterion.weight * credit[label] if label else min(criterion.weight, 0)
            for criterion, label in labelled
        )
        return sum(earned) / possible

    return {"ternary_score": score(0.5), "binary_score": score(0)}


def read_rubrics(path: Path) -> dict[str, list[Criterion]]:
    rubrics = read_lists(path, "rubrics", _criterion, "a `criterion` and a numeric `weight`")
    for id, criteria in rubrics.items():
        if criteria and all(criterion.weight <= 0 for criterion in criteria):
            raise InputError(f"{path}: topic '{id}' needs a criterion with a positive weight.")
    return rubrics


def _criterion(_: int, entry: dict[str, Any]) -> Criterion:
    text, weight = first_of(entry, ("criterion", "text")).strip(), float(entry["weight"])
    if not text or not math.isfinite(weight):
        raise ValueError
    return Criterion(well_formed(text), weight, str(entry.get("axis") or ""))
