"""Locking, building and publishing an index folder, whether it holds a corpus or claims.

A writer takes the folder's lock, builds a new generation beside the old one, gives it checksums,
and then names it in the manifest. Only that last atomic rename takes effect, so an interruption
changes nothing. A generation is never modified.
"""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trec_rag.core.errors import InputError
from trec_rag.core.storage import files
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import seems_intact, write_checksums
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.corpus.local.index import FileState, damaged, read_index_manifest

LOCK = ".index.lock"
# The coarsest file times in use are FAT's.
_FILE_TIME_RESOLUTION_NS = 2_000_000_000


def file_state(path: Path, known: FileState | None = None) -> FileState | None:
    """Return a file's state, or None if it is gone. Unchanged size and times skip the hashing."""
    try:
        found, now = path.stat(), time.time_ns()
        stat = (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if known and known.stat == stat and not known.racy:
            return known
        racy = any(abs(now - saved) < _FILE_TIME_RESOLUTION_NS for saved in stat[1:])
        return FileState(stat=stat, sha256=file_sha256(path), racy=racy)
    except FileNotFoundError:
        return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock out other writers, and refuse a folder that holds something other than an index."""
    occupied = folder.is_dir() and any(not p.name.startswith(".") for p in folder.iterdir())
    ours = (folder / files.OWN_FOLDER_MARK).exists() and (folder / LOCK).exists()
    if occupied and not ours and not read_index_manifest(folder):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder for the index.")
    files.make_own_folder(folder)
    with FileLock(folder / LOCK):
        (folder / LOCK).touch()
        yield


def new_generation() -> str:
    return f"generation-{uuid.uuid4().hex[:12]}"


@contextmanager
def building(target: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `target` on success. Call with its parent `locked`."""
    files.remove_scratch_folders(target.parent)
    with files.scratch_folder(target.parent) as scratch:
        yield scratch
        write_checksums(scratch)
        shutil.rmtree(target, ignore_errors=True)
        files.move_into_place(scratch, target)


def publish(manifest: Path, text: str, generation: str) -> None:
    """Write the manifest that names this generation, and remove the other generations."""
    if not manifest.exists() or manifest.read_bytes() != text.encode():
        files.write_atomically(manifest, text)
    remove_all(manifest.parent, "generation", but=generation)


def remove_all(folder: Path, kind: str, but: str = "") -> None:
    for stale in set(folder.glob(f"{kind}-*")) - {folder / but}:
        shutil.rmtree(stale, ignore_errors=True)


def verified(generation: Path, cache: Cache) -> Path:
    if not seems_intact(generation, cache):
        raise damaged(generation.parent, "its files are not as they were written")
    return generation
