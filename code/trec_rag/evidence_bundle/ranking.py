"""Ranking a lane's quotes with three linear models, and deciding whether the lane is answered.

A listwise softmax model picks the lead, the quote that best answers. One logistic regression gives
each quote's odds of stating a nugget, and another the lane's odds of being answered at all.
code/benchmarks/quality/fit_evidence.py fits their weights, leaving out one collection at a time.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trec_rag.core.protocols import Embedder, Reader, Scorer
from trec_rag.core.records.retrieval import LaneResult, Passage
from trec_rag.core.text import requests
from trec_rag.core.text.lexical import terms
from trec_rag.evidence_bundle.coverage import MaximumCoverage, agreement_scores, similarity_matrix
from trec_rag.evidence_bundle.quotes import LaneQuotes, without_overlaps
from trec_rag.ranking.calibration import ANSWERED, UNRELATED, Calibration
from trec_rag.ranking.subjects import (
    defines_identifier,
    has_other_subject,
    is_missing,
    year_share,
    years_in,
)
from trec_rag.ranking.term_matrix import Scores

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
WEIGHTS = json.loads(WEIGHTS_FILE.read_bytes())

# The reader's margin for text that it did not read: about that of text with no answer.
_UNREAD_MARGIN = -10.0
# The training sets have no reference manuals, so the odds factors for definitions are set by hand.
_DEFINITION_ODDS, _UNDER_TERM_ODDS = 500, 100
# Coverage gains are multiplied by a quote's odds of stating a nugget, raised to this power.
_ODDS_POWER = 0.3

# The training sets have few questions shorter than this, so the length feature is clipped here.
_LEAST_QUESTION_WORDS = 8
_KEYWORD_QUERY_TERMS = 2

# Above this logit, a passage is more like an answer than like unrelated text.
_RELEVANT = (ANSWERED + UNRELATED) / 2
# Where the wording does not tell, a question is open if this many documents are relevant.
_MANY_DOCUMENTS = 5
# "What…" asks for a fact if the reader can answer it in this many words.
_FACTOID_WORDS = 4
# A factoid answer has at most this many quotes, each with at least this share of the lead's odds.
_MOST_FACTOID_QUOTES, _LEAST_LEAD_ODDS = 3, 0.01
# Below this share, a quote must also have one of the question's words other than its names.
_CLOSE_ODDS = 0.2
# The least nugget odds, relative to a quote with the lane's best scores and no agreement.
_LEAST_NUGGET_ODDS = 0.5
# After the lead, a quote must probably be a statement, and have this cosine to the lane.
_LEAST_QUALITY, _LEAST_COSINE = 0.5, 0.2


class LeadFeatures(NamedTuple):
    """The features that predict which quote is the answer. Each has a value for every quote."""

    # The cross-encoder's logits for the quote with its title and heading, and for its passage.
    logit: Scores
    passage_logit: Scores
    # The reader's log-odds of the best answer within the quote, against there being none,
    # clipped below at 0.
    margin: Scores
    # The share of the question's years that the document's title or file name gives.
    year: Scores


class NuggetFeatures(NamedTuple):
    """The features that predict a nugget in a quote. The first two are relative to the best."""

    logit: Scores
    passage_score: Scores
    # How far other documents say the same in their own words.
    agreement: Scores


class AnswerFeatures(NamedTuple):
    """The features that predict whether a lane is answered at all."""

    # The highest logit and reader margin among the leading passages.
    passage_logit: float
    margin: float
    # The log of the number of the lane's words, since no passage meets all of a long question.
    length: float
    # 1 if no leading passage has one of the lane's names, and the lead's source is about another.
    other_subject: float


class LaneRanking:
    """The cross-encoder reads every quote of the leading passages, and `shortlist` others."""

    def __init__(
        self,
        result: LaneResult,
        found: LaneQuotes,
        scorer: Scorer,
        calibrated: Calibration,
        reader: Reader,
        shortlist: int,
    ) -> None:
        self.result, self.sides = result, found.sides
        self.question = requests.without_length(result.lane.text)
        self.quotes = quotes = found.quotes
        texts = [each.candidate.text for each in quotes]
        self._similarity = similarity_matrix(texts)
        self._qualities = np.array([each.quality for each in quotes])
        scores = np.array([each.passage.score for each in quotes])
        agreement = agreement_scores(self._similarity, texts, [q.document.id for q in quotes])
        # The logits are filled in below: the other two features decide which quotes are scored.
        self.nugget_features = NuggetFeatures(
            logit=np.zeros(len(quotes)), passage_score=scores - scores.max(), agreement=agreement
        )
        odds = np.exp(WEIGHTS["nugget"]["passage_score"] * self.nugget_features.passage_score)
        self._coverage = MaximumCoverage(quotes, self.question, odds**_ODDS_POWER)

        self.leading = [n for n, each in enumerate(quotes) if each.passage in found.leading] or [0]
        others = islice(self.by_coverage(np.ones(len(quotes), bool), []), shortlist)
        self.scored = sorted({*self.leading, *others})
        pairs = [(self.question, quotes[row].text_with_headings) for row in self.scored]
        self.logits = np.full(len(quotes), UNRELATED)
        self.logits[self.scored] = calibrated(scorer.score(pairs))
        self.nugget_features = self.nugget_features._replace(logit=self.logits - self.logits.max())
        self.passage_logits = Calibration(*result.calibration)([q.passage.logit for q in quotes])
        self.margins, self.answer_words = self._read(reader)

    @property
    def lead_features(self) -> LeadFeatures:
        years = [year_share(self.question, each.document) for each in self.quotes]
        # Where the reader sees no answer, its preferences are noise.
        margins = np.maximum(self.margins, 0)
        return LeadFeatures(self.logits, self.passage_logits, margins, np.array(years))

    @cached_property
    def lead_scores(self) -> Scores:
        defines = [defines_identifier(self.question, each.term) for each in self.quotes]
        opens = [each.candidate.form == "definition" for each in self.quotes]
        priors = np.sqrt(np.maximum(self._qualities, 1e-3))
        priors *= np.where(defines, np.where(opens, _DEFINITION_ODDS, _UNDER_TERM_ODDS), 1)
        scores: Scores = _predict("lead", self.lead_features) + np.log(priors)
        return scores

    @property
    def lead(self) -> int:
        return int(self.lead_scores.argmax())

    @cached_property
    def missing_names(self) -> list[str]:
        """The lane's names that no leading passage has."""
        passages = [(each.document_id, text) for each, text in self._leading_texts.items()]
        return [
            name.text
            for name in self.result.names
            if all(is_missing(name, self.question, *each) for each in passages)
        ]

    @property
    def missing_years(self) -> list[str]:
        texts = " ".join(self.quotes[row].text_with_headings for row in self.leading)
        return [year for year in years_in(self.question) if year not in texts]

    @property
    def answer_features(self) -> AnswerFeatures:
        source = self.quotes[self.lead].document
        return AnswerFeatures(
            passage_logit=self.passage_logits[self.leading].max(),
            margin=max(self.margins.max(), _UNREAD_MARGIN),
            length=np.log(max(len(self.question.split()), _LEAST_QUESTION_WORDS)),
            other_subject=bool(self.missing_names) and has_other_subject(source, self.question),
        )

    @property
    def is_answered(self) -> bool:
        lead, asked = self.quotes[self.lead], set(terms(self.question))
        # The scorer was not trained on table rows or bare keywords, so there a term match suffices.
        is_look_up = lead.candidate.form == "row" or len(asked) <= _KEYWORD_QUERY_TERMS
        if is_look_up and asked and asked.issubset(terms(lead.text_with_headings)):
            return True
        return bool(_predict("answered", self.answer_features) >= WEIGHTS["answered"]["threshold"])

    @cached_property
    def _leading_texts(self) -> dict[Passage, str]:
        documents = {self.quotes[row].passage: self.quotes[row].document for row in self.leading}
        return {each: own.with_headings(each.start, each.end) for each, own in documents.items()}

    def by_coverage(self, allowed: NDArray[np.bool_], chosen: list[int]) -> Iterable[int]:
        odds = np.exp(_ODDS_POWER * _predict("nugget", self.nugget_features))
        return self._coverage.order(odds * self._qualities * allowed, self._similarity, chosen)

    def _read(self, reader: Reader) -> tuple[Scores, Scores]:
        """For each quote, the margin and word count of the best answer that starts in it."""
        margins, words = np.full(len(self.quotes), _UNREAD_MARGIN), np.zeros(len(self.quotes))
        texts = self._leading_texts
        read = reader.read([(self.question, text) for text in texts.values()])
        extracts = dict(zip(texts, read, strict=True))
        for row in self.leading:
            passage, _, candidate, _ = self.quotes[row]
            text, found = texts[passage], extracts[passage]
            starts = found.starts + (passage.end - len(text))
            inside = np.flatnonzero((starts >= candidate.start) & (starts < candidate.end))
            # If a list's span has no lead-in, an answer in it belongs to one item, not the list.
            if len(inside) and not (candidate.form == "list" and candidate.context):
                best = inside[found.margins[inside].argmax()]
                margins[row] = found.margins[best]
                words[row] = len(text[int(found.starts[best]) : int(found.ends[best])].split())
        return margins, words


def is_open_ended(ranking: LaneRanking, is_facet: bool) -> bool:
    """Whether the lane asks for many facts rather than one. One facet of several usually does."""
    asked, row = ranking.result.lane.facet, ranking.lead
    if requests.is_worded_as_fact(asked):
        return False
    if is_facet or requests.is_worded_openly(asked):
        return True
    is_looked_up = ranking.quotes[row].term or ranking.quotes[row].candidate.form != "sentence"
    is_short = ranking.margins[row] > 0 and ranking.answer_words[row] <= _FACTOID_WORDS
    if is_looked_up or (is_short and "what" in asked.lower()) or requests.asks_for_steps(asked):
        return False
    relevant = np.flatnonzero(ranking.passage_logits > _RELEVANT)
    return len({ranking.quotes[row].document.id for row in relevant}) >= _MANY_DOCUMENTS


def select_quotes(
    ranking: LaneRanking, wants_many: bool, most: int, embedder: Embedder
) -> tuple[list[int], int]:
    """The best rows, none overlapping, and how many of them make the answer."""
    quotes, scores = ranking.quotes, ranking.lead_scores
    by_lead = sorted(ranking.scored, key=lambda row: -scores[row].round(4))
    leads = without_overlaps(quotes, [by_lead[0], *_best_of_each_side(ranking, by_lead)])
    if wants_many:
        further = ranking.by_coverage(_eligible_quotes(ranking, embedder), leads)
        answer = without_overlaps(quotes, [*leads, *islice(further, 2 * most)])
    else:
        answer = without_overlaps(quotes, [*leads, *_runners_up(ranking, by_lead)])
        answer = answer[: max(_MOST_FACTOID_QUOTES, len(leads))]
    return without_overlaps(quotes, [*answer, *by_lead])[:most], min(len(answer), most)


def _runners_up(ranking: LaneRanking, by_lead: list[int]) -> Iterable[int]:
    names = terms(" ".join(name.text for name in ranking.result.names))
    asked = set(terms(ranking.question)).difference(names)
    for row in by_lead:
        odds = np.exp(ranking.lead_scores[row] - ranking.lead_scores[by_lead[0]])
        is_on_topic = not asked.isdisjoint(terms(ranking.quotes[row].candidate.text))
        if odds >= _CLOSE_ODDS or (odds >= _LEAST_LEAD_ODDS and is_on_topic):
            yield row


def _best_of_each_side(ranking: LaneRanking, rows: list[int]) -> Iterable[int]:
    for side in ranking.sides:
        yield from islice((n for n in rows if ranking.quotes[n].document.id in side.documents), 1)


def _eligible_quotes(ranking: LaneRanking, embedder: Embedder) -> NDArray[np.bool_]:
    quotes = ranking.quotes
    likely = _predict("nugget", ranking.nugget_features) >= np.log(_LEAST_NUGGET_ODDS)
    # One outstanding passage must not put the other relevant ones out of reach.
    likely |= ranking.passage_logits > _RELEVANT
    rows = [row for row in ranking.scored if likely[row] and quotes[row].quality >= _LEAST_QUALITY]
    vectors = embedder.embed([ranking.question, *(quotes[row].candidate.text for row in rows)])
    eligible = np.zeros(len(quotes), bool)
    eligible[rows] = vectors[1:] @ vectors[0] >= _LEAST_COSINE
    return eligible


def _predict(model: str, features: LeadFeatures | NuggetFeatures | AnswerFeatures) -> Scores:
    scores: Scores = np.array([WEIGHTS[model][name] for name in features._fields]) @ features
    return scores
