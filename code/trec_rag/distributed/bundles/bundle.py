"""A topic's bundle: its checkpoints, what it cost, and just the cache entries that it needs."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import JsonValue, ValidationError

from trec_rag.core import usage
from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import CacheMiss, TrecRagError
from trec_rag.core.protocols import Scorer
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Result, Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.storage.store import Store
from trec_rag.corpus.cached import Backend, Restating
from trec_rag.distributed.bundles import archive
from trec_rag.distributed.bundles.archive import CHECKPOINTS, CONTENTS, REJECTED, BundleRefused
from trec_rag.distributed.bundles.store import BundleStore, UnpackedBundle
from trec_rag.distributed.cloud.payload import code_version
from trec_rag.distributed.plan import portable_config
from trec_rag.llm.budget import REJECTIONS_FILE, SPENDING_FILE, Budget, Call
from trec_rag.models.scorer import Pin, pin_scorer
from trec_rag.runner.checkpoints import Checkpoints
from trec_rag.runner.stage import Stage
from trec_rag.runner.topic import Pipeline, Records, TopicRun
from trec_rag.workflows.publications import publications
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import pipeline_for

T = TypeVar("T")
# By query: the query that the backend runs instead, and whether the results depend on the topic.
Restated = dict[str, tuple[str, bool]]

_MAX_CONTENTS_BYTES, _MAX_RESULT_BYTES = 50_000_000, 500_000_000


class Contents(Record):
    version: Literal[1] = 1
    command: str
    code: str
    config: dict[str, JsonValue]
    topic: Topic
    corpus: dict[str, str]
    restated: Restated
    pin: Pin | None
    attempts: dict[str, int]
    settings: dict[str, dict[str, JsonValue]]
    # The fingerprint of each finished stage.
    fingerprints: dict[str, str]
    complete: bool
    # The stages whose checkpoints a replay from the packer's cache did not reproduce, and why.
    sealed_only: dict[str, str]
    spending: tuple[Call, ...]

    @property
    def from_other_version(self) -> bool:
        return self.code != code_version()

    def matches(self, run: TopicRun) -> bool:
        return run.fingerprints == self.fingerprints and self.complete != bool(run.to_do)


class Verified(Record):
    bundle: str
    topic: str | None
    entries: int
    complete: bool = True
    replayed: tuple[str, ...] = ()
    sealed_only: dict[str, str] = {}
    outdated: tuple[str, ...] = ()

    def __str__(self) -> str:
        line = f"{self.bundle}: {self.entries:,} entries are whole"
        if self.topic is not None:
            line += f"; {len(self.replayed)} stages replayed"
        return line + remaining_work(self.complete, self.outdated)


def remaining_work(complete: bool, outdated: Sequence[str]) -> str:
    """The end of the line that describes a bundle."""
    ending = "" if complete else "; the topic is unfinished"
    if outdated:
        ending += (
            "; another version of trec-rag made it, so the next run redoes the stages from "
            f"{outdated[0]} on, and reuses the cache entries that still apply"
        )
    return ending


def pack(
    command: str, source: TopicRun, services: Services, store: BundleStore
) -> tuple[str, Contents]:
    """Put the topic's results so far in the store. Return the bundle's address and contents.

    The topic is replayed offline, and the bundle gets the cache entries that the replay reads.
    """
    config, topic, folder, run = services.config, source.topic, source.folder, source.restarted()
    spending = services.spending()
    corpus = AbsentCorpus(services.backend.identity, {}, services.backend)
    pin = services.pin if pipeline_for(command, services).uses(Scorer) else None
    with closing(_RecordingCache(services.cache, spending)) as cache, temporary_folder() as scratch:
        pipeline = offline_pipeline(command, config, cache, corpus, pin)
        sealed_only = _replay(run, pipeline)
        if pin and not pin.model.is_folder:
            # Read the entries that resolve the scorer, so a new experiment can pin it offline.
            with suppress(TrecRagError):
                pin_scorer(config.passage, cache)
        contents = Contents(
            command=command,
            code=code_version(),
            config=portable_config(config),
            topic=topic,
            corpus=corpus.identity,
            restated=dict(sorted(corpus.restated.items())),
            pin=pin,
            attempts=run.attempts,
            settings=pipeline.settings,
            fingerprints=run.fingerprints,
            complete=not run.to_do,
            sealed_only=sealed_only,
            spending=tuple(call for call in spending.calls() if call.topic == topic.id),
        )
        entries = {
            f"cache/{kind}.entries": services.cache.store(kind).get(list(keys))
            for kind, keys in cache.read.items()
        }
        with Checkpoints(folder, topic.id) as checkpoints:
            entries[CHECKPOINTS] = checkpoints.entries(run.fingerprints.values())
        with closing(Store(folder / REJECTIONS_FILE)) as rejections:
            entries[REJECTED] = rejections.get(list(cache.rejected))
        (members := scratch / "members").mkdir()
        for name, held in entries.items():
            if held:
                archive.write_entries(members / name, sorted(held.items()))
        (members / CONTENTS).write_bytes(contents.model_dump_json(indent=1).encode())
        return store.put(scratch, archive.seal(members, scratch, topic.id)), contents


def verify(bundle: UnpackedBundle) -> Verified:
    """Replay a bundle in an empty cache. Its hashes were already checked when it was unpacked.

    If another version of trec-rag made it, only the stages that are unchanged can be replayed.
    """
    entries = sum(len(batch) for kind in bundle.kinds for batch in bundle.cached(kind))
    if bundle.marker.topic is None:
        return Verified(bundle=bundle.source, topic=None, entries=entries)
    contents = contents_of(bundle)
    with temporary_folder() as scratch, closing(Cache(scratch / "cache")) as filled:
        for kind in bundle.kinds:
            for batch in bundle.cached(kind):
                filled.store(kind).put(batch)
        with closing(Store(scratch / REJECTIONS_FILE)) as rejections:
            for batch in bundle.entries(REJECTED):
                rejections.put(batch)
        corpus = AbsentCorpus(contents.corpus, contents.restated)
        with closing(_RecordingCache(filled, Budget(None, scratch / SPENDING_FILE))) as cache:
            config = load_config(contents.config)
            pipeline = offline_pipeline(contents.command, config, cache, corpus, contents.pin)
            with restored_from_bundle(bundle, contents, pipeline) as run:
                try:
                    faults = _replay(run, pipeline) if run.fingerprints else {}
                except CacheMiss:
                    raise BundleRefused(bundle.source, "it lacks documents of its run") from None
    for stage, fault in faults.items():
        # Another version may have read different cache entries to reach the same result.
        if stage not in contents.sealed_only and not contents.from_other_version:
            raise BundleRefused(bundle.source, f"the stage {stage} does not replay, as {fault}")
    return Verified(
        bundle=bundle.source,
        topic=contents.topic.id,
        entries=entries,
        complete=contents.complete,
        replayed=tuple(stage for stage in run.fingerprints if stage not in faults),
        sealed_only={stage: contents.sealed_only.get(stage, why) for stage, why in faults.items()},
        outdated=() if contents.matches(run) else tuple(run.to_do),
    )


def contents_of(bundle: UnpackedBundle) -> Contents:
    if not (member := bundle.marker.members.get(CONTENTS)) or bundle.marker.topic is None:
        raise BundleRefused(
            bundle.source, "it holds no topic; for a cache, use `trec-rag cache import`"
        )
    if member.bytes <= _MAX_CONTENTS_BYTES:
        with suppress(ValidationError):
            return Contents.model_validate_json((bundle.folder / CONTENTS).read_bytes())
    raise BundleRefused(bundle.source, f"{CONTENTS} is damaged, or from a newer trec-rag")


def offline_pipeline(
    command: str, config: Config, cache: Cache, backend: Backend, pin: Pin | None
) -> Pipeline:
    """A pipeline that, given an offline cache, makes no network request and loads no model."""
    services = Services(config, offline=True, cache=cache, backend=backend, pin=pin)
    return pipeline_for(command, services)


@contextmanager
def restored_from_bundle(
    bundle: UnpackedBundle, contents: Contents, pipeline: Pipeline
) -> Iterator[TopicRun]:
    """Restore a TopicRun from the bundle's checkpoints alone, in a temporary folder.

    A bundle from this version must hold exactly the results that the pipeline expects. One from
    another version may have other stages and defaults, and need only be readable.
    """
    with temporary_folder() as folder:
        run = TopicRun(contents.topic, contents.topic, folder, contents.attempts)
        try:
            with Checkpoints(folder, run.topic.id) as checkpoints:
                for batch in bundle.entries(CHECKPOINTS):
                    for key in batch.keys() & contents.fingerprints.values():
                        inflating = zlib.decompressobj()
                        if (
                            inflating.decompress(batch[key], _MAX_RESULT_BYTES)
                            and not inflating.eof
                        ):
                            raise BundleRefused(bundle.source, "a result is cut short or too large")
                    checkpoints.store.put(batch)
                if contents.from_other_version:
                    _check_readable(bundle, contents, pipeline, checkpoints)
            # A scorer that was never resolved has no results yet.
            with suppress(CacheMiss):
                run.restore(pipeline)
        except (zlib.error, ValidationError):
            raise BundleRefused(bundle.source, "its checkpoints are malformed") from None
        if not (contents.from_other_version or contents.matches(run)):
            raise BundleRefused(bundle.source, _difference(contents, pipeline))
        yield run


class _AnyResult(Result, extra="ignore"):
    """The result of a stage that this version does not have."""


def _check_readable(
    bundle: UnpackedBundle, contents: Contents, pipeline: Pipeline, checkpoints: Checkpoints
) -> None:
    kinds = {stage.name: stage.output for stage in pipeline.stages}
    for stage, fingerprint in contents.fingerprints.items():
        with suppress(ValidationError):
            if checkpoints.read(fingerprint, kinds.get(stage, _AnyResult)):
                continue
        raise BundleRefused(
            bundle.source, f"its result of {stage} is missing, damaged, or from a newer trec-rag"
        )


def _difference(contents: Contents, pipeline: Pipeline) -> str:
    theirs = {key: value for each in contents.settings.values() for key, value in each.items()}
    ours = {key: value for each in pipeline.settings.values() for key, value in each.items()}
    if changed := sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key)):
        return f"it was made with other settings ({', '.join(changed[:12])}); use its config"
    return "it does not hold the results that it lists"


def _replay(run: TopicRun, pipeline: Pipeline) -> dict[str, str]:
    """Rerun each stage on its checkpointed inputs. Return, by stage, why any result differs.

    It continues past the last checkpoint until a cache miss, to read unfinished stages' entries.
    """
    faults = {}

    def step(stage: Stage, records: Records) -> Result | None:
        replayed, fault = None, "it comes out otherwise"
        with usage.counting(attempt=run.attempts.get(stage.name, 0)) as used:
            try:
                replayed = stage.call(records, pipeline.config, pipeline.services)
            except Exception as error:
                # A crash recurs on replay, but the replies paid for before it must still be packed.
                fault = str(error)
        if missed := used.counts["cache_misses"]:
            replayed, fault = None, f"{missed:,.0f} of its cache entries are absent"
        if not run.has(stage.output):
            return None if replayed and replayed.unfinished else replayed
        saved = run.load(stage.output)
        if not (
            replayed and _is_close(replayed.model_dump(mode="json"), saved.model_dump(mode="json"))
        ):
            faults[stage.name] = "an outage forced a fallback" if saved.provisional else fault
        return saved

    finished = run.restore(pipeline)
    pipeline.walk(run.topic, step)
    if finished:
        # Publishing reads the selected documents.
        for publication in publications(pipeline, [run]):
            with temporary_folder() as scratch:
                publication.write(scratch)
    return faults


def _is_close(one: object, other: object) -> bool:
    """Whether two JSON values are equal, allowing for rounding that differs between processors."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-3)
    return one == other


class AbsentCorpus:
    """Stands in for a corpus, so that a replay needs neither its files nor its address."""

    seconds_per_search = 0.0

    def __init__(
        self, identity: dict[str, str], restated: Restated, real: Backend | None = None
    ) -> None:
        self.identity, self.restated, self._real = identity, restated, real

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        if isinstance(self._real, Restating):
            asked, scope = self._real.restate(query, topic)
            self.restated[query] = asked, bool(scope)
        asked, scoped = self.restated.get(query, (query, False))
        return asked, topic if scoped else None

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        return []

    def search(self, query: str, depth: int, topic: Topic | None) -> list[tuple[str, float, bytes]]:
        raise CacheMiss("A replay searches nothing.")

    def suggestions(self, text: str) -> dict[str, str]:
        raise CacheMiss("A replay looks up no words.")

    def body(self, id: str) -> bytes:
        raise CacheMiss(f"A replay cannot fetch '{id}'.")


class _RecordingCache(Cache):
    """An offline view of a cache, which records each key that is read."""

    def __init__(self, cache: Cache, spending: Budget) -> None:
        def open_recording(kind: str) -> Store:
            return _RecordingStore(cache.store(kind).path, self.read[kind])

        super().__init__(cache.root, offline=True, open_store=open_recording)
        self._spending = spending
        self.read: dict[str, set[str]] = defaultdict(set)
        self.rejected: set[str] = set()

    def fetch_many(
        self, kind: str, wanted: Mapping[str, T], compute: Callable[[list[T]], Sequence[bytes]]
    ) -> dict[str, bytes]:
        if kind == "replies":
            # A rejected reply is not cached, but the replay needs it to take the same path.
            for key in self.store(kind).missing(list(wanted)):
                if rejection := self._spending.rejection(key):
                    self.rejected.add(key)
                    raise rejection
        return super().fetch_many(kind, wanted, compute)


class _RecordingStore(Store):
    def __init__(self, path: Path, read: set[str]) -> None:
        super().__init__(path, rebuild=False)
        self._read = read

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = super().get(keys)
        self._read.update(found)
        return found
