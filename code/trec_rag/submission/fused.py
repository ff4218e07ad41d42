"""The default admission rule and ordering, on the lanes' fused scores."""

import numpy as np

from trec_rag.core.records import LaneResult, SearchResult

# A lane admits a document that is at least this far from its background to its top.
_ADMITTED_FROM = 0.5
_TOP = 3
_BACKGROUND_PERCENTILE = 10


def standings(result: LaneResult) -> dict[str, float]:
    """Each document's score, with the lane's background at 0 and its top at about 1."""
    if not result.ranking:
        return {}
    scores = np.array([score for _, score in result.ranking])
    top = scores[: min(_TOP, -(-len(scores) // 10))].mean()
    background = np.percentile(scores, _BACKGROUND_PERCENTILE)
    scaled = (
        (scores - background) / (top - background) if top > background else np.ones_like(scores)
    )
    return dict(zip((id for id, _ in result.ranking), scaled.tolist(), strict=True))


def admit(search: SearchResult) -> dict[str, str]:
    """The admitted documents, each with its reason."""
    admitted: dict[str, str] = {}
    for result in search.lanes:
        for id, standing in standings(result).items():
            if standing >= _ADMITTED_FROM:
                admitted.setdefault(id, f"near the top of lane {result.lane.id}")
    return admitted


def sort_keys(search: SearchResult) -> dict[str, tuple[float, ...]]:
    """Half the narrative's standing, and half the subnarratives' best and mean."""
    narrative, *others = map(standings, search.lanes)
    # A document that a lane did not retrieve stands with its last.
    floors = [min(lane.values(), default=0.0) for lane in (narrative, *others)]
    keys: dict[str, tuple[float, ...]] = {}
    for id in search.bodies:
        own = narrative.get(id, floors[0])
        theirs = [lane.get(id, floor) for lane, floor in zip(others, floors[1:], strict=True)] or [
            own
        ]
        keys[id] = (round(own / 2 + max(theirs) / 4 + sum(theirs) / len(theirs) / 4, 6),)
    return keys
