"""How well an answer meets weighted criteria, as ResearchRubrics and RAGDoll score it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import first_of, well_formed
from trec_rag.evaluation.formats.answers import open_answers
from trec_rag.evaluation.formats.nuggets import read_lists
from trec_rag.evaluation.judging.checklists import ChecklistKind, Labelled, evaluate_checklists
from trec_rag.evaluation.judging.judge import Judge, Judging
from trec_rag.evaluation.result import Evaluation, Scores

_LABELS = ("not_satisfied", "partially_satisfied", "satisfied")


class Criterion(NamedTuple):
    text: str
    # The weight is negative if the criterion describes a fault.
    weight: float
    axis: str


def evaluate_rubrics(
    answers: str | Path,
    rubrics: str | Path,
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Score answers against weighted criteria. `details` holds each criterion's label.

    >>> judge = Judge(model="openrouter:NAME", run=True)
    >>> evaluate_rubrics("outputs/my-run", "rubrics.jsonl", judge=judge).metrics["ternary_score"]

    Args:
        answers: An answers file of any year, or an experiment's folder or config.
        rubrics: JSON Lines, with a topic's `qid` and its `rubrics` on each line.
        topics: The topics to score. By default the experiment's, or else all that have criteria.
        judge: A chat model. Without one, the scores are unavailable.
    """
    file = open_answers(answers)
    with Judging(judge) as judging:
        return evaluate_checklists(_RUBRICS, file, Path(rubrics), topics, judging)[0]


def _rubric_scores(labelled: Labelled[Criterion]) -> Scores:
    """Divide the weight earned by the total positive weight. Faults can make a score negative."""
    possible = sum(max(criterion.weight, 0) for criterion, _ in labelled)

    def score(partial: float) -> float:
        credit = dict(zip(_LABELS, (0, partial, 1), strict=True))
        # An unjudged fault counts as present, so that the score stays a lower bound.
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


_RUBRICS = ChecklistKind(
    name="rubrics",
    singular="criterion",
    plural="criteria",
    read=read_rubrics,
    labels=_LABELS,
    unlabelled_wording="at its worst",
    local_judge=None,
    metrics=("ternary_score", "binary_score"),
    score=_rubric_scores,
)
