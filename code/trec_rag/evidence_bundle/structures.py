"""The lists, table rows, code and definitions that overlap a passage, as exact spans.

A lead-in that ends in a colon is included in the first span of its list or code. Otherwise, and for
later spans, it is the candidate's context. `core.text.layout` relies on this to lay a quote out.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, takewhile
from statistics import mode
from typing import NamedTuple

from trec_rag.core.records.documents import Block, Document, Form, Place, Span
from trec_rag.core.text.layout import (
    ONLY_DATES,
    YEAR,
    delimited_cells,
    is_figure,
    label_and_figures,
    layout_of,
    plain_text,
)
from trec_rag.core.text.splitting import ENDS_LEAD_IN, FENCE, LIST_MARKER, Range, sentence_ranges
from trec_rag.evidence_bundle.segmentation import SPACED, blocks_between, is_prose

# How far from the passage a structure is followed, in characters: about a page of a table.
_REACH = 5000
_LONGEST_LEAD_IN = 600
# Longer lists and code are cut. A longer row or item is left to be quoted by its sentences.
_MOST_WORDS = 120
_MOST_HEAD_WORDS = 70
# A definition is quoted to at least this many words if it can be, since it may open with a caveat.
_DEFINITION_WORDS = 20
# A line of a table that has more words than this is prose.
_MOST_LABEL_WORDS = 30

_LINK = re.compile(r"\[[^]]*\]\([^)]*\)|https?://\S+|\blink\w*:\S+")
_UNITS = re.compile(r"\b(?:thousands|millions?|billions?)\b", re.IGNORECASE)
_YEARS_IN_PROSE = re.compile(r"\d\d,? (?:and|to|through) ")
_TOTAL = re.compile(r"total\b|net (?:cash|income|earnings|loss)|\w+ before\b", re.IGNORECASE)
_INTRODUCES_TABLE = re.compile(r":$|\b(?:table|following)\b", re.IGNORECASE)
_AMOUNT = re.compile(r"\d\d\d")
_CAPTION = re.compile(r"\W*Table\b", re.IGNORECASE)


class Candidate(NamedTuple):
    start: int
    end: int
    # The text that the scorer reads: on one line, with its context.
    text: str
    form: Form = "sentence"
    # Other text that is needed to understand it, such as a row's caption and column headers.
    context: tuple[Range, ...] = ()
    # Whether it can be understood without the preceding text.
    standalone: bool = True


def structures_in(document: Document, start: int, end: int) -> list[Candidate]:
    """The quotable structures that overlap `start:end`, in order. They may reach outside it."""
    blocks = blocks_between(document, start - _REACH, end + _REACH)
    found: list[Candidate] = []
    for index, block in enumerate(blocks):
        # A passage may hold only the lead-in of a list or code, or the description in a definition.
        near = block.start < end + _LONGEST_LEAD_IN and start - _LONGEST_LEAD_IN < block.end
        if block.kind == "row" and block.start < end and start < block.end:
            found += _row(document, blocks, index)
        elif block.kind == "code" and near:
            found += _code(document, block, blocks[:index], start, end)
        elif block.kind == "term" and near:
            found += _definition(document, block, blocks[index + 1 :])
    for (kind, parent), run in groupby(blocks, key=lambda block: (block.kind, block.parent)):
        items = list(run)
        if kind == "item" and items[0].start < end + _LONGEST_LEAD_IN and start < items[-1].end:
            found += _list(document, items, _blocks_above(document, blocks, parent))
    return sorted(each for each in found if each.start < end and start < each.end)


def _list(document: Document, items: list[Block], above: list[Block]) -> Iterator[Candidate]:
    # A last item that leads into code goes with that code.
    if ENDS_LEAD_IN.search(_text(document, items[-1])):
        items = items[:-1]
    lead_in = _lead_in(document, above)
    if not lead_in or len(items) < 2:
        return
    if sum(_is_link(document, item) for item in items) > len(items) / 2:
        return
    # Without an introduction, short items are a menu, and long ones are numbered paragraphs.
    announced = above[-1].kind == "heading" or ENDS_LEAD_IN.search(_text(document, lead_in))
    mean_words = _words(document, (items[0].start, items[-1].end)) / len(items)
    if not announced and not 4 <= mean_words <= _MOST_LABEL_WORDS:
        return
    for part in _packed(document, items):
        yield _with_lead_in(document, "list", part, lead_in, first=part[0] == items[0].parent)


def _is_link(document: Document, item: Block) -> bool:
    # The HTML and Markdown parsers mark links as non-prose. The PDF parser marks any short line.
    if not document.page_starts and not is_prose(document, item.start):
        return bool(re.search(r"[^\W\d_]", _text(document, item)))
    text = LIST_MARKER.sub("", _text(document, item), count=1)
    return not re.search(r"\w", _LINK.sub("", text))


def _code(
    document: Document, block: Block, above: list[Block], start: int, end: int
) -> Iterator[Candidate]:
    text = document.text
    lead_in = _lead_in(document, above)
    if block.end - block.start < _REACH and _words(document, block) <= 2 * _MOST_WORDS:
        parts = [(block.start, block.end)]
    else:
        last_line = text.rfind("\n", block.start, block.end)
        high = last_line if FENCE.fullmatch(text, last_line + 1, block.end) else block.end
        low = max(block.start, text.rfind("\n\n", block.start, max(0, start - _REACH)))
        high = found if (found := text.find("\n\n", end + _REACH, high)) >= 0 else high
        paragraphs = re.compile(r"(?:^.*\S.*\n?)+", re.MULTILINE).finditer(text, low, high)
        pieces = [(each.start(), each.start() + len(each[0].rstrip())) for each in paragraphs]
        parts = list(_packed(document, pieces))
    for part in parts:
        if re.search(r"\w", text[part[0] : part[1]]):
            yield _with_lead_in(document, "code", part, lead_in, first=part[0] == block.start)


def _definition(document: Document, terms: Block, below: list[Block]) -> Iterator[Candidate]:
    section, end = document.section_at(terms.start), terms.end
    for block in takewhile(lambda block: block.kind == "paragraph", below):
        if document.section_at(block.start) != section or not is_prose(document, block.start):
            break
        for _, stop in sentence_ranges(document.text[block.start : block.end]):
            if _words(document, (terms.end, end)) >= _DEFINITION_WORDS:
                break
            sentence = (end, block.start + stop)
            if end > terms.end and ENDS_LEAD_IN.search(_text(document, sentence)):
                break
            end = sentence[1]
        # Without a section, nothing says that the next paragraph is still the description.
        if end < block.end or not section.is_term:
            break
    if 0 < _words(document, (terms.end, end)) <= _MOST_WORDS:
        yield _candidate(document, "definition", (terms.start, end))


def _row(document: Document, blocks: list[Block], index: int) -> Iterator[Candidate]:
    row = blocks[index]
    if _words(document, row) > _MOST_WORDS:
        return
    if row.parent == SPACED:
        context = _spaced_context(document, blocks, index)
    else:
        context = _marked_context(document, blocks, row)
    if context is not None:
        yield _candidate(document, "row", row[:2], context)


def _marked_context(document: Document, blocks: list[Block], row: Block) -> list[Range] | None:
    """The caption and headers of a row in a table with markup, or None if it is not a data row."""
    cells = delimited_cells(document.text[row.start : row.end])
    if sum(map(bool, cells)) < 2:
        return None
    near = blocks
    if row.parent < blocks[0].start:
        near = blocks_between(document, row.parent, row.parent + _REACH)
    table = [each for each in near if each.kind in ("head", "row") and each.parent == row.parent]
    # A header that is repeated further down replaces the first.
    upper = sorted({each for each in (*table, *blocks) if each.parent == row.parent and each < row})
    runs = [list(run) for kind, run in groupby(upper, key=lambda x: x.kind) if kind == "head"]
    wide = [run for run in runs if any(_has_several_cells(document, each) for each in run)]
    heads = wide[-1] if wide else table[:1] if _opens_with_head(document, table) else []
    if row in heads or (len(table) == 1 and "\n\n" in document.text[row.start : row.end]):
        return None
    caption = _caption(document, _blocks_above(document, blocks, row.parent))
    return [*caption, *(head[:2] for head in heads)]


def _has_several_cells(document: Document, head: Block) -> bool:
    """Whether the header row has text beyond its first cell, unlike a title."""
    return any(delimited_cells(document.text[head.start : head.end])[1:])


def _opens_with_head(document: Document, table: list[Block]) -> bool:
    """Whether a first row that the markup does not set apart names the columns."""
    first, *rest = (delimited_cells(document.text[row.start : row.end]) for row in table[:6])
    if not rest or any(is_figure(cell) for cell in first):
        return False
    if any(cell.endswith((".", ":")) for cell in first):
        return False
    # Two columns are often just names and their values, with no header.
    ends_in_numbers = all(re.match(r"\W*\d", cells[-1]) for cells in rest)
    return len(first) > 2 or (ends_in_numbers and not re.match(r"\W*\d", first[-1]))


def _caption(document: Document, above: list[Block]) -> list[Range]:
    """The heading or sentence that introduces a table, and a line that gives its units."""
    if not above:
        return []
    last = above[-1]
    units = []
    if _words(document, last) <= 12 and _UNITS.search(_text(document, last)):
        units, above = [last[:2]], above[:-1]
    is_short = above and _words(document, above[-1]) <= _MOST_LABEL_WORDS
    if is_short and _CAPTION.match(_text(document, above[-1])):
        return [above[-1][:2], *units]
    lead_in = _lead_in(document, above)
    return [lead_in, *units] if lead_in else units


def _spaced_context(document: Document, blocks: list[Block], index: int) -> list[Range] | None:
    """The caption, headers and subheading of a row of numbers in a table that has no markup.

    Going up from the row, each group of non-row lines is a subheading, or the table's header if it
    names periods or units, follows prose, or changes the number of columns.
    """
    label, _ = label_and_figures(_text(document, blocks[index]))
    rows = _rows_above(document, blocks, index + 1)
    columns = mode(len(figures) for _, figures in rows)
    # A subheading holds until a total, which is the last row under it.
    subheading: list[Block] = []
    needs_subheading = not any(_TOTAL.match(above) for above, _ in rows[1:])
    top = index + 1
    while True:
        top -= len(rows)
        run = list(takewhile(partial(_is_label, document), reversed(blocks[:top])))[::-1]
        top -= len(run)
        rows = _rows_above(document, blocks, top)
        if not rows or _is_head(document, run):
            break
        if len(run) > 1 and all(len(figures) != columns for _, figures in rows):
            break
        if needs_subheading:
            subheading, needs_subheading = run[-1:], False
    neighbours = [*blocks[max(0, index - 2) : index], *blocks[index + 1 : index + 3]]
    is_alone = all(block.kind != "row" for block in neighbours)
    if not label or (is_alone and not _is_head(document, run)):
        return None
    # Text at the end of the previous page is not part of the caption.
    if run and _page(document, run[0]) < _page(document, run[-1]):
        run, top = [x for x in run if _page(document, x) == _page(document, run[-1])], 0
    heads, opening = _without_subheadings(document, run, columns)
    if needs_subheading:
        subheading = opening[-1:]
    while heads and _words(document, (heads[0].start, heads[-1].end)) > _MOST_HEAD_WORDS:
        heads = heads[1:]
    context = _joined_dates(document, heads)
    lead_in = _lead_in(document, blocks[:top])
    if lead_in and _INTRODUCES_TABLE.search(_text(document, lead_in)):
        context.insert(0, lead_in)
    # A line with an amount in it is the rest of another row's label.
    if context and subheading and not _AMOUNT.search(YEAR.sub("", _text(document, subheading[0]))):
        context.append(subheading[0][:2])
    return context or None


def _page(document: Document, block: Block) -> int:
    return bisect_right(document.page_starts, block.start)


def _rows_above(document: Document, blocks: list[Block], end: int) -> list[tuple[str, list[str]]]:
    """The label and numbers of each consecutive row above `blocks[end]`, the nearest first."""
    rows = takewhile(lambda block: block.kind == "row", reversed(blocks[:end]))
    return [label_and_figures(_text(document, row)) for row in rows]


def _is_label(document: Document, block: Block) -> bool:
    """Whether the block may be a table's title, header or subheading."""
    if block.kind not in ("paragraph", "heading"):
        return False
    text = _text(document, block)
    words = len(text.split())
    if block.kind == "heading" or not is_prose(document, block.start):
        return words <= _MOST_HEAD_WORDS
    if text.endswith(":"):
        return words <= _MOST_LABEL_WORDS and not re.search(r"\b(?:follow|table)", text)
    return words <= _MOST_LABEL_WORDS and not text.endswith(".")


def _is_head(document: Document, run: list[Block]) -> bool:
    text = [_text(document, block) for block in run]
    years = sum(len(YEAR.findall(line)) for line in text if not _YEARS_IN_PROSE.search(line))
    has_units = any(_UNITS.search(line) and not re.search(r"\d [mb]illion", line) for line in text)
    return years > 1 or has_units or len(run) > 3


def _without_subheadings(
    document: Document, run: list[Block], columns: int
) -> tuple[list[Block], list[Block]]:
    """Splits lines into the header and the subheadings below it, which apply to the first rows."""
    end = len(run)
    years = sum(len(YEAR.findall(_text(document, block))) for block in run)
    while end > 1:
        text = _text(document, run[end - 1])
        is_head = YEAR.search(text) or _UNITS.search(text) or len(run) - end >= 2
        if is_head or not (years >= columns or text.endswith(":")):
            break
        end -= 1
    return run[:end], run[end:]


def _joined_dates(document: Document, heads: list[Block]) -> list[Range]:
    """Joins adjacent date headers into one range, since a PDF may give each as a paragraph."""
    ranges: list[Range] = []
    for dates, group in groupby(heads, lambda x: bool(ONLY_DATES.fullmatch(_text(document, x)))):
        run = list(group)
        ranges += [(run[0].start, run[-1].end)] if dates else [block[:2] for block in run]
    return ranges


def _blocks_above(document: Document, blocks: list[Block], offset: int) -> list[Block]:
    """The blocks just before a table or list, which may have begun long before the passage."""
    low = offset - 2 * _LONGEST_LEAD_IN
    if low < blocks[0].start:
        blocks = blocks_between(document, low, offset)
    return [block for block in blocks if block.end <= offset]


def _lead_in(document: Document, above: Sequence[Block]) -> Range | None:
    """The heading, or the last sentence, directly above a structure."""
    if not above or above[-1].kind not in ("paragraph", "item", "heading"):
        return None
    block = above[-1]
    if block.kind == "heading":
        return block.start, block.end
    low = max(block.start, block.end - _LONGEST_LEAD_IN)
    sentences = sentence_ranges(document.text[low : block.end])
    if not sentences or (low > block.start and len(sentences) == 1):
        return None
    sentence = (low + sentences[-1][0], block.end)
    return sentence if re.search(r"\w", _text(document, sentence)) else None


def _with_lead_in(
    document: Document, form: Form, part: Range, lead_in: Range | None, first: bool
) -> Candidate:
    context = (lead_in,) if lead_in else ()
    if lead_in and first and ENDS_LEAD_IN.search(_text(document, lead_in)):
        part, context = (lead_in[0], part[1]), ()
    return _candidate(document, form, part, context)


def _candidate(
    document: Document, form: Form, part: Range, context: Sequence[Range] = ()
) -> Candidate:
    quote, *above = (_bare_span(document, *each) for each in (part, *context))
    return Candidate(*part, plain_text(layout_of(quote, form, above)), form, tuple(context))


def _bare_span(document: Document, start: int, end: int) -> Span:
    """A span with only what layout needs, since a hash and a line number cost a pass over text."""
    section = document.section_at(start)
    place = Place(file=document.file, term=section.heading if section.is_term else "")
    quote = document.text[start:end]
    return Span(
        document_id="", text_sha256="", start=start, end=end, quote=quote, title="", place=place
    )


def _packed(document: Document, pieces: Sequence[Range | Block]) -> Iterator[Range]:
    """Neighbouring pieces, packed greedily into parts of at most `_MOST_WORDS`."""
    start = end = words = 0
    for piece in pieces:
        size = _words(document, piece)
        if words and words + size > _MOST_WORDS:
            yield start, end
            words = 0
        if size <= _MOST_WORDS:
            start, end, words = start if words else piece[0], piece[1], words + size
    if words:
        yield start, end


def _text(document: Document, stretch: Range | Block) -> str:
    return " ".join(document.text[stretch[0] : stretch[1]].split())


def _words(document: Document, stretch: Range | Block) -> int:
    return len(document.text[stretch[0] : stretch[1]].split())
