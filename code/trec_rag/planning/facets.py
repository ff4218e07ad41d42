"""A narrative's facets, as ranges of its text, and the key phrases that name its subject.

A facet is a clause or a list item of a request. Key phrases are extracted by embedding: the noun
phrases that lie closest to the whole text are taken greedily.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from trec_rag.core.protocols import Embedder
from trec_rag.core.text.lexical import terms
from trec_rag.core.text.splitting import Range
from trec_rag.planning import clauses
from trec_rag.planning.clauses import Tokens, content, has, noun_phrases, range_of, segments, tokens
from trec_rag.planning.roles import NarrativeSentence, Role, roles, sentences

_NAME = re.compile(r"(?<=\s)[A-Z]\S*(?: [A-Z\d]\S*)*")
_NAME_WORD = re.compile(
    r"(?<![\w'’])(?:(?:[A-Z]\.){2,}|(?:1[5-9]|20)\d\d\b|[a-z\d]?[A-Z][\w&+]*"
    # A name may end in a number or a letter: 'Section 321', 'Vitamin D'.
    r"(?:[.:]\w+|[- ](?:\d{1,3}|[B-HJ-Z])\b(?![-,.&]\w))*)"
)
_MID_SENTENCE = re.compile(r"(?:[\w,][^.?!:\n]{0,3}|(?:[A-Z]|vs)\. )(?<!\s[-*•] )\Z")
_PHRASE_WORDS = 4
_MOST_CANDIDATES = 60
# A further key phrase must raise the cosine to the whole text by this much, over `most` - 1.
_LEAST_GAIN = 0.06
# Bonuses added to a phrase's cosine: for a term that recurs in every sentence, for being from the
# context or repeated, and for being a name.
_RECURRENCE_BONUS, _CONTEXT_BONUS, _NAME_BONUS = 0.15, 0.12, 0.04

_WORD_LIMIT = re.compile(r"(?i),? (?:in|within|using|under)(?: \w+){0,3} [\d,–-]+ words\W*$")
# Below this cosine to the subject, a question with no anaphor is taken to be about something else.
_RELATED_COSINE = 0.25
_MOST_NAMES = 5


@dataclass(frozen=True)
class FacetSpan:
    start: int
    end: int
    sentence: Range
    # The items of one list share their clause, and the phrases that come before the list.
    clause: Range
    context: tuple[str, ...] = ()
    is_question: bool = False

    @property
    def is_item(self) -> bool:
        return self.start > self.clause[0]


class Narrative:
    """A narrative's background, the facets that it asks for, and its subject."""

    def __init__(self, text: str, embedder: Embedder) -> None:
        self.text, self._embedder = text, embedder
        parts = list(sentences(text))
        self.is_one_sentence = len(parts) == 1
        self._titles = {range_of(s.words): _title_subject(s.words) for s in parts if s.is_title}
        found = list(zip(parts, roles(parts, embedder), strict=True))
        requests = [each for each, role in found if role is Role.REQUEST]
        self.background = [range_of(each.words) for each, role in found if role is Role.BACKGROUND]
        # Every sentence except the instructions on the answer's form.
        self.on_subject = [range_of(each.words) for each, role in found if role is not Role.FORM]
        # After a request that has its own subject, background only defines terms.
        last = max((range_of(each.words) for each in requests), default=(0, 0))
        has_subject = len(content(tokens(text, *last))) > 4
        self._context = [each for each in self.background if each < last or not has_subject]
        self._is_one_request = len(requests) == 1 and not self._context
        self._only_questions = not self._context and all(each.is_question for each in requests)
        unique: dict[tuple[str, ...], FacetSpan] = {}
        for sentence in requests:
            for facet in self._facets(sentence):
                words = " ".join([*facet.context, self.quote(facet.start, facet.end)])
                unique.setdefault(tuple(terms(words)), facet)
        self.facets = list(unique.values())

    def quote(self, start: int, end: int) -> str:
        return " ".join(self.text[start:end].split())

    def names(self, *ranges: Range) -> list[str]:
        places = (self._titles.get(each, each) for each in ranges)
        found = (name for each in places for name in _names(self.text, *each))
        return list(dict.fromkeys(self.quote(*name) for name in found))

    @cached_property
    def background_lists(self) -> list[Range]:
        """The lists in the background, which a request may refer to only as 'these'."""
        return [
            range_of(words)
            for each in self.background
            if each not in self._titles
            for words in clauses.lists(tokens(self.text, *each))
        ]

    def key_phrases(self, facet: FacetSpan) -> list[str]:
        """The phrases that the facet needs in order to stand alone."""
        subject = [] if self._has_own_subject(facet) else self._subject
        wanted = [*subject, *self._antecedent(facet), *facet.context]
        return missing_phrases(wanted, self.quote(facet.start, facet.end))

    def _antecedent(self, facet: FacetSpan) -> list[str]:
        """What an 'it' or a 'this' refers to, if the previous clause is not about the subject."""
        earlier = [each.clause for each in self.facets if each.clause < facet.clause]
        if not earlier or not has(tokens(self.text, *facet.clause)[:4], clauses.ANAPHORS):
            return []
        before = self.quote(*earlier[-1])
        is_on_subject = not set(terms(" ".join(self._subject))).isdisjoint(terms(before))
        if is_on_subject or has(tokens(self.text, *earlier[-1]), clauses.ANAPHORS):
            return []
        return key_phrases([before], [], self._embedder, 1)

    @cached_property
    def _subject(self) -> list[str]:
        """The phrases that name the subject. They are few, since each one dilutes a query."""
        if self._titles:
            return [self.quote(*min(self._titles.values()))]
        background = [self.quote(*_after_asker(tokens(self.text, *each))) for each in self._context]
        if not background and len(self.facets) == 1:
            return []
        marks = {each.clause: "?" if each.is_question else "" for each in reversed(self.facets)}
        asked = [self.quote(*clause) + marks[clause] for clause in sorted(marks)]
        most = 3 if background and len(self.facets) > 3 else 2
        # An opening request, or 'Can you explain X?', states the need that the rest spells out.
        first = self.facets[0]
        opens = first.sentence == self.on_subject[0]
        if background and (opens or clauses.is_indirect(tokens(self.text, *first.sentence))):
            background.append(asked.pop(0))
        return [*key_phrases(background, asked, self._embedder, most), *self._subject_names]

    @cached_property
    def _subject_names(self) -> list[str]:
        """The earliest names other than examples, recurring names, and a list of compared names."""
        lists = self.background_lists
        listed = self.names(*lists)
        compared = [each for each in lists if len(self.names(each)) > self.text.count(",", *each)]
        opening = [each for each in self.background if each < self.facets[0].clause]
        first: list[str] = []
        for number, each in enumerate([*opening, self.facets[0].clause]):
            lead = _before_examples(tokens(self.text, *each))
            first = [name for name in self.names(lead) if name not in listed]
            if first and number:
                # Past the first sentence, a name may be beside the point.
                whole, *vectors = self._embedder.embed([self.text, *first])
                close = (vector @ whole >= _RELATED_COSINE for vector in vectors)
                first = [n for n, c in zip(first, close, strict=True) if c or n[-1].isdigit()]
            if first:
                break
        quotes = [self.quote(*each) for each in self.on_subject]
        recurring = [n for n in self.names(*self.on_subject) if sum(n in q for q in quotes) > 1]
        return [*list(dict.fromkeys(first + recurring))[:_MOST_NAMES], *self.names(*compared[:1])]

    def _has_own_subject(self, facet: FacetSpan) -> bool:
        """Whether the facet, in a series of questions, has a different subject from the others."""
        words = tokens(self.text, *facet.clause)
        if not self._only_questions or not self._subject or has(words, clauses.ANAPHORS):
            return False
        # 'What did Tesla earn?' after 'What did Adobe earn?'
        own, shared = (
            {name for name in each if not name[-1].isdigit()}
            for each in (self.names(facet.clause), self._subject_names)
        )
        if own and shared and own.isdisjoint(shared):
            return True
        clause = self.quote(*facet.clause)
        vector, subject = self._embedder.embed([clause, ", ".join(self._subject)])
        return not shared and len(set(terms(clause))) >= 3 and vector @ subject < _RELATED_COSINE

    def _is_name(self, item: Tokens) -> bool:
        return not missing_phrases(
            [self.quote(*range_of(item))], " ".join(self.names(range_of(item)))
        )

    def _facets(self, sentence: NarrativeSentence) -> Iterator[FacetSpan]:
        place = range_of(sentence.words)
        length = _WORD_LIMIT.search(self.text, *place)
        words = tokens(self.text, place[0], length.start()) if length else sentence.words
        is_indirect = clauses.is_indirect(words)
        found = clauses.clauses(words)
        for clause in found:
            stem, items = clauses.enumeration(clause, self.text.startswith(",", clause[-1].end))
            # Names in a list are to be compared.
            are_names = len(items) > 2 and all(map(self._is_name, items[1:-1]))
            is_brief = len(found) == 1 and len(items) < 4 and not has(stem, ":")
            is_one_need = sentence.is_question or is_brief
            if are_names or (self._is_one_request and is_one_need):
                stem, items = [], [clause]
            nearest = [each for part in segments(stem)[-1:] for each in noun_phrases(part)][-3:]
            context = tuple(self.quote(*range_of(each)) for each in nearest)
            if stem:
                context += tuple(self.names(range_of(stem)))
            for item in items:
                start, end = range_of(item)
                asks = any(map(clauses.opens_question, segments(item)))
                is_question = sentence.is_question and asks and not is_indirect
                if is_question and self.text[end : place[1]] == "?":
                    end += 1
                yield FacetSpan(start, end, place, range_of(clause), context, is_question)


def key_phrases(
    context: Sequence[str], questions: Sequence[str], embedder: Embedder, most: int = 2
) -> list[str]:
    """Greedy selection of the phrases whose embeddings' sum comes closest to the whole text's.

    A candidate is from the context or the first question, or is repeated. Without a context, the
    first question is a facet like the others, so only the first phrase may come from it alone.
    """
    sentences = [*context, *questions]
    counts = Counter(term for sentence in sentences for term in set(terms(sentence)))
    shared = [phrase for sentence in context for phrase in _candidates(sentence)]
    shared += [
        phrase
        for sentence in sentences
        for phrase in _candidates(sentence, inner=True)
        if min(counts[term] for term in terms(phrase)) > 1
    ]
    # A question about "the moon's phases" may be followed by one about its orbit.
    # The items of a list are facets, so they are not candidates for the subject.
    lead = re.split("[,:]", "".join(questions[:1]))[0] if context else "".join(questions[:1])
    opening = _candidates(re.sub(r"(?<=\w)['’]s? ", ", ", lead))
    bonuses = dict.fromkeys(opening, 0.0) | dict.fromkeys(shared, _CONTEXT_BONUS)
    for phrase in bonuses:
        recurrence = max(counts[term] for term in terms(phrase)) / len(sentences)
        bonuses[phrase] += _RECURRENCE_BONUS * recurrence
        if _NAME.fullmatch(" " + phrase, 1):
            bonuses[phrase] += _NAME_BONUS
    phrases = sorted(bonuses, key=lambda phrase: -bonuses[phrase])[:_MOST_CANDIDATES]
    if not phrases:
        return []
    whole_text, *each = embedder.embed([" ".join(sentences), *sentences[:32]])
    target = 0.25 * whole_text + np.mean(each, axis=0)
    target /= np.linalg.norm(target)
    vectors = embedder.embed(phrases)
    chosen = [int((vectors @ target + [bonuses[phrase] for phrase in phrases]).argmax())]
    is_asked = bool(context) and "".join(questions[:1]).endswith("?")
    while len(chosen) < most:
        so_far = vectors[chosen].sum(axis=0)
        sums = vectors + so_far
        gains = sums @ target / np.linalg.norm(sums, axis=1)
        gains -= so_far @ target / np.linalg.norm(so_far)
        known = {term for number in chosen for term in terms(phrases[number])}
        eligible = [(is_asked or p in shared) and known.isdisjoint(terms(p)) for p in phrases]
        gains = np.where(eligible, gains, 0)
        if gains.max() < _LEAST_GAIN / (most - 1):
            break
        chosen.append(int(gains.argmax()))
    return [phrases[number] for number in chosen]


def _candidates(text: str, inner: bool = False) -> Iterator[str]:
    """Candidate key phrases: names, and the ends of noun phrases (every n-gram, if `inner`)."""
    for phrase in noun_phrases(tokens(text, 0, len(text))):
        run = [text[token.start : token.end] for token in phrase]
        # 'A 500-word essay' describes the answer's form, not its subject.
        if any(word.endswith("-word") for word in run):
            continue
        size = len(run)
        cuts = [(a, b) for a, b in combinations(range(size + 1), 2) if b - a <= _PHRASE_WORDS]
        ends = [(start, size) for start in (0, size - 2) if 0 <= start >= size - _PHRASE_WORDS]
        found = [" ".join(run[start:end]) for start, end in (cuts if inner else ends)]
        found += [
            name for name in _NAME.findall(" ".join(run)) if len(name.split()) <= _PHRASE_WORDS
        ]
        yield from (re.sub("['’]s?$", "", phrase) for phrase in found if terms(phrase))


def missing_phrases(wanted: Iterable[str], text: str) -> list[str]:
    """The phrases that have a term which neither the text nor a longer phrase has."""
    phrases, known, adding = list(dict.fromkeys(wanted)), set(terms(text)), set()
    for phrase in sorted(phrases, key=len, reverse=True):
        if not known.issuperset(terms(phrase)):
            adding.add(phrase)
            known.update(terms(phrase))
    return [phrase for phrase in phrases if phrase in adding]


def _names(text: str, start: int, end: int) -> list[Range]:
    """The ranges of the years and the sequences of capitalized words in `text[start:end]`."""
    found: list[Range] = []
    for match in _NAME_WORD.finditer(text, start, end):
        word, (left, right) = match[0], match.span()
        # A sentence's first word is capitalized anyway.
        opens = not _MID_SENTENCE.search(text[max(0, left - 4) : left])
        if opens and word[1:].islower() and not _is_proper(word, text):
            continue
        if terms(word):
            if found and text[found[-1][1] : left] in (" ", "-"):
                left = found.pop()[0]
            found.append((left, right))
    return found


def _is_proper(word: str, text: str) -> bool:
    """Whether the text also has the word capitalized in mid-sentence, or as a possessive."""
    return bool(re.search(rf"[a-z,] {re.escape(word)}\b|\b{re.escape(word)}['’]s ", text))


def _title_subject(words: Tokens) -> Range:
    """The object of a title's last preposition."""
    last = max(n for n, token in enumerate(words) if token.word in clauses.PREPOSITIONS)
    return range_of(next(iter(noun_phrases(words[last:])), words))


def _after_asker(words: Tokens) -> Range:
    """Skips an opening that only says who is asking, such as 'I am on a school board'."""
    nouns = noun_phrases(words)
    is_member = has(words[:1], clauses.I_WE_YOU) and has(words[1:4], ["on", "for", "with"])
    if len(nouns) > 2 and (is_member or has(words[:1], ["our"])):
        return nouns[0][-1].end, words[-1].end
    return range_of(words)


def _before_examples(words: Tokens) -> Range:
    openers = clauses.EXEMPLIFIERS | clauses.FOCUSERS | {"-"}
    ends = (n for n, token in enumerate(words) if token.word in openers)
    return range_of(words[: next((n for n in ends if len(content(words[:n])) > 1), None)])
