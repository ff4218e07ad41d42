"""Judging each topic's answer against its list of nuggets or criteria."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from trec_rag.core.chat import Chat
from trec_rag.evaluation.answers import Submitted, is_answered, population_note
from trec_rag.evaluation.judging import Judging, LocalJudge
from trec_rag.evaluation.labelling import ask_labels

_ITEMS_A_CALL = 10


def judge_checklists(
    judging: Judging,
    answers: Mapping[str, Submitted],
    checklists: Mapping[str, Sequence[str]],
    prompt: str,
    labels: Sequence[str],
    local: Callable[[], LocalJudge[tuple[str, str], str]] | None = None,
) -> dict[str, list[str | None]]:
    """`labels` starts with the one for 'not there', which is all that an absent answer gets."""
    asked = {id: checklists[id] for id in checklists if is_answered(id, answers)}
    batches = [
        [(item, answers[id].text) for item in items[start : start + _ITEMS_A_CALL]]
        for id, items in asked.items()
        for start in range(0, len(items), _ITEMS_A_CALL)
    ]
    # A local judge's items hold no question, so it is looked up.
    questions = {
        (item, answers[id].text): answers[id].narrative for id in asked for item in asked[id]
    }

    def ask(chat: Chat, batch: Sequence[tuple[str, str]]) -> list[str]:
        context = {"question": questions[batch[0]], "answer": batch[0][1]}
        return ask_labels(chat, prompt, context, [item for item, _ in batch], labels)

    given = iter(judging.judge(batches, ask, local))
    return {
        id: list(islice(given, len(items))) if id in asked else [labels[0]] * len(items)
        for id, items in checklists.items()
    }


def population_notes(
    answers: Mapping[str, Submitted],
    listed: Mapping[str, Sequence[object]],
    scored: Sequence[str],
    kind: str,
) -> list[str]:
    topics = {
        "No answer, so scored 0": [id for id in scored if not is_answered(id, answers)],
        f"No {kind}, so left out": [id for id in {**answers, **listed} if not listed.get(id)],
    }
    notes = population_note(scored, [id for id in listed if listed[id]], f"the {kind}")
    return notes + [f"{what}: {', '.join(ids)}." for what, ids in topics.items() if ids]


def nothing_judged(judging: Judging) -> bool:
    receipt = judging.receipt()
    return not (judging.complete or receipt.completed or receipt.reused)
