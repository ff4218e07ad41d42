"""Reading topics, and choosing among them."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trec_rag.core import limits, usage
from trec_rag.core.errors import InputError, Unreadable, suggest
from trec_rag.core.formats import sniffing
from trec_rag.core.formats.sniffing import TableFormat, column_name, has_clear_id, has_digit
from trec_rag.core.formats.tables import (
    Cells,
    Row,
    as_id,
    first_of,
    json_rows,
    name_skipped,
    named_rows,
    split_rows,
    table_rows,
)
from trec_rag.core.formats.text import file_kind, read_text
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.text.splitting import ENDS_SENTENCE

_ID_NAMES = ("topic_id", "narrative_id", "qid", "query_id", "request_id", "id", "_id", "topic")
_TEXT_NAMES = ("narrative", "text", "query", "question", "title")
_LABEL_WORDS = 3


def make_topic(id: str, narrative: object, where: str) -> Topic:
    if not isinstance(narrative, str) or not narrative.strip():
        raise InputError(f"{where}: the narrative is empty. Give the question as text.")
    if len(narrative) > limits.NARRATIVE_CHARACTERS:
        raise InputError(f"{where}: over {limits.NARRATIVE_CHARACTERS:,} characters. Shorten it.")
    if re.search("[\ud800-\udfff]", id + narrative):
        raise InputError(f"{where}: holds bytes that are not text. Write it as UTF-8.")
    if len(id.split()) != 1:
        raise InputError(f"{where}: the topic id {id!r} must be one word, as run files need.")
    return Topic(id=id, narrative=narrative)


def read_topics(path: Path) -> list[Topic]:
    is_json = file_kind(path) in (".jsonl", ".json", ".ndjson")
    topics: dict[str, Topic] = {}
    for number, row in json_rows(path) if is_json else _table(path):
        where = f"{path}, line {number}"
        if not (id := as_id(first_of(row, _ID_NAMES))):
            raise InputError(f"{where}: no topic id. Give one as 'id'.")
        if id in topics:
            raise InputError(f"{where}: the topic id '{id}' is used twice. Make ids unique.")
        if not topics and " " in id:
            raise InputError(
                f"{where}: the topic id {id[:80]!r} must be one word. "
                "If this is a title, put a header row (id, narrative) below it."
            )
        topics[id] = make_topic(id, first_of(row, _TEXT_NAMES), where)
    if not topics:
        raise InputError(f"{path}: no topics. Write one 'id<TAB>narrative' a line.")
    return list(topics.values())


def read_subset(path: Path) -> list[str]:
    rows = list(table_rows(path, ["topic_id"], ()))
    if not (ids := [id for _, row in rows if (id := as_id(row.get("topic_id")))]):
        raise InputError(f"{path}: the column topic_id is empty. List the topics to run.")
    lacking = [(n, " ".join(row.values())) for n, row in rows if not as_id(row.get("topic_id"))]
    name_skipped(path, "with no topic_id", lacking)
    return ids


def choose(topics: Sequence[Topic], ids: Sequence[str], source: object) -> list[Topic]:
    """The topics with these ids, in their own order."""
    known = dict.fromkeys(topic.id for topic in topics)
    for id in ids:
        if id not in known:
            raise InputError(f"{source} has no topic '{id}'. {suggest(id, known)}")
    wanted = set(ids)
    return [topic for topic in topics if topic.id in wanted]


def _table(path: Path) -> Iterable[Row]:
    text = read_text(path)
    if text.count("\n") > limits.TOPICS_LINES:
        raise Unreadable(f"over {limits.TOPICS_LINES:,} lines; split it", path)
    lines = io.StringIO(text).readlines()
    header = sniffing.sniff_header(lines, _TEXT_NAMES)
    if header and _is_header(header.columns):
        return _below_header(lines, header, path)
    return _without_header(lines, path)


def _is_header(names: Sequence[str]) -> bool:
    """False for a topic that contains a column name: '3,Which is better, text, or speech?'."""
    is_topic = has_digit(names[0]) or not all(_is_label(n.replace("_", " ")) for n in names)
    return not (is_topic and set(names).isdisjoint(_ID_NAMES))


def _below_header(lines: list[str], header: TableFormat, path: Path) -> Iterator[Row]:
    """The rows. One like '1,Why, really?' is refused, as its last comma may be the narrative's."""
    in_prose = f"{header.separator} "
    can_tell = header.separator != "\t" and in_prose not in lines[header.skip - 1]
    for number, row in named_rows(iter(lines), header, path):
        narrative = first_of(row, _TEXT_NAMES) or ""
        after = lines[number - 1].partition(narrative + in_prose)[2]
        if can_tell and narrative and after.strip()[:1].isalnum() and narrative[-1] not in "?!":
            raise _unclear(path, number, header.separator)
        yield number, row


def _without_header(lines: list[str], path: Path) -> Iterator[Row]:
    """An id, a narrative and perhaps some labels in each row, perhaps under a title."""
    table_format = sniffing.sniff_rows(lines)
    separator, rows = (
        table_format.separator,
        list(split_rows(lines[table_format.skip :], table_format, path)),
    )
    _check_rows(rows, separator, path)
    name_skipped(path, "as a title", enumerate(lines[: table_format.skip], 1))
    has_labels = _has_label_columns([cells for _, cells in rows], separator)
    if has_labels:
        usage.note(f"{path}: read columns 1 and 2 as id and narrative.")
    for number, (id, narrative, *rest) in rows:
        while rest and not rest[-1].strip():
            rest.pop()
        if rest and not has_labels:
            # People put a space after a comma in a sentence, and programs put none between cells.
            if separator == "\t" or not all(cell.startswith(" ") for cell in rest):
                raise _unclear(path, number, separator)
            narrative = separator.join([narrative, *rest])
        if separator != "\t" and not re.match(r'[^,;|]*[,;|] *"', lines[number - 1]):
            narrative = narrative.lstrip(" ")
        yield number, {"id": id, "narrative": narrative}


def _check_rows(rows: list[Cells], separator: str, path: Path) -> None:
    for number, cells in rows[:1]:
        if column_name(cells[0]) in _ID_NAMES and all(map(_is_label, cells)):
            reason = f"the header names no narrative; call its column {' or '.join(_TEXT_NAMES)}"
            raise Unreadable(reason, f"{path}, line {number}")
    for number, cells in rows:
        if len(cells) < 2 or (separator != "\t" and not has_clear_id(cells)):
            raise Unreadable(
                "expected 2 columns (id, narrative), with a tab, a comma or a semicolon between "
                "them as in every other row; fix the row, or add a header row",
                f"{path}, line {number}",
            )


def _has_label_columns(rows: list[list[str]], separator: str) -> bool:
    """Every row has the same further columns, which plainly hold no part of a narrative."""
    if len(set(map(len, rows))) != 1:
        return False
    _, narratives, *others = zip(*rows, strict=True)
    labels = [cell for column in others for cell in column if cell.strip()]
    if not labels or not all(map(_is_label, labels)):
        return False
    if any(len(" ".join(column).split()) >= len(" ".join(narratives).split()) for column in others):
        return False
    all_end = all(ENDS_SENTENCE.search(narrative.strip()) for narrative in narratives)
    if separator != "\t" and any(label.startswith(" ") for label in labels):
        return all_end and all(narrative.startswith(" ") for narrative in narratives)
    return all_end or len(rows) > 1


def _is_label(cell: str) -> bool:
    return len(cell.split()) <= _LABEL_WORDS and not ENDS_SENTENCE.search(cell.strip())


def _unclear(path: Path, number: int, separator: str) -> Unreadable:
    if separator == "\t":
        mark, remedy = "a second tab", "remove it"
    else:
        mark, remedy = f"a '{separator}'", "put the narrative in quotes"
    return Unreadable(
        f"cannot tell whether {mark} is part of the narrative or starts another column; "
        f"{remedy}, or name all the columns in a header row (id, narrative, …)",
        f"{path}, line {number}",
    )
