"""Merging a bundle. All is checked before anything is written, and the ledger goes last.

Until the ledger's one transaction the topic counts as missing, and no step minds being repeated.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from trec_rag.core.errors import InputError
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
    outdated_note,
    reading_pipeline,
    sealed_run,
    take_stored,
)
from trec_rag.distributed.bundles.store import BundleStore, UnpackedBundle, each_bundle
from trec_rag.llm.budget import REJECTIONS_FILE, SPENDING_FILE, Budget
from trec_rag.runner.checkpoints import Attempts, Checkpoints, cost_key
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.workflows.cache import kinds
from trec_rag.workflows.services import Services

# How far two devices may differ: in a scorer's logit, in one component of a unit vector, and in
# the difference of two of the reader's logits.
_TOLERANCES = {"scores": ("<f4", 0.6), "embeddings": ("<f2", 0.06), "extracts": ("<f4", 4.0)}
# Prices, branch heads and precisions are notes of a moment, and each machine keeps its own.
_NOTES = "models"


class Merged(Record):
    bundle: str
    topic: str | None = None
    complete: bool = True
    added: int = 0
    identical: int = 0
    # Scores and embeddings that differ a little. The existing values stay.
    near: int = 0
    # The stages left to run because other code made the bundle.
    outdated: tuple[str, ...] = ()

    def __str__(self) -> str:
        line = f"{self.bundle}: {self.added:,} entries added, {self.identical:,} already there"
        line += f", {self.near:,} slightly different and kept as they were" * (self.near > 0)
        if not self.complete:
            line += "; the topic is unfinished"
        return f"{line}; {outdated_note(self.outdated)}" if self.outdated else line


def merge_topic(bundle: UnpackedBundle, services: Services, topics: Collection[Topic]) -> Merged:
    """Into the experiment of `services`, whose folder the caller has locked."""
    contents, folder = contents_of(bundle), services.config.output_dir
    topic, pin = contents.topic, contents.pin
    if topic not in topics:
        raise BundleRefused(
            bundle.source, f"'{topic.id}' with that narrative is no topic of this config"
        )
    if conflict := _scorer_conflict(contents, services):
        # The default scorer may have changed since. Its scores have keys of their own.
        if not contents.from_other_code:
            raise BundleRefused(bundle.source, conflict)
        pin = None
    if contents.pin:
        # A model's folder may lie elsewhere on each machine.
        pin = services.recorded_pin or pin
    # Offline, so that a scorer which is not pinned yet is not looked up.
    with closing(Cache(services.cache.root, offline=True)) as cache:
        pipeline = reading_pipeline(contents.command, services.config, cache, services.backend, pin)
        with sealed_run(bundle, contents, pipeline) as sealed:
            counts = check_entries(bundle, services.cache)
            here = TopicRun(topic, topic, folder, attempts=contents.attempts)
            # A damaged ledger of the experiment's is rebuilt.
            take_stored(here, replace(pipeline, offline=services.cache.offline))
            may_differ = counts["near"] > 0 or contents.from_other_code
            results = dict(_results(bundle, sealed, here, pipeline, may_differ))
            results |= _outdated_results(sealed, here, contents)
    rejected = list(bundle.entries(REJECTED))

    add_entries(bundle, services.cache)
    with closing(Store(folder / REJECTIONS_FILE)) as rejections:
        for batch in rejected:
            rejections.put(batch)
    if pin and not services.recorded_pin:
        services.pin = pin
        services.record_pin()
    Budget(None, folder / SPENDING_FILE).absorb(contents.spending)
    Attempts.read(folder).raised_to(topic.id, contents.attempts).save(folder)
    with Checkpoints(folder, topic.id, rebuild=True) as ledger:
        ledger.store.put(results)
    # The experiment may have run the changed stages already.
    outdated = [] if contents.matches(sealed) else min(sealed.to_do, here.to_do, key=len)
    return Merged(
        bundle=bundle.source,
        topic=topic.id,
        complete=contents.complete,
        outdated=tuple(outdated),
        **counts,
    )


def _scorer_conflict(contents: Contents, services: Services) -> str:
    if not (pin := contents.pin):
        return ""
    ours = services.recorded_pin or pin
    if (pin.model.revision, pin.precision) != (ours.model.revision, ours.precision):
        theirs, own = (f"{p.model.revision[:19]} at {p.precision}" for p in (pin, ours))
        return f"its scorer is {theirs}, and this experiment's {own}"
    if isinstance(asked := contents.config.get("passage"), dict):
        keys = ["precision"] if ours.model.is_folder else ["precision", "model", "revision"]
        for key in keys:
            if asked.get(key) != getattr(services.config.passage, key):
                return f"it was made with another passage.{key}"
    return ""


def _outdated_results(sealed: TopicRun, here: TopicRun, contents: Contents) -> dict[str, bytes]:
    """The ledger entries of changed stages, unless the experiment has its own under those keys."""
    outdated = set(contents.fingerprints.values()) - set(sealed.fingerprints.values())
    with (
        Checkpoints(here.folder, here.topic.id) as ours,
        Checkpoints(sealed.folder, here.topic.id) as theirs,
    ):
        keys = ours.store.missing(sorted(outdated))
        return theirs.store.get([*keys, *map(cost_key, keys)])


def _results(
    bundle: UnpackedBundle, sealed: TopicRun, here: TopicRun, pipeline: Pipeline, may_differ: bool
) -> Iterator[tuple[str, bytes]]:
    """The ledger entries to write."""
    done = not (here.to_do or here.provisional)
    with (
        Checkpoints(here.folder, here.topic.id) as ours,
        Checkpoints(sealed.folder, here.topic.id) as theirs,
    ):
        for stage in filter(lambda stage: sealed.has(stage.output), pipeline.stages):
            key, result = sealed.fingerprints[stage.name], sealed.load(stage.output)
            existing = ours.read(key, stage.output)
            if existing and not existing.try_again and existing != result:
                if not (may_differ or result.provisional):
                    raise BundleRefused(
                        bundle.source, f"{ours.store.path} has another result for {stage.name}"
                    )
                # Later stages rest on these very scores, so one machine's chain is kept whole.
                if done or result.provisional or sealed.to_do:
                    return
            if existing != result:
                yield from theirs.store.get([key, cost_key(key)]).items()


def check_entries(bundle: UnpackedBundle, cache: Cache) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kind in bundle.kinds:
        store = cache.store(kind)
        for batch in bundle.cached(kind):
            existing = store.get(list(batch))
            counts["added"] += len(batch) - len(existing)
            for key, value in existing.items():
                if value == batch[key] or kind == _NOTES:
                    counts["identical"] += value == batch[key]
                elif _is_near(kind, value, batch[key]):
                    counts["near"] += 1
                else:
                    raise BundleRefused(
                        bundle.source,
                        f"{store.path} has different bytes under the key {key[:12]}; to keep "
                        "both, merge it with another TREC_RAG_CACHE_ROOT",
                    )
    return counts


def add_entries(bundle: UnpackedBundle, cache: Cache) -> None:
    for kind in bundle.kinds:
        for batch in bundle.cached(kind):
            cache.add(kind, batch)


def _is_near(kind: str, one: bytes, other: bytes) -> bool:
    if kind not in _TOLERANCES or len(one) != len(other):
        return False
    number, most = _TOLERANCES[kind]
    return bool(np.allclose(np.frombuffer(one, number), np.frombuffer(other, number), 0, most))


def export(root: Path, url: str) -> tuple[str, int]:
    """Every undamaged entry, and no index or model. Gives the address and the count."""
    shelf = BundleStore(url)
    if not kinds(root):
        raise InputError(f"{root} holds no entries. Check TREC_RAG_CACHE_ROOT.")
    shelf.check_writable()
    with closing(Cache(root, offline=True)) as cache, temporary_folder() as scratch:
        members = Path(scratch, "members")
        count = sum(
            archive.write_entries(members / "cache" / f"{kind}.entries", _whole(cache.store(kind)))
            for kind in kinds(root)
        )
        return shelf.put(Path(scratch), archive.seal(members, Path(scratch), None)), count


def _whole(store: Store) -> Iterator[tuple[str, bytes]]:
    return ((key, value) for key, value in store.scan() if value is not None)


def import_bundles(root: Path, urls: list[str]) -> Iterator[Merged]:
    with closing(Cache(root)) as cache:
        for bundle in each_bundle(urls):
            counts = check_entries(bundle, cache)
            add_entries(bundle, cache)
            yield Merged(bundle=bundle.source, **counts)
