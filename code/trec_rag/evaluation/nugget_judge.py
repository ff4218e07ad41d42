"""The free judge of whether a text states a fact: an ordinal logistic regression on four signs."""

from pathlib import Path

from trec_rag.core.cache import Cache
from trec_rag.core.documents import Record
from trec_rag.core.hashing import key_of
from trec_rag.evaluation.judging import LocalJudge
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.nugget_signs import VERSION, Reading, read_signs

LABELS = ("not_support", "partial_support", "support")
WEIGHTS_FILE = Path(__file__).with_name("nugget_weights.json")


class Weights(Record):
    """Fitted to people's labels by code/benchmarks/nugget_judge.py."""

    signs: dict[str, float]
    # Cuts on the weighted sum of the signs.
    partial_from: float
    full_from: float

    def label(self, reading: Reading) -> str:
        total = sum(self.signs[name] * value for name, value in reading.signs._asdict().items())
        if total < self.partial_from:
            return "not_support"
        return "partial_support" if total < self.full_from or reading.conflicts else "support"


def local_nugget_judge(cache: Cache) -> LocalJudge[tuple[str, str], str]:
    """Its items are a fact and a text of many sentences or lines."""
    embedder = CachedEmbedder(cache)
    weights = Weights.model_validate_json(WEIGHTS_FILE.read_bytes())
    return LocalJudge(
        "local nugget judge",
        {"nugget_judge": key_of(VERSION, embedder.identity, weights.model_dump())},
        lambda pairs: [weights.label(reading) for reading in read_signs(pairs, embedder)],
    )
