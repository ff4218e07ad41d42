"""A topic's checkpoints (each stage's result and cost, by fingerprint), and --retry's counts."""

import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, Self, TypeVar

from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import safe_name, write_atomically
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.store import Store

R = TypeVar("R", bound=Record)

_ATTEMPTS_FILE = "attempts.json"


class Checkpoints:
    def __init__(self, experiment: Path, topic_id: str, rebuild: bool = False) -> None:
        self.store = Store(experiment / "topics" / safe_name(topic_id) / "records.sqlite3", rebuild)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def read(self, fingerprint: str, kind: type[R]) -> R | None:
        stored = self.store.get([fingerprint]).get(fingerprint)
        return kind.model_validate_json(zlib.decompress(stored)) if stored else None

    def cost(self, fingerprint: str) -> dict[str, float]:
        """The seconds, calls, tokens and dollars that the result cost when it was computed."""
        key = _cost_key(fingerprint)
        return dict(json.loads(self.store.get([key]).get(key, b"{}")))

    def write(self, fingerprint: str, result_json: bytes, cost: dict[str, float]) -> None:
        spent = json.dumps(cost).encode()
        self.store.put({fingerprint: zlib.compress(result_json, 1), _cost_key(fingerprint): spent})

    def entries(self, fingerprints: Collection[str]) -> dict[str, bytes]:
        """The stored bytes of these results and their costs, to send to another machine."""
        return self.store.get([*fingerprints, *map(_cost_key, fingerprints)])


def _cost_key(fingerprint: str) -> str:
    return key_of(fingerprint, "cost")


class Attempts(Record):
    """For each topic and stage, how often --retry has asked the chat model afresh."""

    version: Literal[1] = 1
    topics: dict[str, dict[str, int]] = {}
    # Topics whose latest attempt is unfinished. Another --retry resumes it, and counts no new one.
    under_way: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / _ATTEMPTS_FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def with_started(self, ids: Collection[str], stages: Collection[str]) -> "Attempts":
        topics = dict(self.topics)
        for id in sorted(set(ids) - set(self.under_way)):
            before = topics.get(id, {})
            topics[id] = before | {stage: before.get(stage, 0) + 1 for stage in stages}
        return Attempts(topics=topics, under_way=tuple(sorted({*self.under_way, *ids})))

    def with_finished(self, ids: Collection[str]) -> "Attempts":
        return Attempts(
            topics=self.topics, under_way=tuple(i for i in self.under_way if i not in ids)
        )

    def merged_with(self, id: str, stages: Mapping[str, int]) -> "Attempts":
        """A copy with each of the topic's counts raised to another machine's, if that is higher."""
        before = self.topics.get(id, {})
        higher = {stage: n for stage, n in stages.items() if n > before.get(stage, 0)}
        topics = self.topics | ({id: before | higher} if higher else {})
        return Attempts(topics=topics, under_way=self.under_way)

    def save(self, folder: Path) -> None:
        if self.topics:
            write_atomically(folder / _ATTEMPTS_FILE, self.model_dump_json(indent=1))
