"""Builds a document from the paragraphs, headings and listings that a reader found."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.records.documents import Block, BlockKind, Document, Section
from trec_rag.core.text.splitting import ENDS_SENTENCE

SEPARATOR = "\n\n"
_SUPERSCRIPTS = str.maketrans("0123456789+-−–", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")


class TextBlock(NamedTuple):
    text: str
    is_prose: bool = True
    # The section that begins, or resumes, with this block. `build` sets its start.
    opens: Section | None = None
    kind: BlockKind = "paragraph"
    # For a table row or a list item, a number that identifies its table or list.
    group: int = 0
    # Whether this cell or definition-list term is merged into the previous block.
    continues: bool = False


def ends_sentence(text: str) -> bool:
    return bool(ENDS_SENTENCE.search(text[-8:]))


def superscript(text: str) -> str:
    """Convert digits to superscript characters, so that 10⁶ is never quoted as 106."""
    return text.translate(_SUPERSCRIPTS) if re.fullmatch(r"[-+−–]?\d*", text) else text


def build(blocks: Iterable[TextBlock], title: str, path: Path) -> Document:
    texts: list[str] = []
    sections: list[Section] = []
    non_prose: list[tuple[int, int]] = []
    typed: list[Block] = []
    parents: dict[int, int] = {}
    start = 0
    for block in blocks:
        end = start + len(block.text)
        if block.continues:
            typed[-1] = typed[-1]._replace(end=end)
        elif block.kind != "paragraph":
            parent = parents.setdefault(block.group, start) if block.group else 0
            typed.append(Block(start, end, block.kind, parent))
        if block.opens:
            sections.append(block.opens._replace(start=start))
        if not block.is_prose:
            non_prose.append((start, end))
        texts.append(block.text)
        start = end + len(SEPARATOR)
    text = SEPARATOR.join(texts)
    if not text:
        raise Unreadable("empty", path)
    if len(text) > limits.DOCUMENT_CHARACTERS:
        raise Unreadable(f"longer than {limits.DOCUMENT_CHARACTERS:,} characters; split it", path)
    return Document(
        title=title,
        text=text,
        sections=tuple(sections),
        non_prose=tuple(non_prose),
        blocks=tuple(typed),
    )
