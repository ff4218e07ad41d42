"""Verify and repair: from a model's draft to the answer."""

from typing import Literal

from pydantic import BaseModel

from trec_rag.core.answers import Answer, Change, Draft, Sentence
from trec_rag.core.chat import ChatError, Writer, size_of
from trec_rag.core.evidence import Handoff
from trec_rag.core.services import Verifier
from trec_rag.rag.citing import Checked, Citer, rank
from trec_rag.rag.shape import within
from trec_rag.rag.sources import PROMPTS, Sources
from trec_rag.runner.stage import Stage

_NOTHING_LEFT = Sentence(kind="gap", text="No answer that the corpus supports could be written.")


class Repair(BaseModel):
    sentence: int
    action: Literal["keep", "rewrite", "remove"]
    text: str
    evidence: list[str]


class Repairs(BaseModel):
    repairs: list[Repair]


def finish(
    handoff: Handoff,
    draft: Draft,
    writer: Writer,
    verifier: Verifier,
    *,
    maximum_words: int,
    verify: bool,
) -> Answer:
    answer = Answer(topic=handoff.topic, sentences=draft.sentences)
    if not draft.by_model:
        return answer
    sentences, changes = list(draft.sentences), list(draft.changes)
    citer = Citer(handoff, verifier)
    if verify:
        numbers = [n for n, each in enumerate(sentences) if each.kind == "statement"]
        checked = dict(zip(numbers, citer.check([sentences[n] for n in numbers]), strict=True))
        for number, found in checked.items():
            if found.sentence.citations != sentences[number].citations:
                changes.append(
                    Change(what="citations changed", before=sentences[number], after=found.sentence)
                )
        try:
            changes += _consult(checked, Sources(handoff), citer, writer)
        except ChatError as error:
            answer = answer.fallback(
                f"Doubtful sentences were not rewritten: {error}.", error.passing
            )
        for number in [n for n, found in checked.items() if found.support.hopeless]:
            changes.append(
                Change(what="removed by the verifier", before=checked.pop(number).sentence)
            )
        sentences = [
            citer.narrowed(checked[number].sentence) if number in checked else each
            for number, each in enumerate(sentences)
            if number in checked or each.kind != "statement"
        ]
    kept, cuts = within(sentences, maximum_words)
    done = {"sentences": tuple(kept or [_NOTHING_LEFT]), "changes": (*changes, *cuts)}
    return answer.model_copy(update={**done, "unrepaired": draft.sentences})


def _consult(
    checked: dict[int, Checked], sources: Sources, citer: Citer, writer: Writer
) -> list[Change]:
    """Puts the doubtful sentences to the writer in one call, and updates `checked`."""
    doubtful = {
        n: found for n, found in checked.items() if found.support.label != "FS" and found.leads
    }
    if not doubtful:
        return []
    order = sorted(doubtful, key=lambda n: rank(doubtful[n].support), reverse=True)
    leads = {n: sources.handles(doubtful[n].leads) for n in order}
    rows = {n: {"text": doubtful[n].sentence.text, "passages": leads[n]} for n in order}
    shown = sources.fit((h for n in order for h in leads[n]), writer.room - size_of(rows))
    asked = {n: rows[n] for n in sorted(rows) if leads[n][0] in shown}
    data = {"sentences": {str(n + 1): row for n, row in asked.items()}, "passages": shown}
    repairs = writer.ask(
        PROMPTS("repair", "sentences"), data, Repairs, {"evidence": list(shown)}
    ).repairs
    changes = []
    for number, repair in {r.sentence - 1: r for r in repairs if r.sentence - 1 in asked}.items():
        old = checked[number]
        if repair.action == "remove":
            changes.append(
                Change(what="removed by the writer", before=checked.pop(number).sentence)
            )
            continue
        text = repair.text if repair.action == "rewrite" else old.sentence.text
        new = sources.sentence(text, repair.evidence, shown)
        if (
            new.text
            and new.citations
            and (new.text, new.citations) != (old.sentence.text, old.sentence.citations)
        ):
            (found,) = citer.check([new])
            repeated = any(
                other.sentence.text == new.text for n, other in checked.items() if n != number
            )
            better = rank(found.support) < rank(old.support) or not old.sentence.citations
            if better and not repeated:
                checked[number] = found
                changes.append(
                    Change(what="repaired by the writer", before=old.sentence, after=found.sentence)
                )
    return changes


STAGE = Stage("answer", finish, PROMPTS.version(1), blocks=("generation",))
