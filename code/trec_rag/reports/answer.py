"""An answer's page: each sentence with its cited spans in context, and its edit history."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trec_rag.core.records.answers import Answer, Change, Sentence
from trec_rag.core.records.documents import Span
from trec_rag.core.text.layout import Part, plain_text
from trec_rag.reports.rendering import render


class CitedPassage(NamedTuple):
    number: int
    span: Span
    # The passage's text around the span. It is split here, as JavaScript's offsets are UTF-16.
    before: str
    after: str
    # The citation's label from `eval support`, if there is one.
    label: str | None


class AnswerLine(NamedTuple):
    # The sentence's number, counting only sentences that have citations.
    number: int
    sentence: Sentence
    parts: list[Part]
    # Consecutive rows of one table share a group number.
    group: int
    sources: list[CitedPassage]
    changes: list[Change]

    @property
    def text(self) -> str:
        return plain_text(self.parts)

    @property
    def is_row(self) -> bool:
        return self.sentence.is_quote and self.sentence.form == "row"

    @property
    def quoted(self) -> bool:
        return any(self.sentence.text == each.span.sentence for each in self.sources)

    @property
    def doubt(self) -> str:
        """The worse of the verifier's label and the first citation's: NS, PS or else empty."""
        labels = {self.sentence.support, *(each.label for each in self.sources[:1])}
        return next((label for label in ("NS", "PS") if label in labels), "")


def answer_page(answer: Answer, passages: Sequence[Span] = ()) -> str:
    """Render an answer. A cited span is shown in context if one of `passages` contains it."""
    lines = answer_lines(answer, passages, {})
    return render("question", answer=answer, lines=lines, changes=other_changes(answer, lines))


def answer_lines(
    answer: Answer, passages: Iterable[Span], labels: Mapping[tuple[int, str], str | None]
) -> list[AnswerLine]:
    """`labels` is keyed by the sentence's index, from 0, and the document's id."""
    numbers = {span: number for number, span in enumerate(answer.sources, 1)}
    passages = list(passages)
    lines, citing = [], 0
    shown = [(number, each) for number, group in enumerate(answer.shown()) for each in group]
    for place, (group, (each, parts, _)) in enumerate(shown):
        sources = [
            CitedPassage(
                numbers[span], span, *_around(span, passages), labels.get((place, span.document_id))
            )
            for span in each.citations
        ]
        if sources:
            citing += 1
        lines.append(
            AnswerLine(citing, each, parts, group, sources, _history(each, answer.changes))
        )
    return lines


def other_changes(answer: Answer, lines: Sequence[AnswerLine]) -> list[Change]:
    """The changes that are not in the history of any citing sentence. Most are removals."""
    shown = {change for line in lines if line.sources for change in line.changes}
    return [change for change in answer.changes if change not in shown]


def _around(span: Span, passages: Sequence[Span]) -> tuple[str, str]:
    own = (p for p in passages if p.text_sha256 == span.text_sha256 and p.holds(span))
    passage = max(own, key=lambda each: len(each.quote), default=span)
    return passage.quote[: span.start - passage.start], passage.quote[span.end - passage.start :]


def _history(sentence: Sentence, changes: Sequence[Change]) -> list[Change]:
    text, found = sentence.text, []
    for change in reversed(changes):
        if change.after and change.after.text == text:
            found.append(change)
            text = change.before.text if change.before else text
    return found[::-1]
