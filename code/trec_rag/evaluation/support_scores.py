"""Citation precision and recall from labels, by RAGDoll's arithmetic and under its names."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from pydantic import JsonValue

from trec_rag.core.errors import listing
from trec_rag.evaluation.answers import Submitted
from trec_rag.evaluation.result import Evaluation, Input, Receipt, Scores, means

METRICS = (
    "weighted_precision_first_citation",
    "weighted_recall_first_citation",
    "weighted_precision_all_judged_citations",
    "weighted_recall_all_judged_citations",
    "hard_precision",
    "hard_recall",
)
WEIGHTED = {"FS": 1.0, "PS": 0.5, "NS": 0.0}
_HARD = {"FS": 1.0, "PS": 0.0, "NS": 0.0}


class Citation(NamedTuple):
    """Which citation of which sentence. Both count from 0."""

    topic_id: str
    sentence: int
    position: int


# A citation that was not judged is absent, or None.
Labels = Mapping[Citation, str | None]


def citations_of(answers: Sequence[Submitted]) -> dict[Citation, tuple[str, str]]:
    """Each citation's sentence and document id."""
    return {
        Citation(answer.topic_id, number, position): (said.text, id)
        for answer in answers
        for number, said in enumerate(answer.sentences)
        for position, id in enumerate(said.citations)
    }


def labels_by_sentence(answer: Submitted, labels: Labels) -> list[list[str | None]]:
    return [
        [labels.get(Citation(answer.topic_id, number, n)) for n in range(len(said.citations))]
        for number, said in enumerate(answer.sentences)
    ]


def support_scores(sentences: Sequence[Sequence[str | None]]) -> Scores:
    firsts = [labels[:1] for labels in sentences]
    values = (
        *_precision_and_recall(firsts, WEIGHTED),
        *_precision_and_recall(sentences, WEIGHTED),
        *_precision_and_recall(firsts, _HARD),
    )
    return dict(zip(METRICS, values, strict=True))


def _precision_and_recall(
    sentences: Sequence[Sequence[str | None]], worth: Mapping[str, float]
) -> tuple[float, float]:
    """A sentence that cites, but has no label, leaves both denominators."""
    judged = [fmean(worth[each] for each in labels if each) for labels in sentences if any(labels)]
    uncited = sum(not labels for labels in sentences)
    return (fmean(judged), sum(judged) / (len(judged) + uncited)) if judged else (0.0, 0.0)


def support_evaluation(
    answers: Sequence[Submitted],
    labels: Labels,
    inputs: dict[str, Input],
    receipt: Receipt,
    notes: Sequence[str],
) -> Evaluation:
    citations = citations_of(answers)
    judged = {citation.topic_id for citation in citations if labels.get(citation)}
    unjudged = list(dict.fromkeys(c.topic_id for c in citations if c.topic_id not in judged))
    topics: dict[str, Scores] = {
        answer.topic_id: support_scores(labels_by_sentence(answer, labels))
        if judged and answer.topic_id not in unjudged
        else dict.fromkeys(METRICS)
        for answer in answers
    }
    if judged and unjudged:
        notes = [*notes, f"No citation was judged, so left out: {listing(unjudged)}."]
    reason = "no citation was judged" if citations else "the answers cite nothing"
    rows: list[JsonValue] = [
        {**citation._asdict(), "document_id": id, "label": labels.get(citation)}
        for citation, (_, id) in citations.items()
    ]
    return Evaluation(
        kind="support",
        complete=not (receipt.missing or receipt.failed),
        metrics=means(topics, METRICS),
        topics=topics,
        unavailable={} if judged else dict.fromkeys(METRICS, reason),
        inputs=inputs,
        receipt=receipt,
        notes=tuple(notes),
        details={"citations": rows},
    )
