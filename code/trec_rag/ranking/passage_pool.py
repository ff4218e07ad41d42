"""The passages of a topic's documents."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trec_rag.core.records.documents import Document
from trec_rag.core.text.splitting import Chunk, chunk
from trec_rag.ranking.term_matrix import Matrix, Scores, TermMatrix

Rows = NDArray[np.int64]

_TELLING_STEMS = 40
# Examples that share less than this with each other are too few or too unlike to be a yardstick.
_SELF_SHARE = 0.05


class PassagePool:
    """Each document is cut and counted once, however many lanes retrieved it."""

    def __init__(
        self,
        documents: Mapping[str, Document],
        size: int,
        overlap: int,
        like: "PassagePool | None" = None,
    ) -> None:
        self.documents, self._like = documents, like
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
        # Often only the file's name says whose report or which year's it is.
        return f"{document.file_words}\n{text}" if document.file_words else text

    @cached_property
    def bags(self) -> TermMatrix:
        like = self._like.bags if self._like else None
        return TermMatrix(map(self.text, range(len(self.chunks))), like)

    @cached_property
    def vectors(self) -> Matrix:
        return self.bags.vectors()

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {passage.id: row for row, passage in enumerate(self.chunks)}

    def document_vectors(self) -> Matrix:
        count, starts = len(self.chunks), np.cumsum([0, *map(len, self.rows.values())])
        groups = Matrix((np.ones(count), np.arange(count), starts), (len(self.rows), count))
        return self.bags.vectors(groups)

    def likeness(self, examples: Sequence[str], pool: "PassagePool") -> Scores:
        """How far each passage of `pool` shares the telling words of these passages of ours.

        The examples themselves score 1, on average.
        """
        rows = [self.row_of[id] for id in examples]
        profile = self.vectors[rows].sum(axis=0)
        profile[np.argsort(-profile, kind="stable")[_TELLING_STEMS:]] = 0
        scores: Scores = pool.vectors @ profile
        own = self.vectors[rows] @ profile
        # An example is compared with the others only, or it would outshine all that are not.
        others = own - self.vectors[rows].power(2) @ (profile > 0)
        if others.sum() > _SELF_SHARE * own.sum():
            own = others * len(rows) / (len(rows) - 1)
        if pool is self:
            scores[rows] = own
        return scores / (own.mean() or 1)
