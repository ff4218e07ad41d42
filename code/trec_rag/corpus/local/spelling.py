"""Spelling suggestions from an index, by Damerau-Levenshtein distance and then by frequency.

The index holds only stems, so candidate stems come from its term dictionary, and their surface
forms from a few of the documents that contain them.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator

from trec_rag.core.records.documents import Document
from trec_rag.core.text import lexical
from trec_rag.corpus.local.index import Index

_WORD = re.compile(r"[^\W_]+")
_NEGATED_AUXILIARY = re.compile(r"(?i)\b[a-z]+n['’]t\b")
# Nearly every shorter word is one edit from some other word.
_ONE_EDIT_FROM, _TWO_EDITS_FROM, _LONGEST_WORD = 4, 8, 30
# These limit the work done for one unknown word.
_STEMS_TRIED, _DOCUMENTS_READ, _CHARACTERS_READ = 8, 20, 500_000
_SUFFIX_COST = 0.25


class Speller:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._words: dict[str, Counter[str]] = {}

    def suggestions(self, text: str) -> dict[str, str]:
        """Map each content word whose stem is not in the index to the nearest word, or to ''."""
        text = _NEGATED_AUXILIARY.sub(" ", unicodedata.normalize("NFC", text))
        return {
            word: self._nearest(_folded(word))
            for word in dict.fromkeys(_WORD.findall(text))
            if not all(map(self._index.document_frequency, lexical.terms(word)))
        }

    def _nearest(self, word: str) -> str:
        # Numbers are not corrected: a similar number is not a misspelling.
        if not (word.isalpha() and _ONE_EDIT_FROM <= len(word) <= _LONGEST_WORD):
            return ""
        max_edits = 2 if len(word) >= _TWO_EDITS_FROM else 1
        ranked = self._ranked(word, self._stems_of_edits(word), max_edits)
        # `_edits` inserts only the letters a to z.
        if (max_edits > 1 or not word.isascii()) and not any(row[0] <= 1 for row in ranked):
            ranked += self._ranked(word, self._similar_stems(word, max_edits), max_edits)
        if max_edits == 1:
            # A typo seldom changes a short word's first letter: 'Biden' is not 'widen'.
            prefixes = (word[0], word[1::-1])
            ranked = [row for row in ranked if _folded(row[2]).startswith(prefixes)]
        return min(ranked)[2] if ranked else ""

    def _ranked(self, word: str, stems: list[str], max_edits: int) -> list[tuple[int, float, str]]:
        """Return (distance, -frequency, spelling) for the stems' words within the edit limit."""
        rows = []
        for stem in stems[:_STEMS_TRIED]:
            spellings = self._spellings(stem)
            uses: Counter[str] = Counter()
            for spelling, count in spellings.items():
                uses[spelling.lower()] += count
            for lower, count in uses.items():
                if (distance := _distances(_folded(lower), word)[-1]) <= max_edits:
                    frequency = self._index.document_frequency(stem) * count / uses.total()
                    usual = next(s for s, _ in spellings.most_common() if s.lower() == lower)
                    # Prefer lower case, since a capital may only mark the start of a sentence.
                    shown = lower if lower in spellings else usual
                    rows.append((distance, -frequency, shown))
        return rows

    def _stems_of_edits(self, word: str) -> list[str]:
        """Return the indexed stems of words one edit away (Norvig), the most frequent first."""
        stems = set(lexical.stems(" ".join(_edits(word))))
        counts = {stem: self._index.document_frequency(stem) for stem in stems}
        return sorted(filter(counts.get, stems), key=lambda stem: (-counts[stem], stem))

    def _similar_stems(self, word: str, max_edits: int) -> list[str]:
        """Return stems with the word's first letter that are near a prefix of it, nearest first."""
        letters, rows = set(word), []
        for stem, count in self._index.stems_from(word[0]):
            fits = len(word) / 2 <= len(stem) <= len(word) + max_edits
            if not fits or len(set(stem) - letters) > max_edits:
                continue
            distances = _distances(stem, word)
            # The rest of the word may be a suffix, so each of its letters costs less than an edit.
            costs = [
                distance + _SUFFIX_COST * (len(word) - end)
                for end, distance in enumerate(distances)
                if distance <= max_edits
            ]
            if costs:
                rows.append((min(costs), -count, stem))
        return [stem for _, _, stem in sorted(rows)]

    def _spellings(self, stem: str) -> Counter[str]:
        """Count the surface forms of a stem in the documents that score highest for it."""
        found: Counter[str] = Counter()
        read = 0
        for id, body in self._index.holding(stem, _DOCUMENTS_READ):
            if id not in self._words:
                document = Document.model_validate_json(body)
                text = lexical.normalized(f"{document.title}\n{document.text}")
                self._words[id] = Counter(_WORD.findall(text))
            for word, count in self._words[id].items():
                may_fit = not word.isascii() or word[:2].lower() == stem[:2] or len(stem) < 4
                if may_fit and lexical.stems(word) == [stem]:
                    found[word] += count
            if (read := read + len(body)) > _CHARACTERS_READ:
                break
        return found


def _folded(word: str) -> str:
    """Lower-case a word and strip its accents, as the index does."""
    parts = unicodedata.normalize("NFKD", word.lower())
    return "".join(part for part in parts if not unicodedata.combining(part))


def _edits(word: str) -> Iterator[str]:
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in string.ascii_lowercase:
            yield head + letter + tail
            yield head + letter + tail[1:]


def _distances(one: str, other: str) -> list[int]:
    """The optimal string alignment distance from `one` to each prefix of `other`."""
    before: list[int] = []
    last = list(range(len(other) + 1))
    for i, letter in enumerate(one):
        row = [i + 1]
        for j, theirs in enumerate(other):
            replaced = last[j] if letter == theirs else last[j] + 1
            best = min(replaced, last[j + 1] + 1, row[j] + 1)
            if i and j and letter == other[j - 1] and one[i - 1] == theirs:
                best = min(best, before[j - 1] + 1)
            row.append(best)
        before, last = last, row
    return last
