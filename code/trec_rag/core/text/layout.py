"""Parses a quote into paragraphs, list items, code and tables, for any output format."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from textwrap import dedent
from typing import NamedTuple

from trec_rag.core.records.documents import Form, Span, term_names
from trec_rag.core.text.splitting import FENCE, LIST_MARKER

# The rule under the header row of a Markdown table.
TABLE_RULE = re.compile(r"[|: -]*--[|: -]*|\|[|: ]*-[|: -]*")
YEAR = re.compile(r"(?<![\d.,$])(?:19|20)\d\d(?![.,]?\d)")

_PIPE = re.compile(r"(?<!\\)\|")
# An amount, or the mark for a missing one. Years are excluded: they belong to labels or headers.
_FIGURE = re.compile(
    r"(?<!\S)(?:[$€£¥] *)?"
    r"(?:\(?[-−–+]?[$€£¥]?(?!(?:19|20)\d\d(?![.,]?\d))(?:\d+(?:,\d+)*(?:\.\d+)?|\.\d+)"
    r"(?: ?%)?(?: ?\))?|[—–-]|(?i:n/?[am]))(?: ?%)?(?!\S)"
)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = rf"{_MONTH}\s+\d\d?,?"
_PERIOD = re.compile(rf"(?<!\S)(?:{_DAY}\s+|(?:Fiscal|FY|Q[1-4])\s*)?(?:19|20)\d\d(?!\S)")
ONLY_DATES = re.compile(rf"(?:(?:{_DAY}|(?:19|20)\d\d)(?:\s+|$))+")
ENDS_IN_DAY = re.compile(rf"\b{_DAY}$")

_QUOTE_MARK = re.compile(r"^ {0,3}(?:> ?)+", re.MULTILINE)
_LEAD_IN_END = re.compile(r"[:：][*_]*[^\S\n]*\n")
_ASCIIDOC_LINE = re.compile(r"^(?:\+|\[(?:verse|source|synopsis)\b.*\])$\n?", re.MULTILINE)
# A first figure that may be the end of the label instead: 'Level 3', 'Other (1)', 'Note 12'.
_LABEL_NUMBER = re.compile(r"\(?\d\)?|[-–—]")
_NUMBERED_LABEL = re.compile(
    r"\b(?:note|item|no\.|[a-z]+ber|[a-z]+uary|march|april|may|june|july|august|and|of|to|at)$",
    re.I,
)


class Paragraph(NamedTuple):
    text: str
    # The headword or column header that the text belongs to, shown before it.
    term: str = ""


class Item(NamedTuple):
    # A number as the source gives it, or "-".
    marker: str
    text: str
    depth: int = 0


class Code(NamedTuple):
    text: str
    language: str = ""


class Table(NamedTuple):
    """A table whose cells are aligned with its column headers, `heads`, if it has any."""

    heads: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


class Lines(NamedTuple):
    """A table's header and rows as plain lines, since its columns cannot be told apart."""

    heads: tuple[str, ...]
    rows: tuple[str, ...]


Part = Paragraph | Item | Code | Table | Lines


def layout_of(quote: Span, form: Form, context: Sequence[Span] = ()) -> list[Part]:
    text = _unquoted(quote)
    if form == "row":
        return _row(text, [_unquoted(span) for span in context])
    if form == "definition":
        return [_definition(text, quote.place.term)]
    parts: list[Part] = [Paragraph(_caption(_unquoted(span))) for span in context]
    if form == "sentence":
        parts.append(Paragraph(_collapsed(text)))
    else:
        if not context:
            lead_in, text = _split_lead_in(text)
            parts += [Paragraph(lead_in)] if lead_in else []
        parts += _items(text) if form == "list" else [_code(text)]
    return _under_term(parts, quote.place.term)


def plain_text(parts: Sequence[Part]) -> str:
    """The parts on one line, for a model. A table row comes before its header and caption."""
    said: list[str] = []
    for part in parts:
        match part:
            case Paragraph(text, term):
                said.append(f"{term}: {text}" if term else text)
            case Item(_, text):
                said.append(text if re.search(r"[.,;:!?]$|\b(?:and|or)$", text) else f"{text};")
            case Code(text):
                said.append(_collapsed(text))
            case Lines(heads, rows):
                said = [f"{rows[-1]}.", *rows[:-1], *heads, *said]
            case Table(heads, rows):
                label, *cells = rows[-1]
                pairs = zip(heads[1:] or [""] * len(cells), cells, strict=True)
                values = "; ".join(f"{head} {cell}".strip() for head, cell in pairs if cell)
                row = f"{label}: {values}" if label else values
                said = [
                    row if row.endswith(".") else f"{row}.",
                    *(row[0] for row in rows[:-1]),
                    *heads[:1],
                    *said,
                ]
    return " ".join(filter(None, said))


def _collapsed(text: str) -> str:
    return " ".join(text.split())


def _caption(text: str) -> str:
    return _collapsed(re.sub(r"^#{1,6} +", "", text))


def _unquoted(span: Span) -> str:
    """The quote without the marks that a block quote puts at the start of each line."""
    first, *rest = span.quote.split("\n")
    is_markdown = span.place.file.lower().endswith((".md", ".markdown"))
    if not rest:
        return _QUOTE_MARK.sub("", first) if is_markdown else first
    # Code has prompts, and a line may be wrapped before "> 5".
    if not all(_QUOTE_MARK.match(line) and not line.startswith(">>> ") for line in rest):
        return span.quote
    if not is_markdown and len(rest) == 1 and re.match(r"\s*> ?\d", rest[0]):
        return span.quote
    return _QUOTE_MARK.sub("", span.quote)


def _under_term(parts: list[Part], term: str) -> list[Part]:
    """Put the headwords of the quote's definition before the quote, if it omits any."""
    names = term_names(term)
    said = plain_text(parts).lower()
    if all(name.lower() in said for name in names):
        return parts
    if isinstance(parts[0], Paragraph):
        return [parts[0]._replace(term=", ".join(names)), *parts[1:]]
    return [Paragraph("", ", ".join(names)), *parts]


def _split_lead_in(text: str) -> tuple[str, str]:
    if FENCE.fullmatch(text.partition("\n")[0]):
        return "", text
    ends = list(_LEAD_IN_END.finditer(text.partition("\n\n")[0] + "\n"))
    if not ends:
        return "", text
    lead_in = _caption(text[: ends[0].end()])
    return lead_in.replace("::", ":") if lead_in.endswith("::") else lead_in, text[ends[0].end() :]


def _items(text: str) -> Iterator[Item]:
    text = _ASCIIDOC_LINE.sub("", text).strip("\n")
    # The reader of HTML and DOCX leaves no markers: each item is a paragraph.
    if not LIST_MARKER.match(text):
        yield from (Item("-", _collapsed(each)) for each in text.split("\n\n") if each.strip())
        return
    items: list[Item] = []
    indents: list[int] = []
    for line in text.expandtabs().split("\n"):
        if marked := LIST_MARKER.match(line):
            indent = len(line) - len(line.lstrip())
            indents = [*(outer for outer in indents if outer < indent), indent]
            marker = marked[0].strip() if re.search(r"\w", marked[0]) else "-"
            items.append(Item(marker, line[marked.end() :], len(indents) - 1))
        elif items:
            items[-1] = items[-1]._replace(text=f"{items[-1].text} {line}")
    yield from (item._replace(text=_collapsed(item.text)) for item in items)


def _code(text: str) -> Code:
    lines = text.split("\n")
    while len(lines) > 1 and (not lines[0].strip() or _ASCIIDOC_LINE.fullmatch(lines[0])):
        del lines[0]
    language = ""
    if len(lines) > 1 and (fence := FENCE.fullmatch(lines[0])):
        language = fence[2]
        lines = lines[1:-1] if lines[-1].strip().startswith(fence[1]) else lines[1:]
    return Code(dedent("\n".join(lines)).strip("\n"), language)


def _definition(text: str, term: str) -> Paragraph:
    lines = [line.strip() for line in _ASCIIDOC_LINE.sub("", text).split("\n") if line.strip()]
    names = [line.removesuffix("::") for line in lines]
    count = next((n for n in range(1, len(lines)) if ", ".join(names[:n]) == term), 1)
    return Paragraph(_collapsed(" ".join(lines[count:])), ", ".join(names[:count]))


def _row(row: str, context: list[str]) -> list[Part]:
    if "|" in row or (len(delimited_cells(row)) > 1 and not _is_spaced(row)):
        return _delimited_row(row, context)
    return _spaced_row(_collapsed(row), [_caption(each) for each in context])


def _is_spaced(row: str) -> bool:
    """True of a PDF's row whose label is wrapped into a paragraph of its own."""
    label, figures = label_and_figures(row.rpartition("\n\n")[2])
    return label[:1].islower() and len(figures) > 1


def _delimited_row(row: str, context: list[str]) -> list[Part]:
    cells = tuple(map(_collapsed, delimited_cells(row)))
    first_head = len(context)
    while first_head and len(delimited_cells(context[first_head - 1])) > 1:
        first_head -= 1
    captions = [Paragraph(_caption(each)) for each in context[:first_head]]
    heads = [[_collapsed(cell) for cell in delimited_cells(each)] for each in context[first_head:]]
    # An empty head above a cell may be the rest of a merged one.
    if all(len(head) == len(cells) for head in heads) and all(
        head[column] for head in heads for column in range(1, len(cells)) if cells[column]
    ):
        columns = tuple(" ".join(filter(None, column)) for column in zip(*heads, strict=True))
        return [*captions, Table(columns, (cells,))]
    return [
        *captions,
        Lines(tuple(" | ".join(head).strip() for head in heads), (" | ".join(cells).strip(),)),
    ]


def _spaced_row(row: str, context: list[str]) -> list[Part]:
    """A `Table` only if a header line has distinct periods, one for each figure. Else `Lines`."""
    label, figures = label_and_figures(row)
    dated = [number for number, line in enumerate(context) if YEAR.search(line)]
    if dated and figures:
        at = dated[-1]
        corner, periods = label_and_periods(context[at])
        doubtful = _LABEL_NUMBER.fullmatch(figures[0]) or _NUMBERED_LABEL.search(label)
        one_each = len(periods) == len(set(periods)) == len(figures) > 1
        if one_each and not doubtful and not YEAR.search(corner) and len(context) - at <= 2:
            # 'Years ended December 31, 2018 2017' gives the day once, for all columns.
            day, _, year = periods[0].rpartition(" ")
            if day and all(period.isdecimal() for period in periods[1:]):
                corner, periods[0] = f"{corner} {day}".strip(), year
            subheadings = [(line, *[""] * len(figures)) for line in context[at + 1 :]]
            table = Table((corner, *periods), (*subheadings, (label, *figures)))
            return [*map(Paragraph, context[:at]), table]
    return [Lines(tuple(context), (row,))]


def delimited_cells(row: str) -> list[str]:
    """The cells between bars, or else between blank lines, as in an HTML row that holds prose."""
    if "\n\n" in row:
        return row.split("\n\n")
    inner = re.sub(r"^\||(?<!\\)\|$", "", row.strip())
    return [cell.strip().replace("\\|", "|") for cell in _PIPE.split(inner)]


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


@lru_cache(maxsize=1024)  # each row of a table is read again for every row below it
def label_and_figures(row: str) -> tuple[str, list[str]]:
    """Split a row whose cells are separated only by spaces: 'Net sales $ 1,200 (35)'."""
    return _split_end(row, _FIGURE)


def label_and_periods(head: str) -> tuple[str, list[str]]:
    """Split a header whose cells are separated only by spaces: '(Millions) 2018 2017'."""
    return _split_end(head, _PERIOD)


def _split_end(line: str, cell: re.Pattern[str]) -> tuple[str, list[str]]:
    cells: list[str] = []
    end = len(line)
    for found in reversed(list(cell.finditer(line))):
        if line[found.end() : end].strip():
            break
        cells.append(" ".join(found[0].split()))
        end = found.start()
    return " ".join(line[:end].split()), cells[::-1]
