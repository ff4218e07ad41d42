"""A lane's candidate quotes, from those of its passages that are on its subject and not spam."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from trec_rag.core.records.documents import Document, with_term
from trec_rag.core.records.retrieval import LaneResult, Name, Passage
from trec_rag.core.text.splitting import ENDS_LEAD_IN, Range, sentences_near
from trec_rag.evidence_bundle.structures import Candidate, structures_in
from trec_rag.ranking import quality
from trec_rag.ranking.subjects import compared_names, defines_identifier, subject_share, years_in

# Text that lacks full stops is cut at other marks, into parts of at most this many words.
_MOST_WORDS = 90
_MOST_JOINED_WORDS = 70
_CLAUSE = re.compile(r"\S.*?(?:[;:,](?=\s)|$)", re.DOTALL)
# In plain text, a heading's underline runs into the sentence below it.
_UNDERLINE = re.compile(r"[-=~^_*]{4,}\s+")
_WORD = re.compile(r"\S+")
_ANAPHORIC_OPENING = re.compile(
    r"(?i)\W*(?:(?:in|for|by|with|at|on|as|after|under|all|both|(?:each|one|some|most|many) of) )?"
    r"(?:it(?! (?:is|was)(?: \w+){1,3} (?:to|that)\b)|its|they|their|he|she|his|her|this|these"
    r"|that|those|such|the (?:latter|former|same|other)|however|but|yet|thus|hence|therefore"
    r"|finally|then|also|similarly|instead|otherwise"
    r"|consequently|as a result|for (?:example|instance))\b"
)

# The answer is looked for in this many passages, and in this many more for each side of a
# comparison, and for the definition of an identifier.
_LEADING_PASSAGES, _EXTRA_PASSAGES = 5, 2


class CandidateQuote(NamedTuple):
    passage: Passage
    document: Document
    candidate: Candidate
    # The probability that it is a readable statement.
    quality: float

    @property
    def term(self) -> str:
        """The word or identifier that the quote's section defines, or the empty string."""
        section = self.document.section_at(self.candidate.start)
        return section.heading if section.is_term else ""

    @property
    def text_with_headings(self) -> str:
        """The quote after its file name, title and heading, which often give its subject."""
        document, text = self.document, self.candidate.text
        heading = document.section_at(self.candidate.start).heading
        names = dict.fromkeys([document.file_words, document.title[:200], heading[:200]])
        frame = " ".join(name for name in names if not text.startswith(name))
        return f"{frame}\n{text}" if frame else text

    def overlaps(self, other: "CandidateQuote") -> bool:
        ours, theirs = self.candidate, other.candidate
        same = self.document.id == other.document.id
        return same and ours.start < theirs.end and theirs.start < ours.end


class LaneQuotes(NamedTuple):
    quotes: list[CandidateQuote]
    # The passages in which the answer is looked for.
    leading: list[Passage]
    # The names that are compared, if any are.
    sides: list[Name]


class QuoteFinder:
    """Finds quotes. Spam checks and passage splits are cached across a topic's lanes."""

    def __init__(self, documents: Mapping[str, Document]) -> None:
        self._documents = documents
        self._is_spam = cache(lambda id: quality.page_quality(documents[id]) < quality.SPAM_BELOW)
        self._candidates = cache(self._split)

    def quotes(self, result: LaneResult, most: int) -> LaneQuotes:
        """About `most` distinct quotes, from the best passages down. Leading ones give all."""
        clean = [each for each in result.passages if not self._is_spam(each.document_id)]
        passages = self._on_subject(clean or list(result.passages), result.names)
        sides = compared_names(result.names)
        leading = passages[:_LEADING_PASSAGES]
        for side in sides:
            own = [each for each in passages if each.document_id in side.documents]
            leading += [each for each in own[:_EXTRA_PASSAGES] if each not in leading]
        compares = bool(sides) or len(years_in(result.lane.text)) > 1
        quotes: dict[tuple[str, str, str], CandidateQuote] = {}
        for passage in dict.fromkeys([*leading, *passages]):
            if len(quotes) >= most and passage not in leading:
                break
            document = self._documents[passage.document_id]
            for candidate, readability in self._candidates(document.id, passage.start, passage.end):
                # The same words are kept again under another heading, or in a compared document.
                wording = " ".join(re.findall(r"\w+|[-+−<>](?=\d)", candidate.text.casefold()))
                heading = document.section_at(candidate.start).heading.casefold()
                key = wording, heading, document.id if compares else ""
                quotes.setdefault(key, CandidateQuote(passage, document, candidate, readability))
        defining = dict.fromkeys(
            each.passage
            for each in quotes.values()
            if each.term and defines_identifier(result.lane.text, each.term)
        )
        leading += [each for each in list(defining)[:_EXTRA_PASSAGES] if each not in leading]
        return LaneQuotes(list(quotes.values()), leading, sides)

    def _split(self, document_id: str, start: int, end: int) -> list[tuple[Candidate, float]]:
        document = self._documents[document_id]
        return [
            (each, quality.sentence_quality(document.text[each.start : each.end]))
            if each.form == "sentence"
            else (each, 1.0)
            for each in candidates(document, start, end)
        ]

    def _on_subject(self, passages: list[Passage], names: tuple[Name, ...]) -> list[Passage]:
        """The passages with at least half the best subject match, or about a compared name."""
        compared = {id for side in compared_names(names) for id in side.documents}
        shares = [
            subject_share(names, id, self._documents[id].text[start:end])
            for _, id, start, end, *_ in passages
        ]
        least = max(shares, default=0) / 2
        return [
            passage
            for passage, share in zip(passages, shares, strict=True)
            if share >= least or passage.document_id in compared
        ]


def without_overlaps(quotes: list[CandidateQuote], rows: Iterable[int]) -> list[int]:
    """Drops each row whose quote overlaps that of a row already kept."""
    taken: list[int] = []
    for row in rows:
        if not any(quotes[row].overlaps(quotes[other]) for other in taken):
            taken.append(row)
    return taken


def candidates(document: Document, start: int, end: int) -> list[Candidate]:
    """The sentences and structures in `start:end`. They may overlap, and extend beyond it."""
    text, structures = document.text, structures_in(document, start, end)
    found: list[Candidate] = []
    previous = None
    for first, last in sentences_near(text, start, end, document.non_prose):
        underline = _UNDERLINE.match(text, first, last)
        for left, right in _parts(text, (underline.end() if underline else first, last)):
            previous = _sentence(document, left, right, previous)
            # A lead-in says nothing without what it introduces.
            introduces = ENDS_LEAD_IN.search(previous.text) and any(
                each.start <= left < each.end or (left, right) in each.context
                for each in structures
            )
            states = re.search(r"\w", text[left:right]) and text[right - 1] not in "?？"
            if start <= (left + right) // 2 < end and states and not introduces:
                found.append(previous)
    return structures + found


def depends_on_previous(sentence: str) -> bool:
    """Whether the sentence opens with a pronoun or a connective."""
    return bool(_ANAPHORIC_OPENING.match(sentence))


def _sentence(document: Document, start: int, end: int, previous: Candidate | None) -> Candidate:
    """A candidate whose context is the preceding sentences it depends on, within a word limit."""
    said, section = " ".join(document.text[start:end].split()), document.section_at(start)
    own = Candidate(start, end, with_term(said, section.heading if section.is_term else ""))
    if not previous or not depends_on_previous(said):
        return own
    between = document.text[previous.end : start]
    if between.strip() or document.section_at(previous.start) != section:
        return own
    firsts = [*(first for first, _ in previous.context), previous.start]
    near = [n for n in firsts if len(document.text[n:end].split()) <= _MOST_JOINED_WORDS]
    return own._replace(context=((near[0], previous.end),) if near else (), standalone=False)


def _parts(text: str, sentence: Range) -> list[Range]:
    """The sentence, or if it is too long, its clauses and words packed greedily into parts."""
    if len(text[slice(*sentence)].split()) <= _MOST_WORDS:
        return [sentence]
    parts: list[Range] = []
    for clause in _CLAUSE.finditer(text, *sentence):
        is_long = len(clause[0].split()) > _MOST_WORDS
        for piece in _WORD.finditer(text, *clause.span()) if is_long else [clause]:
            if parts and len(text[parts[-1][0] : piece.end()].split()) <= _MOST_WORDS:
                parts[-1] = parts[-1][0], piece.end()
            else:
                parts.append(piece.span())
    return parts
