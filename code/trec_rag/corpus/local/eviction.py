"""Removing the cache entries that came from a user's files, automatically or on request."""

import json
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from trec_rag.core.errors import InputError
from trec_rag.core.storage import origins
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256, has_digest
from trec_rag.core.storage.origins import Origin, OriginRow, origin_of, stored_origins
from trec_rag.corpus.local.index import readable_manifest
from trec_rag.corpus.local.lifecycle import LOCK
from trec_rag.corpus.local.sources import list_sources, path_text

# The kinds of entry that hold a corpus's text or file names, and cost only time to recompute.
_TEXT_KINDS = ("parsed_files", "bodies", "searches", "archives", origins.DIGEST)


def index_folder(cache: Cache, origin: Origin) -> Path:
    return cache.root / "indexes" / origin.name


def evict_text(cache: Cache, origin: Origin, in_use: Collection[str] = ()) -> None:
    """Remove a corpus's cached text, except the entries whose keys are `in_use`."""
    rows = _rows(cache, origin)
    stale = [key for key, row in rows.items() if row.kind in _TEXT_KINDS and key not in in_use]
    # Another corpus may hold the same file.
    others = [each for each in stored_origins(cache.root) if each.name != origin.name]
    _delete(cache, {key: rows[key].kind for key in _unlogged(cache, stale, others)})
    with closing(cache.log_of(origin).store) as store:
        store.delete(stale)


def evict_vanished(cache: Cache, digest: str) -> None:
    """Remove the index and text of each corpus that is no longer there.

    A corpus with this digest has only moved, so the cache's current corpus takes over its entries.
    """
    for origin in stored_origins(cache.root):
        if origin.evicted or _exists(origin):
            continue
        folder = index_folder(cache, origin)
        if (manifest := readable_manifest(folder)) and manifest.digest == digest:
            _take_over_rows(cache, origin)
        evict_text(cache, origin)
        shutil.rmtree(folder, ignore_errors=True)
        # The origin log is kept, so that `cache forget` still finds the replies and embeddings.
        cache.log_of(origin.model_copy(update={"evicted": True})).save_origin()
    if untraced := _untraced_indexes(cache):
        _delete(cache, _untraced(cache, "parsed_files"))
        for folder in untraced:
            shutil.rmtree(folder, ignore_errors=True)


@dataclass
class Forgotten:
    # The number of entries removed, by kind.
    removed: Counter[str] = field(default_factory=Counter)
    # Replies of unknown origin (earlier releases, imported caches, judges) may quote any file.
    untraced_replies: int = 0
    # Files elsewhere with the same content, whose cached text is kept.
    copies: list[str] = field(default_factory=list)


def forget(cache: Cache, paths: Collection[Path]) -> Forgotten:
    """Remove every entry that may have come from these files and folders, which need not exist."""
    forgotten, target = Forgotten(), _Target(cache, paths)
    folders = [index_folder(cache, origin) for origin in target.rows_by_origin()]
    for folder in filter(Path.is_dir, [*folders, *_untraced_indexes(cache)]):
        # Wait for a running build to finish, so that its entries are found below.
        with FileLock(folder / LOCK):
            shutil.rmtree(folder, ignore_errors=True)
        forgotten.removed["indexes"] += 1
    affected = target.rows_by_origin()
    rows = {key: row for own in affected.values() for key, row in own.items()}
    names = {name for row in rows.values() if row.kind == origins.FILE for name in row.files or ()}
    # Answers that were written from a handoff name their files, but no corpus.
    for key, row in _rows(cache, Origin()).items():
        if names.intersection(row.files or ()):
            rows[key] = row
    # Keep entries that another corpus uses too: they come from its own files, or from no file.
    known = list(stored_origins(cache.root))
    others = [each for each in known if each not in affected and each.sources and _exists(each)]
    unwanted = {key: rows[key].kind for key in _unlogged(cache, rows, others)}
    unwanted |= _untraced(cache, "parsed_files") | _untraced_bodies(cache)
    unwanted |= _searches_that_found(cache, unwanted)

    forgotten.removed += _delete(cache, unwanted, compact=True)
    for damaged_file in cache.root.rglob("*.sqlite3.damaged-*"):
        damaged_file.unlink()
        forgotten.removed["damaged files"] += 1
    # Delete the log rows last, so that the command can be run again if it is killed.
    for origin in known:
        _delete_rows(cache, origin, affected.get(origin, {}).keys() | unwanted.keys())
        if target.covers(origin):
            _remove_origin(cache, origin)
    unknown = [row for row in _rows(cache, Origin()).values() if row.files is None]
    forgotten.untraced_replies = len(unknown) + len(_untraced(cache, "replies"))
    forgotten.copies = target.copies
    return forgotten


class _Target:
    """The files to forget. A file is recognized by its path, or by its hash if it has moved."""

    def __init__(self, cache: Cache, paths: Collection[Path]) -> None:
        self._cache = cache
        self._roots = [Path(path_text(path)) for path in origin_of(paths).paths]
        logged = [row for each in stored_origins(cache.root) for row in _rows(cache, each).values()]
        files = [row for row in logged if row.kind == origins.FILE]
        self._hashes = {row.sha256 for row in files if self._contains_any(row.paths)}
        for path in filter(Path.exists, paths):
            with suppress(InputError):
                self._hashes.update(file_sha256(file.path) for file in list_sources([path]).files)
        alike = (row for row in files if row.sha256 in self._hashes and not self._is_target(row))
        self.copies = sorted({row.paths[0] for row in alike})

    def covers(self, origin: Origin) -> bool:
        sources = [(source, os.path.realpath(source)) for source in origin.sources]
        return bool(sources) and all(map(self._contains_any, sources))

    def rows_by_origin(self) -> dict[Origin, dict[str, OriginRow]]:
        """Map each corpus with a target file to its log rows, except those of other files only."""
        found = {}
        for origin in stored_origins(self._cache.root):
            rows = _rows(self._cache, origin)
            files = [row for row in rows.values() if row.kind == origins.FILE]
            if not self.covers(origin):
                files = list(filter(self._is_target, files))
            if files or self._contains_any(origin.paths):
                # The documents of a Lucene index or a published run have no file name.
                names = {""}.union(*(row.files or () for row in files))
                found[origin] = {
                    key: row
                    for key, row in rows.items()
                    if row.files is None or names.intersection(row.files)
                }
        return found

    def _is_target(self, file: OriginRow) -> bool:
        if self._contains_any(file.paths):
            return True
        return file.sha256 in self._hashes and not has_digest(Path(file.paths[0]), file.sha256)

    def _contains_any(self, paths: Iterable[str | Path]) -> bool:
        written = [Path(path_text(Path(path))) for path in paths]
        return any(path.is_relative_to(place) for path in written for place in self._roots)


def _exists(origin: Origin) -> bool:
    return all(map(os.path.lexists, origin.sources))


def _rows(cache: Cache, origin: Origin) -> dict[str, OriginRow]:
    log = cache.log_of(origin)
    with closing(log.store):
        return log.rows()


def _take_over_rows(cache: Cache, origin: Origin) -> None:
    """Copy an origin's log rows to the cache's current corpus."""
    rows = _rows(cache, origin).items()
    cache.origin_log.store.put({k: row.encode() for k, row in rows if row.kind != origins.DIGEST})


def _delete_rows(cache: Cache, origin: Origin, keys: Collection[str]) -> None:
    with closing(cache.log_of(origin).store) as store:
        if store.delete(list(store.get(list(keys)))):
            store.compact()


def _remove_origin(cache: Cache, origin: Origin) -> None:
    # The remaining replies had only the question in their prompts, so they are kept.
    _take_over_rows(cache, origin)
    for path in (cache.root / origins.FOLDER).glob(f"{origin.name}.*"):
        path.unlink()


def _delete(cache: Cache, kinds: Mapping[str, str], compact: bool = False) -> Counter[str]:
    """Delete entries, given as a map from key to kind, and return the count of each kind."""
    keys: dict[str, list[str]] = defaultdict(list)
    for key, kind in kinds.items():
        if kind not in (origins.FILE, origins.DIGEST):
            keys[kind].append(key)
    removed: Counter[str] = Counter()
    for kind, some in keys.items():
        store = cache.store(kind)
        removed[kind] = store.delete(some)
        if compact:
            store.compact()
    return +removed


def _unlogged(cache: Cache, keys: Collection[str], among: Iterable[Origin]) -> set[str]:
    """Return the keys that none of these origins has logged."""
    left = set(keys)
    for origin in among:
        with closing(cache.log_of(origin).store) as store:
            left = store.missing(list(left))
    return left


def _untraced(cache: Cache, kind: str) -> dict[str, str]:
    keys = [key for key, _ in cache.store(kind).scan()]
    return dict.fromkeys(_unlogged(cache, keys, stored_origins(cache.root)), kind)


def _untraced_indexes(cache: Cache) -> list[Path]:
    """Return the indexes of releases that logged no origins. They would be rebuilt before use."""
    # The cache may be a folder of the user's own, with built indexes under names of their choice.
    folders = [lock.parent for lock in cache.root.glob(f"indexes/{'[0-9a-f]' * 24}/{LOCK}")]
    traced = {origin.name for origin in stored_origins(cache.root)}
    return [folder for folder in folders if folder.name not in traced]


def _untraced_bodies(cache: Cache) -> dict[str, str]:
    """Return the bodies of local files that no origin has logged. Hosted ones have no file."""
    local = [key for key, body in _entries(cache, "bodies") if "file" in body]
    return dict.fromkeys(_unlogged(cache, local, stored_origins(cache.root)), "bodies")


def _searches_that_found(cache: Cache, bodies: Collection[str]) -> dict[str, str]:
    return {
        key: "searches"
        for key, hits in _entries(cache, "searches")
        if isinstance(hits, list) and any(body in bodies for _, _, body in hits)
    }


def _entries(cache: Cache, kind: str) -> Iterator[tuple[str, Collection[str]]]:
    return ((key, json.loads(value)) for key, value in cache.store(kind).scan() if value)
