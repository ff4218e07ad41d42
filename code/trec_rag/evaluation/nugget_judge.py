"""The free judge of whether a text states a fact."""

from trec_rag.core.cache import Cache
from trec_rag.evaluation.judging import LocalJudge
from trec_rag.models.verifier import LocalVerifier

LABELS = ("not_support", "partial_support", "support")


def local_nugget_judge(cache: Cache) -> LocalJudge[tuple[str, str], str]:
    """Its items are a fact and a text of many sentences or lines."""
    verifier = LocalVerifier(cache)

    def label(pairs: list[tuple[str, str]]) -> list[str]:
        return [LABELS[("NS", "PS", "FS").index(each.label)] for each in verifier.verify(pairs)]

    return LocalJudge("local nugget judge", verifier.identity, label)
