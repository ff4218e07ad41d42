"""Ordering quotes so that each adds the most that is unsaid and that documents agree on.

It is greedy budgeted maximum coverage. The elements are terms and pairs of adjacent terms. One is
worth more the more passages have it and the fewer quotes do, so that it marks a fact and not the
subject.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice, pairwise

import numpy as np

from trec_rag.core.text.lexical import conflict, terms
from trec_rag.evidence_bundle.quotes import CandidateQuote, without_overlaps
from trec_rag.ranking.term_matrix import Matrix, Scores, TermMatrix

# By the cosine of their stems, sentences share only a subject below this.
_SAME_SUBJECT = 0.2
# With this share of their words in common, they are one source's copies or one template's.
_COPY = 0.7
_WITNESSES = 3
# Shorter sentences agree by chance, or as slogans do.
_FULL_WORDS = 20

# A quote's gain is divided by this power of its words. At 1, terse fragments would win.
_COST_POWER, _FEWEST_WORDS = 0.7, 10

# Unless a length is asked for, a summary has this share of the quotes, within these bounds.
_SHARE, _FEWEST, _MOST = 0.15, 3, 10


class MaximumCoverage:
    def __init__(self, quotes: Sequence[CandidateQuote], question: str, relevance: Scores) -> None:
        """`relevance` weighs each quote's passage."""
        asked = set(terms(question))
        columns: dict[object, int] = defaultdict(count().__next__)
        passages: dict[str, int] = defaultdict(count().__next__)
        cells = [
            (row, columns[element], passages[quote.passage.id])
            for row, quote in enumerate(quotes)
            for element in _elements(quote.candidate.text, asked)
        ]
        rows, elements, owners = np.array(cells, dtype=np.int64).reshape(-1, 3).T
        self._covers = Matrix((np.ones(len(rows)), (rows, elements)), (len(quotes), len(columns)))
        by_passage = np.zeros((len(passages), len(columns)))
        by_passage[owners, elements] = relevance[rows]
        idf = np.log((len(quotes) + 1) / self._covers.sum(axis=0))
        self._worth = by_passage.sum(axis=0) * idf**2
        words = [len(quote.candidate.text.split()) for quote in quotes]
        self._costs = np.maximum(words, _FEWEST_WORDS) ** _COST_POWER

    def order(self, priors: Scores, similarity: Scores, chosen: Sequence[int]) -> Iterator[int]:
        """The rows to follow `chosen`, until none adds anything. A prior of 0 bars a row."""
        worth, closest = self._worth.copy(), np.zeros(len(priors))
        last = list(chosen)
        while True:
            for row in last:
                worth[self._covers.indices[slice(*self._covers.indptr[row : row + 2])]] = 0
                closest = np.maximum(closest, similarity[row])
            # A retelling has new words, but no new fact.
            gains = (self._covers @ worth / self._costs * priors * (1 - closest) ** 2).round(9)
            if gains.max(initial=0) <= 0:
                return
            last = [int(gains.argmax())]
            yield last[0]


def _elements(text: str, asked: set[str]) -> list[object]:
    """Without those that only echo the question."""
    stems = terms(text)
    pairs = (pair for pair in pairwise(stems) if not asked.issuperset(pair))
    return list(dict.fromkeys([*(term for term in stems if term not in asked), *pairs]))


def similarity_matrix(sentences: Sequence[str]) -> Scores:
    """By TF-IDF cosine. It is 0 if they share no more than a subject, or if they conflict."""
    vectors = TermMatrix(sentences).vectors()
    cosines = (vectors @ vectors.T).toarray()
    similarity: Scores = np.clip((cosines - _SAME_SUBJECT) / (1 - _SAME_SUBJECT), 0, 1)
    for one, other in zip(*np.nonzero(np.triu(similarity, 1)), strict=True):
        if conflict(sentences[one], sentences[other]):
            similarity[one, other] = similarity[other, one] = 0
    return similarity


def agreement_scores(
    similarity: Scores, sentences: Sequence[str], documents: Sequence[str]
) -> Scores:
    """Each sentence's mean similarity to the closest one in each of three other documents."""
    names, owners = np.unique(documents, return_inverse=True)
    independent = similarity.copy()
    words = [set(re.findall(r"\w+", each.lower())) for each in sentences]
    for one, other in zip(*np.nonzero(np.triu(similarity, 1)), strict=True):
        if len(words[one] & words[other]) >= _COPY * len(words[one] | words[other]):
            independent[one, other] = independent[other, one] = 0
    closest = np.array([independent[owners == n].max(axis=0) for n in range(len(names))])
    closest[owners, np.arange(len(owners))] = 0
    fullness = np.minimum(1, [len(each.split()) / _FULL_WORDS for each in sentences])
    agreement: Scores = np.sort(closest, axis=0)[-_WITNESSES:].sum(axis=0) / _WITNESSES
    return agreement * np.square(fullness)


def main_points(quotes: list[CandidateQuote], most: int) -> list[int]:
    """The rows that best cover the central passages. Prose that stands alone is preferred."""
    relevance = np.array([each.passage.score for each in quotes])
    priors = relevance * [each.quality**2 for each in quotes]
    is_prose = [each.candidate.form == "sentence" and each.candidate.standalone for each in quotes]
    priors = np.where(is_prose, priors, priors / 10)
    # A passage's first statement is usually its topic.
    firsts = {quotes[row].passage.id: row for row in reversed(np.flatnonzero(is_prose))}
    priors[list(firsts.values())] *= 2
    similarity = similarity_matrix([each.candidate.text for each in quotes])
    order = MaximumCoverage(quotes, "", relevance).order(priors, similarity, [])
    rows = without_overlaps(quotes, islice(order, most))
    # Those of the usual length read best in their documents' own order.
    usual = summary_length(quotes)
    first = sorted(rows[:usual], key=lambda n: (quotes[n].document.id, quotes[n].candidate.start))
    return first + rows[usual:]


def summary_length(quotes: list[CandidateQuote]) -> int:
    return min(max(round(_SHARE * len(quotes)), _FEWEST), _MOST)
