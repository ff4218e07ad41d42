"""The extractive question answering model, behind the cache. It loads on the first miss."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trec_rag.core import usage
from trec_rag.core.protocols import Extracts, Pair
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.models.engines.proof import BuiltInModel
from trec_rag.models.hub import READER

# These limits are in tokens, and match the model's training.
_LONGEST_QUESTION, _LONGEST_ANSWER = 64, 30


class CachedReader:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._model = cache, BuiltInModel(READER, "reading", cache.root)

    @property
    def identity(self) -> dict[str, str]:
        return {"reader": self._model.identity}

    def read(self, pairs: Sequence[Pair]) -> list[Extracts]:
        reader = key_of(self.identity)
        keys = [key_of(reader, *pair) for pair in pairs]
        wanted = dict(zip(keys, pairs, strict=True))
        found = self._cache.fetch_many("extracts", wanted, self._compute)
        return [_extracts(found[key]) for key in keys]

    def _compute(self, pairs: list[Pair]) -> list[bytes]:
        encoder, inputs, firsts = self._model.encoder(), [], []
        usage.count("model_batches")
        for question, passage in pairs:
            question_offsets = encoder.tokens.offsets(question)[:_LONGEST_QUESTION]
            question = question[: question_offsets[-1][1]] if question_offsets else ""
            inputs.append((question, passage))
            # Of the template's tokens, only the last comes after the passage.
            firsts.append(len(encoder.tokens.offsets(question)) + encoder.template_tokens - 1)
        made = []
        for (_, passage), first, output in zip(inputs, firsts, encoder.run(inputs), strict=True):
            offsets = encoder.tokens.offsets(passage)[: encoder.window - first - 1]
            logits = output.reshape(-1, 2)
            # The model says "no answer" by pointing at the template's first token.
            scores = logits[first : first + len(offsets)] - logits[0]
            made.append(np.hstack([np.reshape(offsets, (-1, 2)), scores]).astype("<f4").tobytes())
        return made


def _extracts(entry: bytes) -> Extracts:
    """Decode a cache entry, which has two offsets and the start and end logits for each token."""
    lefts, rights, starts, ends = np.frombuffer(entry, "<f4").reshape(-1, 4).T
    if not len(lefts):
        return Extracts(lefts, rights, starts)
    padded = np.pad(ends, (0, _LONGEST_ANSWER - 1), constant_values=-np.inf)
    lasts = np.arange(len(ends)) + sliding_window_view(padded, _LONGEST_ANSWER).argmax(axis=1)
    return Extracts(lefts, rights[lasts], starts + ends[lasts])
