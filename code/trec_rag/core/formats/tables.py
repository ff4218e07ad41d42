"""Rows from JSON Lines, CSV and TSV files, as people save them."""

import csv
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable, listing
from trec_rag.core.storage.files import read_lines, read_text
from trec_rag.core.text.escaping import printable

# A row's line number, and its values by column name.
Row = tuple[int, dict[str, Any]]

HEADER_WITHIN = 20
_LONGEST_HEADER = 100_000
_FIRST_COLUMN = re.compile(r"(?:^|id|no|num|number|name|key|topic|title|url|label|note)$")
_IN_QUOTES = r'(?:[^"\t]++|"")*+'
_QUOTED_CELL = re.compile(f'"{_IN_QUOTES}"')
_OPENS_QUOTE = re.compile(f'(?:^|\t)"{_IN_QUOTES}\\Z')
_STAYS_IN_CELL = re.compile(f'{_IN_QUOTES}(?:"(?:\t|$)|\\Z)')


_log = logging.getLogger(__name__)


class Layout(NamedTuple):
    # How many lines stand above the first row.
    skip: int
    separator: str
    columns: list[str]


def name_skipped(path: Path, why: str, lines: Iterable[tuple[int, str]]) -> None:
    """Say on standard error which lines gave no row. Empty ones are not worth a word."""
    names = [f"line {n} ({text.strip()[:40]!r})" for n, text in lines if text.strip(' \t\n,;|"')]
    if names:
        count = "1 line" if len(names) == 1 else f"{len(names):,} lines"
        _log.warning("%s: skipped %s %s: %s.", printable(str(path)), count, why, listing(names))


def column_name(name: str) -> str:
    """'Topic ID' and 'topic-id' both give 'topic_id'."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def first_of(row: dict[str, Any], names: Collection[str]) -> Any:
    return next((row[name] for name in names if row.get(name) not in (None, "")), None)


def as_id(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else f"{value:.0f}" if whole else str(value).strip()


def well_formed(text: str) -> str:
    """Web text holds halves of emoji, which JSON allows and UTF-8 does not."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def json_rows(path: Path, lower_names: bool = True) -> Iterator[Row]:
    """One object a line, or one array of objects (whose rows are numbered as if lines)."""
    for index, (number, line) in enumerate(_filled(read_lines(path))):
        if index == 0 and line.lstrip().startswith("["):
            for place, item in enumerate(parse_json(read_text(path), path, 1), 1):
                yield place, _as_row(item, f"{path}, item {place}", lower_names)
            return
        yield number, _as_row(parse_json(line, path, number), f"{path}, line {number}", lower_names)


def _filled(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())


def has_too_many_values(text: str) -> bool:
    return len(text) > limits.JSON_VALUES and sum(map(text.count, "{[,")) > limits.JSON_VALUES


def parse_json(text: str, source: object, number: int = 1) -> Any:
    """JSON that starts on this line of its file."""
    if has_too_many_values(text):
        reason = f"over {limits.JSON_VALUES:,} JSON values; write one object a line"
        raise Unreadable(reason, f"{source}, line {number}")
    try:
        # Files that were joined end to end keep their byte order marks.
        return json.loads(text.lstrip("\ufeff").rstrip(), strict=False)
    except (ValueError, RecursionError) as error:
        where = f"{source}, line {number + getattr(error, 'lineno', 1) - 1}"
        problem = getattr(error, "msg", "nested too deeply, or a number is too long")
        raise Unreadable(f"not valid JSON ({problem}); write one object a line", where) from None


def _as_row(item: object, where: str, lower_names: bool) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise Unreadable("not a JSON object; write one {…} a line", where)
    return {name.lower(): value for name, value in item.items()} if lower_names else item


def table_rows(path: Path, wanted: Collection[str], headerless: tuple[str, ...]) -> Iterator[Row]:
    """Rows below the header, which is the first row that names a wanted column.

    A file with no header must be tab-separated, with the columns `headerless`.
    """
    lines = read_lines(path)
    head = []
    for line in lines:
        head.append(line)
        if len(head) == HEADER_WITHIN or len(line) > _LONGEST_HEADER:
            break
    layout = find_header(head, wanted) or Layout(0, "\t", list(headerless))
    skip, _, columns = layout
    if not columns or (not skip and any(map(str.strip, head)) and "\t" not in "".join(head)):
        raise Unreadable(
            f"no header row with one of the columns {', '.join(wanted)}"
            + f", and no tabs between {' and '.join(columns)}" * bool(columns),
            path,
        )
    yield from named_rows(chain(head, lines), layout, path)


def named_rows(lines: Iterator[str], layout: Layout, path: Path) -> Iterator[Row]:
    """The rows of all of a file's lines, by column name."""
    skip, separator, columns = layout
    name_skipped(path, "above the header", enumerate(list(islice(lines, skip))[:-1], 1))
    for number, cells in split_rows(lines, skip, separator, path):
        if len(cells) < min(2, len(columns)) or any(map(str.strip, cells[len(columns) :])):
            between = "tabs" if separator == "\t" else f"'{separator}'"
            raise Unreadable(
                f"expected {len(columns)} columns ({', '.join(columns)}) separated by {between}, "
                f"found {len(cells)}; fix the row" + ("" if skip else ", or add a header row"),
                f"{path}, line {number}",
            )
        yield number, dict(zip(columns, cells, strict=False))


def find_header(lines: Sequence[str], wanted: Collection[str]) -> Layout | None:
    csv.field_size_limit(limits.DOCUMENT_CHARACTERS)
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        # A comma in a tab-separated line is part of its text.
        for separator in "\t" if "\t" in line.strip() else ",;|":
            cells = next(
                csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), []
            )
            names = [column_name(cell) for cell in cells]
            # 'd3<TAB>Abstract' is a document whose text happens to be a column's name.
            is_data = separator == "\t" and len(names) == 2 and not _FIRST_COLUMN.search(names[0])
            if not set(names).isdisjoint(wanted) and (names[0] in wanted or not is_data):
                return Layout(number, separator, names)
    return None


def split_rows(
    lines: Iterable[str], offset: int, separator: str, path: Path, keep_spaces: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line's number. `offset` lines came before these."""
    if separator == "\t":
        rows = _tab_separated(lines, offset, path)
    else:
        rows = _quoted(lines, offset, separator, path, keep_spaces)
    return (row for row in rows if any(map(str.strip, row[1])))


def _quoted(
    lines: Iterable[str], offset: int, separator: str, path: Path, keep_spaces: bool
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(limits.DOCUMENT_CHARACTERS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=not keep_spaces, strict=True)
    start = offset + 1
    try:
        for cells in reader:
            yield start, cells
            start = offset + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"broken quoting ({error})", f"{path}, line {start}") from None


def _tab_separated(
    lines: Iterable[str], offset: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Plain TSV has no quoting and a spreadsheet's has, so a lone quote mark stays text."""
    row: list[str] = []
    start, size, in_quotes = 0, 0, False
    for number, line in enumerate(lines, offset + 1):
        continues = in_quotes and _STAYS_IN_CELL.match(line)
        if not continues:
            yield start, _cells("".join(row))
            row, start, size = [], number, 0
        row.append(line)
        if (size := size + len(line)) > limits.LINE_CHARACTERS:
            reason = f"a row is over {limits.LINE_CHARACTERS:,} characters; close its quotes"
            raise Unreadable(reason, f"{path}, line {start}")
        tail = '"' + line if continues else line
        in_quotes = '"' in tail and bool(_OPENS_QUOTE.search(tail))
    yield start, _cells("".join(row))


def _cells(row: str) -> list[str]:
    cells = row.rstrip("\n").split("\t")
    if not any(cell.startswith('"') for cell in cells):
        return cells
    # Spreadsheets quote every text, or only one that holds such a mark.
    all_quoted = cells[0].startswith('"')
    return [
        cell[1:-1].replace('""', '"')
        if _QUOTED_CELL.fullmatch(cell) and (all_quoted or re.search('[,;"\n]', cell[1:-1]))
        else cell
        for cell in cells
    ]
