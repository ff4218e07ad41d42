"""A sparse term matrix of texts, with BM25, cosine similarity and maximal marginal relevance."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from trec_rag.core.text.lexical import FUNCTION_WORDS, query_terms, stems

Scores = NDArray[np.float64]
Matrix: TypeAlias = sparse.csr_array

# The same BM25 parameters as the Tantivy index.
_K1, _B = 1.2, 0.75


class TermMatrix:
    """A row for each text and a column for each stem.

    Document frequencies are those of `background`, if it is given, and else of these texts.
    """

    def __init__(self, texts: Iterable[str], background: "TermMatrix | None" = None) -> None:
        known = background._columns if background else {}
        self._columns: dict[str, int] = defaultdict(count(len(known)).__next__, known)
        column = self._columns.__getitem__
        rows = [np.fromiter(map(column, stems(text)), np.int32) for text in texts]
        columns = np.concatenate([np.zeros(0, np.int32), *rows])
        starts, width = np.cumsum([0, *map(len, rows)]), len(self._columns)
        self._counts = Matrix((np.ones(len(columns)), columns, starts), (len(rows), width))
        self._counts.sum_duplicates()
        self._base: Matrix = background._base if background else self._counts
        frequencies = np.bincount(self._base.indices, minlength=width)
        self._idf = np.log1p((self._base.shape[0] - frequencies + 0.5) / (frequencies + 0.5))

    def bm25(self, query: str) -> Scores:
        query_counts = np.zeros(len(self._columns))
        for term, times in Counter(query_terms(query)).items():
            if term in self._columns:
                query_counts[self._columns[term]] = times
        scores: Scores = self._saturated @ (query_counts * self._idf)
        return scores

    @cached_property
    def _saturated(self) -> Matrix:
        """BM25's term frequencies, saturated and normalized by length."""
        lengths = self._counts.sum(axis=1)
        relative = lengths / max(1, lengths.sum()) * len(lengths)
        damping = np.repeat(_K1 * (1 - _B + _B * relative), np.diff(self._counts.indptr))
        saturated = self._counts.copy()
        saturated.data *= (_K1 + 1) / (saturated.data + damping)
        return saturated

    def vectors(self, groups: Matrix | None = None) -> Matrix:
        """Unit-length TF-IDF vectors of the texts, or of the sets of texts that `groups` marks.

        Stems that the background lacks are then dropped, so that both have the same columns.
        """
        idf = self._idf.copy()
        ignored = stems(" ".join(FUNCTION_WORDS))
        idf[[self._columns[stem] for stem in ignored if stem in self._columns]] = 0
        weights = self._counts.copy() if groups is None else groups @ self._counts
        weights.data = (1 + np.log(weights.data)) * idf[weights.indices]
        weights.eliminate_zeros()
        weights.data /= np.repeat(np.sqrt(weights.power(2).sum(axis=1)), np.diff(weights.indptr))
        return weights[:, : self._base.shape[1]]


def standardized(scores: Scores, among: Scores | None = None) -> Scores:
    """Z-scores, using the mean and standard deviation of `among` (by default, of `scores`)."""
    among = scores if among is None else among
    if len(among) < 2 or not among.std():
        return np.zeros_like(scores)
    return (scores - float(among.mean())) / float(among.std())


def maximal_marginal_relevance(scores: Scores, costs: Scores, most: int) -> dict[int, float]:
    """Greedily choose up to `most` rows, and return each with its penalized score.

    `costs[i, j]` is the redundancy penalty on row j once row i is chosen. A row pays only its
    highest penalty, and an infinite one excludes it.
    """
    chosen: dict[int, float] = {}
    cost = np.zeros(len(scores))
    for _ in range(min(most, len(scores))):
        worth = (scores - cost).round(3)
        best = int(worth.argmax())
        if worth[best] == -np.inf:
            break
        chosen[best] = float(worth[best])
        cost = np.maximum(cost, costs[best])
        cost[best] = np.inf
    return chosen
