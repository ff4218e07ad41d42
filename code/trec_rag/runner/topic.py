"""One topic through a list of stages, with each result kept under its fingerprint."""

import logging
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import JsonValue

from trec_rag.core import tracing, usage
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import TrecRagError
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Result, Topic
from trec_rag.core.storage.hashing import key_of, sha256
from trec_rag.runner.checkpoints import Checkpoints
from trec_rag.runner.stage import ServiceLookup, Stage

R = TypeVar("R", bound=Record)
# The stages' results so far, keyed by type.
Records = dict[type, Any]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage]
    config: Config
    services: ServiceLookup
    # The stages that may use nothing but the cache.
    cache_only: Sequence[str] = ()
    # If set, a damaged checkpoint file is reported and not rebuilt.
    offline: bool = False

    @cached_property
    def settings(self) -> dict[str, dict[str, JsonValue]]:
        return {stage.name: stage.settings(self.config, self.services) for stage in self.stages}

    def uses(self, service: type) -> bool:
        return any(service in stage.uses for stage in self.stages)

    def walk(self, start: Record, step: Callable[[Stage, Records], Result | None]) -> Records:
        """Call `step` for each stage in order. It returns the stage's result, or None to stop."""
        records: Records = {type(start): start}
        for stage in self.stages:
            if (result := step(stage, records)) is None:
                break
            records[stage.output] = result
        return records

    def apply(self, start: Record, on_stage: Callable[[str], None] = lambda _: None) -> Records:
        """Compute every stage, with no fingerprints and no checkpoints."""

        def step(stage: Stage, records: Records) -> Result:
            on_stage(stage.name)
            with tracing.span(stage.name, "CHAIN"):
                result = stage.call(records, self.config, self.services)
            if result.unfinished:
                raise TrecRagError(result.unfinished)
            usage.note(*result.notes)
            return result

        return self.walk(start, step)


@dataclass
class TopicRun:
    """One topic's progress through a pipeline. This is not a run in the TREC sense."""

    topic: Topic
    # The record that the first stage reads.
    start: Record
    folder: Path
    # By stage: how often --retry has asked its chat model afresh.
    attempts: dict[str, int] = field(default_factory=dict)
    digests: dict[type[Record], str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    # By stage: what it cost in this invocation, and whether its checkpoint was reused.
    receipts: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: TrecRagError | None = None
    # The stages in which an outage forced a fallback.
    provisional: list[str] = field(default_factory=list)
    # The stages that `restore` found no result for.
    to_do: list[str] = field(default_factory=list)
    _keys: dict[type[Record], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # For a start record that was read from a file, the caller gives the stored digest.
        if type(self.start) not in self.digests:
            self.digests[type(self.start)] = sha256(self.start.model_dump_json())

    def restarted(self) -> "TopicRun":
        """A fresh TopicRun with the same topic and attempts, which has read no checkpoint yet."""
        return TopicRun(self.topic, self.topic, self.folder, self.attempts)

    def compute(self, pipeline: Pipeline, on_stage: Callable[[str], None] = lambda _: None) -> None:
        """Compute each result that has no usable checkpoint. An error is stored in `failure`."""
        try:
            with tracing.span(f"topic {self.topic.id}", "CHAIN") as span:
                span.text(lambda: {"input.value": self.topic.narrative})
                self._advance(pipeline, on_stage, compute=True, keep_fallbacks=False)
        except Exception as error:
            self.fail(error)

    def restore(self, pipeline: Pipeline, keep_fallbacks: bool = True) -> bool:
        """Read checkpoints up to the first missing one, and return whether every stage is done.

        With `keep_fallbacks`, a fallback that an outage caused counts as a result.
        """
        try:
            self._advance(pipeline, lambda _: None, compute=False, keep_fallbacks=keep_fallbacks)
        finally:
            self.to_do = [stage.name for stage in pipeline.stages if not self.has(stage.output)]
        return not self.to_do

    def fail(self, error: BaseException) -> None:
        if isinstance(error, TrecRagError):
            # The traceback's frames would keep the topic's records in memory.
            traceback.clear_frames(error.__traceback__)
            self.failure = error
        else:
            _log.debug("Topic %s failed", self.topic.id, exc_info=error)
            self.failure = TrecRagError(f"{type(error).__name__}: {error}")

    def has(self, kind: type[Record]) -> bool:
        return kind in self._keys

    def load(self, kind: type[R]) -> R:
        """Read a finished result. Results stay on disk, so memory does not grow with the topics."""
        with Checkpoints(self.folder, self.topic.id) as checkpoints:
            if result := checkpoints.read(self._keys[kind], kind):
                return result
        raise TrecRagError(f"{checkpoints.store.path} changed during the run. Run this again.")

    def _advance(
        self,
        pipeline: Pipeline,
        on_stage: Callable[[str], None],
        compute: bool,
        keep_fallbacks: bool,
    ) -> None:
        def step(stage: Stage, records: Records) -> Result | None:
            on_stage(stage.name)
            if self.has(stage.output):
                return self.load(stage.output)
            attempt = self.attempts.get(stage.name, 0)
            inputs = [self.digests[kind] for kind in stage.reads]
            key = key_of(stage.name, stage.version, pipeline.settings[stage.name], inputs, attempt)
            began = time.perf_counter()
            result = checkpoints.read(key, stage.output)
            if result and (result.unfinished if keep_fallbacks else result.try_again):
                result = None
            if not (result or compute):
                return None
            reused = result is not None
            label, cache_only = f"{self.topic.id}: {stage.name}", stage.name in pipeline.cache_only
            with (
                usage.counting(label, attempt, cache_only) as used,
                tracing.span(stage.name, "CHAIN", {"stage.reused": reused}),
            ):
                try:
                    result = result or stage.call(records, pipeline.config, pipeline.services)
                finally:
                    cost = {"seconds": round(time.perf_counter() - began, 3), **used.counts}
                    self.receipts[stage.name] = {"reused": reused, **cost}
            usage.note(*used.notes)
            if used.provisional:
                result = result.model_copy(update={"provisional": True})
            result_json = result.model_dump_json().encode()
            if not reused:
                checkpoints.write(key, result_json, cost)
            return self._accept(stage, result, key, sha256(result_json))

        with (
            Checkpoints(self.folder, self.topic.id, rebuild=not pipeline.offline) as checkpoints,
            usage.counting() as whole_topic,
        ):
            whole_topic.notes = self.notes
            pipeline.walk(self.start, step)

    def _accept(self, stage: Stage, result: Result, fingerprint: str, digest: str) -> Result:
        self.fingerprints[stage.name] = self._keys[stage.output] = fingerprint
        self.digests[stage.output] = digest
        # A result stores its own notes, so that they are shown again when it is reused.
        usage.note(*result.notes)
        if result.provisional:
            self.provisional.append(stage.name)
        if result.unfinished:
            raise TrecRagError(f"{stage.name} is incomplete: {result.unfinished}")
        return result
