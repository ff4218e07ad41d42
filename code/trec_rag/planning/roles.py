"""Classifies each sentence of a narrative as a request, background, or an instruction on form.

Ridge regression on the embeddings of a sentence's opening, fitted on the packaged examples, guesses
its role. Rules of grammar then check the guess.
"""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.text.lexical import terms
from trec_rag.core.text.splitting import Range, is_list_item, sentence_ranges
from trec_rag.planning.clauses import (
    ASKING,
    COMMANDS,
    DETERMINERS,
    GENRES,
    PREPOSITIONS,
    WH_WORDS,
    WISHES,
    Tokens,
    content,
    has,
    is_lexical,
    lists,
    opens_question,
    segments,
    tokens,
    trimmed,
)


class Role(StrEnum):
    REQUEST = "request"
    BACKGROUND = "background"
    FORM = "form"


_FOLDER = Path(__file__).with_name("examples")
EXAMPLES = {role: (_FOLDER / f"{role}.txt").read_text("utf-8").splitlines() for role in Role}

# Prefix lengths in words. A whole sentence's embedding shows its subject, a prefix's its role.
_OPENING_WORDS = (2, 5)
_RIDGE_ALPHA = 0.5
# The threshold for an instruction on form. It is high, so that the opening and the wording must
# both suggest one: dropping a request is worse than keeping an instruction.
_FORM_THRESHOLD = 1.45
# With more terms than this that no example instruction has, a sentence is about a subject.
_MOST_OTHER_TERMS = 10

_ASIDE = re.compile(r" \([^()]*\)| before .*")
# A bullet or a number, in a list that may have lost its line breaks.
_MARKER = re.compile(r"(?<!\S)(?:[-*•]|\(?(?:\d|[a-h]|i{1,3})\)|\d\.)\s+")


class NarrativeSentence(NamedTuple):
    words: Tokens
    text: str
    # Whether it follows a bullet or a list number.
    is_item: bool

    @property
    def is_question(self) -> bool:
        return has(self.words[:1], ["what", "how", "why", "who"]) or has(self.words[-2:], "?")

    @property
    def is_title(self) -> bool:
        """Whether the sentence is in title case, so that its capitals do not indicate names."""
        # It may follow a lead-in: 'I am reading this: ...'
        start = next((n for n, token in enumerate(self.words[:6]) if token.word == ":"), 0)
        capitals = [token.is_capitalized for token in self.words[start:] if content([token])]
        is_phrase = has(self.words, PREPOSITIONS) and not self.is_question
        return is_phrase and len(capitals) > 4 and all(capitals)


def sentences(text: str) -> Iterator[NarrativeSentence]:
    """The sentences, split further wherever one part may be a request and the other not."""
    # A dash marks an item only after a colon or '1. '. A single marker does not make a list.
    opening = min((text + "1. ").find("1. "), (text + ":").find(":"))
    markers = [m for m in _MARKER.finditer(text) if ")" in m[0] or m.start() >= opening]
    markers = markers if len(markers) > 1 else []
    item_starts = {marker.end() for marker in markers}
    for start, end in _whole_sentences(text):
        words = tokens(text, start, end)
        starts = {token.start for token in words}
        cuts = [marker.span() for marker in markers if marker.start() in starts]
        for number, token in enumerate(words[:-2]):
            after = words[number + 1 : number + 5]
            leads_to_question = token.word == ":" and opens_question(after)
            if leads_to_question or text.startswith((";", "? "), token.start):
                cuts.append((token.end, token.end))
            elif (token.word, after[0].word) == (",", "so"):
                cuts.append((token.end, after[0].end))
        edges = [start, *(edge for cut in sorted(cuts) for edge in cut), end]
        for left, right in zip(edges[::2], edges[1::2], strict=True):
            if any(map(str.isalpha, text[left:right])):
                is_item = left in item_starts or is_list_item(text, left)
                one_line = " ".join(text[left:right].split())
                yield NarrativeSentence(tokens(text, left, right), one_line, is_item)


def _whole_sentences(text: str) -> list[Range]:
    """Sentence ranges, rejoining a question split at an abbreviation: 'Who was Mgr. Gilii?'"""
    found: list[Range] = []
    for start, end in sentence_ranges(text):
        before, words = tokens(text, *found[-1]) if found else [], tokens(text, start, end)
        is_cut = opens_question(before) and has(before[-1:], ".") and before[-2].is_capitalized
        if is_cut and has(words[-1:], "?") and not opens_question(words):
            start = found.pop()[0]
        found.append((start, end))
    return found


def roles(sentences: Sequence[NarrativeSentence], embedder: Embedder) -> list[Role]:
    if len(sentences) == 1 or all(each.is_question for each in sentences):
        return [Role.REQUEST] * len(sentences)
    guesses = _guess_roles(sentences, embedder)
    found = [_corrected_role(each, guess) for each, guess in zip(sentences, guesses, strict=True)]
    # 'It should cover costs' is a request only if some other sentence clearly is one.
    unsure = Role.REQUEST if Role.REQUEST in found else Role.BACKGROUND
    roles = [role or unsure for role in found]
    if _only_names_subject(sentences[0].words) and Role.REQUEST in roles[1:]:
        roles[0] = Role.BACKGROUND
    is_asked_for = False
    for number, sentence in enumerate(sentences):
        if sentence.is_item and is_asked_for and roles[number] is Role.BACKGROUND:
            roles[number] = Role.REQUEST
        if sentence.text.endswith(":"):
            # If a request introduces a list, the items are the requests and it is their background.
            is_asked_for = roles[number] is not Role.BACKGROUND
            if roles[number] is Role.REQUEST:
                roles[number] = Role.BACKGROUND
    return roles


def _corrected_role(sentence: NarrativeSentence, guess: Role) -> Role | None:
    """Corrects the guessed role by rules of grammar. None means that it may be a request."""
    words = trimmed(sentence.words)
    if sentence.is_question:
        return Role.REQUEST
    if guess is Role.FORM:
        return guess
    verb = [token for token in words[:2] if not token.word.endswith("ly")]
    if has(verb[:1], COMMANDS):
        return Role.REQUEST
    if guess is Role.BACKGROUND or sentence.is_title or has(words[1:2], ["don't", "don’t"]):
        return Role.BACKGROUND
    wishes = has(words, ["i", "you", "me", "please"]) and has(words, ASKING)
    if wishes or any(_is_imperative(trimmed(each)) for each in segments(words)[:2]):
        return Role.REQUEST
    wonders = has(words[:1], ["i"]) and (has(words[:4], ["also", "to"]) or has(words, WH_WORDS))
    may_ask = wonders or has(words[:4], COMMANDS - WISHES | {"should", "must"})
    # What other people want is background.
    may_ask = may_ask or (has(words[:4], WISHES) and not has(words[:1], ["some", "others"]))
    return None if may_ask else Role.BACKGROUND


def _is_imperative(words: Tokens) -> bool:
    """Whether the words open with a bare verb and its object."""
    if not has(words[1:2], DETERMINERS | WH_WORDS | {"your"}):
        return False
    verb = words[0]
    return (is_lexical(verb) or verb.word == "do") and not verb.word.endswith(("ing", "ed", "s"))


def _only_names_subject(words: Tokens) -> bool:
    """Whether the sentence only names a subject, as 'I am studying tidal power' does."""
    is_progressive = words[0].word == "i" and any(each.word.endswith("ing") for each in words[1:3])
    # 'For a school project' gives only the occasion.
    pairs = enumerate(pairwise(token.word for token in words))
    occasions = (n for n, pair in pairs if pair in (("for", "a"), ("for", "my")))
    subject = words[: next(occasions, None)]
    return is_progressive and len(content(subject)) < 3


def _guess_roles(sentences: Sequence[NarrativeSentence], embedder: Embedder) -> list[Role]:
    # A parenthesis, or a phrase that starts with 'before', does not change a sentence's role.
    texts = [_ASIDE.sub("", each.text) for each in sentences]
    examples = EXAMPLES[Role.FORM]
    vocabulary = set(terms(" ".join(examples)))
    cosines = (embedder.embed(texts) @ embedder.embed(examples).T).max(axis=1)
    found = []
    rows = zip(sentences, texts, cosines, _ridge_scores(texts, embedder), strict=True)
    for sentence, text, cosine, scores in rows:
        request, background, form = scores
        share = np.mean([term in vocabulary for term in terms(text)] or [True])
        # 'Base your answer on Kant, Mill, and Rawls' asks for more than a form.
        items = [item for each in lists(sentence.words) for item in segments(each)[1:-1]]
        listed = terms(" ".join(word for item in items for word in content(item)))
        asks_more = 3 * sum(term in vocabulary for term in listed) < len(listed)
        asks_more = asks_more or sum(item[0].is_capitalized for item in items) > 1
        # So does 'Write a brief on Adobe'.
        pairs = pairwise(token.word for token in sentence.words)
        asks_more = asks_more or any(a in GENRES and b in ("on", "about") for a, b in pairs)
        asks_more = asks_more or len(set(terms(text)) - vocabulary) > _MOST_OTHER_TERMS
        if form + cosine + share >= _FORM_THRESHOLD and not asks_more:
            found.append(Role.FORM)
        else:
            found.append(Role.REQUEST if request + form > background else Role.BACKGROUND)
    return found


def _ridge_scores(sentences: Sequence[str], embedder: Embedder) -> Floats:
    """Each role's score, by ridge regression on the embeddings of the first few words."""
    known = _embed_openings([text for role in Role for text in EXAMPLES[role]], embedder)
    labels = np.repeat(np.eye(len(Role)), [len(EXAMPLES[role]) for role in Role], axis=0)
    weights = known.T @ np.linalg.solve(known @ known.T + _RIDGE_ALPHA * np.eye(len(known)), labels)
    scores: Floats = _embed_openings(sentences, embedder) @ weights
    return scores


def _embed_openings(sentences: Sequence[str], embedder: Embedder) -> Floats:
    texts = [" ".join(sentence.split()[:size]) for size in _OPENING_WORDS for sentence in sentences]
    return np.hstack(np.split(embedder.embed(texts), len(_OPENING_WORDS)))
