"""Ordering quotes so that each adds the most new information that documents agree on.

It is greedy budgeted maximum coverage. The elements are terms and bigrams. An element's weight is
the summed relevance of the passages that have it, times its squared IDF over the quotes, so that
facts outweigh the words of the general subject.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice, pairwise

import numpy as np

from trec_rag.core.text.lexical import conflict, terms
from trec_rag.evidence_bundle.quotes import CandidateQuote, without_overlaps
from trec_rag.ranking.term_matrix import Matrix, Scores, TermMatrix

# Below this TF-IDF cosine, two sentences share only their subject.
_SAME_SUBJECT = 0.2
# From this Jaccard similarity, two sentences are copies of one source or template.
_COPY_JACCARD = 0.7
_AGREEING_DOCUMENTS = 3
# The agreement of shorter sentences is discounted, since they match by chance or as stock phrases.
_FULL_WORDS = 20

# A quote's gain is divided by its word count to this power. At 1, terse fragments would win.
_COST_POWER, _FEWEST_WORDS = 0.7, 10

# Unless a length is asked for, a summary has this share of the quotes, within these bounds.
_SUMMARY_SHARE, _FEWEST_POINTS, _MOST_POINTS = 0.15, 3, 10


class MaximumCoverage:
    def __init__(self, quotes: Sequence[CandidateQuote], question: str, relevance: Scores) -> None:
        """`relevance` has, for each quote, the weight of its passage."""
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
        self._weights = by_passage.sum(axis=0) * idf**2
        words = [len(quote.candidate.text.split()) for quote in quotes]
        self._costs = np.maximum(words, _FEWEST_WORDS) ** _COST_POWER

    def order(self, priors: Scores, similarity: Scores, chosen: Sequence[int]) -> Iterator[int]:
        """Yields the rows to follow `chosen` until none adds anything. A prior of 0 bars a row."""
        weights, closest = self._weights.copy(), np.zeros(len(priors))
        last = list(chosen)
        while True:
            for row in last:
                weights[self._covers.indices[slice(*self._covers.indptr[row : row + 2])]] = 0
                closest = np.maximum(closest, similarity[row])
            # Similarity is penalized, since a paraphrase has new words but no new fact.
            gains = (self._covers @ weights / self._costs * priors * (1 - closest) ** 2).round(9)
            if gains.max(initial=0) <= 0:
                return
            last = [int(gains.argmax())]
            yield last[0]


def _elements(text: str, asked: set[str]) -> list[object]:
    """The text's terms and bigrams, except those made only of the question's terms."""
    stems = terms(text)
    pairs = (pair for pair in pairwise(stems) if not asked.issuperset(pair))
    return list(dict.fromkeys([*(term for term in stems if term not in asked), *pairs]))


def similarity_matrix(sentences: Sequence[str]) -> Scores:
    """Rescaled TF-IDF cosines, with 0 for sentences that share only a subject or that conflict."""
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
        if len(words[one] & words[other]) >= _COPY_JACCARD * len(words[one] | words[other]):
            independent[one, other] = independent[other, one] = 0
    closest = np.array([independent[owners == n].max(axis=0) for n in range(len(names))])
    closest[owners, np.arange(len(owners))] = 0
    length_factor = np.minimum(1, [len(each.split()) / _FULL_WORDS for each in sentences])
    agreement: Scores = (
        np.sort(closest, axis=0)[-_AGREEING_DOCUMENTS:].sum(axis=0) / _AGREEING_DOCUMENTS
    )
    return agreement * np.square(length_factor)


def summary_rows(quotes: list[CandidateQuote], most: int) -> list[int]:
    """The rows of the quotes that make a summary. Sentences that stand alone are preferred."""
    relevance = np.array([each.passage.score for each in quotes])
    priors = relevance * [each.quality**2 for each in quotes]
    is_prose = [each.candidate.form == "sentence" and each.candidate.standalone for each in quotes]
    priors = np.where(is_prose, priors, priors / 10)
    # A passage's first statement usually gives its main point.
    firsts = {quotes[row].passage.id: row for row in reversed(np.flatnonzero(is_prose))}
    priors[list(firsts.values())] *= 2
    similarity = similarity_matrix([each.candidate.text for each in quotes])
    order = MaximumCoverage(quotes, "", relevance).order(priors, similarity, [])
    rows = without_overlaps(quotes, islice(order, most))
    # The quotes of a default-length summary read best in document order.
    usual = summary_length(quotes)
    first = sorted(rows[:usual], key=lambda n: (quotes[n].document.id, quotes[n].candidate.start))
    return first + rows[usual:]


def summary_length(quotes: list[CandidateQuote]) -> int:
    return min(max(round(_SUMMARY_SHARE * len(quotes)), _FEWEST_POINTS), _MOST_POINTS)
