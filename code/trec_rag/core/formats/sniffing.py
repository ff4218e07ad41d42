"""Guesses a table's format: its title lines, its header row and its separator.

A header row settles all three. Without one, a table of ids and texts takes the separator that fits
the most rows, and a run or qrels file is split line by line. A line that may be a damaged row never
counts as a title, so that it is refused and not skipped.
"""

import csv
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from trec_rag.core import limits

HEADER_WITHIN = 20
LONGEST_HEADER = 100_000
NUMBER = re.compile(r"[-+]?[\d.,]*\d")

_LONGEST_TITLE = 200
_YEAR = re.compile(r"(19|20)\d\d\b")
_FIRST_COLUMN = re.compile(r"(?:^|id|no|num|number|name|key|topic|title|url|label|note)$")
_SPACED_HEADER = re.compile(r"[^\d,;]+([,;][^\d,;]*){2,}")
# A BEIR qrels row whose document id has spaces. A TREC row differs by the 0 or Q0 before the id.
_BEIR_ROW = re.compile(r"\S+\t(?! *Q?0\s)[^\t]*\S [^\t]+\t-?\d+")

IsHeader = Callable[[list[str]], object]


class TableFormat(NamedTuple):
    # The number of title and header lines above the first data row.
    skip: int
    separator: str
    columns: Sequence[str] = ()
    # Whether spaces after a separator belong to the cell.
    keep_spaces: bool = False


def column_name(name: str) -> str:
    """'Topic ID' and 'topic-id' both give 'topic_id'."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def sniff_header(lines: Sequence[str], wanted: Collection[str]) -> TableFormat | None:
    """The table's format, from the first line that names a wanted column, or None if none does."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        # A comma in a tab-separated line is part of its text.
        for separator in "\t" if "\t" in line.strip() else ",;|":
            names = list(map(column_name, _split(line[:LONGEST_HEADER], separator)))
            # 'd3<TAB>Abstract' is a document whose text happens to be a column's name.
            is_data = separator == "\t" and len(names) == 2 and not _FIRST_COLUMN.search(names[0])
            if not set(names).isdisjoint(wanted) and (names[0] in wanted or not is_data):
                return TableFormat(number, separator, names)
    return None


def sniff_rows(lines: Sequence[str]) -> TableFormat:
    """The format of a table with no header, whose rows start with an id and a text."""
    head = lines[:HEADER_WITHIN]
    # The lines after an unclosed quote are inside a cell, so they say nothing about the separator.
    end = next((n for n, line in enumerate(head, 1) if line.count('"') % 2), len(head))
    separator = max("\t,;|", key=lambda each: sum(_is_row(line, each) for line in head[:end]))
    skip = next((n for n, line in enumerate(head) if _is_row(line, separator)), 0)
    if not all(map(_may_be_title, head[:skip])):
        skip = 0
    # '1, "Why, then?"' needs the space dropped, for its quotes to count.
    keep_spaces = not any(re.match(r'[^,;|]*[,;|] +"', line) for line in lines[skip:])
    return TableFormat(skip, separator, keep_spaces=keep_spaces)


def sniff_words(line: str, under_beir_header: bool = False) -> list[str]:
    """The cells of a run or qrels line, split at white space, or else at commas or semicolons."""
    if (under_beir_header and line.count("\t") == 2) or _BEIR_ROW.fullmatch(line):
        return [cell.strip() for cell in _split(line, "\t")]
    cells = line.split()
    if len(cells) < 3 or cells[0].endswith((",", ";")) or _SPACED_HEADER.fullmatch(line):
        cells = list(filter(None, map(str.strip, _split(line, max(";,", key=line.count)))))
    # Where Q0 goes unquoted, a quote mark is part of an id.
    if '"' not in line or "Q0" in cells:
        return cells
    return [cell[1:-1] if cell[0] == cell[-1] == '"' else cell for cell in cells]


def sniff_title(rows: Sequence[list[str]], is_header: IsHeader) -> int:
    """How many leading rows of a run or qrels file are a title, ended by a header or empty row."""
    skip = 0
    for index, cells in enumerate(rows):
        if is_header(cells):
            return index
        numbers = list(filter(NUMBER.fullmatch, cells))
        if len(numbers) > 1 or not all(map(_YEAR.fullmatch, numbers)):
            break
        if not cells:
            skip = index
    return skip


def has_clear_id(cells: Sequence[str]) -> bool:
    """Whether the first cell is an id, unlike 'Briefly' in 'Briefly, why?' or '1;Why'."""
    is_prose = cells[1].startswith(" ") and not has_digit(cells[0])
    return not (is_prose or re.search("[\t,;|]", cells[0]))


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _split(line: str, separator: str) -> list[str]:
    csv.field_size_limit(limits.DOCUMENT_CHARACTERS)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_row(line: str, separator: str) -> bool:
    cells = line[:_LONGEST_TITLE].split(separator)
    id, *texts = (cell.strip().strip('"') for cell in cells)
    return len(id.split()) == 1 and any(texts) and (separator == "\t" or has_clear_id(cells))


def _may_be_title(line: str) -> bool:
    """False for what may be a damaged row: a sentence, or a line led by a number (not a year)."""
    if len(line) > _LONGEST_TITLE:
        return False
    first = re.split(r"[\s,;|]", line.strip().lstrip('"'))[0]
    is_numbered = has_digit(first) and not _YEAR.match(first)
    return not (is_numbered or re.search(r"\?|[.!]\W*$", line))
