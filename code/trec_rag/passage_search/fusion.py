"""Putting BM25 and cross-encoder scores on one scale."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]


def standardized(scores: Scores, among: Scores | None = None) -> Scores:
    among = scores if among is None else among
    if len(among) < 2 or not among.std():
        return np.zeros_like(scores)
    return (scores - float(among.mean())) / float(among.std())


def share_of_best(scores: Sequence[float] | Scores) -> Scores:
    values = np.array(scores, dtype=np.float64)
    return values / values.max() if len(values) and values.max() > 0 else values


def reranker_weight(query: str) -> float:
    """Rerankers learn from short questions, and judge a long narrative worse than BM25 does."""
    return 0.5 * min(1.0, (60 / max(1, len(query.split()))) ** 0.5)
