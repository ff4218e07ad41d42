"""Checked bytes under SHA-256 keys in one SQLite file: the cache and the topics' ledgers."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trec_rag.core.errors import InputError, TrecRagError

VERSION = 1
_KEYS_PER_QUERY = 500


class Store:
    """Safe to share between threads and processes. The file is made on the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The entries that are there and undamaged."""
        rows = self._select("key, checksum, value", keys)
        return {key.hex(): value for key, check, value in rows if check == _checksum(key, value)}

    def missing(self, keys: Sequence[str]) -> set[str]:
        return set(keys) - {key.hex() for (key,) in self._select("key", keys)}

    def put(self, entries: Mapping[str, bytes]) -> None:
        if not entries:
            return
        rows = [(bytes.fromhex(key), value) for key, value in entries.items()]
        with self._connected() as connection, connection:
            connection.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
                [(key, _checksum(key, value), value) for key, value in rows],
            )

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _select(self, columns: str, keys: Sequence[str]) -> list[tuple[bytes, ...]]:
        rows: list[tuple[bytes, ...]] = []
        if self._connection or self.path.exists():
            with self._connected() as connection:
                for start in range(0, len(keys), _KEYS_PER_QUERY):
                    some = [bytes.fromhex(key) for key in keys[start : start + _KEYS_PER_QUERY]]
                    query = f"SELECT {columns} FROM entries WHERE key IN ({'?,' * len(some)}NULL)"
                    rows += connection.execute(query, some)
        return rows

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except sqlite3.OperationalError as error:
                raise TrecRagError(f"{self.path}: {error}.") from error
            except sqlite3.DatabaseError as error:
                raise TrecRagError(
                    f"{self.path} is damaged ({error}). Delete it, and it will be made again."
                ) from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
        # SQLite does not wait its turn when several processes switch a new file to WAL.
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                connection.executescript(
                    "PRAGMA journal_mode=WAL;"
                    "CREATE TABLE IF NOT EXISTS entries"
                    " (key BLOB PRIMARY KEY, checksum BLOB NOT NULL, value BLOB NOT NULL);"
                    f"PRAGMA user_version={VERSION}"
                )
        if version > VERSION:
            connection.close()
            raise InputError(f"{self.path} was written by a newer trec-rag. Upgrade to open it.")
        connection.execute("PRAGMA synchronous=NORMAL")
        return connection


def _checksum(key: bytes, value: object) -> bytes | None:
    return hashlib.sha256(key + value).digest()[:8] if isinstance(value, bytes) else None
