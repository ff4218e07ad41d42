"""PDF files with a text layer. Lines are grouped into paragraphs, which are then classified."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal

import pypdfium2
from pypdfium2 import raw

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.text import read_bytes
from trec_rag.core.records.documents import BlockKind, Document, Section
from trec_rag.corpus.readers.blocks import SEPARATOR, TextBlock, build, ends_sentence
from trec_rag.corpus.readers.pdf_lines import Page, PdfLine

_Kind = Literal["prose", "heading", "caption", "other"]

_PAGE_NUMBER = re.compile(r"\W*(page )?(\d+|[ivx]+)( ?(of|/) ?\d+)?\W*", re.IGNORECASE)
_SECTION_NUMBER = re.compile(r"(Appendix \w+\W?|(\d{1,2}|[A-Z])(\.\d+)*\.?|[IVX]+\.) +(?=\w)")
_ITEM = re.compile(r"[•◦▪■●‣∙\uf0b7]|(\[\d+\]|\(?\d{1,2}[.)]|\([a-z]\)) (?=[A-Z])")
_CAPTION = re.compile(
    r"(fig\.?|figure|table|listing) ?[\dIVX]+(\.\d+)*([.:|]|$| (?-i:[A-Z]))", re.I
)
_LEADERS = re.compile(r"\. ?\. ?\.? ?(\d+|[ivx]+)$")
_ADMONITIONS = {"note", "tip", "warning", "caution", "important"}
_BIBLIOGRAPHY = re.compile(r"references?|bibliography|(works|literature|references)cited")
_YEAR = re.compile(r"\b(19|20)\d\d[a-z]?\b")

_PLAIN = {
    **dict.fromkeys([*range(0x20), 0xFFFF]),
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)},
    **dict.fromkeys([0x02, 0xAD, 0x2010, 0xFFFE], "-"),
}
_ACCENTS = dict(zip("´¨ˆˇ˚", "\u0301\u0308\u0302\u030c\u030a", strict=True))
# Older TeX fonts print an accent as a character of its own, ahead of its letter.
_LOOSE_ACCENT = re.compile(f"([{''.join(_ACCENTS)}])([a-zA-Z])")
_WORD = re.compile(r"\w+(?:-\w+)*")
_BROKEN_WORD = re.compile(r"\b\w+- \w+")
_PLACEHOLDER_TITLE = re.compile(r"^(untitled|microsoft \w+ -)|\.(docx?|pdf|dvi|tex|indd)$", re.I)


@dataclass
class _Paragraph:
    lines: list[PdfLine]
    kind: _Kind = "prose"

    @property
    def text(self) -> str:
        return " ".join(line.text for line in self.lines)


def read(path: Path) -> Document:
    data = read_bytes(path, limits.UNPACKED_BYTES)
    if not data:
        raise Unreadable("empty", path)
    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            page_count = len(pdf)
            lines = [line for number in range(page_count) for line in _lines(pdf, number)]
            outline = [bookmark.get_title() for bookmark in pdf.get_toc()]
            declared_title = " ".join(pdf.get_metadata_value("Title").split())
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        locked = getattr(error, "err_code", 0) in {raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY}
        raise Unreadable("password-protected" if locked else "damaged PDF", path) from error
    if not any(re.search(r"[^\W\d_]", line.text) for line in lines):
        raise Unreadable("no text layer; a scan needs OCR", path)
    paragraphs = _paragraphs(lines, outline)
    blocks, page_starts = _blocks(paragraphs, page_count)
    document = build(blocks, _title(declared_title, paragraphs), path)
    return document.model_copy(update={"page_starts": page_starts})


def _lines(pdf: pypdfium2.PdfDocument, number: int) -> list[PdfLine]:
    with closing(pdf[number]) as page, closing(page.get_textpage()) as text_page:
        lines = Page(text_page, number).lines()
    return [line._replace(text=text) for line in lines if (text := _plain(line.text))]


def _plain(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore").translate(_PLAIN)
    text = _LOOSE_ACCENT.sub(lambda found: found[2] + _ACCENTS[found[1]], text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def _paragraphs(lines: list[PdfLine], outline: list[str]) -> list[_Paragraph]:
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text) * (1 if line.gapped or line.fixed_width else 10)
    body_size = sizes.most_common(1)[0][0]
    # If nearly all lines are monospaced, the font says nothing about what is code.
    if sum(line.fixed_width for line in lines) > 0.9 * len(lines):
        lines = [line._replace(fixed_width=False) for line in lines]
    paragraphs = _group(_without_headers_and_footers(lines, body_size), body_size)
    bookmarks = {_title_key(title) for title in outline}
    for paragraph in paragraphs:
        paragraph.kind = _kind(paragraph, body_size, bookmarks)
    return _rejoin(_without_bibliography(paragraphs))


def _without_headers_and_footers(lines: list[PdfLine], body_size: float) -> list[PdfLine]:
    """Drop page numbers, and headers and footers that repeat at the same height."""
    outer: list[PdfLine] = []
    for _, group in groupby(lines, key=lambda line: line.page):
        page = sorted(group, key=lambda line: line.y)
        outer += {*_margin_lines(page), *_margin_lines(page[::-1])}
    outer = [line for line in outer if line.size < 1.5 * body_size]
    seen = Counter(map(_header_key, outer))
    enough = 2 if lines[-1].page < 6 else 3
    running = {x for x in outer if seen[_header_key(x)] >= enough or _PAGE_NUMBER.fullmatch(x.text)}
    # The header of a short chapter never repeats, but is at the same height as other headers.
    heights = Counter(round(line.y) for line in lines)
    taken = Counter(round(line.y) for line in running)
    running |= {x for x in outer if taken[round(x.y)] >= max(2, heights[round(x.y)] / 2)}
    return [line for line in lines if line not in running] or lines


def _margin_lines(inwards: list[PdfLine]) -> list[PdfLine]:
    """Return the lines at a page's edge that white space separates from the rest."""
    gaps = [
        count
        for count, (line, inner) in enumerate(pairwise(inwards[:5]), 1)
        if abs(inner.y - line.y) > 1.7 * line.size and abs(line.y - inwards[0].y) < 3 * line.size
    ]
    return inwards[: max(gaps, default=1 if len(inwards) == 1 else 0)]


def _header_key(line: PdfLine) -> tuple[int, str]:
    # Sentences that differ only in a number are content, not a header with a page number.
    return round(line.y), line.text if ends_sentence(line.text) else re.sub(r"\d+", "", line.text)


def _group(lines: list[PdfLine], body_size: float) -> list[_Paragraph]:
    steps = Counter(
        round((line.y - above.y) / body_size, 1)
        for above, line in pairwise(lines)
        if line.size == body_size
        and line.text[0].islower()
        and 0 < line.y - above.y < 3 * line.size
    )
    leading = max(steps, key=steps.__getitem__, default=1.3)
    paragraphs: list[_Paragraph] = []
    for line in lines:
        if paragraphs and _continues(paragraphs[-1].lines, line, leading):
            paragraphs[-1].lines.append(line)
        else:
            paragraphs.append(_Paragraph([line]))
    return paragraphs


def _continues(lines: list[PdfLine], line: PdfLine, leading: float) -> bool:
    last = lines[-1]
    step = (line.y - last.y) / max(line.size, last.size)
    if line.page != last.page or not -0.5 < step < leading + 0.22 or line.left > last.right:
        return False
    if last.fixed_width and line.fixed_width:
        return True
    if _LEADERS.search(last.text):
        return bool(_LEADERS.search(line.text))
    space_left = max(other.right for other in [*lines[-4:], line]) - last.right
    wrapped = space_left < (len(line.text.split()[0]) + 4) * line.size * 0.6
    # A number that ends a sentence may well be wrapped to the start of a line.
    mid_sentence = wrapped and last.text[-1].isalpha() and not _ITEM.match(lines[0].text)
    if _ITEM.match(line.text) and not (mid_sentence and line.text[0].isdigit()):
        return False
    if ends_sentence(last.text):
        indented = line.left - last.left > 0.7 * line.size and len(lines) > 1
        return wrapped and not indented and _same_font(last, line)
    if last.gapped and line.gapped:
        return True
    if wrapped and len(last.text) > 30 and not lines[0].bold and abs(last.size - line.size) < 1.5:
        return True
    runs_on = line.text[0].islower() and not (last.fixed_width or line.fixed_width)
    if runs_on and (wrapped or not last.bold) and abs(last.size - line.size) < 0.6:
        return True
    heading_follows = last.bold and _SECTION_NUMBER.match(line.text)
    fits = wrapped or space_left < (last.right - last.left) / 2 or last.bold or last.gapped
    return fits and _same_font(last, line) and not heading_follows


def _same_font(one: PdfLine, other: PdfLine) -> bool:
    same_face = (one.bold, one.fixed_width) == (other.bold, other.fixed_width)
    return same_face and abs(one.size - other.size) < 0.6


def _kind(paragraph: _Paragraph, body_size: float, bookmarks: set[str]) -> _Kind:
    lines, text = paragraph.lines, paragraph.text
    gaps_allowed = len(lines) / (2 if ends_sentence(text) else 3)
    if _CAPTION.match(text):
        return "caption"
    if _LEADERS.search(lines[-1].text) or sum(line.gapped for line in lines) > gaps_allowed:
        return "other"
    if len(lines) <= 3 and len(text) < 160 and _is_heading(lines[0], text, body_size, bookmarks):
        return "heading"
    words = text.split()
    wordless = sum(not re.search(r"[^\W\d_]{2}", word) for word in words) > len(words) / 2
    # Labels, addresses and lists of names have short lines that never start in lower case.
    labels = all(len(line.text) < 40 and not line.text[0].islower() for line in lines)
    fragment = (labels or len(text) < 30) and not ends_sentence(text)
    return "other" if wordless or fragment or all(x.fixed_width for x in lines) else "prose"


def _is_heading(line: PdfLine, text: str, body_size: float, bookmarks: set[str]) -> bool:
    name = _title_key(text)
    if len(name) < 3 or name in _ADMONITIONS or text.endswith((",", ";")):
        return False
    numbered = bool(_SECTION_NUMBER.match(text))
    marked = line.bold or line.italic or text.isupper()
    if line.size > 1.15 * body_size or (_BIBLIOGRAPHY.fullmatch(name) and text[0].isupper()):
        return not text.endswith(".") or numbered
    if line.size < 0.78 * body_size or text[0].islower():
        return False
    if (name in bookmarks and (marked or numbered)) or (numbered and line.bold and text.isupper()):
        return True
    unnumbered = (line.bold and line.size > 0.88 * body_size) or text.startswith("APPENDIX")
    return not text.endswith((".", ":")) and (unnumbered or (numbered and marked))


def _title_key(heading: str) -> str:
    number = _SECTION_NUMBER.match(heading)
    return re.sub(r"[\W\d_]", "", heading[number.end() if number else 0 :]).lower()


def _without_bibliography(paragraphs: list[_Paragraph]) -> list[_Paragraph]:
    starts = [index for index, each in enumerate(paragraphs) if each.kind == "heading"]
    remaining: list[_Paragraph] = []
    for start, end in pairwise(sorted({0, *starts, len(paragraphs)})):
        section = paragraphs[start:end]
        # Some journals print the numbered list under no heading.
        numbered = (i for i, each in enumerate(section) if re.match(r"\[1\] [A-Z]", each.text))
        first = (
            0
            if _BIBLIOGRAPHY.fullmatch(_title_key(section[0].text))
            else next(numbered, len(section))
        )
        last = max((i for i, each in enumerate(section) if _YEAR.search(each.text)), default=-1)
        entries = " ".join(each.text for each in section[first : last + 1])
        # Real entries are dense in years, unlike a section that only discusses references.
        if entries and len(entries) < 500 * len(_YEAR.findall(entries)):
            section[first : last + 1] = [
                x for x in section[first : last + 1] if x.kind == "caption"
            ]
        remaining += section
    return remaining


def _rejoin(paragraphs: list[_Paragraph]) -> list[_Paragraph]:
    """Rejoin paragraphs split by a column or page break, and move aside what came between."""
    done: list[_Paragraph] = []
    for paragraph in paragraphs:
        index = _unfinished_index(done, paragraph)
        if index is None:
            done.append(paragraph)
            continue
        cut, *between = done[index:]
        cut.lines += paragraph.lines
        # Notes and captions stay on their own page.
        before = [each for each in between if each.lines[0].page < paragraph.lines[0].page]
        done[index:] = [*before, cut, *between[len(before) :]]
    return done


def _unfinished_index(done: list[_Paragraph], paragraph: _Paragraph) -> int | None:
    """Return the index of the unfinished paragraph that `paragraph` continues, or None."""
    line = paragraph.lines[0]
    if paragraph.kind != "prose" or _ITEM.match(line.text):
        return None
    for index in range(len(done) - 1, max(len(done) - 60, -1), -1):
        cut, last = done[index], done[index].lines[-1]
        if cut.kind == "heading":
            return None
        if cut.kind == "prose" and abs(last.size - line.size) < 0.4:
            between = [each for other in done[index + 1 :] for each in other.lines]
            in_order = {each.page for each in between} <= {cut.lines[0].page, line.page}
            floated = any(other.kind == "caption" for other in done[index + 1 :])
            at_break = line.page > last.page or line.y < last.y or line.left > last.right
            # Displayed code or a formula of the same size is part of the sentence, so cannot move.
            displayed = (
                between and done[index + 1].kind == "other" and _just_below(last, between[0])
            )
            filled = last.right - last.left > 0.85 * (line.right - line.left)
            runs_on = line.text[0].islower() or (at_break and filled and len(last.text) > 30)
            movable = in_order and not displayed and (at_break or floated or not between)
            return index if runs_on and movable and not ends_sentence(last.text) else None
    return None


def _just_below(above: PdfLine, line: PdfLine) -> bool:
    close = line.page == above.page and 0 < line.y - above.y < 3 * above.size
    return close and line.size > 0.88 * above.size


def _blocks(
    paragraphs: list[_Paragraph], page_count: int
) -> tuple[list[TextBlock], tuple[int, ...]]:
    """Return the paragraphs as blocks, and the offset in the text at which each page begins."""
    unbroken = _BROKEN_WORD.sub("", " ".join(each.text for each in paragraphs))
    spellings = Counter(_WORD.findall(unbroken.lower()))
    blocks: list[TextBlock] = []
    pages: list[int] = []
    starts: list[int] = []
    offset = 0
    for paragraph in paragraphs:
        texts = [line.text for line in paragraph.lines]
        for index, line in enumerate(paragraph.lines):
            if index + 1 == len(texts):
                texts[index] += SEPARATOR
            elif paragraph.kind == "other":
                texts[index] += "\n"
            else:
                texts[index] = _joinable(line.text, texts[index + 1], spellings)
            pages.append(line.page)
            starts.append(offset)
            offset += len(texts[index])
        text = "".join(texts).removesuffix(SEPARATOR)
        opens = Section(0, text) if paragraph.kind == "heading" else None
        is_code = paragraph.kind == "other" and all(line.fixed_width for line in paragraph.lines)
        kind: BlockKind = "code" if is_code else "paragraph"
        blocks.append(TextBlock(text, paragraph.kind in {"prose", "caption"}, opens, kind))
    starts.append(offset - len(SEPARATOR))
    return blocks, tuple(starts[bisect_left(pages, page)] for page in range(page_count))


def _joinable(line: str, following: str, spellings: Counter[str]) -> str:
    """Return `line` ready to be joined to the next: with a space, or dehyphenated if need be."""
    if not re.search(r"\S[-–—]$|\w/$", line[-2:]):
        return line + " "
    head, tail = re.search(r"([^\W\d_]+)-$", line), _WORD.match(following)
    if not head or not tail:
        return line
    first, second = head[1].lower(), tail[0].lower()
    hyphenated, solid = spellings[f"{first}-{second}"], spellings[first + second]
    if hyphenated or solid:
        return line if hyphenated > solid else line[:-1]
    if second in {"and", "or"}:  # "pre- and post-war"
        return line + " "
    # Typesetters avoid breaking a compound anywhere but at its own hyphens.
    compound = "-" in second or line[: head.start()].endswith("-")
    both_words = all(len(half) > 3 and spellings[half] for half in (first, second))
    same_case = following[0].islower() or (head[1] + tail[0]).isupper()
    return line if compound or both_words or not same_case else line[:-1]


def _title(declared: str, paragraphs: list[_Paragraph]) -> str:
    if declared and not _PLACEHOLDER_TITLE.search(declared):
        return declared
    first_page = [each for each in paragraphs if each.lines[0].page == paragraphs[0].lines[0].page]
    headings = [each for each in first_page if each.kind == "heading"]
    largest = max(headings, key=lambda each: each.lines[0].size, default=None)
    return largest.text if largest and not re.match(r"(1|I)\.? ", largest.text) else ""
