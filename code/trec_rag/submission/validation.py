"""The track's rules for run files and answer files, checked as strictly as the track reads them."""

import codecs
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ctypes import c_float
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from trec_rag.core import limits
from trec_rag.core.errors import InputError, Unreadable, listing
from trec_rag.core.formats.tables import has_too_many_values
from trec_rag.core.records.retrieval import Topic

Severity = Literal["error", "warning"]
Kind = Literal["run", "answers"]
# A line's number, and its text.
_Line = tuple[int, str]

_COLUMNS = ("topic", "Q0", "docid", "rank", "score", "run_id")
# Python reads more than evaluators do, such as '1_000' and the digits of other scripts.
_RANK = re.compile(r"\d{1,18}", re.ASCII)
_SCORE = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_ROOT_KEYS = {"metadata": dict, "references": list, "answer": list}
_METADATA_KEYS = ("team_id", "narrative_id", "narrative", "run_id", "run_desc")
_FIRST_LINE_BYTES = 1 << 20


class Fault(NamedTuple):
    # None for a fault of the whole file.
    line: int | None
    severity: Severity
    message: str


class Validation(NamedTuple):
    # None if the file has no text from which to tell its kind.
    kind: Kind | None
    faults: list[Fault]

    def number_of(self, severity: Severity) -> int:
        return sum(fault.severity == severity for fault in self.faults)

    def passes(self, strict: bool) -> bool:
        return not (self.faults if strict else self.number_of("error"))


def validate(path: Path, topics: Sequence[Topic], any_docid: bool = False) -> Validation:
    content = read_submitted(path)
    if b"\0" not in content and max(map(content.count, b"\r\n")) > limits.SUBMITTED_LINES:
        raise Unreadable(f"over {limits.SUBMITTED_LINES:,} lines; submit fewer documents", path)
    lines, faults = _decode(content)
    if not lines:
        return Validation(None, faults or [Fault(None, "error", "the file is empty")])
    # The majority of lines decides the kind, so that one broken line does not fail all the others.
    like_json = sum(text.lstrip()[:1] in '{}[]"' for _, text in lines)
    kind: Kind = "answers" if 2 * like_json >= len(lines) else "run"
    rules = _answer_faults if kind == "answers" else _run_faults
    faults += rules(lines, {topic.id: topic.narrative for topic in topics}, any_docid)
    return Validation(kind, sorted(faults, key=lambda fault: (fault.line is None, fault.line)))


def run_id_of(path: Path) -> str | None:
    """The first line's run id, if this is a run or an answers file."""
    lines, _ = _decode(_start_of(path, _FIRST_LINE_BYTES))
    for _, text in lines[:1]:
        with suppress(ValueError):
            return _filled_metadata(_parse_row(text)).get("run_id")
        if len(cells := _cells(text)) == len(_COLUMNS) and cells[1] == "Q0":
            return cells[-1]
    return None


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


def _decode(content: bytes) -> tuple[list[_Line], list[Fault]]:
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


def _run_faults(
    lines: Iterable[_Line], topic_ids: Collection[str], any_docid: bool
) -> Iterator[Fault]:
    rankings: dict[str, _Ranking] = defaultdict(_Ranking)
    topic_lines: dict[str, int] = {}
    run_id_lines: dict[str, int] = {}
    for line, text in lines:
        cells = _cells(text)
        ranking = rankings[cells[0]]
        ranking.length += 1
        if len(cells) != len(_COLUMNS):
            yield Fault(line, "error", f"expected '{' '.join(_COLUMNS)}', not {len(cells)} columns")
            continue
        topic, q0, docid, rank, score, run_id = cells
        topic_lines.setdefault(topic, line)
        run_id_lines.setdefault(run_id, line)
        if q0 != "Q0":
            yield Fault(line, "error", f"the second column is {q0!r}, not 'Q0'")
        yield from _docid_faults(line, docid, any_docid)
        if (first := ranking.docid_lines.setdefault(docid, line)) != line:
            yield Fault(line, "error", f"{docid!r} is already ranked on line {first}")
        yield from ranking.add_rank(line, rank)
        yield from ranking.add_score(line, score)
    # The track limits the length of a run id only in answer files.
    yield from _run_id_faults(run_id_lines, too_long="warning")
    yield from _coverage_faults(topic_lines, topic_ids)


def _cells(text: str) -> list[str]:
    return re.findall(r"\S+", text, re.ASCII)


@dataclass
class _Ranking:
    """One topic's lines so far."""

    length: int = 0
    last_rank: int = 0
    last_score: float | None = None
    docid_lines: dict[str, int] = field(default_factory=dict)

    def add_rank(self, line: int, text: str) -> Iterator[Fault]:
        rank = int(text) if _RANK.fullmatch(text) else None
        # Counting on from a wrong rank is no new fault, so one gap is reported once.
        if rank not in (self.length, self.last_rank + 1):
            due = self.last_rank + 1
            yield Fault(line, "error", f"the rank is {text!r}, not {due}; ranks count up from 1")
        self.last_rank = self.last_rank + 1 if rank is None else rank

    def add_score(self, line: int, text: str) -> Iterator[Fault]:
        if not _SCORE.fullmatch(text) or not math.isfinite(score := float(text)):
            yield Fault(line, "error", f"the score {text!r} is not a finite number")
            return
        last, self.last_score = self.last_score, score
        if last is None:
            return
        if score > last:
            yield Fault(line, "error", f"the score rises from {last} to {text}")
        elif c_float(score).value == c_float(last).value:
            tie = "ties with the one before"
            if score != last:
                tie += " as float32"
            yield Fault(line, "warning", f"the score {text} {tie}; trec_eval orders ties by id")


def _answer_faults(
    lines: Iterable[_Line], narratives: Mapping[str, str], any_docid: bool
) -> Iterator[Fault]:
    topic_lines: dict[str, int] = {}
    run_id_lines: dict[str, int] = {}
    for line, text in lines:
        try:
            row = _parse_row(text)
        except ValueError as error:
            yield Fault(line, "error", f"{error}; write one JSON object a line")
            continue
        yield from _root_faults(line, row)
        if isinstance(row.get("metadata"), dict):
            metadata = _filled_metadata(row)
            yield from _metadata_faults(line, metadata, narratives)
            if run_id := metadata.get("run_id"):
                run_id_lines.setdefault(run_id, line)
            topic = metadata.get("narrative_id")
            if topic and (first := topic_lines.setdefault(topic, line)) != line:
                yield Fault(line, "error", f"the topic {topic!r} is answered on line {first} too")
        references, sentences = row.get("references"), row.get("answer")
        if isinstance(references, list):
            yield from _reference_faults(line, references, any_docid)
        if isinstance(sentences, list):
            yield from _text_faults(line, sentences)
        if isinstance(references, list) and isinstance(sentences, list):
            yield from _citation_faults(line, sentences, references)
    yield from _run_id_faults(run_id_lines, too_long="error")
    yield from _coverage_faults(topic_lines, narratives)


def _parse_row(text: str) -> dict[str, Any]:
    """Parses one JSON object, or raises ValueError with the reason."""
    if has_too_many_values(text):
        raise ValueError(f"over {limits.JSON_VALUES:,} JSON values")
    try:
        row = json.loads(text, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}: column {error.colno})") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(row, dict):
        raise ValueError("not an object")
    return row


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"not valid JSON ({name})")


def _filled_metadata(row: dict[str, Any]) -> dict[str, str]:
    """The required keys that hold text. The track also takes a number as narrative_id."""
    metadata = dict(row["metadata"]) if isinstance(row.get("metadata"), dict) else {}
    if type(metadata.get("narrative_id")) is int:
        metadata["narrative_id"] = str(metadata["narrative_id"])
    return {key: metadata[key] for key in _METADATA_KEYS if _is_filled(metadata.get(key))}


def _is_filled(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _root_faults(line: int, row: dict[str, Any]) -> Iterator[Fault]:
    for key, kind in _ROOT_KEYS.items():
        if not isinstance(row.get(key), kind):
            wanted = "a list" if kind is list else "an object"
            yield Fault(line, "error", f"'{key}' must be {wanted}")
    if others := [key for key in row if key not in _ROOT_KEYS]:
        yield Fault(line, "warning", f"unknown root keys: {listing(others)}; move them to metadata")


def _metadata_faults(
    line: int, metadata: dict[str, str], narratives: Mapping[str, str]
) -> Iterator[Fault]:
    for key in _METADATA_KEYS:
        if key not in metadata:
            yield Fault(line, "error", f"metadata.{key} is missing, empty or not text")
    original = narratives.get(metadata.get("narrative_id", ""))
    if original and metadata.get("narrative", original) != original:
        yield Fault(line, "error", "metadata.narrative is not an exact copy of the topic's")


def _reference_faults(line: int, references: list[Any], any_docid: bool) -> Iterator[Fault]:
    for index, docid in enumerate(references):
        if not isinstance(docid, str):
            yield Fault(line, "error", f"references[{index}] must be a document id, as text")
    for docid, count in Counter(id for id in references if isinstance(id, str)).items():
        yield from _docid_faults(line, docid, any_docid)
        if count > 1:
            yield Fault(line, "warning", f"{docid!r} is in references {count} times")


def _text_faults(line: int, sentences: list[Any]) -> Iterator[Fault]:
    texts = [each.get("text") if isinstance(each, dict) else None for each in sentences]
    words = sum(len(text.split()) for text in texts if isinstance(text, str))
    if not words:
        yield Fault(line, "warning", "the answer is empty")
    if words > limits.ANSWER_WORDS:
        yield Fault(line, "error", f"the answer has {words:,} words, over {limits.ANSWER_WORDS:,}")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            yield Fault(line, "error", f"answer[{index}] must be an object with 'text'")
        elif words and not text.strip():
            yield Fault(line, "error", f"answer[{index}].text is blank")
        elif re.search("[\ud800-\udfff]", text):
            yield Fault(line, "warning", f"answer[{index}].text holds half of a surrogate pair")


def _citation_faults(line: int, sentences: list[Any], references: list[Any]) -> Iterator[Fault]:
    cited: list[Any] = []
    forms: set[type] = set()
    for index, sentence in enumerate(sentences):
        if not isinstance(sentence, dict):
            continue
        if not isinstance(citations := sentence.get("citations"), list):
            yield Fault(line, "error", f"answer[{index}].citations must be a list, even if empty")
            continue
        if len(citations) > (most := limits.CITATIONS_PER_SENTENCE):
            message = f"has {len(citations)} citations; only the first {most} are judged"
            yield Fault(line, "warning", f"answer[{index}] {message}")
        for citation in citations:
            if type(citation) is int and 0 <= citation < len(references):
                cited.append(references[citation])
            elif isinstance(citation, str) and citation in references:
                cited.append(citation)
            else:
                message = f"cites {json.dumps(citation)}, which is no index or id of references"
                yield Fault(line, "error", f"answer[{index}] {message}")
                continue
            forms.add(type(citation))
    if len(forms) > 1:
        yield Fault(line, "error", "the answer cites both by index and by id; use one form")
    if uncited := [id for id in references if isinstance(id, str) and id not in cited]:
        yield Fault(line, "warning", f"references that nothing cites: {listing(uncited)}")


def _docid_faults(line: int, docid: str, any_docid: bool) -> Iterator[Fault]:
    if not docid.strip():
        yield Fault(line, "error", "a document id is empty")
    elif not any_docid and not re.fullmatch(r"shard_\d+_\d+", docid, re.ASCII):
        remedy = "for another corpus, give --any-docid"
        yield Fault(line, "error", f"{docid!r} is not like shard_00459_61697; {remedy}")


def _run_id_faults(first_lines: dict[str, int], too_long: Severity) -> Iterator[Fault]:
    """`first_lines` maps each run id to the line on which it first appears."""
    first, most = next(iter(first_lines), None), limits.RUN_ID_CHARACTERS
    for run_id, line in first_lines.items():
        if run_id != first:
            yield Fault(line, "error", f"the run id {run_id!r} is not {first!r}; a file has one")
        if len(run_id) > most:
            yield Fault(line, too_long, f"the run id {run_id!r} is over {most} characters")
        if not re.fullmatch(r"[\w-][\w.-]*", run_id, re.ASCII):
            allowed = "A-Z, a-z, digits, '_', '-' and, after the first character, '.'"
            yield Fault(line, "warning", f"the run id {run_id!r} should hold only {allowed}")


def _coverage_faults(first_lines: dict[str, int], topic_ids: Collection[str]) -> Iterator[Fault]:
    """`first_lines` maps each topic id to the line on which it first appears."""
    for id, line in first_lines.items():
        if id not in topic_ids:
            yield Fault(line, "error", f"the topic {id!r} is not in the topics file")
    if missing := [id for id in topic_ids if id not in first_lines]:
        names = listing(missing, most=len(missing))
        yield Fault(None, "warning", f"missing topics, which score 0: {names}")
