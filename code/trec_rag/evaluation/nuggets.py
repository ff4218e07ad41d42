"""Nugget recall: the share of a topic's gold facts that its answer states."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from trec_rag.core.protocols import Pair
from trec_rag.core.storage.cache import Cache
from trec_rag.evaluation.formats.answers import open_answers
from trec_rag.evaluation.formats.nuggets import GoldNugget, read_nuggets
from trec_rag.evaluation.judging.checklists import ChecklistKind, Labelled, evaluate_checklists
from trec_rag.evaluation.judging.judge import Judge, Judging, LocalJudge
from trec_rag.evaluation.result import Evaluation, Scores
from trec_rag.judges.nuggets import LABELS, LocalNuggetJudge


def evaluate_nuggets(
    answers: str | Path,
    nuggets: str | Path,
    *,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Score answers by the nuggets that they state. `details` holds each nugget's label.

    >>> evaluate_nuggets("outputs/my-run", "nuggets.jsonl").metrics["vital_strict"]

    Args:
        answers: An answers file of any year, or an experiment's folder or config.
        nuggets: JSON Lines, with a topic's `qid` and its `nuggets` on each line.
        topics: The topics to score. By default the experiment's, or else all that have nuggets.
        judge: Who labels the nuggets. By default the local nugget judge.
    """
    file = open_answers(answers)
    with Judging(judge) as judging:
        # Answers are repaired by the verifier, which is a different model from this local judge.
        repaired = False if judging.is_local else judging.repaired(file)
        result, labelled = evaluate_checklists(
            _NUGGETS, file, Path(nuggets), topics, judging, repaired
        )
    parts = {id: _by_sub_narrative(own, result) for id, own in labelled.items()}
    result = result.model_copy(update={"details": {"sub_narratives": parts, **result.details}})
    if ids := [id for id, own in labelled.items() if not any(nugget.vital for nugget, _ in own)]:
        return result.with_note(f"No vital nuggets, so the vital scores are 0: {', '.join(ids)}.")
    return result


def nugget_scores(labelled: Labelled[GoldNugget]) -> Scores:
    """Compute nuggetizer's scores. As there, the vital scores are 0 if no nugget is vital."""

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


def _by_sub_narrative(labelled: Labelled[GoldNugget], result: Evaluation) -> dict[str, Scores]:
    names = dict.fromkeys(nugget.sub_narrative for nugget, _ in labelled if nugget.sub_narrative)
    if result.unavailable:
        return {name: dict.fromkeys(_NUGGETS.metrics) for name in names}
    return {
        name: nugget_scores([each for each in labelled if each[0].sub_narrative == name])
        for name in names
    }


def local_nugget_judge(cache: Cache) -> LocalJudge[Pair, str]:
    """The judge labels (nugget, text) pairs, where the text may have many sentences or lines."""
    judge = LocalNuggetJudge(cache)
    return LocalJudge("local nugget judge", judge.identity, judge.label)


_NUGGETS = ChecklistKind(
    name="nuggets",
    singular="nugget",
    plural="nuggets",
    read=read_nuggets,
    labels=LABELS,
    unlabelled_wording="as unsupported",
    local_judge=local_nugget_judge,
    metrics=("vital_strict", "all_strict", "vital", "all"),
    score=nugget_scores,
)
