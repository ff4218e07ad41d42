"""Whether a passage supports a sentence: an ordinal logistic regression on a few signs."""

import math
from collections.abc import Sequence
from pathlib import Path

from trec_rag.core.cache import Cache
from trec_rag.core.documents import Record
from trec_rag.core.hashing import key_of
from trec_rag.core.services import Pair, Support
from trec_rag.models.support_signs import SignReader, Signs

WEIGHTS_FILE = Path(__file__).with_name("verifier_weights.json")


class Weights(Record):
    """Fitted to NIST assessors' labels by code/benchmarks/verifier.py."""

    signs: dict[str, float]
    # Cuts on the weighted sum of the signs.
    hopeless_below: float
    partial_from: float
    full_from: float

    def total(self, signs: Signs) -> float:
        return sum(self.signs[name] * float(value) for name, value in signs._asdict().items())

    def judge(self, signs: Signs) -> Support:
        total = self.total(signs)
        # Only full support is stronger than a half, so strength never disagrees with the label.
        strength = 1 / (1 + math.exp(self.full_from - total))
        if total < self.partial_from:
            return Support("NS", strength / 2, total < self.hopeless_below)
        if total < self.full_from or signs.altered:
            return Support("PS", strength / 2, False)
        return Support("FS", strength, False)


class LocalVerifier:
    def __init__(self, cache: Cache) -> None:
        self._reader = SignReader(cache)
        self._weights = Weights.model_validate_json(WEIGHTS_FILE.read_bytes())

    @property
    def identity(self) -> dict[str, str]:
        return {"verifier": key_of(self._reader.identity, self._weights.model_dump())}

    def verify(self, pairs: Sequence[Pair]) -> list[Support]:
        return [self._weights.judge(signs) for signs in self._reader.read(pairs)]
