"""Documents, and places in them. Every offset counts Python characters of `Document.text`."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import Literal, NamedTuple
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict

from trec_rag.core.storage.hashing import sha256

# The form of a quote. A "row" is a table row. A "definition" opens with its headwords: what a
# glossary or a manual defines there. This module calls those "terms"; they are not index terms.
Form = Literal["sentence", "list", "row", "code", "definition"]
# A "head" is a table's header row, an "item" a paragraph in a list, and a "term" a headword.
BlockKind = Literal["paragraph", "heading", "item", "head", "row", "code", "term"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Section(NamedTuple):
    start: int
    heading: str
    # The section is a definition, as in a glossary, and `heading` is its headwords joined by ", ".
    is_term: bool = False


class Block(NamedTuple):
    start: int
    end: int
    kind: BlockKind
    # For a row or an item: the offset at which its table, or its outermost list, starts.
    parent: int = 0


class Place(Record):
    """Where a reader finds a piece of text."""

    file: str = ""
    url: str = ""
    page: int | None = None
    line: int | None = None
    section: str = ""
    # The headwords of the definition that the text is in, which the text itself often omits.
    term: str = ""

    def __str__(self) -> str:
        parts = [
            self.url or self.file,
            f"page {self.page}" if self.page else "",
            f"line {self.line}" if self.line else "",
            f"§ {self.section}" if self.section else "",
        ]
        return ", ".join(filter(None, parts))


class Span(Record):
    """`quote` is `text[start:end]` of the document whose text has this hash."""

    document_id: str
    text_sha256: str
    start: int
    end: int
    quote: str
    title: str
    place: Place

    @property
    def id(self) -> str:
        return f"{self.document_id}@{self.start}-{self.end}"

    @property
    def sentence(self) -> str:
        """The quote with its hard-wrapped lines rejoined."""
        return " ".join(self.quote.split())

    def holds(self, other: "Span") -> bool:
        quoted = self.quote[other.start - self.start : other.end - self.start]
        inside = self.start <= other.start < other.end <= self.end
        return inside and self.document_id == other.document_id and quoted == other.quote

    def overlaps(self, other: "Span") -> bool:
        same = self.document_id == other.document_id
        return same and self.start < other.end and other.start < self.end

    @property
    def in_context(self) -> str:
        """The sentence, prefixed with the headwords of its definition if it omits any."""
        return with_term(self.sentence, self.place.term)


def with_term(sentence: str, term: str) -> str:
    names = term_names(term)
    said = all(name.lower() in sentence.lower() for name in names)
    return sentence if said else f"{', '.join(names)}: {sentence}"


def term_names(term: str) -> list[str]:
    """A definition's headwords, each without its arguments: 'class Queue(size)' gives 'Queue'."""
    terms, depth = [""], 0
    for piece in re.split(r"(, |[][()])", term):
        if piece in ("(", "["):
            depth += 1
        elif piece in (")", "]"):
            depth -= 1
        if piece == ", " and depth <= 0:
            terms.append("")
        else:
            terms[-1] += piece
    names = (re.sub(r"^(?:[a-z]+ )+(?=[\w.]+\()|\[?\(.*", "", each).strip() for each in terms)
    return list(dict.fromkeys(_shortened(name) for name in names if name))


def _shortened(name: str) -> str:
    return name if len(name) <= 100 else f"{name[:100].rsplit(' ', 1)[0]} …"


class Document(Record):
    id: str = ""
    title: str = ""
    text: str
    # Relative to the corpus, so that no stored result depends on where the corpus lies.
    file: str = ""
    url: str = ""
    # True when `text` is the file as it stands, so that its lines are the file's lines.
    verbatim: bool = False
    page_starts: tuple[int, ...] = ()
    sections: tuple[Section, ...] = ()
    # Headings, code, tables and the like, in order: searched, but never quoted as sentences.
    non_prose: tuple[tuple[int, int], ...] = ()
    # The list items, table rows, code and headwords that the file's markup shows, in order.
    blocks: tuple[Block, ...] = ()

    def section_at(self, offset: int) -> Section:
        index = bisect_right(self.sections, offset, key=lambda section: section.start)
        return self.sections[index - 1] if index else Section(0, "")

    def place(self, offset: int) -> Place:
        section = self.section_at(offset)
        return Place(
            file=self.file,
            url=self.url,
            page=bisect_right(self.page_starts, offset) or None,
            line=bisect_right(self._line_starts, offset) if self.verbatim else None,
            section=section.heading,
            term=section.heading if section.is_term else "",
        )

    @cached_property
    def text_sha256(self) -> str:
        return sha256(self.text)

    @cached_property
    def lowered(self) -> str:
        # 'İ' is the only letter whose lower case is longer, which would shift the offsets.
        return self.text.replace("İ", "I").lower()

    @cached_property
    def file_words(self) -> str:
        """The words of the file's path, or '' if the file holds other documents too."""
        if unquote(self.id) != self.file:
            return ""
        return " ".join(re.findall(r"[^\W_]+", self.file.rpartition(".")[0]))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def span(self, start: int, end: int) -> Span:
        return Span(
            document_id=self.id,
            text_sha256=self.text_sha256,
            start=start,
            end=end,
            quote=self.text[start:end],
            title=self.title,
            place=self.place(start),
        )

    def with_headings(self, start: int, end: int) -> str:
        """`text[start:end]` as models read it, preceded by the title and the section's heading."""
        text = self.text[start:end]
        headings = dict.fromkeys([self.title[:200], self.section_at(start).heading[:200]])
        return "\n".join([*(name for name in headings if not text.startswith(name)), text])
