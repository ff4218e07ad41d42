"""Whether a passage supports a sentence, judged on this machine."""

from collections.abc import Sequence

from trec_rag.core.cache import Cache
from trec_rag.core.lexical import particulars, terms
from trec_rag.core.services import Pair, Support


class LocalVerifier:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    @property
    def identity(self) -> dict[str, str]:
        return {"verifier": "word overlap"}

    def verify(self, pairs: Sequence[Pair]) -> list[Support]:
        return [_support(sentence, passage) for sentence, passage in pairs]


def _support(sentence: str, passage: str) -> Support:
    said = set(terms(sentence))
    share = len(said.intersection(terms(passage))) / max(1, len(said))
    if share >= 0.6 and particulars(sentence)[1] <= particulars(passage)[1]:
        return Support("FS", share, False)
    return Support("PS" if share >= 0.3 else "NS", share, share < 0.15)
