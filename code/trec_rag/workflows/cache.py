"""Cache maintenance: sizes, checksum verification and pruning."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from itertools import filterfalse
from pathlib import Path

from trec_rag.core.errors import InputError, suggest
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import is_intact
from trec_rag.core.storage.files import OWN_FOLDER_MARK
from trec_rag.core.storage.store import DamagedStore

# Folders that can be rebuilt from a corpus or from a model's weights.
_DERIVED = ("indexes", "converted")
_DAMAGED_STORES = "*.sqlite3.damaged-*"


class Health(Record):
    entries: int = 0
    damaged: int = 0
    unreadable: bool = False


def kinds(root: Path) -> list[str]:
    return sorted(path.stem for path in root.glob("*.sqlite3"))


def sizes(root: Path) -> dict[str, int]:
    """The size in bytes of each store and each folder."""
    parts = {kind: list(root.glob(f"{kind}.sqlite3*")) for kind in kinds(root)}
    for folder in sorted(filter(Path.is_dir, root.glob("*"))):
        parts[f"{folder.name}/"] = list(folder.rglob("*"))
    return {
        name: sum(p.stat().st_size for p in each if p.is_file()) for name, each in parts.items()
    }


def verify(root: Path) -> dict[str, Health]:
    report = {}
    with closing(Cache(root, offline=True)) as cache:
        for kind in kinds(root):
            try:
                intact = [value is not None for _, value in cache.store(kind).scan()]
                report[kind] = Health(entries=len(intact), damaged=intact.count(False))
            except DamagedStore:
                report[kind] = Health(unreadable=True)
    for name, folders in _sealed_folders(root).items():
        damaged = sum(not is_intact(folder) for folder in folders)
        report[f"{name}/"] = Health(entries=len(folders), damaged=damaged)
    return report


def _sealed_folders(root: Path) -> dict[str, list[Path]]:
    patterns = {"indexes": "*/[!.]*/", "converted": "[!.]*/"}
    found = {name: list((root / name).glob(pattern)) for name, pattern in patterns.items()}
    return {name: folders for name, folders in found.items() if folders}


def prune(root: Path, names: Sequence[str], damaged: bool) -> int:
    """Remove the named parts and, with `damaged`, what is corrupt. Return the bytes freed."""
    if not (names or damaged):
        raise InputError("Say what to remove: --kind NAME, or --damaged.")
    if not (root / OWN_FOLDER_MARK).exists():
        raise InputError(
            f"{root} is not marked as a cache of trec-rag's own, so nothing is removed."
        )
    known = [*kinds(root), *(name for name in _DERIVED if (root / name).is_dir())]
    names = [name.rstrip("/") for name in names]
    for name in names:
        if name not in known:
            raise InputError(f"--kind: the cache has no '{name}' to remove. {suggest(name, known)}")
    before = sum(sizes(root).values())
    with closing(Cache(root)) as cache:
        for name in names:
            if name in _DERIVED:
                shutil.rmtree(root / name)
            else:
                cache.store(name).clear()
        if damaged:
            _remove_damaged(cache)
    return max(0, before - sum(sizes(root).values()))


def _remove_damaged(cache: Cache) -> None:
    for store in map(cache.store, kinds(cache.root)):
        store.delete([key for key, value in store.scan() if value is None])
    for path in cache.root.rglob(_DAMAGED_STORES):
        path.unlink()
    for folders in _sealed_folders(cache.root).values():
        for folder in filterfalse(is_intact, folders):
            shutil.rmtree(folder)
