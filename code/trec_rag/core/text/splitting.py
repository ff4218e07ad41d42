"""Splits text, even if hard-wrapped, into sentences and passages, as offsets into the original."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import sentencex
from semantic_text_splitter import TextSplitter

from trec_rag.core.records.documents import Document
from trec_rag.core.text.lexical import FUNCTION_WORDS

Range = tuple[int, int]

# How far past a passage's edge the rest of a sentence is looked for.
_MARGIN = 700
# Text is wrapped at a width between these.
_NARROWEST, _WIDEST = 35, 140
LIST_MARKER = re.compile(
    r"\s*(?:>\s*)*(?:[-*+•·▪◦–■●‣∙\uf0b7]|\(?(?:\d{1,3}|[a-z]|[A-Z](?=\))|[ivx]{1,4})[.)])\s+"
)
# The line that opens or closes a block of code in Markdown or AsciiDoc, and its language.
FENCE = re.compile(r"\s*(`{3,}|~{3,}|-{4,}|\.{4,}) *([\w+#-]*)[^`]*")
_LEAD = re.compile(rf"(?:{LIST_MARKER.pattern})?[\s>]*")
ENDS_SENTENCE = re.compile(r"[.!?。！？:][\"'”’)\]]*$")
ENDS_LEAD_IN = re.compile(r"[:：][*_]*$")
_NEEDS_MORE = frozenset("a an and as at by for from in is of on or that the to was with".split())
_ABBREVIATION = re.compile(r"\b[A-Z][A-Za-z]{0,3}\.$")
_PARAGRAPH = re.compile(r"[^\n]+")

# The splitter's time grows with the square of a stretch that has no punctuation.
_LONGEST_STRETCH = 200_000


def sentence_ranges(text: str) -> list[Range]:
    ranges: list[Range] = []
    for paragraph in _PARAGRAPH.finditer(_unwrap(text)):
        offset = paragraph.start() + _lead(paragraph[0])
        for found in sentencex.get_sentence_boundaries(
            "en", paragraph.string[offset : paragraph.end()]
        ):
            start = offset + found["start_index"] + _lead(found["text"])
            end = offset + found["start_index"] + len(found["text"].rstrip())
            if ranges and ranges[-1][1] > offset and _runs_on(text, ranges[-1][1], start):
                ranges[-1] = (ranges[-1][0], max(end, ranges[-1][1]))
            elif start < end:
                ranges.append((start, end))
    return ranges


def sentences_near(text: str, start: int, end: int, non_prose: Sequence[Range]) -> list[Range]:
    """The whole sentences in and around a stretch of a document."""
    low, high = max(0, start - _MARGIN), min(len(text), end + _MARGIN)
    window = text[low:high]
    first = bisect_right(non_prose, low, key=lambda block: block[1])
    for block_start, block_end in non_prose[first:]:
        if block_start >= high:
            break
        left, right = max(block_start, low) - low, min(block_end, high) - low
        window = window[:left] + "\n" * (right - left) + window[right:]
    ranges = [(low + left, low + right) for left, right in sentence_ranges(window)]
    # The window's edges may have cut a sentence.
    if low > 0 and not window.startswith("\n\n"):
        ranges = ranges[1:]
    if high < len(text) and not window.endswith("\n\n"):
        ranges = ranges[:-1]
    return ranges


def is_list_item(text: str, start: int) -> bool:
    """Whether a bullet or a number leads the sentence that starts here."""
    return bool(LIST_MARKER.fullmatch(text[max(0, start - 40) : start].rpartition("\n")[2]))


def _runs_on(text: str, end: int, start: int) -> bool:
    """Whether the segmenter took the dot in `io.TextIOWrapper` or 'Vols. 3 and 4' for an end."""
    if text[end - 1] != ".":
        return False
    abbreviated = _ABBREVIATION.search(text, max(0, end - 6), end)
    if start > end:
        return bool(abbreviated) and text[start : start + 1].isdigit()
    # With no space, 'ended.The next' is a typing slip.
    return re.split(r"\W", text[start : start + 12])[0].lower() not in FUNCTION_WORDS or bool(
        abbreviated
    )


def _lead(text: str) -> int:
    found = _LEAD.match(text)
    return found.end() if found else 0


def _unwrap(text: str) -> str:
    """The text with a space for each line break that only wraps a line."""
    lines = re.sub("[\r\t\f\v\u2028\u2029]", " ", text).split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    breaks = ["\n"] * len(lines)
    for place, (above, below) in enumerate(zip(filled, filled[1:], strict=False)):  # noqa: RUF007
        width = max(len(lines[number]) for number in filled[max(0, place - 1) : place + 2])
        if below - above <= 2 and _wraps(lines[above], lines[below], width, below - above == 2):
            breaks[above:below] = " " * (below - above)
    return "".join(line + end for line, end in zip(lines, breaks, strict=True))[:-1]


def _wraps(above: str, below: str, width: int, blank_between: bool) -> bool:
    if LIST_MARKER.match(below):
        return False
    before, after = above.split(), below.split()
    continues = after[0][0].islower() or after[0][0] in ",.;)"
    if blank_between:
        return continues and len(above) >= _NARROWEST and not ENDS_SENTENCE.search(before[-1])
    unfinished = before[-1] in _NEEDS_MORE or before[-1].endswith((",", "-", "("))
    # A line is full when the next word would hardly have fitted on it.
    full = _NARROWEST <= width <= _WIDEST and len(above) + len(after[0]) >= 0.8 * width
    menu = len(before) <= 3 and len(after) <= 3 and not ENDS_SENTENCE.search(after[-1])
    return unfinished or full or (continues and not menu)


class Chunk(NamedTuple):
    id: str
    document_id: str
    start: int
    end: int


def chunk(document: Document, max_characters: int, overlap_characters: int) -> list[Chunk]:
    splitter = TextSplitter(max_characters, overlap_characters)
    ranges = [
        (low + start, low + start + len(text))
        for low, high in pairwise(_edges(document, shortest=max_characters // 3))
        for start, text in splitter.chunk_indices(document.text[low:high])
    ]
    return [Chunk(f"{document.id}:{n:04d}", document.id, *each) for n, each in enumerate(ranges)]


def _edges(document: Document, shortest: int) -> Iterator[int]:
    """Offsets that no passage crosses. Sections start one, as a passage gets a single heading."""
    text, edge = document.text, 0
    yield edge
    for start in [*(section.start for section in document.sections), len(text)]:
        while start - edge > _LONGEST_STRETCH:
            low, high = edge + _LONGEST_STRETCH // 2, edge + _LONGEST_STRETCH
            breaks = (text.rfind(mark, low, high) + 1 for mark in ("\n\n", ". ", " "))
            yield (edge := next(filter(None, breaks), high))
        if start - edge >= shortest or start == len(text):
            yield (edge := start)
