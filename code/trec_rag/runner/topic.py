"""One topic through a list of stages, with each result kept under its fingerprint."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from trec_rag.core import tracing, usage
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import TrecRagError
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Result, Topic
from trec_rag.core.storage.hashing import key_of, sha256
from trec_rag.runner.checkpoints import Checkpoints
from trec_rag.runner.stage import Services, Stage

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage]
    config: Config
    services: Services
    # The stages that may use nothing but the cache.
    cache_only: Sequence[str] = ()
    # A damaged ledger is named, and left as it is.
    offline: bool = False
    # A fallback that an outage caused on another machine stands, for this run.
    keeps_fallbacks: bool = False

    @cached_property
    def settings(self) -> dict[str, dict[str, JsonValue]]:
        return {stage.name: stage.settings(self.config, self.services) for stage in self.stages}

    def apply(
        self, start: Record, on_stage: Callable[[str], None], records: dict[type, Record]
    ) -> Result:
        """The last result, with every stage's notes. `records` gets each; no ledger does."""
        records[type(start)], notes, spent = start, [], 0.0
        for stage in self.stages:
            on_stage(stage.name)
            with usage.counting(stage.name) as used, tracing.span(stage.name, "CHAIN"):
                result = stage.call(records, self.config, self.services)
            records[stage.output] = result
            notes += [*used.notes, *result.notes]
            spent += used.counts.get("cost_usd", 0)
            if result.unfinished:
                raise TrecRagError(result.unfinished)
        notes += [f"The chat calls cost ${spent:.4f}."] * (spent > 0)
        return result.model_copy(update={"notes": tuple(notes)})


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
    # The stages in which an outage forced a fallback.
    provisional: list[str] = field(default_factory=list)
    attempts: dict[str, int] = field(default_factory=dict)
    to_do: list[str] = field(default_factory=list)
    digests: dict[type[Record], str] = field(default_factory=dict)
    _keys: dict[type[Record], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A record that was read from a file comes with the digest of what is stored there.
        if type(self.start) not in self.digests:
            self.digests[type(self.start)] = sha256(self.start.model_dump_json())

    def advance(
        self,
        pipeline: Pipeline,
        compute: bool,
        on_stage: Callable[[str], None] = lambda _: None,
        stages: int | None = None,
    ) -> None:
        """Take each result from the ledger, or else compute it, or else leave it `to_do`.

        `stages` stops it early, and a later call goes on from there.
        """
        self.to_do, records = [], {type(self.start): self.start}
        with Checkpoints(self.folder, self.topic.id, rebuild=not pipeline.offline) as ledger:
            for number, stage in enumerate(pipeline.stages[:stages]):
                on_stage(stage.name)
                if self.has(stage.output):
                    records[stage.output] = self.load(stage.output)
                elif result := self._step(stage, pipeline, records, ledger, compute):
                    records[stage.output] = result
                else:
                    self.to_do = [later.name for later in pipeline.stages[number:]]
                    return

    def _step(
        self,
        stage: Stage,
        pipeline: Pipeline,
        records: dict[type[Record], Record],
        ledger: Checkpoints,
        compute: bool,
    ) -> Result | None:
        attempt = self.attempts.get(stage.name, 0)
        inputs = [self.digests[kind] for kind in stage.reads]
        key = key_of(stage.name, stage.version, pipeline.settings[stage.name], inputs, attempt)
        began = time.perf_counter()
        with usage.counting() as reading:
            result = ledger.read(key, stage.output)
        self.notes += reading.notes
        reused = result is not None and not (
            result.unfinished if pipeline.keeps_fallbacks else result.try_again
        )
        if not (reused or compute):
            return None
        label, cache_only = f"{self.topic.id}: {stage.name}", stage.name in pipeline.cache_only
        with (
            usage.counting(label, attempt, cache_only) as used,
            tracing.span(stage.name, "CHAIN", {"stage.reused": reused}),
        ):
            try:
                if not (result and reused):
                    result = stage.call(records, pipeline.config, pipeline.services)
            finally:
                seconds = round(time.perf_counter() - began, 3)
                self.receipts[stage.name] = {"reused": reused, "seconds": seconds, **used.counts}
        if used.provisional:
            result = result.model_copy(update={"provisional": True})
        body = result.model_dump_json().encode()
        if not reused:
            ledger.write(key, body, {"seconds": seconds, **used.counts})
        self.fingerprints[stage.name] = self._keys[stage.output] = key
        self.digests[stage.output] = sha256(body)
        self.notes += [*used.notes, *result.notes]
        self.provisional += [stage.name] * result.provisional
        if result.unfinished:
            raise TrecRagError(f"{stage.name} is incomplete: {result.unfinished}")
        return result

    def has(self, kind: type[Record]) -> bool:
        return kind in self._keys

    def load(self, kind: type[R]) -> R:
        """A finished result. They stay on disk, so memory does not grow with the topics."""
        with Checkpoints(self.folder, self.topic.id) as ledger:
            if not (result := ledger.read(self._keys[kind], kind)):
                raise TrecRagError(f"{ledger.store.path} changed during the run. Run this again.")
        return result
