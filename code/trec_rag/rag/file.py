"""The answers file, in the track's format."""

import json
from collections.abc import Iterable
from pathlib import Path

from trec_rag.core.answers import Answer

ANSWERS_FILE = "rag_output_trec_rag_2026.jsonl"


def write_answers(
    path: Path, answers: Iterable[Answer], team_id: str, run_id: str, run_desc: str
) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(
            json.dumps(answer.track_record(team_id, run_id, run_desc)) + "\n" for answer in answers
        )
