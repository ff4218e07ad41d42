"""Whether a page is real writing, and whether a stretch of text is a readable statement.

Each is a logistic regression on a few features in the manner of the Gopher and C4 filters. Every
feature measures a fault and can only lower the quality, so text in which none is seen passes,
whatever its language. code/benchmarks/spam.py fits the weights.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.records.documents import Document
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.lexical import FUNCTION_WORDS

WEIGHTS_FILE = Path(__file__).with_name("quality_weights.json")
_WEIGHTS = json.loads(WEIGHTS_FILE.read_bytes())
# Increase the number when the definition of a feature changes.
VERSION = key_of(2, _WEIGHTS)

# A page of lower quality is more likely spam than not.
SPAM_BELOW = 0.5

# A long page is judged by evenly spaced windows of this many characters.
_WINDOWS, _WINDOW = 4, 1200
# Smoothing: each page is credited with this many faultless sentences, as a short one tells little.
_PRIOR_SENTENCES = 8
# On a page, anything shorter may be a heading, a name or an abbreviation.
_FEWEST_WORDS = 6
# Words that cannot end an English sentence, and words that seldom do.
_DANGLING = frozenset("a and but or the their its whose of he she they than".split())
_SELDOM_LAST = frozenset("as at by for from his in is to was with that most".split())

_WORD = re.compile(r"[^\W\d_]+")
# Scripts that put no space between words. Two characters count as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}")
# Far cheaper than the segmenter, and it also splits where a space is missing.
_BREAK = re.compile(r"(?<=[.!?])(?:\s+|(?=[A-Z][a-z]))|\n")
_RUN_ON = re.compile(
    r" [a-z]{2,}(?:\.| )(?:The|This|These|He|She|It|They|We|You|In|If|His|Her) [a-z]"
    r"| [a-z]{3,}\.[A-Z][a-z]+ [a-z]"
)
# As a search engine puts it before a snippet.
_DATE_STAMP = re.compile(r"[A-Z][a-z]{2} \d\d?, (?:\d{4} )?· |\. ?[A-Z][a-z]{2} \d\d?, \d{4} [-.] ")
_LOWER_CASE_MONTH = re.compile(
    r" (?:january|february|march(?= \d)|april|june|july|september|october|november|december)\b"
)
_PROMOTION = re.compile(
    r"\b(?:(?:read|learn|find out) (?:more|about|all)|click here|sign up|subscribe|follow us"
    r"|share this|(?:free|and) download|buy now|order now|add to cart|for free"
    r"|free (?:shipping|trial|essays?)|writing services?|our (?:newsletter|writers|privacy)"
    r"|uses? cookies|all rights reserved|^advertisement)\b|©"
)
_FOOTNOTES = re.compile(r"(?: ?\[[\w, –-]{1,12}\]){1,9}$")
_CLAUSE = re.compile(r"[,;:(|]| (?:and|or|but|than|if|when|that|which) ")
_MARKUP = re.compile(r"^[#=]| [|•] |[^\d] · |##|</\w+>|[-=_~*]{4}")
_VERB = re.compile(
    r"\b(?:is|are|was|were|has|have|had|will|would|can|could|may|must|should|do|does|did|not"
    r"|\w{2,}ed)\b"
)


class PageFeatures(NamedTuple):
    """Counts of faults. `page_features` scales them by the page's length and its splice errors."""

    cut_off: float
    run_on: float
    date_stamp: float
    stutter: float
    lost_capitals: float
    # The remaining faults are also common in legitimate forms, logs and contracts.
    weak_end: float
    unpaired: float
    repetition: float
    # The frequency of the page's most common bigram of content words.
    keyword: float
    promotion: float

    @property
    def splice_errors(self) -> float:
        """The number of faults of the kinds that programs leave when they cut or join text."""
        return self.cut_off + self.run_on + self.date_stamp + self.stutter + self.lost_capitals


class SentenceFeatures(NamedTuple):
    """Each runs from 0, for no fault, to 1."""

    # The text has neither final punctuation nor anything like a verb, like a heading or a menu.
    verbless: float
    question: float
    cut_off: float
    run_on: float
    unpaired: float
    repetition: float
    brevity: float
    title_case: float
    markup: float
    promotion: float


def page_quality(document: Document) -> float:
    """The probability that the page is real writing, and not stitched, spun or stuffed text."""
    shares = page_features(document.text)._asdict()
    # Features are capped: a legitimate page may be extreme in one, but spam is high in several.
    ceilings = _WEIGHTS["page_ceilings"]
    capped = {name: min(share / ceilings[name], 1) for name, share in shares.items()}
    return _probability(capped, _WEIGHTS["page"])


def sentence_quality(text: str) -> float:
    """The probability that the text is a whole statement, and no fragment, menu or garble.

    It is meant for prose: a table's row or a line of code scores low.
    """
    if not _WORD.search(text):
        return 0.0
    return _probability(sentence_features(text)._asdict(), _WEIGHTS["sentence"])


def page_features(text: str) -> PageFeatures:
    sample = _sample(text)
    pieces = [piece.strip() for piece in _BREAK.split(sample)]
    sentences = [piece for piece in pieces if len(piece.split()) >= _FEWEST_WORDS]
    stopped = [sentence for sentence in sentences if sentence.endswith(".")]
    pairs = [_content_pairs(sentence) for sentence in sentences]
    uses = Counter(pair for own in pairs for pair in own)
    counts = PageFeatures(
        cut_off=sum(map(_is_cut_off, stopped)),
        run_on=len(_RUN_ON.findall(sample)),
        date_stamp=len(_DATE_STAMP.findall(sample)),
        stutter=sum(map(_stutters, sentences, pairs)),
        lost_capitals=sum(map(_has_lost_capitals, stopped)),
        weak_end=sum(_last_word(each) in _SELDOM_LAST for each in stopped),
        unpaired=sum(each.count("(") > each.count(")") for each in stopped),
        repetition=sum(map(_repeats, pairs)),
        keyword=max(uses.values(), default=0),
        promotion=len(_PROMOTION.findall(sample.lower())),
    )
    # A single splice error may be a typo, so it zeroes the features. More errors scale them up.
    suspicion = 1 - 1 / max(counts.splice_errors, 1)
    scale = suspicion / (len(sentences) + _PRIOR_SENTENCES)
    return PageFeatures(*(scale * count for count in counts))


def sentence_features(text: str) -> SentenceFeatures:
    text = " ".join(text.split())
    lowered = text.lower()
    words = _WORD.findall(_UNSPACED.sub(" 字 ", text))
    ending = _without_closers(text)
    unstopped = not ending.endswith(tuple(".!?。！？।؟"))
    capitals = sum(word[0].isupper() for word in words[1:]) / max(len(words) - 1, 1)
    return SentenceFeatures(
        verbless=unstopped and not _VERB.search(lowered),
        question=ending.endswith(("?", "？", "؟")),
        cut_off=_is_cut_off(text) or ending.endswith(("...", "…", ",")),
        run_on=bool(_RUN_ON.search(text)),
        unpaired=text.count("(") != text.count(")") or text.count("[") != text.count("]"),
        repetition=_repeats(_content_pairs(text)) > 0,
        brevity=1 / max(len(words), 1),
        title_case=max(2 * capitals - 1, 0),
        markup=bool(_MARKUP.search(text)),
        promotion=bool(_PROMOTION.search(lowered)),
    )


def _probability(features: Mapping[str, float], weights: Mapping[str, float]) -> float:
    logit = weights["bias"] + sum(weights[name] * value for name, value in features.items())
    return 1 / (1 + math.exp(-logit))


def _sample(text: str) -> str:
    if len(text) <= _WINDOWS * _WINDOW:
        return text
    step = len(text) // _WINDOWS
    return "\n".join(text[n * step : n * step + _WINDOW] for n in range(_WINDOWS))


def _content_pairs(sentence: str) -> list[tuple[str, str]]:
    """The bigrams of content words. Short words are left out, as a stop list for any language."""
    words = [
        word if len(word) > 3 and word.isalpha() and word not in FUNCTION_WORDS else ""
        for word in sentence.lower().split()
    ]
    return [pair for pair in pairwise(words) if all(pair)]


def _repeats(pairs: list[tuple[str, str]]) -> int:
    return len(pairs) - len(set(pairs))


def _stutters(sentence: str, pairs: list[tuple[str, str]]) -> int:
    """How often a bigram is repeated back to back, or more often than the clauses explain."""
    if not _repeats(pairs):
        return 0
    # Only lower case counts: capitalized repeats are column headers or a contract's defined terms.
    uses = {pair: sentence.count(" ".join(pair)) for pair in set(pairs)}
    at_once = sum(" ".join([*pair, *pair])[1:] in sentence for pair in uses if uses[pair])
    return at_once + max(max(uses.values()) - 3 - len(_CLAUSE.findall(sentence)), 0)


def _without_closers(text: str) -> str:
    return _FOOTNOTES.sub("", text).rstrip(" \"'“”’»」）)]*_")


def _last_word(sentence: str) -> str:
    return sentence.rstrip(" .").rpartition(" ")[2]


def _is_cut_off(sentence: str) -> bool:
    return _last_word(sentence) in _DANGLING or sentence.endswith((",.", ", ."))


def _has_lost_capitals(sentence: str) -> bool:
    """Whether it has a lower-case month, and just one, initial capital. No capitals is a style."""
    has_one_capital = sentence[0].isupper() and sentence[1:].islower()
    return has_one_capital and bool(_LOWER_CASE_MONTH.search(sentence))
