"""Maps any scorer's logits to a common scale, by scoring a few fixed question-answer probes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trec_rag.core.protocols import Scorer
from trec_rag.ranking.term_matrix import Scores

# The mean calibrated logit of a probe question with its own answer, and with an unrelated one.
ANSWERED, UNRELATED = 8.0, -11.0

_PROBES = {
    "How long does a hen's egg take to hatch?": "A hen's egg hatches after about 21 days.",
    "Why does iron rust?": "Iron rusts because it reacts with oxygen and water in damp air.",
    "Who painted The Night Watch?": "Rembrandt finished painting The Night Watch in 1642.",
    "What is a mortgage?": "A mortgage is a loan to buy a home, which is pledged as security.",
    "Where does the Danube end?": "The Danube flows through ten countries into the Black Sea.",
    "How do I stop a nosebleed?": "To stop a nosebleed, lean forward and pinch your nose shut.",
    "When did the Suez Canal open?": "After ten years of digging, the Suez Canal opened in 1869.",
    "What does a compiler do?": "A compiler translates source code into machine instructions.",
}


class Calibration(NamedTuple):
    """A two-point linear calibration."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, logits: ArrayLike) -> Scores:
        return self.slope * np.asarray(logits, dtype=np.float64) + self.intercept


def calibrate(scorer: Scorer) -> Calibration:
    """Each probe's question is scored with its own answer, and with the next probe's."""
    questions, answers = list(_PROBES), list(_PROBES.values())
    pairs = zip(questions * 2, [*answers, *answers[1:], answers[0]], strict=True)
    answered, unrelated = scorer.score(list(pairs)).reshape(2, -1).mean(axis=1).tolist()
    if answered <= unrelated:
        # The scorer does not prefer the right answers, so the probes say nothing about its scale.
        return Calibration()
    slope = (ANSWERED - UNRELATED) / (answered - unrelated)
    return Calibration(round(slope, 3), round(ANSWERED - slope * answered, 2))
