"""Reads rows from JSON Lines, CSV, TSV, and space-separated files such as runs and qrels."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trec_rag.core import limits, usage
from trec_rag.core.errors import Unreadable, counted, listing
from trec_rag.core.formats import sniffing
from trec_rag.core.formats.sniffing import HEADER_WITHIN, IsHeader, TableFormat
from trec_rag.core.formats.text import read_lines, read_text

# A row's line number, and its values by column name.
Row = tuple[int, dict[str, Any]]
# A row's line number, and its values in order.
Cells = tuple[int, list[str]]

_FAILED_FORMULA = re.compile(r"#(N/A\b|[A-Z/0]+[!?])")
_IN_QUOTES = r'(?:[^"\t]++|"")*+'
_QUOTED_CELL = re.compile(f'"{_IN_QUOTES}"')
_OPENS_QUOTE = re.compile(f'(?:^|\t)"{_IN_QUOTES}\\Z')
_STAYS_IN_CELL = re.compile(f'{_IN_QUOTES}(?:"(?:\t|$)|\\Z)')


def first_of(row: dict[str, Any], names: Collection[str]) -> Any:
    return next((row[name] for name in names if row.get(name) not in (None, "")), None)


def as_id(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else f"{value:.0f}" if whole else str(value).strip()


def well_formed(text: str) -> str:
    """Replace lone surrogates, which web text has and JSON allows, but UTF-8 cannot encode."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def json_rows(path: Path, lower_names: bool = True) -> Iterator[Row]:
    """One object a line, or one array of objects (whose rows are numbered as if lines)."""
    filled = ((n, line) for n, line in enumerate(read_lines(path), 1) if not line.isspace())
    for index, (number, line) in enumerate(filled):
        if index == 0 and line.lstrip().startswith("["):
            for place, item in enumerate(parse_json(read_text(path), path, 1), 1):
                yield place, _as_row(item, f"{path}, item {place}", lower_names)
            return
        yield number, _as_row(parse_json(line, path, number), f"{path}, line {number}", lower_names)


def has_too_many_values(text: str) -> bool:
    return len(text) > limits.JSON_VALUES and sum(map(text.count, "{[,")) > limits.JSON_VALUES


def parse_json(text: str, source: object, number: int = 1) -> Any:
    """Parse JSON that starts on line `number` of `source`. Errors name the line."""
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
        if len(head) == HEADER_WITHIN or len(line) > sniffing.LONGEST_HEADER:
            break
    table_format = sniffing.sniff_header(head, wanted)
    if not table_format:
        no_header = f"no header row with one of the columns {', '.join(wanted)}"
        if not headerless:
            raise Unreadable(no_header, path)
        if any(map(str.strip, head)) and "\t" not in "".join(head):
            raise Unreadable(f"{no_header}, and no tabs between {' and '.join(headerless)}", path)
        table_format = TableFormat(0, "\t", headerless)
    yield from named_rows(chain(head, lines), table_format, path)


def named_rows(lines: Iterator[str], table_format: TableFormat, path: Path) -> Iterator[Row]:
    """The rows of all of a file's lines, by column name."""
    skip, separator, columns, _ = table_format
    name_skipped(path, "above the header", enumerate(list(islice(lines, skip))[:-1], 1))
    for number, cells in split_rows(lines, table_format, path):
        if len(cells) < min(2, len(columns)) or any(map(str.strip, cells[len(columns) :])):
            between = "tabs" if separator == "\t" else f"'{separator}'"
            raise Unreadable(
                f"expected {len(columns)} columns ({', '.join(columns)}) separated by {between}, "
                f"found {len(cells)}; fix the row" + ("" if skip else ", or add a header row"),
                f"{path}, line {number}",
            )
        yield number, dict(zip(columns, cells, strict=False))


def split_rows(lines: Iterable[str], table_format: TableFormat, path: Path) -> Iterator[Cells]:
    """Each row that is not empty. `lines` starts below those that the format skips."""
    split = _tab_separated if table_format.separator == "\t" else _quoted
    return (row for row in split(lines, table_format, path) if any(map(str.strip, row[1])))


def _quoted(lines: Iterable[str], table_format: TableFormat, path: Path) -> Iterator[Cells]:
    csv.field_size_limit(limits.DOCUMENT_CHARACTERS)
    reader = csv.reader(
        lines,
        delimiter=table_format.separator,
        skipinitialspace=not table_format.keep_spaces,
        strict=True,
    )
    start = table_format.skip + 1
    try:
        for cells in reader:
            yield start, cells
            start = table_format.skip + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"broken quoting ({error})", f"{path}, line {start}") from None


def _tab_separated(lines: Iterable[str], table_format: TableFormat, path: Path) -> Iterator[Cells]:
    """Plain TSV has no quoting and a spreadsheet's has, so a lone quote mark stays text."""
    row: list[str] = []
    start, size, in_quotes = 0, 0, False
    for number, line in enumerate(lines, table_format.skip + 1):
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


def word_rows(path: Path, is_header: IsHeader, comments: list[str]) -> Iterator[Cells]:
    """A run or qrels file's rows and headers, below any title. Comments go to `comments`."""
    commented: list[tuple[int, str]] = []
    rows = _uncommented(path, commented)
    head = list(islice(rows, HEADER_WITHIN))
    skip = sniffing.sniff_title([cells for _, cells in head], is_header)
    yield from (row for row in chain(head[skip:], rows) if row[1])
    comments += [text for _, text in commented]
    name_skipped(path, "as a title", [(number, " ".join(cells)) for number, cells in head[:skip]])
    name_skipped(path, "as a comment", commented)


def _uncommented(path: Path, comments: list[tuple[int, str]]) -> Iterator[Cells]:
    is_beir = False
    for number, line in enumerate(read_lines(path), 1):
        # Files that were joined end to end keep their byte order marks.
        text = line.lstrip("\ufeff").strip()
        if text.startswith("#"):
            if _FAILED_FORMULA.match(text):
                reason = "a spreadsheet's error in place of an id"
                raise Unreadable(reason, f"{path}, line {number}")
            comments.append((number, text))
        elif len(text) > limits.RUN_ROW_CHARACTERS:
            reason = f"over {limits.RUN_ROW_CHARACTERS:,} characters"
            raise Unreadable(reason, f"{path}, line {number}")
        else:
            yield number, sniffing.sniff_words(text, is_beir)
            is_beir = is_beir or text == "query-id\tcorpus-id\tscore"


def name_skipped(path: Path, why: str, lines: Iterable[tuple[int, str]]) -> None:
    """Tell the user which lines were skipped, except for empty ones."""
    names = [f"line {n} ({text.strip()[:40]!r})" for n, text in lines if text.strip(' \t\n,;|"')]
    if names:
        count = counted(len(names), "line")
        usage.note(f"{path}: skipped {count} {why}: {listing(names)}.")
