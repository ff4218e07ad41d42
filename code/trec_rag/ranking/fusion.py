"""Reciprocal rank fusion (RRF)."""

from collections import defaultdict
from collections.abc import Iterable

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
