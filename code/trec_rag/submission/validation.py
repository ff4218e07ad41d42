"""Checking a file as the track reads it: plain UTF-8, with nothing guessed or repaired."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from trec_rag.core import limits
from trec_rag.core.errors import InputError, Unreadable
from trec_rag.core.records import Topic
from trec_rag.submission.answer_rules import answer_faults, filled_metadata, parse_row
from trec_rag.submission.faults import Fault, Line, Severity
from trec_rag.submission.run_rules import COLUMNS, columns, run_faults

Kind = Literal["run", "answers"]
_FIRST_LINE_BYTES = 1 << 20


class Verdict(NamedTuple):
    # None if the file holds no text to tell by.
    kind: Kind | None
    faults: list[Fault]

    def number_of(self, severity: Severity) -> int:
        return sum(fault.severity == severity for fault in self.faults)

    def passes(self, strict: bool) -> bool:
        return not (self.faults if strict else self.number_of("error"))


def validate(path: Path, topics: Sequence[Topic], any_docid: bool = False) -> Verdict:
    content = read_submitted(path)
    if b"\0" not in content and max(map(content.count, b"\r\n")) > limits.SUBMITTED_LINES:
        raise Unreadable(f"over {limits.SUBMITTED_LINES:,} lines; submit fewer documents", path)
    lines, faults = _decode(content)
    if not lines:
        return Verdict(None, faults or [Fault(None, "error", "the file is empty")])
    kind = _kind_of(lines)
    rules = answer_faults if kind == "answers" else run_faults
    faults += rules(lines, {topic.id: topic.narrative for topic in topics}, any_docid)
    return Verdict(kind, sorted(faults, key=lambda fault: (fault.line is None, fault.line)))


def read_submitted(path: Path) -> bytes:
    content = _start_of(path, limits.SUBMITTED_BYTES + 1)
    if len(content) > limits.SUBMITTED_BYTES:
        raise Unreadable(f"larger than {limits.SUBMITTED_BYTES:,} bytes; check the path", path)
    return content


def _start_of(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def run_id_of(path: Path) -> str | None:
    """The first line's run id, if this is a run or an answers file."""
    lines, _ = _decode(_start_of(path, _FIRST_LINE_BYTES))
    for _, text in lines[:1]:
        with suppress(ValueError):
            return filled_metadata(parse_row(text)).get("run_id")
        if len(cells := columns(text)) == len(COLUMNS) and cells[1] == "Q0":
            return cells[-1]
    return None


def _decode(content: bytes) -> tuple[list[Line], list[Fault]]:
    if b"\0" in content:
        message = "not plain text (compressed, or UTF-16?); save it as UTF-8"
        return [], [Fault(None, "error", message)]
    lines, faults = [], []
    for number, raw in enumerate(content.splitlines(), 1):
        if raw.startswith(codecs.BOM_UTF8):
            faults.append(Fault(number, "error", "starts with a byte order mark; remove it"))
            raw = raw.removeprefix(codecs.BOM_UTF8)
        try:
            text = raw.decode()
        except UnicodeDecodeError as error:
            faults.append(Fault(number, "error", f"byte {error.start + 1} is not UTF-8"))
            text = raw.decode(errors="replace")
        if raw.strip():
            lines.append((number, text))
    return lines, faults


def _kind_of(lines: list[Line]) -> Kind:
    # By the majority, so that one broken line does not turn every other into a fault.
    like_json = sum(text.lstrip()[:1] in '{}[]"' for _, text in lines)
    return "answers" if 2 * like_json >= len(lines) else "run"
