"""Cutting a document into passages."""

from typing import NamedTuple

from semantic_text_splitter import TextSplitter

from trec_rag.core.documents import Document


class Chunk(NamedTuple):
    id: str
    document_id: str
    start: int
    end: int


def chunk(document: Document, max_characters: int, overlap_characters: int) -> list[Chunk]:
    pieces = TextSplitter(max_characters, overlap_characters).chunk_indices(document.text)
    return [
        Chunk(f"{document.id}:{number:04d}", document.id, start, start + len(text))
        for number, (start, text) in enumerate(pieces)
    ]
