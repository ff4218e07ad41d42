"""Looking after a whole cache: its sizes, its health, and moving it in the bundle format."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import filterfalse
from pathlib import Path

from trec_rag.core.cache import Cache
from trec_rag.core.checksums import is_intact
from trec_rag.core.documents import Record
from trec_rag.core.errors import InputError, suggest
from trec_rag.core.files import OWN_FOLDER_MARK
from trec_rag.core.store import Damaged, Store
from trec_rag.core.temporary import temporary_folder
from trec_rag.distributed import archive
from trec_rag.distributed.merge import Merged, add_entries, check_entries
from trec_rag.distributed.shelf import Shelf, each_bundle

# Folders that are made again from a corpus or a checkpoint.
_DERIVED = ("indexes", "converted")
_SET_ASIDE = "*.sqlite3.damaged-*"


class Health(Record):
    entries: int = 0
    damaged: int = 0
    unreadable: bool = False


def kinds(root: Path) -> list[str]:
    return sorted(path.stem for path in root.glob("*.sqlite3"))


def sizes(root: Path) -> dict[str, int]:
    """In bytes, for each store and each folder."""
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
                whole = [value is not None for _, value in cache.store(kind).scan()]
                report[kind] = Health(entries=len(whole), damaged=whole.count(False))
            except Damaged:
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
    """Gives the bytes freed."""
    if not (names or damaged):
        raise InputError("Say what to remove: --kind NAME, or --damaged.")
    if not (root / OWN_FOLDER_MARK).exists():
        raise InputError(
            f"{root} is not marked as a cache of trec-rag's own, so nothing is removed."
        )
    known = [*kinds(root), *(name for name in _DERIVED if (root / name).is_dir())]
    names = [name.rstrip("/") for name in names]
    for name in (name for name in names if name not in known):
        raise InputError(f"--kind: the cache has no '{name}' to remove. {suggest(name, known)}")
    before = sum(sizes(root).values())
    with closing(Cache(root)) as cache:
        for name in names:
            if name in _DERIVED:
                shutil.rmtree(root / name)
            else:
                cache.store(name).clear()
        for store in map(cache.store, kinds(root) * damaged):
            store.delete([key for key, value in store.scan() if value is None])
    if damaged:
        for path in root.rglob(_SET_ASIDE):
            path.unlink()
        for folders in _sealed_folders(root).values():
            for folder in filterfalse(is_intact, folders):
                shutil.rmtree(folder)
    return max(0, before - sum(sizes(root).values()))


def export(root: Path, url: str) -> tuple[str, int]:
    """Every undamaged entry, and no index or model. Gives the address and the count."""
    shelf = Shelf(url)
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
