"""Reading nuggets in the organizers' format: one topic a line, with `qid` and `nuggets`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import as_id, first_of, json_rows, well_formed

Entry = TypeVar("Entry")


class GoldNugget(NamedTuple):
    id: str
    text: str
    vital: bool
    # Empty if the file names none.
    sub_narrative: str


def read_nuggets(path: Path) -> dict[str, list[GoldNugget]]:
    """A nugget with no id is named by its position, from 0."""
    return read_lists(path, "nuggets", _nugget, "a `text` and an `importance` of vital or okay")


def read_lists(
    path: Path, field: str, parse: Callable[[int, dict[str, Any]], Entry], needs: str
) -> dict[str, list[Entry]]:
    """Parse each topic's list under `field`. `needs` describes a valid entry, for errors."""
    topics: dict[str, list[Entry]] = {}
    for number, row in json_rows(path):
        where = f"{path}, line {number}"
        id = as_id(first_of(row, ("qid", "topic_id", "narrative_id", "query_id")))
        if not isinstance(row.get(field), list):
            raise InputError(f"{where}: no list of `{field}`.")
        if not id or id in topics:
            raise InputError(f"{where}: the `qid` {id!r} is empty or used twice.")
        topics[id] = []
        for position, entry in enumerate(row[field]):
            try:
                topics[id].append(parse(position, entry))
            except (AttributeError, KeyError, TypeError, ValueError):
                raise InputError(
                    f"{where}: item {position + 1} of `{field}` needs {needs}."
                ) from None
    if not any(topics.values()):
        raise InputError(f"{path}: no {field}.")
    return topics


def _nugget(position: int, entry: dict[str, Any]) -> GoldNugget:
    text = well_formed(entry["text"].strip())
    if not text:
        raise ValueError
    vital = {"vital": True, "okay": False}[entry["importance"].strip().lower()]
    # The organizers' file puts some sub-narratives in quotation marks.
    part = str(first_of(entry, ("mapped_sub_narrative", "sub_narrative")) or "").strip('" ')
    return GoldNugget(as_id(entry.get("id")) or str(position), text, vital, well_formed(part))
