"""What a question's wording says about the form of its answer."""

import re
from typing import NamedTuple

from trec_rag.core.text.lexical import terms

_NUMBERS = "one two three four five six seven eight nine ten".split()
_COUNT = rf"(?:\d[\d,]*|a single|a|{'|'.join(_NUMBERS)})"
_LENGTH = re.compile(
    r"(?i)\b(?:(?:answer|reply|respond|use|keep it) )?"
    r"(?:(?:in|to|using|at|no|not|more|less|fewer) )*"
    r"(?:in|under|within|use|using|to|about|around|most|least|than|max|maximum|limit|exceed(?:ing)?"
    r"|(?:summary|answer|brief|essay|report|limit|maximum|minimum) of"
    r"|(?:write|give|draft|produce|provide|prepare|want|need|like)(?: me)?(?: an?)?):? "
    rf"(?:{_COUNT} ?(?:-|–|to|or) ?)?(?P<count>{_COUNT})[- ]"
    r"(?P<unit>word|sentence|bullet(?: point)?)s?\b(?: or (?:less|fewer|more))?"
)
_LOWER_LIMIT = re.compile(
    r"(?i)at least|minimum|or more$|(?<!no )(?<!not )more than|not? (?:less|fewer) than"
)
# A quote may well be longer than this, so a lower word limit is read as "one statement".
_FEWEST_WORDS = 20
_OPEN = re.compile(
    r"(?i)\W*(?:please )?(?:why|how(?! (?:often|to|(?:do|can) i)\b)|what (?:are|have)|explain"
    r"|describe|discuss|summari[sz]e|write|tell|outline)\b"
)
_FACT = re.compile(
    r"(?i)\W*(?:who|whom|whose|when|where|which|how (?:many|much|long|old|far|big|large))\b"
)
_SUMMARY = re.compile(
    r"(?i)\b(?:summar(?:y|i[sz]e)|overview|tl;?dr|gist|(?:main|key) (?:point|idea|finding)s"
    r"|about(?=\W*$))\b"
)
_NO_SUBJECT = frozenset(
    terms(
        "document file paper report article text book folder corpus pdf note page give write "
        "provide please short brief briefly one few paragraph sentence bullet point"
    )
)


class Length(NamedTuple):
    words: int | None = None
    statements: int | None = None


def requested_length(question: str) -> Length:
    """The last upper limit that the question sets on its answer."""
    length = Length()
    for found in _LENGTH.finditer(question):
        said = re.sub("^a.*", "one", found["count"].lower())
        count = _NUMBERS.index(said) + 1 if said in _NUMBERS else int(said.replace(",", "")[:9])
        if not count or _LOWER_LIMIT.search(found[0]):
            continue
        if found["unit"].lower() != "word":
            length = Length(statements=count)
        else:
            length = Length(words=count) if count >= _FEWEST_WORDS else Length(statements=1)
    return length


def without_length(question: str) -> str:
    """The question without phrases like 'in 80 words', which a scorer would try to match."""
    rest = _LENGTH.sub(lambda found: "" if found["count"].lower() != "a" else found[0], question)
    return question if rest == question or not terms(rest) else " ".join(rest.split())


def is_worded_openly(question: str) -> bool:
    return bool(_OPEN.match(question))


def is_worded_as_fact(question: str) -> bool:
    return bool(_FACT.match(question))


def asks_for_steps(question: str) -> bool:
    return bool(re.match(r"(?i)\W*how (?:do|can) i\b", question))


def summary_subject(question: str) -> set[str] | None:
    """The terms that name what to summarize, or None if the question asks for no summary.

    The set is empty if it names no subject, as in 'summarize this document'.
    """
    rest, requests = _SUMMARY.subn("", _LENGTH.sub("", question))
    if not requests or re.match(r"(?i)what is an? ", question):
        return None
    return set(terms(rest)) - _NO_SUBJECT


def asks_for_summary(question: str) -> bool:
    """Whether the question asks for a summary of all the documents, with no particular subject."""
    return summary_subject(question) == set()
