"""An answer's page: each sentence with its spans in their passages, and what was done to it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trec_rag.core.records.answers import Answer, Change, Sentence
from trec_rag.core.records.documents import Span
from trec_rag.core.text.layout import Part, plain_text
from trec_rag.reports.rendering import render


class CitedPassage(NamedTuple):
    number: int
    span: Span
    # The rest of its passage. It is cut here, since a browser counts characters otherwise.
    before: str
    after: str
    # From `eval support`.
    label: str | None


class AnswerLine(NamedTuple):
    # Among the sentences that cite.
    number: int
    sentence: Sentence
    parts: list[Part]
    # The consecutive rows of one table have the same.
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
        """The weaker of the verifier's and the judge's labels, unless both are full."""
        labels = {self.sentence.support, *(each.label for each in self.sources[:1])}
        return next((label for label in ("NS", "PS") if label in labels), "")


def answer_page(answer: Answer, passages: Sequence[Span] = ()) -> str:
    """A cited span is shown inside the passage that holds it, where one is given."""
    lines = lines_of(answer, passages, {})
    return render("question", answer=answer, lines=lines, changes=other_changes(answer, lines))


def lines_of(
    answer: Answer, passages: Iterable[Span], labels: Mapping[tuple[int, str], str | None]
) -> list[AnswerLine]:
    """`labels` are by the sentence's place, from 0, and the document's id."""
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
    """Those that led to no sentence of the answer: removals, mostly."""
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
