import numpy as np
import pytest

from trec_rag.core.text.lexical import terms
from trec_rag.ranking.calibration import ANSWERED, calibrate


class Overlap:
    def __init__(self, slope, intercept):
        self.slope, self.intercept = slope, intercept

    def score(self, pairs):
        shared = [len(set(terms(query)) & set(terms(passage))) for query, passage in pairs]
        return self.slope * np.array(shared, np.float32) + self.intercept


def test_scorers_that_differ_in_scale_agree_once_calibrated():
    pairs = [("Why are there tides?", "The Moon makes tides."), ("Who won?", "Bread rises.")]
    narrow, wide = (
        calibrate(each)(each.score(pairs)) for each in (Overlap(0.1, 5), Overlap(9, -2))
    )
    assert narrow == pytest.approx(wide, abs=0.05)
    assert narrow[1] < narrow[0] < ANSWERED


def test_a_scorer_that_tells_nothing_apart_is_left_alone():
    assert calibrate(Overlap(0, 3))([1.5]) == [1.5]
