"""Reading relevance judgments in the TREC and BEIR formats, and nugget judgments."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.errors import InputError
from trec_rag.core.formats.sniffing import column_name
from trec_rag.core.formats.tables import word_rows

_SAYS_MODEL = re.compile(r"umbrela|(?<![a-z])(?:llm|model)s?(?![a-z])", re.IGNORECASE)
_HEADER = re.compile(r"(?:q|topic|narrative).* (?:score|rel|relevance|grade|label|support)", re.I)
_COLUMNS = (
    r"(q|query|topic|narrative)(_?id)?",
    r"q?0|iter(ation)?|nugget(_?id)?",
    r"(corpus|doc|document|passage|p)_?(id|no)|doc|document",
    r"score|rel|relevance|grade|label|support",
)
# Grades are bounded because trec_eval allocates a counter for every grade up to the highest.
_GRADES = range(-999, 1000)


class Qrels(NamedTuple):
    grades: dict[str, dict[str, int]]
    model_made: bool

    @property
    def default_threshold(self) -> int:
        return 2 if any(max(each.values()) >= 3 for each in self.grades.values()) else 1


class _Judgment(NamedTuple):
    line: int
    topic_id: str
    # TREC's unused second column, which may name a nugget or the judge.
    second_column: str
    document_id: str
    grade: int


def read_qrels(path: Path) -> Qrels:
    grades: dict[str, dict[str, int]] = {}
    origin_hints = [path.name]
    layout = "'topic 0 docid grade' or, in every row, 'topic docid grade'"
    for row in _judgments(path, layout, {3, 4}, origin_hints):
        earlier = grades.setdefault(row.topic_id, {}).setdefault(row.document_id, row.grade)
        if earlier != row.grade:
            raise InputError(
                f"{path}, line {row.line}: topic {row.topic_id} grades {row.document_id} "
                f"both {earlier} and {row.grade}. Keep one."
            )
        if row.second_column == "model":
            origin_hints.append(row.second_column)
    return Qrels(grades, any(map(_SAYS_MODEL.search, origin_hints)))


def qrels_lines(path: Path) -> list[str]:
    """The judgments in the TREC format, each with its own second column."""
    rows = _judgments(path, "'topic 0 docid grade'", {3, 4}, [])
    return [f"{r.topic_id} {r.second_column or 0} {r.document_id} {r.grade}\n" for r in rows]


def read_nugget_qrels(path: Path) -> dict[str, dict[str, set[str]]]:
    """For each topic and nugget, the documents with the file's highest label (full support)."""
    rows = list(_judgments(path, "'topic nugget docid label'", {4}, []))
    full = max(1, *(row.grade for row in rows))
    supporters: dict[str, dict[str, set[str]]] = {}
    for row in rows:
        documents = supporters.setdefault(row.topic_id, {}).setdefault(row.second_column, set())
        if row.grade == full:
            documents.add(row.document_id)
    return supporters


def _judgments(
    path: Path, layout: str, widths: set[int], comments: list[str]
) -> Iterator[_Judgment]:
    """Yield the file's judgments, and append its comment lines to `comments`."""
    empty = True
    order: list[int] = []
    header_width = 0
    for number, found in word_rows(path, _is_header, comments):
        if _grade(found[-1]) is None and _is_header(found):
            order, header_width = _column_order(found), len(found)
            continue
        cells = [found[index] for index in order] if order and len(found) == header_width else found
        wrong_width = order and len(found) != header_width
        if wrong_width or len(cells) not in widths or (grade := _grade(cells[-1])) is None:
            raise InputError(
                f"{path}, line {number}: expected {layout}, ending in a whole number below 1,000; "
                f"found {' '.join(found)[:80]!r}."
            )
        # All rows must be equally wide, or a TREC row that lost a cell would pass for a BEIR row.
        widths, empty = {len(cells)}, False
        second_column = cells[1] if len(cells) == 4 else ""
        yield _Judgment(number, cells[0], second_column, cells[-2], grade)
    if empty:
        raise InputError(f"{path}: no judgments. Expected {layout}.")


def _grade(cell: str) -> int | None:
    try:
        number = float(cell)
    except ValueError:
        return None
    return int(number) if number.is_integer() and int(number) in _GRADES else None


def _is_header(cells: list[str]) -> bool:
    return bool(_HEADER.fullmatch(" ".join(cells)) or _column_order(cells))


def _column_order(header: list[str]) -> list[int]:
    """The indexes that put a header's columns in TREC order. Empty if in order or unrecognized."""
    names = list(map(column_name, header))
    places = [[n for n, name in enumerate(names) if re.fullmatch(c, name)] for c in _COLUMNS]
    topic, second_column, document, grade = places
    # 'Topic ID' splits into two cells, and the second of four columns may have any name.
    in_place = [topic, document, grade] == [[0], [len(names) - 2], [len(names) - 1]]
    if in_place or "id" in names or not len(topic) == len(document) == len(grade) == 1:
        return []
    return [*topic, *second_column[:1], *document, *grade]
