"""Plain text files."""

import re
from pathlib import Path

from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.text import read_text
from trec_rag.core.records.documents import Block, Document, Section

# In an AsciiDoc description list, each term is on its own line and ends in two colons.
_TERMS = re.compile(r"(?:^[ \t]*\S.{0,300}(?<!:)::\n){1,12}", re.MULTILINE)
# A description ends at a blank line, unless what follows is indented.
_DESCRIPTION_END = re.compile(r"\n\n+(?=\S)")
# reStructuredText ends a line with two colons too, in a directive or before a blank line.
_DIRECTIVE = re.compile(r"^ *\.\. [\w:-]+::", re.MULTILINE)
_TERM_THEN_DESCRIPTION = re.compile(r"::\n[ \t]*\S")


def read(path: Path) -> Document:
    text = text_of(path)
    is_asciidoc = _TERM_THEN_DESCRIPTION.search(text) and not _DIRECTIVE.search(text)
    found = list(_TERMS.finditer(text)) if is_asciidoc else []
    sections = []
    for terms, limit in zip(found, [*(each.start() for each in found), len(text)][1:], strict=True):
        heading = ", ".join(line.strip().removesuffix("::") for line in terms[0].splitlines())
        sections.append(Section(terms.start(), heading, is_term=True))
        end = _DESCRIPTION_END.search(text, terms.end() + 1, limit)
        if end:
            sections.append(Section(end.end(), ""))
    ranges = tuple((terms.start(), terms.end() - 1) for terms in found)
    return Document(
        text=text,
        verbatim=True,
        sections=tuple(sections),
        non_prose=ranges,
        blocks=tuple(Block(start, end, "term") for start, end in ranges),
    )


def text_of(path: Path) -> str:
    text = read_text(path)
    if not text.strip():
        raise Unreadable("empty", path)
    return text
