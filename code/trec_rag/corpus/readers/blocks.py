"""Builds a document from the paragraphs, headings and listings that a reader found."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trec_rag.core import limits
from trec_rag.core.documents import Document, Section
from trec_rag.core.errors import Unreadable
from trec_rag.core.sentences import ENDS_SENTENCE

SEPARATOR = "\n\n"
_SUPERSCRIPTS = str.maketrans("0123456789+-−–", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")


class Block(NamedTuple):
    text: str
    is_prose: bool = True
    # The section that begins, or resumes, with this block. Its start is filled in later.
    opens: Section | None = None


def ends_sentence(text: str) -> bool:
    return bool(ENDS_SENTENCE.search(text[-8:]))


def superscript(text: str) -> str:
    """Raised digits as such, so that 10⁶ is never quoted as 106."""
    return text.translate(_SUPERSCRIPTS) if re.fullmatch(r"[-+−–]?\d*", text) else text


def build(blocks: Iterable[Block], title: str, path: Path) -> Document:
    texts: list[str] = []
    sections: list[Section] = []
    non_prose: list[tuple[int, int]] = []
    start = 0
    for block in blocks:
        if block.opens:
            sections.append(block.opens._replace(start=start))
        if not block.is_prose:
            non_prose.append((start, start + len(block.text)))
        texts.append(block.text)
        start += len(block.text) + len(SEPARATOR)
    text = SEPARATOR.join(texts)
    if not text:
        raise Unreadable("empty", path)
    if len(text) > limits.DOCUMENT_CHARACTERS:
        raise Unreadable(f"longer than {limits.DOCUMENT_CHARACTERS:,} characters; split it", path)
    return Document(title=title, text=text, sections=tuple(sections), non_prose=tuple(non_prose))
