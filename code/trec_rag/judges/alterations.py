"""Detects changed numbers, names and negations, which leave a sentence looking supported."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trec_rag.core.text.lexical import FUNCTION_WORDS, negation_and_numbers, terms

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
# A context term's weight decays by this factor with each step from the mention, within a window.
_DECAY, _WINDOW = 0.7, 8


class Mention(NamedTuple):
    """A number or a capitalized word in one sentence."""

    word: str
    term: str
    is_figure: bool
    is_first_word: bool
    # The weight of each nearby term, by (term, side): before (-1), after (1) or either (0).
    context: dict[tuple[str, int], float]

    def same(self, other: "Mention") -> bool:
        return self.term == other.term or (not self.is_figure and _same_name(self.word, other.word))

    def context_overlap(self, other: "Mention") -> float:
        return sum(min(near, other.context.get(key, 0)) for key, near in self.context.items())


def clauses(text: str) -> list[str]:
    return _CLAUSE_BREAK.split(text)


def adds_figure(sentence: str, passage: str) -> bool:
    known = {"1" if word == "one" else word for word in _words(passage.lower())}
    return any(_is_figure(word) and word not in known for word in _words(sentence.lower()))


def adds_name(sentence: str, passage: str) -> bool:
    held = [word for word in _words(passage) if _is_name(word)]
    initials, known = "".join(name[0] for name in held), set(terms(passage))
    # The first word is skipped: it is capitalized whether or not it is a name.
    return not all(
        known.issuperset(terms(name)) or name in initials or any(_same_name(name, n) for n in held)
        for name in filter(_is_name, _words(sentence)[1:])
    )


def swaps_figure(sentence: str, source: str) -> bool:
    return any(_is_figure(new) and _is_figure(old) for new, old in _replacements(sentence, source))


def swaps_name(sentence: str, source: str) -> bool:
    return any(
        _is_name(new) and _is_name(old) and not _same_name(new, old)
        for new, old in _replacements(sentence, source)
    )


def mentions(sentence: str) -> list[Mention]:
    stems = ((n, word, " ".join(terms(word))) for n, word in enumerate(_words(sentence)))
    content = [each for each in stems if each[2]]
    found = []
    for place, (number, word, term) in enumerate(content):
        if _is_figure(word) or _is_name(word):
            context = {}
            # From far to near, so that a repeated term counts where it is nearest.
            for step in sorted(range(-_WINDOW, _WINDOW + 1), key=abs, reverse=True):
                if 0 <= place + step < len(content) and (other := content[place + step][2]) != term:
                    side = 1 if step > 0 else -1
                    context[other, 0] = context[other, side] = _DECAY ** (abs(step) - 1)
            found.append(Mention(word, term, _is_figure(word), number == 0, context))
    return found


def misplaced(sentence: str, source: list[Mention], excerpt: list[Mention]) -> tuple[bool, bool]:
    """Whether the sentence has a misplaced number, and whether it has a misplaced name.

    A mention is misplaced if the source has it, but its context in the sentence is much more like
    that of a rival: a mention that the sentence omits. Rivals come only from the excerpt, since a
    long source would always have one.
    """
    said = mentions(sentence)
    # A sentence's first word is a name only if it is also capitalized in mid-sentence.
    sure = {each.term for each in said + source if each.is_figure or not each.is_first_word}
    unsaid = sure - {each.term for each in said}

    def is_misplaced(one: Mention) -> bool:
        own = [one.context_overlap(other) for other in source if one.same(other)]
        rivals = [o for o in excerpt if o.term in unsaid and o.is_figure == one.is_figure]
        # The margin is wide, since a true sentence often joins facts that the source states apart.
        return bool(own) and max(map(one.context_overlap, rivals), default=0) > 2 * max(own) + 1

    wrong = [each.is_figure for each in said if each.term in sure and is_misplaced(each)]
    return any(wrong), not all(wrong)


def changes_denial(sentence: str, source: str) -> bool:
    """Whether a clause negates what the most similar source clause affirms, or the reverse."""
    candidates = [(set(terms(clause)), clause) for clause in clauses(source)]
    for clause in clauses(sentence):
        if not (said := set(terms(clause))):
            continue
        most = max(len(said & held) for held, _ in candidates)
        nearest = [other for held, other in candidates if len(said & held) == most]
        if all(_denies_more(clause, other) for other in nearest):
            return True
        if all(_denies_more(other, clause) and _negates(other, said) for other in nearest):
            return True
    return False


def _denies_more(clause: str, other: str) -> bool:
    return _count_negations(clause) > _count_negations(other) + len(_IMPLIES_DENIAL.findall(other))


def _count_negations(clause: str) -> int:
    # Word by word, 'not only' would count as a negation, so the whole clause is tested first.
    if not negation_and_numbers(clause)[0]:
        return 0
    return sum(negation_and_numbers(word)[0] for word in clause.split())


def _negates(clause: str, said: set[str]) -> bool:
    """Whether the clause's negation precedes one of the terms `said` closely, or all of them."""
    words = clause.split()
    start = next((n for n, word in enumerate(words) if negation_and_numbers(word)[0]), len(words))
    denied = terms(" ".join(words[start + 1 :]))
    return not said.isdisjoint(denied[:2]) or said.issubset(denied)


def _replacements(sentence: str, source: str) -> Iterator[tuple[str, str]]:
    """Pairs (new, old): where the sentence has `new`, the source has `old` and never `new`.

    Positions in the two texts correspond if they share one of their `_contexts`.
    """
    said, known = _words(sentence), _words(source)
    held: dict[tuple[str, ...], set[str]] = {}
    for place, word in enumerate(known):
        for context in _contexts(known, place):
            held.setdefault(context, set()).add(word)
    for place, word in enumerate(said):
        others = {old for context in _contexts(said, place) for old in held.get(context, ())}
        if word.lower() not in {old.lower() for old in others}:
            yield from ((word, old) for old in others)


def _contexts(words: list[str], place: int) -> Iterator[tuple[str, ...]]:
    """The 4-grams, and the bigrams with a content word, that cover `place`, which is left blank."""
    for size in (2, 4):
        for start in range(max(0, place - size + 1), min(place, len(words) - size) + 1):
            run = tuple("" if n == place else words[n].lower() for n in range(start, start + size))
            if size == 4 or FUNCTION_WORDS.isdisjoint(run):
                yield run


def _words(text: str) -> list[str]:
    """The text's words, with numbers normalized: 'twelve' and '12.0' both give '12'."""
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
