"""Whether a text states a fact: an ordinal logistic regression on term overlap and embeddings.

One regression is fitted to short facts and one to long facts, and their log-odds are interpolated
by length: assessors find a short fact stated or not, but often find a long one partly stated.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trec_rag.core.protocols import Floats
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.lexical import normalized, terms
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.judges.alterations import changes_denial, swaps_figure
from trec_rag.models.embedder import CachedEmbedder

# Increase this, and refit the weights, when the definition of a feature changes.
_VERSION = 2
_LONGEST_SENTENCE = 600
_MARKUP = re.compile(r"(?<=\])\([^()\s]*\)|\[\d+(?:, ?\d+)*\]|[*`#•]")
# The N of the IDF over a text's sentences. It is fixed, so unrelated sentences change no weight.
_TYPICAL_SENTENCES = 8
# The baseline of the feature `lead` for a text of only one or two sentences.
_SAME_SUBJECT_COSINE = 0.5

LABELS = ("not_support", "partial_support", "support")
WEIGHTS_FILE = Path(__file__).with_name("nugget_weights.json")


class NuggetMatchFeatures(NamedTuple):
    # The IDF-weighted share of the fact's terms in the best-matching sentence, and in that sentence
    # plus the one that best complements it. A term in many sentences only names the text's subject.
    in_one: float = 0.0
    in_two: float = 0.0
    # The share of the fact's term bigrams that occur in those two sentences.
    phrasing: float = 0.0
    # The best sentence's cosine with the fact, minus a baseline for merely sharing its subject: the
    # second highest cosine of the other sentences. The highest may state the rest of the fact.
    lead: float = 0.0
    # The highest embedding cosine between the fact and any sentence.
    cosine: float = 0.0


class NuggetMatch(NamedTuple):
    features: NuggetMatchFeatures
    # The best sentence differs from the fact in a number or a negation.
    conflicts: bool
    # The number of the fact's distinct terms.
    length: int


class Regression(Record):
    """The ordinal regression for either short or long facts."""

    # The median number of distinct terms in the facts that it was fitted on.
    length: float
    weights: dict[str, float]
    # Thresholds on the weighted sum of the features.
    partial_from: float
    full_from: float

    def margins(self, features: NuggetMatchFeatures) -> tuple[float, float]:
        """The log-odds of at least partial support, and of full support."""
        total = sum(weight * getattr(features, name) for name, weight in self.weights.items())
        return total - self.partial_from, total - self.full_from


class NuggetWeights(Record):
    """Fitted to people's labels by code/benchmarks/nugget_judge.py."""

    short: Regression
    long: Regression

    def label(self, match: NuggetMatch) -> str:
        lengths = self.short.length, self.long.length
        margins = self.short.margins(match.features), self.long.margins(match.features)
        partial, full = (np.interp(match.length, lengths, m) for m in zip(*margins, strict=True))
        if partial < 0:
            return "not_support"
        return "partial_support" if full < 0 or match.conflicts else "support"


class LocalNuggetJudge:
    def __init__(self, cache: Cache) -> None:
        self._embedder = CachedEmbedder(cache)
        self._weights = NuggetWeights.model_validate_json(WEIGHTS_FILE.read_bytes())
        key = key_of(_VERSION, self._embedder.identity, self._weights.model_dump())
        self.identity = {"nugget_judge": key}

    def label(self, pairs: Sequence[tuple[str, str]]) -> list[str]:
        return [self._weights.label(match) for match in read_features(pairs, self._embedder)]


def read_features(pairs: Sequence[tuple[str, str]], embedder: CachedEmbedder) -> list[NuggetMatch]:
    """The features of each (fact, text) pair. Each text is split and embedded once."""
    texts = {text: _Text(text, embedder) for text in dict.fromkeys(text for _, text in pairs)}
    facts = [_plain(fact) for fact, _ in pairs]
    return [
        texts[text].match(fact, vector)
        for (_, text), fact, vector in zip(pairs, facts, embedder.embed(facts), strict=True)
    ]


class _Text:
    def __init__(self, text: str, embedder: CachedEmbedder) -> None:
        self._sentences = [
            part
            for line in map(_plain, text.splitlines())
            for start, end in sentence_ranges(line)
            for part in textwrap.wrap(line[start:end], _LONGEST_SENTENCE)
        ]
        self._vectors = embedder.embed(self._sentences)
        self._terms = [terms(sentence) for sentence in self._sentences]
        self._uses = Counter(term for held in self._terms for term in set(held))

    def match(self, fact: str, vector: Floats) -> NuggetMatch:
        said = terms(fact)
        if not (said and self._sentences):
            return NuggetMatch(NuggetMatchFeatures(), False, len(set(said)))
        distinct = sorted(set(said))
        weights = np.log1p([_TYPICAL_SENTENCES / (1 + self._uses[term]) for term in distinct])
        weights /= weights.sum()
        holds = np.array([[term in held for term in distinct] for held in self._terms])
        cosines = self._vectors @ vector

        alone = holds @ weights
        best = int((alone + cosines).argmax())
        joined = (holds | holds[best]) @ weights
        others = [number for number in range(len(cosines)) if number != best]
        second = max(others, key=lambda number: joined[number] + cosines[number] / 2, default=best)

        phrases = set(pairwise(said))
        found = {*pairwise(self._terms[best]), *pairwise(self._terms[second])}
        phrasing = len(phrases & found) / len(phrases) if phrases else alone[best]
        baseline = np.sort(cosines[others])[-2] if others[1:] else _SAME_SUBJECT_COSINE
        sentence = self._sentences[best]
        values = alone[best], joined[second], phrasing, cosines[best] - baseline, cosines.max()
        return NuggetMatch(
            NuggetMatchFeatures(*map(float, values)),
            changes_denial(fact, sentence) or swaps_figure(fact, sentence),
            len(distinct),
        )


def _plain(markdown: str) -> str:
    return " ".join(_MARKUP.sub("", normalized(markdown)).split())
