"""Whether a passage supports a sentence: an ordinal logistic regression on a few features.

The features are term overlap, an embedding cosine, the scorer's logit, and the changed numbers,
names and negations that `alterations` finds.
"""

import math
import re
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.protocols import Pair, Support
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.lexical import normalized, terms
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.judges.alterations import (
    Mention,
    adds_figure,
    adds_name,
    changes_denial,
    clauses,
    mentions,
    misplaced,
    swaps_figure,
    swaps_name,
)
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.scorer import JudgeScorer

# Increase this, and refit the weights, when the definition of a feature changes.
_VERSION = 3
_EXCERPT_SENTENCES = 4
_LONGEST_SENTENCE = 600
_LINK_TARGET = re.compile(r"(?<=\])\([^()\s]*\)")
_MARKUP = re.compile(r"^\s*(?:#+|>|[-+]|\d{1,2}[.)])\s|\[\^?\d+(?:, ?\d+)*\]|[*`\[\]]|\b_+|_+\b")

WEIGHTS_FILE = Path(__file__).with_name("verifier_weights.json")


class SupportFeatures(NamedTuple):
    # The share of the sentence's terms, weighted by their length, that occur in an excerpt of the
    # passage (see `_excerpt`), and the lowest such share among the sentence's clauses.
    coverage: float
    clause_coverage: float
    # The embedding cosine, and the scorer's logit, of the sentence and the excerpt.
    similarity: float
    relevance: float
    changes_figure: bool
    changes_name: bool
    changes_denial: bool

    @property
    def altered(self) -> bool:
        return self.changes_figure or self.changes_name or self.changes_denial


class SupportWeights(Record):
    """Fitted to NIST assessors' labels by code/benchmarks/verifier.py."""

    # Each feature's weight. Renaming this key would change the judge's identity, which hashes it.
    signs: dict[str, float]
    # Thresholds on the weighted sum of the features.
    hopeless_below: float
    partial_from: float
    full_from: float

    def judge(self, features: SupportFeatures) -> Support:
        total = sum(self.signs[name] * float(value) for name, value in features._asdict().items())
        # Strength is halved unless support is full, so that only full support reaches 0.5.
        strength = 1 / (1 + math.exp(self.full_from - total))
        if total < self.partial_from:
            return Support("NS", strength / 2, total < self.hopeless_below)
        if total < self.full_from or features.altered:
            return Support("PS", strength / 2, False)
        return Support("FS", strength, False)


class LocalVerifier:
    def __init__(self, cache: Cache) -> None:
        self._extractor = SupportFeatureExtractor(cache)
        self._weights = SupportWeights.model_validate_json(WEIGHTS_FILE.read_bytes())

    @property
    def identity(self) -> dict[str, str]:
        return {"verifier": key_of(self._extractor.identity, self._weights.model_dump())}

    def verify(self, pairs: Sequence[Pair]) -> list[Support]:
        return [self._weights.judge(features) for features in self._extractor.extract(pairs)]


class SupportFeatureExtractor:
    """It always uses the default scorer and embedder, because the weights are fitted to them."""

    def __init__(self, cache: Cache) -> None:
        self._scorer = JudgeScorer(cache)
        self._embedder = CachedEmbedder(cache)
        self.identity = [_VERSION, self._scorer.identity, self._embedder.identity]

    def extract(self, pairs: Sequence[Pair]) -> list[SupportFeatures]:
        plain = [(_plain(sentence), normalized(passage)) for sentence, passage in pairs]
        short = [(sentence, _excerpt(sentence, passage)) for sentence, passage in plain]
        vectors = self._embedder.embed([text for pair in short for text in pair])
        cosines = (vectors[::2] * vectors[1::2]).sum(1).tolist()
        logits = self._scorer.score(short).tolist()
        return [
            SupportFeatures(
                *_coverages(sentence, excerpt), cosine, logit, *_changes(sentence, text, excerpt)
            )
            for (sentence, text), (_, excerpt), cosine, logit in zip(
                plain, short, cosines, logits, strict=True
            )
        ]


def _plain(markdown: str) -> str:
    """One line without markup or citation marks. A table's cells become clauses."""
    text = _MARKUP.sub("", _LINK_TARGET.sub("", normalized(markdown)))
    return "; ".join(filter(None, (" ".join(cell.split()) for cell in text.split("|"))))


def _excerpt(sentence: str, passage: str) -> str:
    """The few sentences of the passage that best cover the sentence's terms (greedy set cover).

    Measuring features on this excerpt makes them independent of the passage's length.
    """
    parts = _sentences(passage)
    said = set(terms(sentence))
    shared = [held & said for _, held in parts]
    chosen: list[int] = []
    while shared and len(chosen) < _EXCERPT_SENTENCES:
        best = max(range(len(parts)), key=lambda n: (len(shared[n] & said), -len(parts[n][1])))
        if chosen and not shared[best] & said:
            break
        chosen.append(best)
        said -= shared[best]
    return " ".join(parts[number][0] for number in sorted(chosen))


@lru_cache(maxsize=64)
def _sentences(passage: str) -> list[tuple[str, frozenset[str]]]:
    whole = (" ".join(passage[start:end].split()) for start, end in sentence_ranges(passage))
    parts = [part for each in whole for part in textwrap.wrap(each, _LONGEST_SENTENCE)]
    return [(part, frozenset(terms(part))) for part in parts]


def _coverages(sentence: str, excerpt: str) -> tuple[float, float]:
    held = set(terms(excerpt))

    def share(said: list[str]) -> float:
        # Long words tend to be the rare ones.
        return sum(len(term) for term in said if term in held) / max(1, sum(map(len, said)))

    whole = share(terms(sentence))
    parts = map(terms, clauses(sentence))
    return whole, min((share(part) for part in parts if len(part) > 1), default=whole)


def _changes(sentence: str, passage: str, excerpt: str) -> tuple[bool, bool, bool]:
    parts = _mentions(passage)
    held = [mention for part in parts for mention in parts[part]]
    nearest = [mention for part in parts if part in excerpt for mention in parts[part]]
    figure, name = misplaced(sentence, held, nearest)
    return (
        figure or adds_figure(sentence, passage) or swaps_figure(sentence, excerpt),
        name or adds_name(sentence, passage) or swaps_name(sentence, excerpt),
        changes_denial(sentence, excerpt),
    )


@lru_cache(maxsize=64)
def _mentions(passage: str) -> dict[str, list[Mention]]:
    return {part: mentions(part) for part, _ in _sentences(passage)}
