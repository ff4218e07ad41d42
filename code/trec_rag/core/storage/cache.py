"""The content-addressed cache that every service shares. No failure is kept in it."""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from trec_rag.core import usage
from trec_rag.core.errors import CacheMiss
from trec_rag.core.storage import origins
from trec_rag.core.storage.files import make_own_folder
from trec_rag.core.storage.origins import Origin, OriginLog
from trec_rag.core.storage.store import Store

T = TypeVar("T")

# Results are saved in steps of this many, so that a killed run loses little.
_STEP = 512
_OWNER_ONLY = 0o700


def cache_root(configured: Path | None = None) -> Path:
    chosen = os.environ.get("TREC_RAG_CACHE_ROOT") or configured or user_cache_path("trec-rag")
    return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 - pathlib's can raise


class Cache:
    def __init__(
        self, root: Path, offline: bool = False, open_store: Callable[[str], Store] | None = None
    ) -> None:
        """`open_store` gives the store for a kind of entry, in place of the one under `root`."""
        self.root = root
        self.offline = offline
        self._open_store = open_store or self._store_under_root
        self._stores: dict[str, Store] = {}
        if not offline:
            self.make_root()
        # Earlier releases left the default cache open to all. Any other folder is the user's.
        with suppress(OSError):
            if root.samefile(user_cache_path("trec-rag")):
                root.chmod(stat.S_IMODE(root.stat().st_mode) & _OWNER_ONLY)

    def make_root(self) -> None:
        make_own_folder(self.root, _OWNER_ONLY)

    def set_origin(self, origin: Origin) -> None:
        """From now on, entries are logged as coming from this corpus."""
        self.origin_log = self._begin_log(origin)

    @cached_property
    def origin_log(self) -> OriginLog:
        return self._begin_log(Origin())

    def _begin_log(self, origin: Origin) -> OriginLog:
        log = self.log_of(origin)
        if not self.offline:
            log.save_origin()
        return log

    def log_of(self, origin: Origin) -> OriginLog:
        return OriginLog(origin, self.store(f"{origins.FOLDER}/{origin.name}"))

    def add(self, kind: str, entries: Mapping[str, bytes]) -> None:
        """Store the entries that the cache lacks."""
        self.make_root()
        self._log(kind, entries)
        store = self.store(kind)
        store.put({key: entries[key] for key in store.missing(list(entries))})

    def _log(self, kind: str, entries: Mapping[str, object]) -> None:
        # Entries about models come from no corpus.
        if not self.offline and kind != "models":
            self.origin_log.add(kind, entries)

    def store(self, kind: str) -> Store:
        return self._stores.setdefault(kind, self._open_store(kind))

    def _store_under_root(self, kind: str) -> Store:
        return Store(self.root / f"{kind}.sqlite3", rebuild=not self.offline)

    def fetch(self, kind: str, key: str, compute: Callable[[], bytes]) -> bytes:
        return self.fetch_many(kind, {key: None}, lambda _: [compute()])[key]

    def fetch_many(
        self, kind: str, wanted: Mapping[str, T], compute: Callable[[list[T]], Sequence[bytes]]
    ) -> dict[str, bytes]:
        """The entry for each key. `compute` gets the inputs of those that are missing."""
        store = self.store(kind)
        found = store.get(list(wanted))
        missing = [key for key in wanted if key not in found]
        usage.count("cache_hits", len(found))
        usage.count("cache_misses", len(missing))
        if missing and (self.offline or usage.current().cache_only):
            flag = "--offline-cache-only" if self.offline else "--cached-upstream-rescore"
            raise CacheMiss(
                f"{store.path} lacks {len(missing):,} of the {kind} needed, or they are damaged "
                f"(first key {missing[0][:12]}). Run without {flag} to compute them."
            )
        # Hits are logged too: a corpus that was copied or moved uses entries that it did not make.
        self._log(kind, wanted)
        for start in range(0, len(missing), _STEP):
            keys = missing[start : start + _STEP]
            made = dict(zip(keys, compute([wanted[key] for key in keys]), strict=True))
            store.put(made)
            found |= made
        return found

    def close(self) -> None:
        # After Ctrl-C, other threads may still be opening stores.
        for store in list(self._stores.values()):
            store.close()
