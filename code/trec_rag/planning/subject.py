"""The few words that say what a text is about."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trec_rag.core.lexical import FUNCTION_WORDS, terms
from trec_rag.core.services import Embedder

_WORD_OR_MARK = re.compile(r"\w+(?:[-'’./]\w+)*['’]?|[^\w\s]")
_LONGEST = 4
_MOST_CANDIDATES = 60
# A further phrase must bring the subject this much closer to the text.
_WORTH_ADDING = 0.06
# The head start of a phrase with a word that is in every sentence.
_RECURRENCE = 0.15
# Words for the act of asking, which are no subject.
_ASKING = frozenset(
    terms("want need know understand learn help explain interested like considering researching use")
)


def phrases(text: str) -> list[str]:
    """Runs of content words, in order."""
    runs: list[list[str]] = [[]]
    for word in _WORD_OR_MARK.findall(text):
        plain = re.split("['’]", word)[0]
        acronym = plain[1:] and plain.isupper()
        content = plain[:1].isalnum() and (acronym or plain.lower() not in FUNCTION_WORDS)
        if content and _ASKING.isdisjoint(terms(plain)) and not word.endswith(("n't", "n’t")):
            runs[-1].append(word)
        else:
            runs.append([])
    return [" ".join(run) for run in runs if run]


def subject_of(sentences: Sequence[str], opening: Sequence[str], embedder: Embedder) -> str:
    """Phrases, from the opening or said more than once, that come closest to the whole text."""
    counts = Counter(term for sentence in sentences for term in set(terms(sentence)))
    candidates: dict[str, float] = {}
    for sentence in sentences:
        for run in map(str.split, phrases(sentence)):
            for start in range(len(run)):
                for end in range(start + 1, min(start + _LONGEST, len(run)) + 1):
                    phrase = re.sub("['’]s?$", "", " ".join(run[start:end]))
                    stems = terms(phrase)
                    repeated = bool(stems) and min(counts[stem] for stem in stems) > 1
                    whole = end == len(run) and start in (0, len(run) - 2)
                    if stems and (repeated or (sentence in opening and whole)):
                        spread = max(counts[stem] for stem in stems) / len(sentences)
                        candidates.setdefault(phrase, spread)
    names = sorted(candidates, key=lambda name: -candidates[name])[:_MOST_CANDIDATES]
    if not names:
        return ""
    whole_text, *each = embedder.embed([" ".join(sentences), *sentences[:32]])
    target = 0.25 * whole_text + np.mean(each, axis=0)
    target /= np.linalg.norm(target)
    vectors = embedder.embed(names)
    recurring = _RECURRENCE * np.array([candidates[name] for name in names])
    chosen: list[str] = []
    total, closeness = np.zeros_like(target), -1.0
    for _ in range(3):
        sums = total + vectors
        gains = sums @ target / np.linalg.norm(sums, axis=1)
        said = set(terms(" ".join(chosen)))
        gains[[not said.isdisjoint(terms(name)) for name in names]] = -1
        best = int((gains + recurring).argmax())
        if gains[best] < closeness + _WORTH_ADDING:
            break
        chosen.append(names[best])
        total, closeness = sums[best], float(gains[best])
    return ", ".join(chosen)
