"""Scoring answers against a list of items for each topic: gold nuggets, or a rubric's criteria."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from trec_rag.core.chat import Chat
from trec_rag.core.protocols import Pair
from trec_rag.evaluation.formats.answers import AnswersFile, experiment_topics
from trec_rag.evaluation.judging.judge import Judging, MakeLocalJudge, ask_labels
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means
from trec_rag.evaluation.topics import scored_topics, subset_note

_ITEMS_PER_CALL = 10

# A named tuple with a `text`.
Item = TypeVar("Item", bound=Any)
# Each item with its label, which is None if the item was not judged.
Labelled = Sequence[tuple[Item, str | None]]


class ChecklistKind(NamedTuple, Generic[Item]):
    # The evaluation's kind, which also names its prompt and its input file.
    name: str
    singular: str
    plural: str
    read: Callable[[Path], Mapping[str, Sequence[Item]]]
    # The first label is the negative one. Every item gets it when a topic has no answer.
    labels: Sequence[str]
    unlabelled_wording: str
    local_judge: MakeLocalJudge[Pair, str] | None
    metrics: Sequence[str]
    score: Callable[[Labelled[Item]], Scores]


def evaluate_checklists(
    kind: ChecklistKind[Item],
    answers: AnswersFile,
    path: Path,
    topics: Sequence[str],
    judging: Judging,
    repaired: bool | None = None,
) -> tuple[Evaluation, Mapping[str, Labelled[Item]]]:
    """Score the topics that have items in `path`. Return the result and each topic's labels."""
    listed = kind.read(path)
    known = [id for id in listed if listed[id]]
    ids = scored_topics(known, topics, path, experiment_topics([answers]))
    has_judge = bool(kind.local_judge or not judging.is_local)
    if has_judge:
        labels = _labels(kind, answers, {id: listed[id] for id in ids}, judging)
        unavailable = f"no {kind.singular} was judged" if judging.judged_nothing else ""
    else:
        labels = {id: [None] * len(listed[id]) for id in ids}
        unavailable = "needs a chat judge; name one with --judge-model"
    labelled = {id: list(zip(listed[id], labels[id], strict=True)) for id in ids}
    scores = {
        id: dict.fromkeys(kind.metrics) if unavailable else kind.score(labelled[id]) for id in ids
    }
    notes = judging.notes + subset_note(ids, known, f"the {kind.plural}")
    if unanswered := [id for id in ids if not answers.has_answer(id)]:
        notes.append(f"No answer, so scored 0: {', '.join(unanswered)}.")
    if left_out := [id for id in {**answers.by_topic, **listed} if id not in known]:
        notes.append(f"No {kind.plural}, so left out: {', '.join(left_out)}.")
    if not (judging.complete or unavailable):
        notes.append(
            f"A {kind.singular} with no label counts {kind.unlabelled_wording}: "
            "the scores are lower bounds."
        )
    rows = {id: [item._asdict() | {"label": label} for item, label in labelled[id]] for id in ids}
    result = Evaluation(
        kind=kind.name,
        complete=judging.complete and has_judge,
        metrics=means(scores, kind.metrics),
        topics=scores,
        unavailable=dict.fromkeys(kind.metrics, unavailable) if unavailable else {},
        inputs=inputs_of(answers=answers.path, **{kind.name: path}),
        receipt=judging.receipt(repaired) if has_judge else None,
        notes=tuple(notes),
        details={kind.plural: {**rows}},
    )
    return result, labelled


def _labels(
    kind: ChecklistKind[Item],
    answers: AnswersFile,
    items: Mapping[str, Sequence[Item]],
    judging: Judging,
) -> dict[str, list[str | None]]:
    pairs = {
        id: [(item.text, answers.by_topic[id].text) for item in items[id]]
        for id in items
        if answers.has_answer(id)
    }
    # The pairs are the local judge's cache keys and omit the narrative, so it is looked up here.
    questions = {pair: answers.by_topic[id].narrative for id in pairs for pair in pairs[id]}

    def ask(chat: Chat, batch: Sequence[Pair]) -> list[str]:
        context = {"question": questions[batch[0]], "answer": batch[0][1]}
        return ask_labels(chat, kind.name, context, [item for item, _ in batch], kind.labels)

    given = judging.label_groups(pairs, ask, kind.local_judge, _ITEMS_PER_CALL)
    return {id: given.get(id, [kind.labels[0]] * len(items[id])) for id in items}
