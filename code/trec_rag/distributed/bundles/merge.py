"""Merging a bundle. Everything is checked before it is written, and the checkpoints go last.

They go in one transaction. Until then the topic counts as missing, and every step is idempotent.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.storage.store import Store
from trec_rag.distributed.bundles import archive
from trec_rag.distributed.bundles.archive import REJECTED, BundleRefused
from trec_rag.distributed.bundles.bundle import (
    Contents,
    contents_of,
    offline_pipeline,
    remaining_work,
    restored_from_bundle,
)
from trec_rag.distributed.bundles.store import BundleStore, UnpackedBundle, each_bundle
from trec_rag.llm.budget import REJECTIONS_FILE
from trec_rag.runner.checkpoints import Attempts, Checkpoints
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.cache import kinds
from trec_rag.workflows.services import Services

# By cache kind: the dtype, and how far two devices may differ in a scorer's logit, in a component
# of a unit vector, and in the difference of two of the reader's logits.
_TOLERANCES = {"scores": ("<f4", 0.6), "embeddings": ("<f2", 0.06), "extracts": ("<f4", 4.0)}
# This cache kind holds prices, branch heads and precisions. They vary, so each machine's own stay.
_PER_MACHINE = "models"


class Merged(Record):
    bundle: str
    topic: str | None = None
    complete: bool = True
    added: int = 0
    identical: int = 0
    # Model outputs that differ within the tolerance. The existing values stay.
    near: int = 0
    # The stages to run again because another version of trec-rag made the bundle.
    outdated: tuple[str, ...] = ()

    def __str__(self) -> str:
        line = f"{self.bundle}: {self.added:,} entries added, {self.identical:,} already there"
        if self.near:
            line += f", {self.near:,} slightly different and kept as they were"
        return line + remaining_work(self.complete, self.outdated)


def merge_topic(bundle: UnpackedBundle, services: Services, topics: Collection[Topic]) -> Merged:
    """Merge a bundle into the experiment of `services`, whose folder the caller has locked."""
    contents, folder = contents_of(bundle), services.config.output_dir
    topic, pin = contents.topic, contents.pin
    if topic not in topics:
        raise BundleRefused(
            bundle.source, f"'{topic.id}' with that narrative is no topic of this config"
        )
    if conflict := _scorer_conflict(contents, services):
        # The default scorer may differ between versions. Their scores have different cache keys.
        if not contents.from_other_version:
            raise BundleRefused(bundle.source, conflict)
        pin = None
    if contents.pin:
        # A model's folder may have a different path on each machine, so the local pin wins.
        pin = services.recorded_pin or pin
    # Offline, so that a scorer which is not pinned yet is not looked up.
    with closing(Cache(services.cache.root, offline=True)) as cache:
        pipeline = offline_pipeline(contents.command, services.config, cache, services.backend, pin)
        with restored_from_bundle(bundle, contents, pipeline) as bundled:
            counts = _check_entries(bundle, services.cache)
            local = TopicRun(topic, topic, folder, contents.attempts)
            with suppress(CacheMiss):
                # The experiment's own checkpoints are rebuilt if they are damaged.
                local.restore(replace(pipeline, offline=services.cache.offline))
            may_differ = counts["near"] > 0 or contents.from_other_version
            results = _new_results(bundle, contents, bundled, local, pipeline, may_differ)
    rejected = list(bundle.entries(REJECTED))

    _add_entries(bundle, services.cache)
    with closing(Store(folder / REJECTIONS_FILE)) as rejections:
        for batch in rejected:
            rejections.put(batch)
    if pin and not services.recorded_pin:
        services.record_pin(pin)
    services.spending().absorb(contents.spending)
    Attempts.read(folder).merged_with(topic.id, contents.attempts).save(folder)
    with Checkpoints(folder, topic.id, rebuild=True) as checkpoints:
        checkpoints.store.put(results)
    # The experiment may have run the changed stages already.
    outdated = [] if contents.matches(bundled) else min(bundled.to_do, local.to_do, key=len)
    return Merged(
        bundle=bundle.source,
        topic=topic.id,
        complete=contents.complete,
        outdated=tuple(outdated),
        **counts,
    )


def export(root: Path, url: str) -> tuple[str, int]:
    """Write all undamaged entries as a bundle (no index or model). Return its address and count."""
    store = BundleStore(url)
    if not kinds(root):
        raise InputError(f"{root} holds no entries. Check TREC_RAG_CACHE_ROOT.")
    store.check_writable()
    with closing(Cache(root, offline=True)) as cache, temporary_folder() as scratch:
        members = scratch / "members"
        count = sum(
            archive.write_entries(members / "cache" / f"{kind}.entries", _intact(cache.store(kind)))
            for kind in kinds(root)
        )
        return store.put(scratch, archive.seal(members, scratch, None)), count


def import_bundles(root: Path, urls: list[str]) -> Iterator[Merged]:
    with closing(Cache(root)) as cache:
        for bundle in each_bundle(urls):
            counts = _check_entries(bundle, cache)
            _add_entries(bundle, cache)
            yield Merged(bundle=bundle.source, **counts)


def _scorer_conflict(contents: Contents, services: Services) -> str:
    if not (pin := contents.pin):
        return ""
    ours = services.recorded_pin or pin
    if (pin.model.revision, pin.precision) != (ours.model.revision, ours.precision):
        theirs, own = (f"{p.model.revision[:19]} at {p.precision}" for p in (pin, ours))
        return f"its scorer is {theirs}, and this experiment's {own}"
    if isinstance(passage := contents.config.get("passage"), dict):
        keys = ["precision"] if ours.model.is_folder else ["precision", "model", "revision"]
        for key in keys:
            if passage.get(key) != getattr(services.config.passage, key):
                return f"it was made with another passage.{key}"
    return ""


def _new_results(
    bundle: UnpackedBundle,
    contents: Contents,
    bundled: TopicRun,
    local: TopicRun,
    pipeline: Pipeline,
    may_differ: bool,
) -> dict[str, bytes]:
    """The bundle's checkpoints that should be added to the experiment."""
    done = not (local.to_do or local.provisional)
    with Checkpoints(local.folder, local.topic.id) as ours:
        # Results of stages that have since changed are added unless their keys are in use.
        outdated = set(contents.fingerprints.values()) - set(bundled.fingerprints.values())
        taken = ours.store.missing(sorted(outdated))
        for stage in (stage for stage in pipeline.stages if bundled.has(stage.output)):
            key, result = bundled.fingerprints[stage.name], bundled.load(stage.output)
            existing = ours.read(key, stage.output)
            if existing == result:
                continue
            if existing and not existing.try_again:
                if not (may_differ or result.provisional):
                    raise BundleRefused(
                        bundle.source, f"{ours.store.path} has another result for {stage.name}"
                    )
                # Later stages depend on this exact result, so keep all of ours or take all theirs.
                if done or result.provisional or bundled.to_do:
                    break
            taken.add(key)
    with Checkpoints(bundled.folder, bundled.topic.id) as theirs:
        return theirs.entries(taken)


def _check_entries(bundle: UnpackedBundle, cache: Cache) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kind in bundle.kinds:
        store = cache.store(kind)
        for batch in bundle.cached(kind):
            existing = store.get(list(batch))
            counts["added"] += len(batch) - len(existing)
            for key, value in existing.items():
                if value == batch[key]:
                    counts["identical"] += 1
                elif _is_near(kind, value, batch[key]):
                    counts["near"] += 1
                elif kind != _PER_MACHINE:
                    raise BundleRefused(
                        bundle.source,
                        f"{store.path} has different bytes under the key {key[:12]}; to keep "
                        "both, merge it with another TREC_RAG_CACHE_ROOT",
                    )
    return counts


def _add_entries(bundle: UnpackedBundle, cache: Cache) -> None:
    for kind in bundle.kinds:
        for batch in bundle.cached(kind):
            cache.add(kind, batch)


def _is_near(kind: str, one: bytes, other: bytes) -> bool:
    if kind not in _TOLERANCES or len(one) != len(other):
        return False
    dtype, tolerance = _TOLERANCES[kind]
    return bool(np.allclose(np.frombuffer(one, dtype), np.frombuffer(other, dtype), 0, tolerance))


def _intact(store: Store) -> Iterator[tuple[str, bytes]]:
    return ((key, value) for key, value in store.scan() if value is not None)
