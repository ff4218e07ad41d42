"""The lines of text on a PDF page, in reading order, with their positions and fonts."""

import ctypes
import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

from trec_rag.corpus.readers.blocks import superscript

# PDFium marks a hyphen at the end of a line with U+FFFE or U+0002, and starts no new line there.
_WORD = re.compile(r"[^\s\ufffe\x02]+[\ufffe\x02]?")
_BOLD = re.compile(r"bold|black|demi|-medi|bx|cmb\d|(?-i:[a-z]T?B$|\.B$)", re.IGNORECASE)
_ITALIC = re.compile(r"ital|obli|ti\d|sl\d|(?-i:[a-z]T?I$|-It|\.I$)", re.IGNORECASE)
_FIXED_WIDTH = re.compile(r"mono(?!type)|courier|consol|menlo|monl|tt\d|txtt|t1xtt", re.IGNORECASE)


class _Word(NamedTuple):
    text: str
    at: int
    # The origins of the first and the last character. y is the baseline, and grows downwards.
    left: float
    right: float
    y: float
    last_y: float


class PdfLine(NamedTuple):
    text: str
    page: int
    left: float
    right: float
    y: float
    size: float
    bold: bool
    italic: bool
    fixed_width: bool
    # Whether the line has wide gaps between words, as a table row does.
    gapped: bool


class Page:
    """A PDF page. For speed, PDFium is asked mostly about a word's first and last characters."""

    def __init__(self, text_page: pypdfium2.PdfTextPage, number: int) -> None:
        self._handle, self._number = text_page.raw, number
        self._x, self._y, self._matrix = ctypes.c_double(), ctypes.c_double(), raw.FS_MATRIX()
        self._name, self._flags = ctypes.create_string_buffer(256), ctypes.c_int()
        text, count = text_page.get_text_range(), text_page.count_chars()
        if len(text) != count:  # PDFium dropped or merged characters, so offsets would be off
            codes = (raw.FPDFText_GetUnicode(self._handle, at) for at in range(count))
            text = "".join(chr(code) if code <= 0x10FFFF else " " for code in codes)
        self._found = list(_WORD.finditer(text))
        angles = Counter(self._angle(word.start()) for word in self._found[::10])
        self._upright = max(angles, key=angles.__getitem__, default=0)
        self._cos, self._sin = math.cos(self._upright), math.sin(self._upright)

    def lines(self) -> list[PdfLine]:
        words = _without_line_numbers([self._word(found) for found in self._found])
        # Text at an angle is a stamp, a watermark or the label of an axis.
        rows = [row for row in self._rows(words) if self._angle(row[0].at) == self._upright]
        return [self._line(row) for row in _column_by_column(rows)]

    def _rows(self, words: list[_Word]) -> list[list[_Word]]:
        rows: list[list[_Word]] = []
        size = 0.0
        for word in words:
            row = rows[-1] if rows else None
            if row and abs(word.y - row[0].y) < 0.7 * size and word.left > row[-1].right - size:
                row.append(word)
            else:
                rows.append([word])
                size = self._size(word.at)
        return rows

    def _line(self, row: list[_Word]) -> PdfLine:
        long_words = [word for word in row if len(word.text) > 1] or row
        samples = {long_words[(len(long_words) - 1) * step // 4] for step in range(5)}
        size = sorted(self._size(word.at) for word in samples)[len(samples) // 2]
        baseline = sorted(word.y for word in row)[len(row) // 2]
        fonts = {self._font(word.at) for word in samples}
        return PdfLine(
            text=self._text(row, baseline, size),
            page=self._number,
            left=row[0].left,
            right=row[-1].right + size / 2,
            y=baseline,
            size=round(size, 1),
            bold=all(_BOLD.search(font) for font in fonts),
            italic=all(_ITALIC.search(font) for font in fonts),
            fixed_width=all(_FIXED_WIDTH.search(font) for font in fonts),
            gapped=_is_gapped(row, size),
        )

    def _text(self, row: list[_Word], baseline: float, size: float) -> str:
        text, raised = "", baseline - size / 5
        for before, word in zip([None, *row], row, strict=False):
            split = len(word.text)
            if word.last_y < raised:
                while split and self._origin(word.at + split - 1)[1] < raised:
                    split -= 1
            touches = before and not split and word.left - before.right < 0.8 * size
            closes = before and before.last_y < raised and word.text[0] in ".,;:)"
            text += ("" if touches or closes else " ") + word.text[:split]
            # Drop a superscript after punctuation: it is a footnote mark, and hides a sentence end.
            if split < len(word.text) and not re.search(r"[a-z)][.,;:?!][”’)]?$", text[-4:]):
                text += superscript(word.text[split:])
        return text.strip()

    def _word(self, found: re.Match[str]) -> _Word:
        (left, y), (right, last_y) = self._origin(found.start()), self._origin(found.end() - 1)
        return _Word(found[0], found.start(), left, right, y, last_y)

    def _origin(self, at: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._handle, at, self._x, self._y)
        x, y = self._x.value, self._y.value
        return x * self._cos + y * self._sin, x * self._sin - y * self._cos

    def _angle(self, at: int) -> float:
        raw.FPDFText_GetMatrix(self._handle, at, self._matrix)
        return round(math.atan2(self._matrix.b, self._matrix.a) * 16 / math.pi) * math.pi / 16

    def _size(self, at: int) -> float:
        raw.FPDFText_GetMatrix(self._handle, at, self._matrix)
        scale = math.hypot(self._matrix.c, self._matrix.d)
        size: float = abs(raw.FPDFText_GetFontSize(self._handle, at)) * scale
        return size if size > 2 else 10.0  # bitmap fonts state no size of their own

    def _font(self, at: int) -> str:
        self._name.value = b""
        raw.FPDFText_GetFontInfo(self._handle, at, self._name, len(self._name), self._flags)
        return self._name.value.decode("latin-1").rpartition("+")[2]


def _is_gapped(row: list[_Word], size: float) -> bool:
    # Wide spaces are usual after a bullet, a section number or a sentence.
    labelled = len(row[0].text) < 3 or not any(map(str.isalpha, row[0].text))
    pairs = pairwise(row[1:] if labelled else row)
    gaps = [after.left - word.right for word, after in pairs if word.text[-1] not in ".:?!"]
    # A justified line may have wide gaps too, but they are all equal.
    return bool(gaps) and max(gaps) > max(2 * size, min(min(gaps) + size, 3 * size))


def _without_line_numbers(words: list[_Word]) -> list[_Word]:
    """Drop the line numbers that manuscripts under review have in the margin."""
    stacks: defaultdict[tuple[str, int], list[_Word]] = defaultdict(list)
    for word in words:
        if word.text.isdecimal() and len(word.text) < 6:
            stacks["left", round(word.left)].append(word)
            stacks["right", round(word.right)].append(word)
    numbers: set[int] = set()
    for stack in stacks.values():
        if sum(int(b.text) - int(a.text) == 1 for a, b in pairwise(stack)) >= 5:
            # A column of numbers is in a margin only if almost no other word crosses it.
            crossing = sum(w.left <= stack[0].right and w.right >= stack[0].left for w in words)
            if crossing < 1.1 * len(stack):
                numbers.update(word.at for word in stack)
    return [word for word in words if word.at not in numbers]


def _column_by_column(rows: list[list[_Word]]) -> list[list[_Word]]:
    """Restore the reading order of a two-column page whose lines are stored across the columns."""
    crossing: defaultdict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        for before, after in pairwise(row[3:-3]):
            if after.left - before.right > 16:
                balance = (after.left - row[0].left) / max(row[-1].right - row[0].left, 1)
                if 0.4 < balance < 0.7:
                    crossing[round(after.left)].append(index)
    edge = max(crossing, key=lambda x: len(crossing[x]), default=0)
    across = crossing[edge]
    if len(across) < max(4, len(rows) / 3):
        return rows
    first, last = across[0], across[-1] + 1

    # Short and indented lines at either end belong to the columns too.
    def avoids_gutter(row: list[_Word]) -> bool:
        return not any(word.left < edge - 1 and word.right > edge - 12 for word in row)

    while first and avoids_gutter(rows[first - 1]):
        first -= 1
    while last < len(rows) and avoids_gutter(rows[last]):
        last += 1
    left = ([word for word in row if word.left < edge - 1] for row in rows[first:last])
    right = ([word for word in row if word.left >= edge - 1] for row in rows[first:last])
    return [*rows[:first], *filter(None, left), *filter(None, right), *rows[last:]]
