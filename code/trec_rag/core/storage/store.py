"""A key-value store in one SQLite file, with checksums, for the cache and the checkpoints."""

import hashlib
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from trec_rag.core import usage
from trec_rag.core.errors import InputError, TrecRagError

T = TypeVar("T")

VERSION = 1
_KEYS_PER_QUERY = 500


class DamagedStore(TrecRagError):
    """SQLite cannot read the file."""


class Store:
    """Safe to share between threads and processes. The file is made on the first write.

    With `rebuild`, a file that SQLite cannot read is set aside, and the store starts empty.
    """

    def __init__(self, path: Path, rebuild: bool = True) -> None:
        self.path, self._rebuild = path, rebuild
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._lock = threading.Lock()

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The entries that are there and undamaged."""
        found: dict[str, bytes] = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = [bytes.fromhex(key) for key in keys[start : start + _KEYS_PER_QUERY]]
            rows = self._select(f"key IN ({'?,' * len(some)}NULL)", some)
            found |= {row[0].hex(): row[2] for row in rows if _is_whole(*row)}
        return found

    def missing(self, keys: Sequence[str]) -> set[str]:
        return set(keys) - self.get(keys).keys()

    def scan(self) -> Iterator[tuple[str, bytes | None]]:
        """Every entry, in the order of the keys. A damaged one has no value."""
        last = b""
        while rows := self._select(f"key > ? ORDER BY key LIMIT {_KEYS_PER_QUERY}", [last]):
            yield from ((row[0].hex(), row[2] if _is_whole(*row) else None) for row in rows)
            last = rows[-1][0]

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Write the entries in one transaction."""
        rows = [(bytes.fromhex(key), value) for key, value in entries.items()]
        self._change(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
            [(key, _checksum(key, value), value) for key, value in rows],
        )

    def delete(self, keys: Sequence[str]) -> int:
        """Delete entries, erasing their bytes from the file and its WAL. Return their number."""
        rows = [(bytes.fromhex(key),) for key in keys]
        if deleted := self._change("DELETE FROM entries WHERE key = ?", rows):
            self._run("PRAGMA wal_checkpoint(TRUNCATE)")
        return deleted

    def compact(self) -> None:
        """Write the file anew, which also drops the stale copies that moving rows leaves."""
        self._run("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def clear(self) -> None:
        """Empty the store in place, since other processes may have the file open."""
        self._run("DELETE FROM entries")
        self.compact()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _select(self, condition: str, parameters: list[bytes]) -> list[Any]:
        if not (self._connection or self.path.exists()):
            return []
        query = f"SELECT key, checksum, value FROM entries WHERE {condition}"
        return self._use(lambda connection: connection.execute(query, parameters).fetchall())

    def _change(self, statement: str, rows: Sequence[tuple[bytes, ...]]) -> int:
        def change(connection: sqlite3.Connection) -> int:
            with connection:
                return connection.executemany(statement, rows).rowcount

        return self._use(change) if rows else 0

    def _run(self, script: str) -> None:
        self._use(lambda connection: connection.executescript(script))

    def _use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                return self._attempt(action)
            except DamagedStore:
                if not self._rebuild:
                    raise
                self._set_aside()
                return self._attempt(action)

    def _attempt(self, action: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return action(self._connection or self._connect())
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise TrecRagError(f"{self.path}: {error}.") from error
            self._disconnect()
            raise DamagedStore(
                f"{self.path} is damaged ({error}). A run that may compute sets it aside and "
                "makes it again."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait its turn when several processes switch a new file to WAL.
        with self._file_lock():
            connection = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
            try:
                self._inode = self.path.stat().st_ino
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise InputError(
                        f"{self.path} was written by a newer trec-rag. Upgrade to open it."
                    )
                if version == 0:
                    connection.executescript(
                        "PRAGMA journal_mode=WAL;"
                        "CREATE TABLE IF NOT EXISTS entries"
                        " (key BLOB PRIMARY KEY, checksum BLOB NOT NULL, value BLOB NOT NULL);"
                        f"PRAGMA user_version={VERSION}"
                    )
                connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON")
            except BaseException:
                connection.close()
                raise
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _set_aside(self) -> None:
        aside = f"{self.path}.damaged-{uuid.uuid4().hex[:8]}"
        with self._file_lock():
            # Another process may have made it again already.
            if self.path.exists() and self.path.stat().st_ino == self._inode:
                for ending in ("-wal", "-shm", ""):
                    if (part := Path(f"{self.path}{ending}")).exists():
                        part.replace(aside + ending)
                usage.note(f"{self.path} was damaged, so it was set aside as {Path(aside).name}.")

    def _file_lock(self) -> Any:
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))


def _checksum(key: bytes, value: bytes) -> bytes:
    return hashlib.sha256(key + value).digest()[:8]


def _is_whole(key: bytes, checksum: object, value: object) -> bool:
    return isinstance(value, bytes) and checksum == _checksum(key, value)
