"""How often --retry has asked for a fresh attempt, by topic and stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trec_rag.core.documents import Record
from trec_rag.core.files import write_atomically


class Attempts(Record):
    version: Literal[1] = 1
    topics: dict[str, dict[str, int]]


def attempts_after(
    folder: Path, retried: Sequence[str], stages: Sequence[str], save: bool
) -> dict[str, dict[str, int]]:
    path = folder / "attempts.json"
    topics = Attempts.model_validate_json(path.read_bytes()).topics if path.exists() else {}
    for id in set(retried):
        before = topics.get(id, {})
        topics[id] = before | {stage: before.get(stage, 0) + 1 for stage in stages}
    if retried and save:
        write_atomically(path, Attempts(topics=topics).model_dump_json(indent=1))
    return topics
