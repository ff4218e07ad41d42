"""The form of an answer: its headings, tables and length, and the files that it is written to."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from trec_rag.core.records.answers import Answer, Change, Sentence
from trec_rag.core.text.layout import TABLE_RULE
from trec_rag.experiment.folder import ANSWERS_FILE, DETAILS_FILE

_HEADING = re.compile(r"(#{1,6}) +(.+)")
_LONGEST_HEADING = 16
_WEAKEST_FIRST = {"NS": 0, "PS": 1, "FS": 2, None: 2}


def word_count(sentences: Sequence[Sentence]) -> int:
    """Counts words as the track does, including Markdown marks and each quoted row's header."""
    return sum(len(each.markdown.split()) for each in sentences)


def with_kinds(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Marks headings and table headers, which are recognized by their Markdown syntax."""
    marked = []
    for each, following in zip(sentences, [*sentences[1:], None], strict=False):
        heading = _HEADING.fullmatch(each.text)
        above_rule = "|" in each.text and following and TABLE_RULE.fullmatch(following.text)
        if heading and len(each.text.split()) <= _LONGEST_HEADING:
            each = Sentence(kind="heading", text=heading[2], level=len(heading[1]))
        elif above_rule or TABLE_RULE.fullmatch(each.text):
            each = Sentence(kind="layout", text=each.text)
        marked.append(each)
    return marked


def cut_to(sentences: Sequence[Sentence], most_words: int) -> tuple[list[Sentence], list[Change]]:
    """Drops sentences to fit: the least supported first, from the end of the longest section."""
    remaining, changes = _pruned(sentences), []
    while word_count(remaining) > most_words:
        depth, order = 0, []
        for number, each in enumerate(remaining):
            depth = 0 if each.kind == "heading" else depth + word_count([each])
            if each.kind in ("statement", "gap"):
                order.append((_WEAKEST_FIRST[each.support], -depth, number))
        changes.append(Change(what="cut for length", before=remaining.pop(min(order)[-1])))
        remaining = _pruned(remaining)
    return remaining, changes


def _pruned(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Drops the headings and table headers that have nothing left under them. A title stays."""
    remaining: list[Sentence] = []
    for number, each in reversed(list(enumerate(sentences))):
        below = remaining[-1] if remaining else None
        empty_section = each.kind == "heading" and (
            not below or (below.kind == "heading" and below.level <= each.level and number > 0)
        )
        empty_table = each.kind == "layout" and not (below and "|" in below.text)
        if not (empty_section or empty_table):
            remaining.append(each)
    return remaining[::-1]


def write_answers(
    folder: Path, answers: Iterable[Answer], team_id: str, run_id: str, run_desc: str
) -> None:
    with (
        (folder / ANSWERS_FILE).open("wb") as submitted,
        (folder / DETAILS_FILE).open("wb") as details,
    ):
        for answer in answers:
            record = answer.track_record(team_id, run_id, run_desc)
            submitted.write(json.dumps(record).encode() + b"\n")
            details.write(answer.model_dump_json().encode() + b"\n")
