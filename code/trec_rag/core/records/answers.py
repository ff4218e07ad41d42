"""An answer, and its renderings as text, as HTML and in the track's format."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import PurePath
from typing import Literal, NamedTuple
from urllib.parse import unquote

from trec_rag.core.records.documents import Form, Record, Span
from trec_rag.core.records.retrieval import Result, Topic
from trec_rag.core.text.layout import Lines, Paragraph, Part, Table, layout_of, plain_text
from trec_rag.core.text.markup import Cited, TextLine, html_of, markdown_of, text_lines

NEAREST_LABEL = "Nearest passage, not an answer"
TEXT_WIDTH = 100
_LONGEST_NAME = 50
_DOUBTS = {"PS": " (partly supported)", "NS": " (not verified)"}


class Sentence(Record):
    # A "gap" says what the corpus does not answer. "layout" is a Markdown table's header row or the
    # rule under it. Only statements have citations.
    kind: Literal["statement", "heading", "layout", "gap"] = "statement"
    text: str
    # A heading's Markdown level.
    level: int = 2
    citations: tuple[Span, ...] = ()
    # The verifier's label for the first citation of a sentence that a model wrote.
    support: Literal["FS", "PS", "NS"] | None = None
    # For a quote: its form, and the spans needed to understand it, such as a row's column headers.
    form: Form = "sentence"
    context: tuple[Span, ...] = ()
    # For a gap: the text that came closest to answering. It is not a citation.
    nearest: Span | None = None

    @property
    def is_quote(self) -> bool:
        return bool(self.citations) and self.text == self.citations[0].sentence

    @property
    def parts(self) -> list[Part]:
        """The layout. A quote is laid out from its span, since `text` has lost its line breaks."""
        if self.is_quote:
            return layout_of(self.citations[0], self.form, self.context)
        return [Paragraph(self.text)]

    @property
    def markdown(self) -> str:
        """The sentence as Markdown. In the track's file, a table's later rows omit the header."""
        if self.kind == "heading":
            return f"{'#' * self.level} {self.text}"
        return markdown_of(self.parts) if self.is_quote else self.text

    @property
    def nearest_text(self) -> str:
        return plain_text(layout_of(self.nearest, "sentence")) if self.nearest else ""


class Shown(NamedTuple):
    """A sentence as displayed, without a table header or headword that the previous one shows."""

    sentence: Sentence
    parts: list[Part]
    # Each source's number and name.
    citation: str


class Change(Record):
    what: str
    before: Sentence | None = None
    after: Sentence | None = None


class Draft(Result):
    """An answer as a chat model wrote it. Its sentences cite whole passages."""

    sentences: tuple[Sentence, ...]
    changes: tuple[Change, ...] = ()
    # False if the model's replies were unusable, and the sentences are quotes.
    by_model: bool = True


class Answer(Result):
    topic: Topic
    sentences: tuple[Sentence, ...]
    # A model's answer before verification, and the changes that were made to it.
    unrepaired: tuple[Sentence, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def sources(self) -> list[Span]:
        """The cited spans. Citation [1] is the first."""
        return list(dict.fromkeys(span for each in self.sentences for span in each.citations))

    @property
    def references(self) -> list[str]:
        return list(dict.fromkeys(span.document_id for span in self.sources))

    @property
    def unquoted_sources(self) -> set[Span]:
        """The cited spans that the answer paraphrases and does not quote."""
        return set(self.sources) - {each.citations[0] for each in self.sentences if each.is_quote}

    def shown(self) -> list[list[Shown]]:
        """The sentences in groups: the consecutive rows of one table, or else a single one."""
        numbers = {span: number for number, span in enumerate(self.sources, 1)}
        groups: list[list[Shown]] = []
        for before, each in zip([None, *self.sentences], self.sentences, strict=False):
            citation = " ".join(f"[{numbers[s]}] {source_name(s)}" for s in each.citations)
            citation += _DOUBTS.get(each.support or "", "")
            if before and (row := _further_row(before, each)):
                groups[-1].append(Shown(each, [row], citation))
                continue
            first, *rest = each.parts
            if (
                before
                and _shares_term(before, each)
                and isinstance(first, Paragraph)
                and first.text
            ):
                first = first._replace(term="")
            groups.append([Shown(each, [first, *rest], citation)])
        return groups

    def track_record(self, team_id: str, run_id: str, run_desc: str) -> dict[str, object]:
        references = self.references
        return {
            "metadata": {
                "team_id": team_id,
                "narrative_id": self.topic.id,
                "narrative": self.topic.narrative,
                "run_id": run_id,
                "run_desc": run_desc,
            },
            "references": references,
            "answer": [
                {
                    "text": text,
                    "citations": list(
                        dict.fromkeys(references.index(s.document_id) for s in each.citations)
                    ),
                }
                for each, text in zip(self.sentences, self._markdown(), strict=True)
            ],
        }

    def _markdown(self) -> Iterator[str]:
        for first, *rows in self.shown():
            texts = [first.sentence.markdown]
            texts += [markdown_of(row.parts, with_heads=False) for row in rows]
            # A blank line between rows would end the table.
            yield from (text.removesuffix("\n") for text in texts[:-1])
            yield texts[-1]

    def __str__(self) -> str:
        lines = []
        for group in self.shown():
            sentence = group[0].sentence
            if sentence.kind == "heading":
                lines.append("")
            for line in lines_of_text(group):
                said = f"{line.term}: {line.text}" if line.term else line.text
                lines.append(line.marker + " ".join(filter(None, [said, line.citation])))
            if sentence.nearest:
                lines.append(f"  {NEAREST_LABEL}: “{sentence.nearest_text}”")
                lines.append(f"  {origin(sentence.nearest)}")
        lines.append("")
        unquoted = self.unquoted_sources
        for number, span in enumerate(self.sources, 1):
            lines.append(f"[{number}] {origin(span)}")
            if span in unquoted:
                lines.append(f"    “{span.sentence}”")
        return "\n".join(line.rstrip() for line in lines).strip("\n")

    def _repr_html_(self) -> str:
        body = ""
        for group in self.shown():
            sentence = group[0].sentence
            if sentence.kind == "heading":
                body += f"<h4>{escape(sentence.text)}</h4>"
            elif sentence.kind == "gap":
                body += f"<p><em>{escape(sentence.text)}</em></p>"
            else:
                body += html_of(
                    [Cited(x.parts, f" <small>{escape(x.citation)}</small>") for x in group]
                )
            if sentence.nearest:
                body += (
                    f"<blockquote><b>{NEAREST_LABEL}:</b> {escape(sentence.nearest_text)}<br>"
                    f"<small>{escape(origin(sentence.nearest))}</small></blockquote>"
                )
        return notebook_html(body + sources_html(self.sources, quoted=self.unquoted_sources))


def _shares_term(before: Sentence, sentence: Sentence) -> bool:
    if not (before.is_quote and sentence.is_quote) or sentence.form == "definition":
        return False
    above, below = before.citations[0], sentence.citations[0]
    return (above.document_id, above.place.term) == (below.document_id, below.place.term)


def _further_row(before: Sentence, sentence: Sentence) -> Table | Lines | None:
    """The row without its caption and header, if it continues the previous sentence's table."""
    if not (before.form == sentence.form == "row" and sentence.context):
        return None
    # With less context, the row would seem to stand under the subheading of the one before.
    if before.context[:1] != sentence.context[:1] or len(sentence.context) < len(before.context):
        return None
    above, table = before.parts[-1], sentence.parts[-1]
    same = before.context == sentence.context
    if isinstance(above, Table) and isinstance(table, Table):
        fits = above.heads == table.heads and len(above.rows[-1]) == len(table.rows[-1])
        if fits and before.parts[:-1] == sentence.parts[:-1]:
            return table._replace(rows=table.rows[-1:]) if same else table
    if isinstance(above, Lines) and isinstance(table, Lines):
        if same:
            return table
        if table.heads[:-1] in (above.heads, above.heads[:-1]):
            return table._replace(rows=(table.heads[-1], *table.rows))
    return None


def lines_of_text(group: Sequence[Shown], width: int = TEXT_WIDTH) -> Iterator[TextLine]:
    return text_lines([Cited(each.parts, each.citation) for each in group], width)


def source_name(span: Span) -> str:
    """The short citation beside a statement: the file name, title or id, and the page."""
    own_file = "" if _shares_file(span) else PurePath(span.place.file).name
    name = " ".join((own_file or span.title or span.document_id).split())
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 1].rstrip() + "…"
    return f"{name}, p. {span.place.page}" if span.place.page else name


def _shares_file(span: Span) -> bool:
    """Whether the span's file holds many documents. Otherwise the file's path ends with the id."""
    return not span.place.file.endswith(unquote(span.document_id))


def origin(span: Span) -> str:
    """Where a span comes from, in one line."""
    place = span.place
    if place.section == span.title:
        place = place.model_copy(update={"section": ""})
    parts = [span.title, str(place), f"id {span.document_id}" if _shares_file(span) else ""]
    return " · ".join(filter(None, parts))


def sources_html(spans: list[Span], quoted: set[Span] | None = None) -> str:
    """An HTML list of the spans' origins, with the text of those in `quoted` (by default, all)."""
    items = ""
    for span in spans:
        shown = quoted is None or span in quoted
        quote = f"<blockquote>{escape(span.sentence)}</blockquote>" if shown else ""
        items += f"<li>{escape(origin(span))}{quote}</li>"
    return f"<ol>{items}</ol>"


def notebook_html(body: str) -> str:
    # These classes keep Jupyter from reading the text between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
