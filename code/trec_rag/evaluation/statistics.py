"""Significance tests for the difference between two systems' per-topic scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from trec_rag.core.records.documents import Record

_CONFIDENCE = 0.95
_RESAMPLES = 9_999
# A smaller difference is floating-point error, and counts as a tie.
_TIE_TOLERANCE = 1e-12


class Paired(Record):
    """The other system minus the baseline. With only one topic, there is no interval or p-value."""

    delta: float
    interval: tuple[float, float] | None = None
    p: float | None = None
    corrected_p: float | None = None
    wins: int
    ties: int
    losses: int


def paired(baseline: Mapping[str, float], other: Mapping[str, float], *, seed: int = 0) -> Paired:
    """A two-sided paired randomization test, and Student's 95% interval for the mean difference.

    >>> paired({"a": 0.25, "b": 0.5}, {"a": 0.75, "b": 0.5}).delta
    0.25

    Args:
        baseline, other: Each system's score by topic, for the same topics. Higher is better.
        seed: Seeds the sampling, where there are too many topics to try every permutation.
    """
    if not baseline or baseline.keys() != other.keys():
        raise ValueError("Paired scores need the same topics, and at least one.")
    # Sorted, so that the order of a file's lines cannot change p.
    deltas = np.array([other[topic] - baseline[topic] for topic in sorted(baseline)], float)
    deltas[abs(deltas) < _TIE_TOLERANCE] = 0
    delta, wins, losses = float(deltas.mean()), int(sum(deltas > 0)), int(sum(deltas < 0))
    result = Paired(delta=delta, wins=wins, ties=len(deltas) - wins - losses, losses=losses)
    if len(deltas) < 2:
        return result
    error = deltas.std(ddof=1) / len(deltas) ** 0.5
    margin = float(stats.t.ppf((1 + _CONFIDENCE) / 2, len(deltas) - 1) * error)
    p = 1.0
    # Ties do not affect p, and dropping them more often allows an exact test.
    # With fewer than two differences, p is 1.
    if wins + losses > 1:
        test = stats.permutation_test(
            [deltas[deltas != 0]],
            np.mean,
            permutation_type="samples",
            n_resamples=_RESAMPLES,
            batch=500,
            random_state=np.random.default_rng(seed),
        )
        p = float(test.pvalue)
    return result.model_copy(
        update={"interval": (delta - margin, delta + margin), "p": p, "corrected_p": p}
    )


def corrected(family: Sequence[Paired]) -> list[Paired]:
    """The same results, with `corrected_p` set by Holm's step-down method.

    >>> first, second = corrected([paired(baseline, one), paired(baseline, another)])

    Args:
        family: The results of `paired` for all the tests that were made.
    """
    results, floor = list(family), 0.0
    ascending = sorted((each.p, n) for n, each in enumerate(family) if each.p is not None)
    for step, (p, n) in enumerate(ascending):
        floor = max(floor, min(1.0, p * (len(ascending) - step)))
        results[n] = family[n].model_copy(update={"corrected_p": floor})
    return results
