"""Checksums for a folder that is written once and then only read, such as an index."""

import json
from pathlib import Path

from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256, key_of

_FILE = "checksums.json"


def write_checksums(folder: Path) -> None:
    (folder / _FILE).write_bytes(_checksums(folder))


def has_checksums(folder: Path) -> bool:
    return (folder / _FILE).exists()


def is_intact(folder: Path) -> bool:
    """Whether all the files match their checksums. A folder stored without checksums passes."""
    if not has_checksums(folder):
        return folder.is_dir()
    return (folder / _FILE).read_bytes() == _checksums(folder)


def seems_intact(folder: Path, cache: Cache) -> bool:
    """Like `is_intact`, but it reads the files only if one has changed since they last passed."""
    if not folder.is_dir():
        return False
    stats = [path.stat() for path in _files(folder)]
    key = key_of(
        [(each.st_ino, each.st_size, each.st_ctime_ns, each.st_mtime_ns) for each in stats]
    )
    passed = cache.store("checks")
    if passed.get([key]):
        return True
    intact = is_intact(folder)
    if intact and not cache.offline:
        passed.put({key: b""})
    return intact


def _checksums(folder: Path) -> bytes:
    paths = [path for path in _files(folder) if path.name != _FILE]
    return json.dumps({path.name: file_sha256(path) for path in paths}).encode()


def _files(folder: Path) -> list[Path]:
    # Hidden files are locks, and SQLite makes the other two for as long as a file is open.
    return sorted(path for path in folder.glob("[!.]*") if not path.name.endswith(("-wal", "-shm")))
