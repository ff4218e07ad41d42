"""The passages of a topic's documents, and the choice of those worth the cross-encoder."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trec_rag.core.chunks import Chunk, chunk
from trec_rag.core.documents import Document
from trec_rag.core.lexical import Bm25
from trec_rag.passage_search.fusion import Scores, share_of_best

# What a passage loses for each doubling of the better ones in its document.
_CROWDING = 0.15


class Pool:
    """Each document is cut and indexed once, however many lanes retrieved it."""

    def __init__(self, documents: Mapping[str, Document], size: int, overlap: int) -> None:
        self.documents = documents
        self.chunks: list[Chunk] = []
        self._rows: dict[str, range] = {}
        for id in sorted(documents):
            start = len(self.chunks)
            self.chunks += chunk(documents[id], size, overlap)
            self._rows[id] = range(start, len(self.chunks))

    def text(self, passage: Chunk) -> str:
        return self.documents[passage.document_id].with_headings(passage.start, passage.end)

    @cached_property
    def _bm25(self) -> Bm25:
        return Bm25(map(self.text, self.chunks))

    def pick(
        self, query: str, candidates: Mapping[str, float], budget: int | None
    ) -> tuple[list[Chunk], Scores]:
        """The most promising passages of these documents, and their BM25 scores."""
        if not candidates:
            return [], np.zeros(0)
        rows = [np.array(self._rows[id], dtype=int) for id in candidates]
        bm25 = share_of_best(self._bm25.scores(query))
        promise = [
            bm25[own] + score - _CROWDING * np.log2(1 + _ranks(bm25[own]))
            for own, score in zip(rows, candidates.values(), strict=True)
        ]
        best = np.argsort(-np.concatenate(promise).round(4), kind="stable")[:budget]
        picked = np.concatenate(rows)[best]
        return [self.chunks[row] for row in picked], bm25[picked]


def _ranks(scores: Scores) -> Scores:
    return np.argsort(np.argsort(-scores, kind="stable")).astype(np.float64)
