"""Shallow parsing by rule: a sentence's words, noun phrases, clauses and list items.

It cuts at punctuation and closed-class words. Every piece is a range of the narrative, so nothing
is reworded. Where the rules are unsure, they do not cut.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from trec_rag.core.text.lexical import FUNCTION_WORDS
from trec_rag.core.text.splitting import Range


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


I_WE_YOU = _words("i we you")
ANAPHORS = _words("it its they them their this these those he she his her him")
WH_WORDS = _words("what how why whether who whom which when where")
_AUXILIARIES = _words("is are was were do does did can could should would will has have must might")
DETERMINERS = _words("the a an any some both its their his her these those")
PREPOSITIONS = _words("about of on in into for to with from at around across between among by as")
_CONJUNCTIONS = _words("and or but plus")
_SUBORDINATORS = _words("if before after without while because so when unless")
FOCUSERS = _words("especially particularly specifically")
EXEMPLIFIERS = _words("including like")
_ADVERBS = _words("also then so first finally maybe please even additionally")
_LINKING_WORDS = _CONJUNCTIONS | FOCUSERS | _ADVERBS

# These words express the request itself, and say nothing about its subject.
WISHES = _words(
    "want need like wish hope hoping try trying seeking looking interested curious keen wondering "
    "help helpful aim interest goal task mind worried"
)
_REQUEST_VERBS = _words(
    "know understand understanding learn learning explore exploring grasp researching studying "
    "explain describe discuss tell give provide write writing include includes cover address "
    "detail outline summarize analyze consider mention talk"
)
GENRES = _words(
    "report post posts article essay overview analysis summary information response brief guide "
    "memo paper"
)
ASKING = WISHES | _REQUEST_VERBS | GENRES
COMMANDS = _REQUEST_VERBS | _words(
    "want compare connect suggest recommend identify evaluate assess justify flag focus"
)

# Light verbs, adverbs and quantifiers, which no key phrase needs.
_LIGHT_WORDS = _words(
    "say says saying keep keeps get gets getting make makes making take takes come came go goes "
    "seem seems feel feels see think ask asks asking use using put give gives help helps "
    "helping want wants worry considering planning preparing deciding debating "
    "reviewing pitching still already instead later now today away often sometimes always "
    "well maybe one ones few many lot every thing things kind kinds people main key"
)
_SUBJECTS = I_WE_YOU | _words("they he she who can could should would will must might may")
_BE = _words("am is are was were be being been i we keep keeps")
_MODALS = _words("can could would will")

# Most function words cannot open an item of a list.
_MAY_OPEN_ITEM = DETERMINERS | _words("and or more other just even our my having being")
_OPENS_NO_ITEM = (
    (FUNCTION_WORDS - _MAY_OPEN_ITEM) | EXEMPLIFIERS | FOCUSERS | _words("e.g. i.e. eg")
)

# A frame is the lead-in of a request: 'I would like to know'. 'Compare' and 'connect' say how
# their objects relate, so they are kept with the request.
_FRAME_VERBS = COMMANDS - {"want", "compare", "connect"}
_ENDS_FRAME = _words("me us you more about on of in into for to with")
_EXPLAINING_VERBS = _words("explains explaining describes describing discusses discussing")
# In tokens.
_LONGEST_FRAME, _LONGEST_ITEM = 14, 12

_SYNONYMS = {"as well as": "plus", "along with": "plus", "such as": "like", "\N{EN DASH}": "—"}
_SYNONYMS |= dict.fromkeys(["focusing on", "covering", "concerning"], "including")
_ADJECTIVE = re.compile(r"[\w-]+(?:al|ic|ive|ous|ble|ly|ed)")
_ADVERB_OR_NEGATION = re.compile(r"[a-z]{3,}[edglnst]ly|\w+n['’]t")
_TOKEN = re.compile(
    r"\([^()]*\)|\"[^\"]*\"|“[^”]*”|(?<!\S)'[^']*'(?!\w)|"
    + "".join(rf"{phrase}\b|" for phrase in _SYNONYMS)
    + r"(?:\w\.){2,}|\w+(?:(?:[-–'’./&+]|,(?=\d{3}))\w+)*[%+]*|\S"
)


class Token(NamedTuple):
    """A lowercased word without its clitic, a punctuation mark, or a bracketed or quoted text."""

    word: str
    start: int
    end: int
    is_capitalized: bool


Tokens = Sequence[Token]


def tokens(text: str, start: int, end: int) -> list[Token]:
    found = []
    for match in _TOKEN.finditer(text, start, end):
        word = re.sub(r"(?<=\w)['’](?:s|m|d|re|ve|ll)$", "", match[0])
        # Capitals are kept, so that 'US', 'WHO' and the 'D' of a vitamin are not function words.
        word = word if word.isupper() and word not in ("I", "A") else word.lower()
        found.append(Token(_SYNONYMS.get(word, word), *match.span(), match[0][0].isupper()))
    return found


def range_of(words: Tokens) -> Range:
    return words[0].start, words[-1].end


def is_lexical(token: Token) -> bool:
    is_closed_class = token.word in FUNCTION_WORDS or token.word in _LINKING_WORDS | EXEMPLIFIERS
    return not is_closed_class and any(map(str.isalnum, token.word))


def content(words: Tokens) -> list[str]:
    """The words that say what is asked about."""
    return [token.word for token in words if is_lexical(token) and token.word not in ASKING]


def noun_phrases(words: Tokens) -> list[Tokens]:
    """Likely noun phrases: sequences of content words, without those in a verb's position."""
    words = [token for token in words if not _ADVERB_OR_NEGATION.fullmatch(token.word)]
    padded = ["", *(token.word for token in words), ""]
    runs: list[list[Token]] = [[]]
    for before, token, after in zip(padded, words, padded[2:], strict=False):
        word, run = token.word, runs[-1]
        is_verb = (
            before in _SUBJECTS
            or (before == "to" and not word.endswith(("ed", "ing", "al", "s")))
            or (before in _BE and word.endswith(("ing", "ed")))
            or (after in DETERMINERS | {"our", "how", "why", "whether", "what"})
            or (bool(run) and word.endswith("ed") and not word.endswith("eed"))
            or (not run and word in ASKING | COMMANDS)
        )
        is_name = token.is_capitalized and token is not words[0]
        is_word = is_lexical(token) and word[0].isalnum()
        if not is_word or (not is_name and (is_verb or word in _LIGHT_WORDS)):
            runs.append([])
        elif run and token.start - run[-1].end > 2:
            # A removed adverb separated this word from the previous one.
            runs.append([token])
        else:
            run.append(token)
    return [run for run in runs if run]


def trimmed(words: Tokens) -> Tokens:
    """Strips linking words and punctuation from both ends."""
    while words and words[0].word in _LINKING_WORDS | EXEMPLIFIERS | set(",:;—-"):
        words = words[1:]
    while words and words[-1].word in _CONJUNCTIONS | FOCUSERS | set(",:;—-.!?"):
        words = words[:-1]
    return words


def segments(words: Tokens) -> list[Tokens]:
    commas = [-1, *(n for n, token in enumerate(words) if token.word == ","), len(words)]
    return [words[left + 1 : right] for left, right in pairwise(commas) if right > left + 1]


def opens_question(words: Tokens) -> bool:
    return has(trimmed(words)[:1], WH_WORDS | _AUXILIARIES)


def has(words: Tokens, wanted: Iterable[str]) -> bool:
    return not {token.word for token in words}.isdisjoint(wanted)


class Enumeration(NamedTuple):
    # The words before the list, which all of its items depend on.
    stem: Tokens
    items: list[Tokens]


def clauses(sentence: Tokens) -> list[Tokens]:
    """The coordinated clauses of a request, without the words that frame them."""
    found: list[Tokens] = []
    start = 0
    for place in range(1, len(sentence) - 1):
        before, after = sentence[start:place], sentence[place:]
        if not (_starts_clause(before, after) and content(before)):
            continue
        # 'If it fails, what then?' is one clause.
        is_lead = sentence[-1].word == "?" or before[0].word in _SUBORDINATORS | PREPOSITIONS
        is_personal = before[0].word in I_WE_YOU
        asks = any(map(opens_question, segments(before))) or (is_personal and has(before, ASKING))
        if found or asks or not is_lead:
            found.append(before)
            start = place
        elif is_personal or _addresses_reader(after):
            start = place
    return [_unframed(each) for each in (*found, sentence[start:]) if content(each)]


def _starts_clause(before: Tokens, after: Tokens) -> bool:
    if after[0].word not in (",", ":", "—", "and", "plus") or len(rest := trimmed(after)) < 2:
        return False
    joint = {token.word for token in after[: after.index(rest[0])]}
    first, second = rest[0].word, rest[1].word
    if first in ("who", "whom", "which", "when", "where") and joint == {","}:
        # A relative clause, unless it is one of a series of questions.
        return any(a.word == "and" and b.word in WH_WORDS for a, b in pairwise(rest))
    if first in WH_WORDS:
        # In 'when and how it fails', the two share their clause.
        return before[-1].word not in WH_WORDS
    if first in _AUXILIARIES:
        return second in I_WE_YOU | ANAPHORS | {"there"} and "or" not in joint
    if first in COMMANDS and (not opens_question(before) or _addresses_reader(before)):
        return joint >= {",", "and"} or second in FUNCTION_WORDS
    if first in ("its", "their"):
        return "," in joint or has(rest[2:4], ["on", "to", "for"])
    return "," in joint and bool(joint & {"including", "plus"}) and not _is_aside(rest)


def _is_aside(words: Tokens) -> bool:
    """Whether the sentence ends a word or two after the next comma: ', as well as tea, cost?'"""
    parts = segments(words)
    return len(parts) == 2 and len(trimmed(parts[1])) < 3


def _unframed(words: Tokens) -> Tokens:
    """Strips the frame: 'I would like to know how it works' gives 'how it works'."""
    words = trimmed(words)
    parts = segments(words)[: None if has(words[:1], PREPOSITIONS) else 1]
    if any(opens_question(each) and not _addresses_reader(each) for each in parts):
        return words
    # Keep only the subject of a requested text: 'a guide for beginners that explains how it works'.
    for place, (token, following) in enumerate(pairwise(words), 1):
        tells = token.word in _EXPLAINING_VERBS
        asks = following.word in WH_WORDS and (tells or token.word in ("on", "about", "of"))
        if (asks and has(words[:place], GENRES)) or (tells and words[place - 2].word in GENRES):
            return words[place:] if content(words[place:]) else words
    cut, others, has_verb = 0, 0, False
    for place, (token, following) in enumerate(pairwise(words[:_LONGEST_FRAME]), 1):
        if token.word in WH_WORDS | {":"}:
            break
        is_genre = token.word in GENRES | {"understanding"}
        if is_genre and following.word in ("on", "about", "of") and (cut or words[1].word == "a"):
            cut = place
        elif token.word in WISHES | _FRAME_VERBS and not has_verb and not others:
            cut, has_verb = place, token.word in _FRAME_VERBS
        elif content([token]) and not token.word.endswith("ly"):
            others += 1
    if not cut and _addresses_reader(words) and has(words[2:4], COMMANDS):
        cut = 2
    rest = words[cut:]
    # 'Justify your answer' and 'explain to children' make no sense without their verb.
    if has_verb and has(rest[:1], ["your", "to"]):
        return words
    while cut and has(rest[:1], _ENDS_FRAME):
        rest = rest[1:]
    # Do not cut 'explain and compare' (a shared object) or 'this outline should' (no object).
    is_whole = content(rest) and rest[0].word not in _CONJUNCTIONS | _AUXILIARIES | {","}
    return trimmed(rest) if is_whole else words


def _addresses_reader(words: Tokens) -> bool:
    opening = [token.word for token in trimmed(words)[:2]]
    return opening[1:] == ["you"] and opening[0] in _MODALS


def is_indirect(sentence: Tokens) -> bool:
    """Whether the sentence is an indirect request, like 'Can you tell me how it works?'"""
    return any(map(_addresses_reader, segments(sentence)))


def enumeration(clause: Tokens, continues: bool) -> Enumeration:
    """Splits a clause's longest list. If the stem's end is unclear, the first item includes it.

    A list `continues` if the next clause may be its last item: 'costs, risks, and what to do'.
    """
    whole = Enumeration([], [clause])
    first, *rest = max(reversed(_series(clause)), key=len, default=[clause])
    if not rest or not content(first):
        return whole
    tail = clause[clause.index(rest[-1][-1]) + 1 :]
    # The list is in a condition, and the question is still to come.
    if any(map(opens_question, segments(tail))):
        return whole
    middle = [trimmed(each) for each in rest[:-1]]
    last = trimmed([*rest[-1], *tail]) if content(tail) else _last_item(rest[-1])
    if rest[-1][0].word not in _CONJUNCTIONS and not tail:
        joints = [n for n, token in enumerate(last[:-1]) if token.word in ("and", "or")]
        if len(joints) == 1 and not continues:
            if any(has(each, ["and", "or"]) for each in (first[-3:], *middle)):
                return whole
            # No comma comes before the last item: 'products, risks and revenue'.
            middle, last = [*middle, last[: joints[0]]], last[joints[0] + 1 :]
    if not middle and last[0].word in ("the", "any"):
        return Enumeration([], [first, last])
    if not middle and not continues:
        return whole
    sizes = [len(each) for each in middle or [last]]
    # A preposition that is in every item ('work with rest, study with play') is not the stem's end.
    inner = {word for word in PREPOSITIONS if all(has(each, [word]) for each in (*middle, last))}
    start = _first_item(first, max(sizes), inner)
    stem = first[: start or -min(sizes)]
    if _is_subject(first[:start]) or _shares_ending([first[-1:], *middle], _last_item(last)):
        return whole
    if start and len(content(stem)) < 3:
        return Enumeration(stem, [first[start:], *middle, last])
    if start and stem[-1].word not in PREPOSITIONS:
        return Enumeration(stem, [trimmed(stem[:-1]), first[start:], *middle, last])
    # Splitting a comparison or a choice would leave each item with only one side of it.
    is_choice = ("whether", "to") in pairwise(token.word for token in stem[-3:])
    if is_choice or has(first, ["between", "among", "compare"]):
        return whole
    return Enumeration(stem, [first, *middle, last])


def lists(sentence: Tokens) -> list[Tokens]:
    """The sentence's lists of three or more items, each as one sequence of tokens."""
    found = []
    for first, *rest in _series(sentence):
        if len(rest) < 2 and not (rest and has(rest[0][1:3], ["and", "or"])):
            continue
        start = _first_item(first, _LONGEST_ITEM)
        if start is None:
            breaks = (n for n, word in enumerate(first[:-1], 1) if not is_lexical(word))
            start = max(breaks, default=0)
        found.append(sentence[start : sentence.index(_last_item(rest[-1])[-1]) + 1])
    return found


def _series(clause: Tokens) -> list[list[Tokens]]:
    """Each list's comma-separated parts. The first part includes all the words before the list."""
    found: list[list[Tokens]] = []
    is_open = False
    for segment in segments(clause):
        item, closes = _last_item(segment), segment[0].word in _CONJUNCTIONS
        continues = is_open and content(item) and not has([segment[0], item[0]], _OPENS_NO_ITEM)
        continues = continues and (closes or len(item) <= _LONGEST_ITEM)
        if continues:
            found[-1].append(segment)
        if closes or not continues:
            # The words after an aside, such as ', like wind and rain,' continue the clause.
            is_aside = segment[0].word in ("like", "from")
            is_open = not (is_aside and has(segment, ["and", "to", "through"]))
            found.append([clause[: clause.index(segment[-1]) + 1]])
    return found


def _first_item(words: Tokens, size: int, inner: Iterable[str] = ()) -> int | None:
    """Where the first item starts, if a mark or a closed-class word shows it."""
    for openers, longest in (
        (EXEMPLIFIERS | FOCUSERS | set(":—"), _LONGEST_ITEM),
        (PREPOSITIONS - {"of", "to", *inner}, size + 2),
    ):
        for place in reversed(range(max(1, len(words) - longest), len(words))):
            if words[place - 1].word in openers and words[place].word not in _OPENS_NO_ITEM:
                return place
    # The object of 'we weigh' or of 'Compare'.
    for place in range(max(1, len(words) - size - 1), len(words)):
        is_asked = place > 1 and words[place - 2].word in I_WE_YOU and words[0].word in WH_WORDS
        if is_asked or (place == 1 and words[0].word in COMMANDS):
            return place if words[place].word not in _OPENS_NO_ITEM else None
    return None


def _last_item(words: Tokens) -> Tokens:
    """The item without a trailing subordinate clause, which applies to the whole list."""
    words = trimmed(words)
    for place, (before, token) in enumerate(pairwise(words), 1):
        if token.word in _SUBORDINATORS - {"after"} | {"—"}:
            return words[: place - 1] if before.word in FUNCTION_WORDS else words[:place]
    return words


def _is_subject(before: Tokens) -> bool:
    """Whether a list that follows these words comes before its clause's verb."""
    is_inverted = has(before[1:2], _AUXILIARIES - {"is", "are", "was", "were"})
    if is_inverted and has(before[2:3], DETERMINERS):
        return len(before) < 8
    words = [token for token in before if token.word not in _AUXILIARIES]
    near = words[-5:] if has(words[-1:], ["like"]) else words[-3:]
    return has(near, ["how", "why", "whether"]) and not has(near, I_WE_YOU | {"it", "they"})


def _shares_ending(others: list[Tokens], last: Tokens) -> bool:
    """Whether the last item ends with a noun or a verb that completes the other items too."""
    are_words = all(len(each) == 1 for each in others)
    adjectives = others if are_words and len(last) > 1 else others[-1:]
    if any(len(each) == 1 and _ADJECTIVE.fullmatch(each[0].word) for each in adjectives):
        return True
    bare = last[1:] if has(last[:1], DETERMINERS) else last
    run = next((n for n, token in enumerate(bare) if not is_lexical(token)), len(bare))
    has_verb = has(bare[run : run + 1], _AUXILIARIES | DETERMINERS | ANAPHORS)
    if has_verb and not last[0].word.endswith("ing"):
        return True
    return run > max(map(len, others)) + 1
