"""Verify and repair: from a model's draft to the answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from trec_rag.core import limits
from trec_rag.core.chat import ChatError, Writer, size_of
from trec_rag.core.protocols import Support, Verifier
from trec_rag.core.records.answers import Answer, Change, Draft, Sentence
from trec_rag.core.records.documents import Span
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.text.lexical import terms
from trec_rag.rag.drafting import PROMPTS, Sources
from trec_rag.rag.shape import within
from trec_rag.ranking.term_matrix import TermMatrix
from trec_rag.runner.stage import Stage

_ALTERNATIVES = 3
_STRONGEST_FIRST = {"FS": 0, "PS": 1, "NS": 2}

_NOTHING_LEFT = Sentence(kind="gap", text="No answer that the corpus supports could be written.")


class Checked(NamedTuple):
    sentence: Sentence
    support: Support
    # The passages that might bear it out, its own first.
    leads: list[Span]


class Citer:
    def __init__(self, handoff: Handoff, verifier: Verifier) -> None:
        self._handoff, self._verifier = handoff, verifier
        self._passages = list(handoff.passages.values())

    @cached_property
    def _bags(self) -> TermMatrix:
        return TermMatrix(map(_as_read, self._passages))

    def check(self, sentences: Sequence[Sentence]) -> list[Checked]:
        """Citations go strongest first. If none is full, the rest of the handoff is tried."""
        own = self._judge(sentences, [list(each.citations) for each in sentences])
        others = [
            [] if any(support.label == "FS" for _, support in found) else self._alternatives(each)
            for each, found in zip(sentences, own, strict=True)
        ]
        judged = zip(sentences, own, self._judge(sentences, others), strict=True)
        return [_decide(*each) for each in judged]

    def narrowed(self, sentence: Sentence) -> Sentence:
        """Cites a span within a passage where that span alone bears the sentence out."""
        if sentence.kind != "statement":
            return sentence
        wanted, spans = set(terms(sentence.text)), self._handoff.spans.values()
        citations = []
        for passage in sentence.citations:
            needed = wanted & set(terms(passage.quote))
            enough = [s for s in spans if passage.holds(s) and needed <= set(terms(s.in_context))]
            best = min(enough, key=lambda span: len(span.quote), default=None)
            full = (
                best and self._verifier.verify([(sentence.text, _as_read(best))])[0].label == "FS"
            )
            citations.append(best if best and full else passage)
        return sentence.model_copy(update={"citations": tuple(citations)})

    def _alternatives(self, sentence: Sentence) -> list[Span]:
        scores = self._bags.bm25(sentence.text).round(4)
        ranked = (self._passages[n] for n in np.argsort(-scores, kind="stable") if scores[n])
        return [span for span in ranked if span not in sentence.citations][:_ALTERNATIVES]

    def _judge(
        self, sentences: Sequence[Sentence], spans: list[list[Span]]
    ) -> list[list[tuple[Span, Support]]]:
        pairs = [
            (s.text, _as_read(span))
            for s, own in zip(sentences, spans, strict=True)
            for span in own
        ]
        supports = iter(self._verifier.verify(pairs) if pairs else [])
        return [[(span, next(supports)) for span in own] for own in spans]


def rank(support: Support) -> tuple[int, float]:
    return _STRONGEST_FIRST[support.label], -support.strength


def _decide(
    sentence: Sentence, own: list[tuple[Span, Support]], others: list[tuple[Span, Support]]
) -> Checked:
    # The verifier is fallible, so only full support brings in another passage.
    better = sorted((each for each in others if each[1].label == "FS"), key=lambda e: rank(e[1]))
    ranked = better[:1] + sorted(own, key=lambda each: rank(each[1]))
    hopeless = all(support.hopeless for _, support in [*own, *others])
    best = ranked[0][1] if ranked else Support("NS", 0.0, hopeless)
    kept = ranked[:1] + [each for each in ranked[1:] if each[1].label != "NS"]
    citations = tuple(span for span, _ in kept[: limits.CITATIONS_PER_SENTENCE])
    checked = sentence.model_copy(update={"citations": citations, "support": best.label})
    leads = [*citations, *(span for span, _ in others[:1])]
    return Checked(checked, best._replace(hopeless=hopeless), leads)


def _as_read(span: Span) -> str:
    return "\n".join(filter(None, [span.title, span.in_context]))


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


STAGE = Stage(
    "answer",
    finish,
    PROMPTS.version(1),
    blocks=("generation",),
    most_calls=lambda config: {Writer: 1} if config.generation.verify else {},
)
