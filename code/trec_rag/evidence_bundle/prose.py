"""Telling a sentence that states something from a menu, a fragment or page furniture."""

import re

from trec_rag.core.lexical import FUNCTION_WORDS

MOST_WORDS = 90
_FEWEST_WORDS = 5

_FULL_STOP = re.compile(r"[.!。！][\"'”’)\]*_]*(?:\[[\w, –-]{1,12}\])*$")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_CUT_SHORT = re.compile(
    r"(?:\.\.\.|…|[,;:?？]|\b(?:a|an|and|as|at|by|e\.g|for|his|i\.e|of|or|the|their|with|et al)\.?)"
    r"[\"'”’)\]]*$"
)
_FURNITURE = re.compile(
    r"(?i)\b(?:click (?:here|on)|read more|learn more|find out more|sign up|log in|subscribe|"
    r"all rights reserved|privacy policy|terms of (?:use|service)|(?:uses?|accept) cookies|"
    r"enable javascript|share this|follow us|posted (?:on|by)|retrieved \w+ \d|"
    r"(?:this|the next) (?:article|post|page) (?:will|is|was|explores|delves))\b|©|^(?:see|figure \d+[.:])\s"
)
_MARKUP = re.compile(r" \| |>>>|[{}]{2}|</\w+>|^\.\. |\s{4}.*\s{4}.*\s{4}|[-=_~*.]{4}")
_POINTS_BACK = re.compile(
    r"(?i)(?:[\"“(]|(?:in|for|by|with|at|on|as|despite|because of|after|to do|under|all|both|"
    r"each of|one of|some of|most of|many of|but|and|so|if|when|while|although|since) )?"
    r"(?:it|its|they|them|their|he|she|his|her|this|these|those|such|that|the (?:latter|former|"
    r"same|other|rest|above)|another|others|here|then)\b"
)
_DUMMY_SUBJECT = re.compile(r"(?i)it(?: is|['’]s| was)(?: \w+){1,3} (?:to|that)\b")
_SELF_REFERENCE = re.compile(r"(?i)(?:in )?this (?:paper|study|article|report|work)\b")
_FOLLOWS_ON = re.compile(
    r"(?i)(?:however|but|and|yet|so|or|thus|hence|therefore|consequently|instead|otherwise|"
    r"nevertheless|nonetheless|conversely|similarly|likewise|in contrast|by contrast|as a result|"
    r"on the other hand|for (?:example|instance)|in other words|even so|still|again|either way)\b"
)
_POINTS_ELSEWHERE = re.compile(
    r"(?i)\b(?:(?:shown|described|listed|mentioned|given|discussed|example|see) (?:above|below)|"
    r"the following|as follows|(?:in|see) (?:table|fig(?:ure|\.)?) \d)"
)


def is_statement(sentence: str, whole_text: bool = False) -> bool:
    """`whole_text` says that the document is no more than this, as a row of a table may be."""
    words = sentence.split()
    if _UNSPACED.search(sentence):
        return 8 <= len(sentence) <= 400 and bool(_FULL_STOP.search(sentence))
    stopped = bool(_FULL_STOP.search(sentence))
    letters = sum(map(str.isalpha, sentence))
    plain = [word for word in words if word[0].islower()]
    if not (3 if whole_text else _FEWEST_WORDS) <= len(words) <= MOST_WORDS:
        return False
    if letters < 0.5 * len(sentence) or _CUT_SHORT.search(sentence):
        return False
    if _FURNITURE.search(sentence) or _MARKUP.search(sentence) or _stutters(words):
        return False
    if whole_text:
        return True
    # Notes and list items often lack a full stop, but unlike headings they read as a clause.
    clause = len(words) >= 7 and len(plain) > 0.6 * len(words) and not FUNCTION_WORDS.isdisjoint(plain)
    return len(plain) >= 0.2 * len(words) if stopped else clause


def is_well_formed(sentence: str) -> bool:
    """It has its own beginning and end. A name such as `mRNA` or `os.path` may begin it."""
    first = sentence.lstrip("\"'“‘(*_").split(" ")[0].rstrip(",")
    begins = not (first.isalpha() and first.islower()) and first[:1] not in ",.;:)]"
    balanced = all(sentence.count(a) == sentence.count(b) for a, b in ("()", "[]", "“”"))
    return begins and balanced and sentence.count('"') % 2 == 0 and bool(_FULL_STOP.search(sentence))


def leans_on_previous(sentence: str) -> bool:
    if _DUMMY_SUBJECT.match(sentence) or _SELF_REFERENCE.match(sentence):
        return False
    return bool(_POINTS_BACK.match(sentence) or _FOLLOWS_ON.match(sentence))


def points_elsewhere(sentence: str) -> bool:
    return bool(_POINTS_ELSEWHERE.search(sentence))


def _stutters(words: list[str]) -> bool:
    """Search snippets that were glued together repeat their keywords, with no punctuation."""
    lowered = [word.lower() for word in words]
    pairs = [
        pair
        for pair in zip(lowered, lowered[1:], strict=False)  # noqa: RUF007
        if FUNCTION_WORDS.isdisjoint(pair)
    ]
    repeats = len(pairs) - len(set(pairs))
    return repeats > sum(word.endswith((",", ";", ":")) for word in words) + (len(words) > 30) and repeats > 0
