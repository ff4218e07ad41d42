"""The answers file, in the track's format, and beside it all that the format has no place for."""

import json
from collections.abc import Iterable
from pathlib import Path

from trec_rag.core.answers import Answer

ANSWERS_FILE = "rag_output_trec_rag_2026.jsonl"
DETAILS_FILE = "answers_with_spans.jsonl"


def write_answers(
    folder: Path, answers: Iterable[Answer], team_id: str, run_id: str, run_desc: str
) -> None:
    with (
        (folder / ANSWERS_FILE).open("wb") as submitted,
        (folder / DETAILS_FILE).open("wb") as details,
    ):
        for answer in answers:
            submitted.write(
                json.dumps(answer.track_record(team_id, run_id, run_desc)).encode() + b"\n"
            )
            details.write(answer.model_dump_json().encode() + b"\n")
