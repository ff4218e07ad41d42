"""Judging whether each cited document supports its sentence, by RAGDoll's metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import JsonValue

from trec_rag.core.chat import Chat
from trec_rag.core.errors import listing
from trec_rag.core.protocols import Pair
from trec_rag.core.storage.cache import Cache
from trec_rag.evaluation.formats.answers import SubmittedAnswer, open_answers
from trec_rag.evaluation.judging.judge import Judge, Judging, LocalJudge, ask_labels
from trec_rag.evaluation.judging.texts import CitedTexts, Sources
from trec_rag.evaluation.result import Evaluation, Input, JudgeUsage, Scores, means
from trec_rag.judges.support import LocalVerifier

METRICS = (
    "weighted_precision_first_citation",
    "weighted_recall_first_citation",
    "weighted_precision_all_judged_citations",
    "weighted_recall_all_judged_citations",
    "hard_precision",
    "hard_recall",
)
WEIGHTED_CREDIT = {"FS": 1.0, "PS": 0.5, "NS": 0.0}
_HARD_CREDIT = {"FS": 1.0, "PS": 0.0, "NS": 0.0}


class Citation(NamedTuple):
    """Identifies a citation by its sentence and its position in that sentence, both from 0."""

    topic_id: str
    sentence: int
    position: int


# A citation that was not judged is absent, or has the label None.
Labels = Mapping[Citation, str | None]


def evaluate_support(
    answers: str | Path,
    *,
    handoff: str | Path | None = None,
    corpus: Sources = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Score how well the cited documents support each sentence: citation precision and recall.

    >>> evaluate_support("answers.jsonl", corpus="corpus.jsonl").metrics["hard_precision"]

    Args:
        answers: An answers file of any year, or an experiment's folder or config.
        handoff: The handoff that the answers were written from, if it is not beside them.
        corpus: Read the cited documents from this path, or these paths, in place of a handoff.
        topics: The topics to score. By default all of the file's.
        judge: Who labels the citations. By default the local verifier.
    """
    with Judging(judge) as judging:
        texts = CitedTexts(open_answers(answers), topics, handoff, corpus, judging.cache)
        return judge_citations(texts, judging)[0]


def judge_citations(texts: CitedTexts, judging: Judging) -> tuple[Evaluation, Labels]:
    citations = citations_of(texts.answers)
    pairs = {
        citation: (sentence, text)
        for citation, (sentence, id) in citations.items()
        if (text := texts.text(citation.topic_id, id, [sentence]))
    }
    absent = [id for citation, (_, id) in citations.items() if citation not in pairs]
    judging.cannot_judge(
        len(absent),
        f"{len(absent):,} of {len(citations):,} citations have no text in {texts.source}, "
        f"and are left out: {listing(dict.fromkeys(absent), most=3)}.",
    )
    labels = judging.label_each(pairs, _ask, _local_judge)
    receipt = judging.receipt(judging.repaired(texts.file))
    return support_evaluation(texts.answers, labels, texts.inputs, receipt, judging.notes), labels


def support_evaluation(
    answers: Sequence[SubmittedAnswer],
    labels: Labels,
    inputs: dict[str, Input],
    receipt: JudgeUsage,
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


def citations_of(answers: Sequence[SubmittedAnswer]) -> dict[Citation, tuple[str, str]]:
    """Each citation's sentence and document id."""
    return {
        Citation(answer.topic_id, number, position): (sentence.text, id)
        for answer in answers
        for number, sentence in enumerate(answer.sentences)
        for position, id in enumerate(sentence.citations)
    }


def labels_by_sentence(answer: SubmittedAnswer, labels: Labels) -> list[list[str | None]]:
    return [
        [labels.get(Citation(answer.topic_id, number, n)) for n in range(len(sentence.citations))]
        for number, sentence in enumerate(answer.sentences)
    ]


def support_scores(sentences: Sequence[Sequence[str | None]]) -> Scores:
    firsts = [labels[:1] for labels in sentences]
    values = (
        *_precision_and_recall(firsts, WEIGHTED_CREDIT),
        *_precision_and_recall(sentences, WEIGHTED_CREDIT),
        *_precision_and_recall(firsts, _HARD_CREDIT),
    )
    return dict(zip(METRICS, values, strict=True))


def _precision_and_recall(
    sentences: Sequence[Sequence[str | None]], credit: Mapping[str, float]
) -> tuple[float, float]:
    """A sentence whose citations are all unjudged is left out of both precision and recall."""
    judged = [fmean(credit[each] for each in labels if each) for labels in sentences if any(labels)]
    uncited = sum(not labels for labels in sentences)
    return (fmean(judged), sum(judged) / (len(judged) + uncited)) if judged else (0.0, 0.0)


def _ask(chat: Chat, pair: Pair) -> str:
    sentence, passages = pair
    return ask_labels(chat, "support", {"passages": passages}, [sentence], list(WEIGHTED_CREDIT))[0]


def _local_judge(cache: Cache) -> LocalJudge[Pair, str]:
    verifier = LocalVerifier(cache)
    return LocalJudge(
        "local verifier",
        verifier.identity,
        lambda pairs: [support.label for support in verifier.verify(pairs)],
    )
