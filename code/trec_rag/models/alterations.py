"""Changed figures, names and denials: small edits that leave a sentence looking supported."""

import re
from collections.abc import Iterator

from trec_rag.core.lexical import FUNCTION_WORDS, particulars, terms

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")
_CLAUSE_BREAK = re.compile(r"[,;:.!?](?:\s|$)|[()—\n]|\s(?:and|but|while|whereas|which|because)\s")
# 'One' is left out: it is more often a pronoun.
_SPELLED = dict(
    zip(
        """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
        sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
        ninety""".split(),
        map(str, [*range(2, 20), *range(20, 100, 10)]),
        strict=True,
    )
)
_MAGNITUDES = frozenset("hundred thousand million billion trillion".split())
_IMPLIES_DENIAL = re.compile(
    r"(?i)\b(?:without|nor|nothing|nobody|lack\w*|fail\w*|unable|unlikely|rather than|instead)\b"
)


def clauses(text: str) -> list[str]:
    return _CLAUSE_BREAK.split(text)


def changes_figure(sentence: str, passage: str) -> bool:
    said, source = _words(sentence), _words(passage)
    known = {word.lower() for word in source} | ({"1"} if "one" in source else set())
    return any(_is_figure(word) and word.lower() not in known for word in said) or any(
        _is_figure(new) and _is_figure(old) for new, old in _replacements(said, source)
    )


def changes_name(sentence: str, passage: str) -> bool:
    said, source = _words(sentence), _words(passage)
    held = {word for word in source if _is_name(word)}
    initials = "".join(word[0] for word in source if word in held)
    known = set(terms(passage))
    # A first word's capital is no sign of a name.
    for name in filter(_is_name, said[1:]):
        mentioned = known.issuperset(terms(name)) or name in initials
        if not mentioned and not any(_same_name(name, other) for other in held):
            return True
    return any(
        _is_name(new) and _is_name(old) and not _same_name(new, old)
        for new, old in _replacements(said, source)
    )


def changes_denial(sentence: str, source: str) -> bool:
    """Whether a clause denies what its nearest clause in the source affirms, or the reverse."""
    candidates = [(set(terms(clause)), clause) for clause in clauses(source)]
    for clause in clauses(sentence):
        if not (said := set(terms(clause))):
            continue
        most = max(len(said & held) for held, _ in candidates)
        nearest = [other for held, other in candidates if len(said & held) == most]
        if all(_denies_alone(clause, other) for other in nearest):
            return True
        if all(_denies_alone(other, clause) and _denied(other) & said for other in nearest):
            return True
    return False


def _denies_alone(clause: str, other: str) -> bool:
    return particulars(clause)[0] and not (particulars(other)[0] or _IMPLIES_DENIAL.search(other))


def _denied(clause: str) -> set[str]:
    """The terms that come straight after the clause's denial."""
    words = clause.split()
    start = next((n for n, word in enumerate(words) if particulars(word)[0]), len(words))
    return set(terms(" ".join(words[start + 1 :]))[:2])


def _replacements(said: list[str], source: list[str]) -> Iterator[tuple[str, str]]:
    """Each word of the sentence whose surroundings the source has only around other words."""
    held: dict[tuple[str, ...], set[str]] = {}
    for place, word in enumerate(source):
        for context in _contexts(source, place):
            held.setdefault(context, set()).add(word)
    for place, word in enumerate(said):
        others = {old for context in _contexts(said, place) for old in held.get(context, ())}
        if word.lower() not in {old.lower() for old in others}:
            yield from ((word, old) for old in others)


def _contexts(words: list[str], place: int) -> Iterator[tuple[str, ...]]:
    """The runs of four words that hold this place, with a gap for it."""
    for start in range(max(0, place - 3), min(place, len(words) - 4) + 1):
        yield tuple("" if n == place else words[n].lower() for n in range(start, start + 4))


def _words(text: str) -> list[str]:
    """Its words, with each number in one spelling."""
    found = (word.replace(",", "") for word in _WORD.findall(text))
    return [_SPELLED.get(word.lower(), re.sub(r"\.0+$", "", word)) for word in found]


def _is_figure(word: str) -> bool:
    return word[0].isdigit() or word.lower() in _MAGNITUDES


def _is_name(word: str) -> bool:
    return word[0].isupper() and len(word) > 1 and word.lower() not in FUNCTION_WORDS


def _same_name(one: str, other: str) -> bool:
    """Whether one is short for the other, as 'Oct' is for 'October'."""
    shorter, longer = sorted([one.lower(), other.lower()], key=len)
    return len(shorter) > 2 and longer.startswith(shorter)
