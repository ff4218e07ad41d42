"""Matches passages to the names and years in a question, by capitalization and frequency.

A passage that says "we" is about its document's subject. So a name counts in full for every
passage of a document that is about it, and in part for a passage that only mentions it.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, groupby, islice

from trec_rag.core.records.documents import Document, term_names
from trec_rag.core.records.retrieval import Name
from trec_rag.core.text.lexical import FUNCTION_WORDS, terms

# A document is about a name if it mentions the name once per `_CHARACTERS_PER_MENTION`, or at least
# `_FEW_MENTIONS` times with the first in its opening, which is about a cover page long.
_OPENING_CHARACTERS = 2000
_CHARACTERS_PER_MENTION, _FEW_MENTIONS = 20_000, 3
# The credit for a passage that mentions a name, in a document that is not about the name.
_MENTION_SHARE = 0.5
# A name is selective if at most this many documents, or this share of them, are about it.
_FEW_DOCUMENTS, _FEW_SHARE = 5, 0.1
_MOST_NAMES, _MOST_NAME_WORDS = 20, 6
# A proper name is capitalized in this share of its uses. Only each document's first uses are read.
_PROPER_SHARE, _USES_READ = 0.8, 50

_TOKEN = re.compile(r"['’]s\b|[^\W_]+(?:&[^\W_]+)*|\S")
_IDENTIFIER = re.compile(r"(?<![\w-])--?[^\W\d][\w-]*|\w+(?:[._]\w+)+|[a-z]+[A-Z]\w*|\w+(?=\(\))")
_YEAR = re.compile(r"(?<!\d)(?:1[5-9]|20)\d\d(?!\d)")
_LETTER_OR_PERIOD = re.compile(
    r"(?i).|\d+|fy|(?:fy|q)\d.*|january|february|march|april|june|july|august|september|october"
    r"|november|december"
)


def find_names(question: str, documents: Collection[Document]) -> tuple[Name, ...]:
    """The question's names, each with the documents that are about it.

    The weights are IDFs, normalized to sum to 1. A name gets weight 0 if no document is about it,
    or if many are and it is in no title or file name: it is then just a common theme.
    """
    about = {
        name: tuple(each.id for each in documents if _is_about(each, name))
        for name in _names_in(question, documents)[:_MOST_NAMES]
    }
    labels = [_title_and_file(each) for each in documents]
    few = max(_FEW_DOCUMENTS, _FEW_SHARE * len(documents))
    idf = {
        name: math.log((len(documents) + 1) / (len(ids) + 0.5))
        for name, ids in about.items()
        if 0 < len(ids) <= few or any(map(_pattern(name).search, labels))
    }
    total = sum(idf.values()) or 1
    return tuple(Name(name, round(idf.get(name, 0) / total, 4), about[name]) for name in about)


def compared_names(names: Sequence[Name]) -> list[Name]:
    """The weighted names, if there are several and no document is about two of them. Else []."""
    weighted = [name for name in names if name.weight]
    apart = all(set(a.documents).isdisjoint(b.documents) for a, b in combinations(weighted, 2))
    return weighted if len(weighted) > 1 and apart else []


def subject_share(names: Sequence[Name], document_id: str, passage: str = "") -> float:
    return sum(
        name.weight * _aboutness(name, document_id, passage) for name in names if name.weight
    )


def is_missing(name: Name, question: str, document_id: str, passage: str) -> bool:
    """Whether the document is not about the name, and the passage lacks even the name's last word.

    An all-caps name is often a unit or a metric, so it counts only as a possessive ("IBM's").
    """
    if name.text.isupper() and not re.search(rf"{re.escape(name.text)}['’]", question):
        return False
    last_word = name.text.split()[-1].removesuffix("s").capitalize()
    return not _aboutness(name, document_id, passage) and last_word not in passage


def has_other_subject(document: Document, question: str) -> bool:
    """Whether the title or file name has proper names, and the question has none of them."""
    words = filter(_may_name, _TOKEN.findall(_title_and_file(document)))
    patterns = [_spaced(word) for word in words if word not in FUNCTION_WORDS]
    subjects = [each for each in patterns if _is_capitalized(each, [document], _FEW_MENTIONS)]
    return bool(subjects) and not any(each.search(question.lower()) for each in subjects)


def without_file_names(question: str, names: Sequence[Name], documents: Iterable[Document]) -> str:
    """The question without the names that occur in file names, unless no content word is left.

    Every passage of such a file is about the name, so those that mention it deserve no boost.
    """
    files = [each.file_words.lower() for each in documents]
    rest = question
    for name in names:
        pattern = _pattern(name.text)
        if name.weight and any(map(pattern.search, files)):
            rest = re.sub(rf"(?i){pattern.pattern}(?:['’]s?)?:?", "", rest)
    return " ".join(rest.split()) if terms(rest) else question


def years_in(text: str) -> list[str]:
    return list(dict.fromkeys(_YEAR.findall(text)))


def year_share(question: str, document: Document) -> float:
    """The share of the question's years that the document's title or file name gives."""
    years = set(_YEAR.findall(question))
    return len(years.intersection(_YEAR.findall(_title_and_file(document)))) / max(1, len(years))


def defines_identifier(question: str, term: str) -> bool:
    """Whether `term`, a definition's headword, is an option or identifier in the question."""
    names = (re.split(r"[\s=[(]", name.strip("`'"))[0] for name in term_names(term))
    return not set(_IDENTIFIER.findall(question)).isdisjoint(names)


def _aboutness(name: Name, document_id: str, passage: str) -> float:
    """From 0 to 1: how far this passage of this document is about the name."""
    if document_id in name.documents:
        return 1.0
    return _MENTION_SHARE if _pattern(name.text).search(passage.lower()) else 0.0


def _title_and_file(document: Document) -> str:
    return f"{document.title} {document.file_words}".lower()


def _is_about(document: Document, name: str) -> bool:
    pattern = _pattern(name)
    if pattern.search(_title_and_file(document)):
        return True
    starts = [found.start() for found in pattern.finditer(document.lowered)]
    if len(starts) >= _FEW_MENTIONS and starts[0] < _OPENING_CHARACTERS:
        return True
    return len(starts) * _CHARACTERS_PER_MENTION >= len(document.text)


def _names_in(question: str, documents: Collection[Document]) -> list[str]:
    """The question's longest capitalized phrases that the documents also write as proper names."""
    names = []
    for run, opens_sentence in _capitalized_runs(question, documents):
        start, known = 0, []
        while start < len(run):
            stretches = (" ".join(run[start:end]) for end in range(len(run), start, -1))
            name = next((each for each in stretches if _is_proper(each, documents)), "")
            if name:
                known.append(name)
            start += max(1, len(name.split()))
        # A name that the documents lack is still the question's subject.
        whole = " ".join(run[1:] if opens_sentence else run)
        is_absent = whole and not any(_pattern(whole).search(each.lowered) for each in documents)
        names += known or ([whole] if is_absent else [])
    return list(dict.fromkeys(names))


def _capitalized_runs(
    question: str, documents: Collection[Document]
) -> Iterator[tuple[list[str], bool]]:
    """Each sequence of capitalized words, and whether it opens a sentence.

    A word that occurs in a file name counts even in lower case.
    """
    files = " ".join(each.file_words for each in documents).lower()

    def is_in_name(word: str) -> bool:
        if not _may_name(word):
            return False
        if word.lower() in FUNCTION_WORDS:
            return word.isupper()
        return word != word.lower() or word in files

    previous = "."
    for is_run, group in groupby(_TOKEN.findall(question), is_in_name):
        words = list(group)
        if is_run:
            yield words[:_MOST_NAME_WORDS], previous in ".?!:"
        previous = words[-1]


def _is_proper(name: str, documents: Collection[Document]) -> bool:
    """Whether it is written as a name: by its own capitals, in a file name, or in the texts."""
    if all(word[1:] != word[1:].lower() for word in name.split()):
        return True
    pattern = _pattern(name)
    named = [each for each in documents if pattern.search(each.file_words.lower())]
    if named and name != name.lower():
        return True
    return _is_capitalized(pattern, named or documents, 1)


def _is_capitalized(name: re.Pattern[str], documents: Collection[Document], fewest: int) -> bool:
    uses = [
        each.text[found.start() : found.end()]
        for each in documents
        for found in islice(name.finditer(each.lowered), _USES_READ)
    ]
    capitalized = sum(not any(word.islower() for word in use.split()) for use in uses)
    return capitalized >= max(fewest, _PROPER_SHARE * len(uses))


def _may_name(word: str) -> bool:
    return word[0].isalnum() and not _LETTER_OR_PERIOD.fullmatch(word)


def _spaced(word: str) -> re.Pattern[str]:
    """A pattern that allows spaces inside the word, since file names run words together."""
    return re.compile(rf"\b{' ?'.join(map(re.escape, word))}\b")


@lru_cache(1024)
def _pattern(name: str) -> re.Pattern[str]:
    """A pattern for the name in lower case. Spaces are optional, as file names often omit them."""
    first, *rest = map(re.escape, name.lower().split())
    # The boundary is tested after the first word, so that the search can skip ahead to it.
    start = rf"{first}(?<![^\W_]{first})"
    return re.compile(r"[\W_]{0,3}".join([start, *rest]) + r"s?(?![^\W\d_])")
