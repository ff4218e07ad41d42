"""The reference recipe's admission rule, and its three orderings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trec_rag.core.records import Passage, SearchResult

_WEIGHTS = (0.55, 0.25, 0.13, 0.07)
_MAD_MULTIPLE = 2.5 * 1.4826
_MOST_STRONG = 3


def distinct(passages: Iterable[Passage], most: int) -> list[Passage]:
    """The best passages of one document, less any that overlaps a better one."""
    kept: list[Passage] = []
    for passage in sorted(passages, key=lambda each: (-each.logit, each.id)):
        if len(kept) < most and all(passage.end <= k.start or k.end <= passage.start for k in kept):
            kept.append(passage)
    return kept


def by_document(passages: Iterable[Passage]) -> dict[str, list[Passage]]:
    grouped = defaultdict(list)
    for passage in passages:
        grouped[passage.document_id].append(passage)
    return grouped


def document_scores(passages: Iterable[Passage]) -> dict[str, float]:
    scores = {}
    for id, own in by_document(passages).items():
        best = [passage.logit for passage in distinct(own, len(_WEIGHTS))]
        scores[id] = float(np.average(best, weights=_WEIGHTS[: len(best)]))
    return scores


def outlier_bar(scores: Sequence[float]) -> float:
    """The least score that stands out from these."""
    median = np.median(scores)
    deviation = np.median(np.abs(np.array(scores) - median))
    return float(median + _MAD_MULTIPLE * deviation if deviation else np.nextafter(median, np.inf))


def admit(search: SearchResult) -> dict[str, str]:
    """The admitted documents, each with its reason."""
    admitted: dict[str, str] = {}
    lanes = [(each.lane, document_scores(each.scored)) for each in search.lanes if each.scored]
    for lane, scores in lanes:
        bar = outlier_bar(list(scores.values()))
        for id in (id for id, score in scores.items() if score >= bar):
            admitted.setdefault(id, f"stands out in lane {lane.id}")
    if lanes and not admitted:
        lane, scores = lanes[0]
        admitted[max(scores, key=lambda id: scores[id])] = f"the best in lane {lane.id}"
    return admitted


def percentiles(scores: Mapping[str, float]) -> dict[str, float]:
    """From 0 for the worst to 1 for the best. Ties share the middle of their places."""
    values = np.array(list(scores.values()))
    ordered = np.sort(values)
    places = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - 1) / 2
    return dict(zip(scores, (places / max(1, len(values) - 1)).tolist(), strict=True))


def sort_keys(
    search: SearchResult, crossed: Sequence[Sequence[Passage]]
) -> dict[str, dict[str, tuple[float, ...]]]:
    """What each ordering sorts by, high first. `crossed` has the documents' passages by lane."""
    narrative, *others = [percentiles(document_scores(passages)) for passages in crossed]
    combo = {}
    for id, own in narrative.items():
        best = sorted((lane[id] for lane in others), reverse=True)[:2] or [own]
        combo[id] = round(0.5 * own + 0.5 * (0.7 * best[0] + 0.3 * best[-1]), 9)
    strong = defaultdict(list)
    for result, passages in zip(search.lanes[1:], crossed[1:], strict=True):
        bar = outlier_bar([passage.logit for passage in result.scored or passages])
        for id, own_strong in by_document(p for p in passages if p.logit >= bar).items():
            strong[id].append(len(distinct(own_strong, _MOST_STRONG)))
    return {
        "narrative": {id: (narrative[id],) for id in combo},
        "combo": {id: (combo[id],) for id in combo},
        "breadth": {id: (len(strong[id]), sum(strong[id]), combo[id]) for id in combo},
    }
