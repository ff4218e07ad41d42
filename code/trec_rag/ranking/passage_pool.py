"""The passages of a topic's documents, with their term matrix and pseudo-relevance feedback."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trec_rag.core.records.documents import Document
from trec_rag.core.text.splitting import Chunk, chunk
from trec_rag.ranking.term_matrix import Matrix, Scores, TermMatrix

Rows = NDArray[np.int64]

# The feedback query keeps this many stems, those with the highest TF-IDF in the examples.
_FEEDBACK_STEMS = 40
# Leave-one-out scores below this share of the full scores are too small to normalize by.
_LEAST_LEAVE_ONE_OUT_SHARE = 0.05


class PassagePool:
    """Each document is split into passages and indexed once, however many lanes retrieved it."""

    def __init__(
        self,
        documents: Mapping[str, Document],
        size: int,
        overlap: int,
        background: "PassagePool | None" = None,
    ) -> None:
        self.documents, self._background = documents, background
        self.chunks: list[Chunk] = []
        self.rows: dict[str, Rows] = {}
        for id in sorted(documents):
            start = len(self.chunks)
            self.chunks += chunk(documents[id], size, overlap)
            self.rows[id] = np.arange(start, len(self.chunks))

    def text(self, row: int) -> str:
        passage = self.chunks[row]
        document = self.documents[passage.document_id]
        text = document.with_headings(passage.start, passage.end)
        # Often only the file name says which company or year a report is about.
        return f"{document.file_words}\n{text}" if document.file_words else text

    @cached_property
    def term_matrix(self) -> TermMatrix:
        background = self._background.term_matrix if self._background else None
        return TermMatrix(map(self.text, range(len(self.chunks))), background)

    @cached_property
    def vectors(self) -> Matrix:
        return self.term_matrix.vectors()

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {passage.id: row for row, passage in enumerate(self.chunks)}

    def document_vectors(self) -> Matrix:
        count, starts = len(self.chunks), np.cumsum([0, *map(len, self.rows.values())])
        groups = Matrix((np.ones(count), np.arange(count), starts), (len(self.rows), count))
        return self.term_matrix.vectors(groups)

    def feedback_scores(self, examples: Sequence[str], pool: "PassagePool") -> Scores:
        """Score each passage of `pool` by Rocchio pseudo-relevance feedback.

        `examples` are ids of passages in this pool. Scores are scaled so that theirs average 1.
        """
        rows = [self.row_of[id] for id in examples]
        query = self.vectors[rows].sum(axis=0)
        query[np.argsort(-query, kind="stable")[_FEEDBACK_STEMS:]] = 0
        scores: Scores = pool.vectors @ query
        own = self.vectors[rows] @ query
        # Leave-one-out: an example that matched its own terms would outscore every other passage.
        others = own - self.vectors[rows].power(2) @ (query > 0)
        if others.sum() > _LEAST_LEAVE_ONE_OUT_SHARE * own.sum():
            own = others * len(rows) / (len(rows) - 1)
        if pool is self:
            scores[rows] = own
        return scores / (own.mean() or 1)
