"""One topic through a list of stages, with each result kept under its fingerprint."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from trec_rag.core import usage
from trec_rag.core.config import Config
from trec_rag.core.documents import Record
from trec_rag.core.errors import TrecRagError
from trec_rag.core.files import safe_name
from trec_rag.core.hashing import key_of, sha256
from trec_rag.core.records import Result, Topic
from trec_rag.core.store import Store
from trec_rag.runner.stage import Services, Stage

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage]
    config: Config
    services: Services

    @cached_property
    def settings(self) -> dict[str, dict[str, JsonValue]]:
        return {stage.name: stage.settings(self.config, self.services) for stage in self.stages}

    def apply(self, start: Record, on_stage: Callable[[str], None]) -> list[Result]:
        """Every stage's result, with nothing kept but what the services cache."""
        records, results = {type(start): start}, []
        for stage in self.stages:
            on_stage(stage.name)
            records[stage.output] = result = stage.call(records, self.config, self.services)
            if result.unfinished:
                raise TrecRagError(result.unfinished)
            results.append(result)
        return results


@dataclass
class TopicRun:
    topic: Topic
    # The record that the first stage reads.
    start: Record
    folder: Path
    fingerprints: dict[str, str] = field(default_factory=dict)
    # What each stage cost this time.
    receipts: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    to_do: list[str] = field(default_factory=list)
    digests: dict[type[Record], str] = field(default_factory=dict)
    _keys: dict[type[Record], str] = field(default_factory=dict)

    def advance(
        self, pipeline: Pipeline, compute: bool, on_stage: Callable[[str], None] = lambda _: None
    ) -> None:
        """Take each result from the ledger, or else compute it, or else leave it `to_do`."""
        self.to_do = []
        records = {type(self.start): self.start}
        digests = self.digests = {type(self.start): sha256(self.start.model_dump_json())}
        with self._ledger() as ledger:
            for number, stage in enumerate(pipeline.stages):
                on_stage(stage.name)
                inputs = [digests[kind] for kind in stage.reads]
                key = key_of(stage.name, stage.version, pipeline.settings[stage.name], inputs)
                began = time.perf_counter()
                with usage.counting() as used:
                    result = _read(ledger, key, stage.output)
                    reused = result is not None and not result.try_again
                    if not result or not reused:
                        if not compute:
                            self.to_do = [later.name for later in pipeline.stages[number:]]
                            return
                        self.receipts[stage.name] = used  # type: ignore[assignment]
                        result = stage.call(records, pipeline.config, pipeline.services)
                body = result.model_dump_json().encode()
                if not reused:
                    ledger.put({key: zlib.compress(body, 1)})
                seconds = round(time.perf_counter() - began, 3)
                self.receipts[stage.name] = {"reused": reused, "seconds": seconds, **used}
                self.fingerprints[stage.name] = self._keys[stage.output] = key
                self.notes += result.notes
                if result.unfinished:
                    raise TrecRagError(f"{stage.name} is incomplete: {result.unfinished}")
                records[stage.output], digests[stage.output] = result, sha256(body)

    def has(self, kind: type[Record]) -> bool:
        return kind in self._keys

    def load(self, kind: type[R]) -> R:
        """A finished result. They stay on disk, so memory does not grow with the topics."""
        with self._ledger() as ledger:
            if not (result := _read(ledger, self._keys[kind], kind)):
                raise TrecRagError(f"{ledger.path} changed during the run. Run this again.")
        return result

    @contextmanager
    def _ledger(self) -> Iterator[Store]:
        path = self.folder / "topics" / safe_name(self.topic.id) / "records.sqlite3"
        with closing(Store(path)) as ledger:
            yield ledger


def _read(ledger: Store, key: str, kind: type[R]) -> R | None:
    stored = ledger.get([key]).get(key)
    return kind.model_validate_json(zlib.decompress(stored)) if stored else None
