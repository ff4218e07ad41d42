"""Whether a text states a fact: an ordinal logistic regression on term overlap and embeddings.

Its weights are interpolated by the fact's length: people find a short fact stated or not, and a
long one often stated in part.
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

# Raise it, and fit the weights again, when a feature comes to be measured differently.
_VERSION = 2
_LONGEST_SENTENCE = 600
_MARKUP = re.compile(r"(?<=\])\([^()\s]*\)|\[\d+(?:, ?\d+)*\]|[*`#•]")
# Fixed, not the text's own length, so that unrelated sentences change no term's weight.
_TYPICAL_SENTENCES = 8
# Stands in for the second rival, which a text of one or two sentences lacks.
_SAME_SUBJECT_COSINE = 0.5

LABELS = ("not_support", "partial_support", "support")
WEIGHTS_FILE = Path(__file__).with_name("nugget_weights.json")


class NuggetMatchFeatures(NamedTuple):
    # The share of the fact's terms in the best sentence, and in that and a second one.
    # A term that the text uses often names its subject, and counts for less.
    in_one: float = 0.0
    in_two: float = 0.0
    # The share of the fact's adjacent terms that are adjacent in those two.
    phrasing: float = 0.0
    # How much nearer in meaning the best sentence is than its second rival, which may be only
    # on the same subject. The first rival may be the rest of the fact.
    lead: float = 0.0
    # Of the fact and the sentence that is nearest to it in meaning.
    cosine: float = 0.0


class NuggetMatch(NamedTuple):
    features: NuggetMatchFeatures
    # The best sentence has another figure, or the opposite of a denial.
    conflicts: bool
    # The number of the fact's distinct terms.
    length: int


class Regression(Record):
    """For facts of one length."""

    # In distinct terms: the median of the facts that it was fitted on.
    length: float
    weights: dict[str, float]
    # Cuts on the weighted sum of the features.
    partial_from: float
    full_from: float

    def margins(self, features: NuggetMatchFeatures) -> tuple[float, float]:
        """The log-odds by which partial and full support pass their cuts."""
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
    """For pairs of a fact and a text. Each text is split and embedded once."""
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
        rival = np.sort(cosines[others])[-2] if others[1:] else _SAME_SUBJECT_COSINE
        sentence = self._sentences[best]
        values = alone[best], joined[second], phrasing, cosines[best] - rival, cosines.max()
        return NuggetMatch(
            NuggetMatchFeatures(*map(float, values)),
            changes_denial(fact, sentence) or swaps_figure(fact, sentence),
            len(distinct),
        )


def _plain(markdown: str) -> str:
    return " ".join(_MARKUP.sub("", normalized(markdown)).split())
