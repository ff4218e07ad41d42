"""Combining rankings: by reciprocal rank, or by scores that are put on one scale."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trec_rag.ranking.term_matrix import Scores

Ranking = list[tuple[str, float]]

# Reciprocal rank fusion's usual constant.
_K = 60
_LEAST_CANDIDATES = 100


def reciprocal_rank_fusion(rankings: Iterable[Iterable[str]]) -> Ranking:
    """Best first. Ties go to the lower id."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for rank, id in enumerate(ranking, 1):
            scores[id] += 1 / (_K + rank)
    return sorted(((id, round(s, 9)) for id, s in scores.items()), key=lambda e: (-e[1], e[0]))


def candidates_for(depth: int) -> int:
    """How many hits to fetch from each search before fusing them.

    Under RRF, a document in the middle of both rankings can beat the first of either.
    """
    return max(depth, _LEAST_CANDIDATES)


def fuse(sparse: Ranking, dense: Ranking, depth: int) -> Ranking:
    return reciprocal_rank_fusion([id for id, _ in each] for each in (sparse, dense))[:depth]


def max_normalize(scores: Sequence[float] | Scores) -> Scores:
    values = np.array(scores, dtype=np.float64)
    return values / values.max() if len(values) and values.max() > 0 else values


def reranker_weight(query: str) -> float:
    """The scorer's weight against BM25's when the two are fused. It falls for long queries.

    Cross-encoders are trained on short questions, and rank worse than BM25 for a long narrative.
    """
    return 0.6 * min(1.0, (60 / max(1, len(query.split()))) ** 0.5)
