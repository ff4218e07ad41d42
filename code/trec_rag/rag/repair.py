"""Verify and repair: from a model's draft to the answer.

The local verifier judges each citation, and BM25 over the handoff finds better ones. Sentences that
lack full support go back to the writer in one call. Those with almost no support are removed.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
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
from trec_rag.rag.shape import cut_to
from trec_rag.ranking.term_matrix import TermMatrix
from trec_rag.runner.stage import Stage

_Judged = list[tuple[Span, Support]]

_ALTERNATIVES = 3
_STRONGEST_FIRST = {"FS": 0, "PS": 1, "NS": 2}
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
    sentences, changes = draft.sentences, draft.changes
    if verify:
        repairer = _Repairer(handoff, verifier, sentences)
        try:
            repairer.consult(writer)
        except ChatError as error:
            note = f"Doubtful sentences were not rewritten: {error}."
            answer = answer.fallback(note, error.transient)
        sentences = repairer.finish()
        changes += tuple(repairer.changes)
    fitting, cuts = cut_to(sentences, maximum_words)
    done = {"sentences": tuple(fitting or [_NOTHING_LEFT]), "changes": (*changes, *cuts)}
    return answer.model_copy(update={**done, "unrepaired": draft.sentences})


class _Checked(NamedTuple):
    sentence: Sentence
    support: Support
    # The passages that might support the sentence, starting with those that it cites.
    candidates: list[Span]


class _Repairer:
    """A draft's statements by number, as they are checked, rewritten and removed."""

    def __init__(self, handoff: Handoff, verifier: Verifier, draft: Sequence[Sentence]) -> None:
        self._draft, self._sources = draft, Sources(handoff)
        self._checker = _CitationChecker(handoff, verifier)
        numbers = [n for n, each in enumerate(draft) if each.kind == "statement"]
        checked = self._checker.check([draft[n] for n in numbers])
        self._checked = dict(zip(numbers, checked, strict=True))
        self.changes = [
            Change(what="citations changed", before=draft[number], after=found.sentence)
            for number, found in self._checked.items()
            if found.sentence.citations != draft[number].citations
        ]

    def consult(self, writer: Writer) -> None:
        """Asks the writer to repair sentences without full support, the weakest if not all fit."""
        checked = self._checked
        doubtful = [
            n for n, each in checked.items() if each.support.label != "FS" and each.candidates
        ]
        if not doubtful:
            return
        doubtful.sort(key=lambda n: _rank(checked[n].support), reverse=True)
        candidates = {n: self._sources.handles(checked[n].candidates) for n in doubtful}
        rows = {n: {"text": checked[n].sentence.text, "passages": candidates[n]} for n in doubtful}
        shown = self._sources.fit(
            chain(*candidates.values()), writer.max_data_bytes - size_of(rows)
        )
        asked = [n for n in sorted(doubtful) if candidates[n][0] in shown]
        data = {"sentences": {str(n + 1): rows[n] for n in asked}, "passages": shown}
        reply = writer.ask(PROMPTS("repair", "sentences"), data, Repairs, {"evidence": list(shown)})
        repairs = {each.sentence - 1: each for each in reply.repairs if each.sentence - 1 in asked}
        for number, repair in repairs.items():
            if repair.action == "remove":
                self._remove(number, "removed by the writer")
            else:
                text = repair.text if repair.action == "rewrite" else checked[number].sentence.text
                self._replace_if_better(
                    number, self._sources.sentence(text, repair.evidence, shown)
                )

    def finish(self) -> tuple[Sentence, ...]:
        for number in [n for n, found in self._checked.items() if found.support.hopeless]:
            self._remove(number, "removed by the verifier")
        return tuple(
            self._checker.narrowed(self._checked[n].sentence) if n in self._checked else each
            for n, each in enumerate(self._draft)
            if n in self._checked or each.kind != "statement"
        )

    def _replace_if_better(self, number: int, new: Sentence) -> None:
        """Takes the new sentence if it is no repeat, and is better supported or the old uncited."""
        old, support, _ = self._checked[number]
        is_same = (new.text, new.citations) == (old.text, old.citations)
        if is_same or not (new.text and new.citations):
            return
        (found,) = self._checker.check([new])
        others = (each.sentence.text for n, each in self._checked.items() if n != number)
        if (_rank(found.support) < _rank(support) or not old.citations) and new.text not in others:
            self._checked[number] = found
            change = Change(what="repaired by the writer", before=old, after=found.sentence)
            self.changes.append(change)

    def _remove(self, number: int, why: str) -> None:
        self.changes.append(Change(what=why, before=self._checked.pop(number).sentence))


class _CitationChecker:
    def __init__(self, handoff: Handoff, verifier: Verifier) -> None:
        self._handoff, self._verifier = handoff, verifier
        self._passages = list(handoff.passages.values())

    @cached_property
    def _term_matrix(self) -> TermMatrix:
        return TermMatrix(map(_verifier_text, self._passages))

    def check(self, sentences: Sequence[Sentence]) -> list[_Checked]:
        """Sorts citations by support. If none gives full support, other passages are tried."""
        own = self._judge(sentences, [list(each.citations) for each in sentences])
        others = [
            [] if any(support.label == "FS" for _, support in found) else self._alternatives(each)
            for each, found in zip(sentences, own, strict=True)
        ]
        judged = zip(sentences, own, self._judge(sentences, others), strict=True)
        return [_decide(*each) for each in judged]

    def narrowed(self, sentence: Sentence) -> Sentence:
        """Replaces a cited passage by a span in it, if that span alone supports the sentence."""
        wanted, spans = set(terms(sentence.text)), self._handoff.spans.values()
        citations = []
        for passage in sentence.citations:
            needed = wanted & set(terms(passage.quote))
            enough = [s for s in spans if passage.holds(s) and needed <= set(terms(s.in_context))]
            best = min(enough, key=lambda span: len(span.quote), default=None)
            if (
                best
                and self._verifier.verify([(sentence.text, _verifier_text(best))])[0].label == "FS"
            ):
                passage = best
            citations.append(passage)
        return sentence.model_copy(update={"citations": tuple(citations)})

    def _alternatives(self, sentence: Sentence) -> list[Span]:
        scores = self._term_matrix.bm25(sentence.text).round(4)
        ranked = (self._passages[n] for n in np.argsort(-scores, kind="stable") if scores[n])
        return [span for span in ranked if span not in sentence.citations][:_ALTERNATIVES]

    def _judge(self, sentences: Sequence[Sentence], spans: list[list[Span]]) -> list[_Judged]:
        rows = zip(sentences, spans, strict=True)
        pairs = [(sentence.text, _verifier_text(span)) for sentence, own in rows for span in own]
        supports = iter(self._verifier.verify(pairs) if pairs else [])
        return [[(span, next(supports)) for span in own] for own in spans]


def _decide(sentence: Sentence, own: _Judged, others: _Judged) -> _Checked:
    # The verifier is fallible, so only full support brings in another passage.
    better = sorted((each for each in others if each[1].label == "FS"), key=lambda e: _rank(e[1]))
    ranked = better[:1] + sorted(own, key=lambda each: _rank(each[1]))
    hopeless = all(support.hopeless for _, support in [*own, *others])
    best = ranked[0][1] if ranked else Support("NS", 0.0, hopeless)
    cited = ranked[:1] + [each for each in ranked[1:] if each[1].label != "NS"]
    citations = tuple(span for span, _ in cited[: limits.CITATIONS_PER_SENTENCE])
    checked = sentence.model_copy(update={"citations": citations, "support": best.label})
    candidates = [*citations, *(span for span, _ in others[:1])]
    return _Checked(checked, best._replace(hopeless=hopeless), candidates)


def _rank(support: Support) -> tuple[int, float]:
    return _STRONGEST_FIRST[support.label], -support.strength


def _verifier_text(span: Span) -> str:
    return "\n".join(filter(None, [span.title, span.in_context]))


STAGE = Stage(
    "answer",
    finish,
    PROMPTS.version(1),
    blocks=("generation",),
    most_calls=lambda config: {Writer: 1} if config.generation.verify else {},
)
