"""Cutting a document into passages."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from semantic_text_splitter import TextSplitter

from trec_rag.core.documents import Document

# The splitter's time grows with the square of a stretch that has no punctuation.
_LONGEST_STRETCH = 200_000


class Chunk(NamedTuple):
    id: str
    document_id: str
    start: int
    end: int


def chunk(document: Document, max_characters: int, overlap_characters: int) -> list[Chunk]:
    splitter = TextSplitter(max_characters, overlap_characters)
    ranges = [
        (low + start, low + start + len(text))
        for low, high in pairwise(_edges(document, shortest=max_characters // 3))
        for start, text in splitter.chunk_indices(document.text[low:high])
    ]
    return [Chunk(f"{document.id}:{n:04d}", document.id, *each) for n, each in enumerate(ranges)]


def _edges(document: Document, shortest: int) -> Iterator[int]:
    """A passage is read under the heading at its start, so each section starts a new one."""
    text, edge = document.text, 0
    yield edge
    for start in [*(section.start for section in document.sections), len(text)]:
        while start - edge > _LONGEST_STRETCH:
            low, high = edge + _LONGEST_STRETCH // 2, edge + _LONGEST_STRETCH
            breaks = (text.rfind(mark, low, high) + 1 for mark in ("\n\n", ". ", " "))
            yield (edge := next(filter(None, breaks), high))
        if start - edge >= shortest or start == len(text):
            yield (edge := start)
