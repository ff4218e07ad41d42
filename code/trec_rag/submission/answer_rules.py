"""The track's rules for an answers file. Checked by hand, so that no fault hides another."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from trec_rag.core import limits
from trec_rag.core.errors import listing
from trec_rag.core.tables import has_too_many_values
from trec_rag.submission.faults import Fault, Line, coverage_faults, docid_faults, run_id_faults

_ROOT_KEYS = {"metadata": dict, "references": list, "answer": list}
_METADATA_KEYS = ("team_id", "narrative_id", "narrative", "run_id", "run_desc")


def answer_faults(
    lines: Iterable[Line], narratives: Mapping[str, str], any_docid: bool
) -> Iterator[Fault]:
    topic_lines: dict[str, int] = {}
    run_id_lines: dict[str, int] = {}
    for line, text in lines:
        try:
            row = parse_row(text)
        except ValueError as error:
            yield Fault(line, "error", f"{error}; write one JSON object a line")
            continue
        yield from _root_faults(line, row)
        if isinstance(row.get("metadata"), dict):
            metadata = filled_metadata(row)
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
    yield from run_id_faults(run_id_lines, too_long="error")
    yield from coverage_faults(topic_lines, narratives)


def parse_row(text: str) -> dict[str, Any]:
    """Raises ValueError, with the reason."""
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


def filled_metadata(row: dict[str, Any]) -> dict[str, str]:
    """The required keys that hold text. The track also takes a number as narrative_id."""
    metadata = dict(row["metadata"]) if isinstance(row.get("metadata"), dict) else {}
    if type(metadata.get("narrative_id")) is int:
        metadata["narrative_id"] = str(metadata["narrative_id"])
    return {key: metadata[key] for key in _METADATA_KEYS if _is_filled(metadata.get(key))}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"not valid JSON ({name})")


def _is_filled(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _root_faults(line: int, row: dict[str, Any]) -> Iterator[Fault]:
    for key, kind in _ROOT_KEYS.items():
        if not isinstance(row.get(key), kind):
            yield Fault(
                line, "error", f"'{key}' must be {'a list' if kind is list else 'an object'}"
            )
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
        yield from docid_faults(line, docid, any_docid)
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
