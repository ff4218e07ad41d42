"""The ledger that all processes share: each request to a hosted index, and who must wait."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from trec_rag.core.errors import TrecRagError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS attempts (time REAL, url TEXT, query TEXT, seconds REAL, outcome TEXT);
CREATE TABLE IF NOT EXISTS waits (origin TEXT PRIMARY KEY, not_before REAL, reason TEXT);
"""


class Attempt(NamedTuple):
    time: float
    url: str
    query: str
    # None while the request is under way, and for good if its process was killed.
    seconds: float | None
    outcome: str


class Wait(NamedTuple):
    origin: str
    not_before: float
    reason: str


class Ledger:
    def __init__(self, cache_root: Path) -> None:
        self.path = cache_root / "hosted" / "ledger.db"

    def begin(self, url: str, query: str) -> int | None:
        row = Attempt(time.time(), url, query, None, "no reply")
        with self._connected() as database:
            return database.execute("INSERT INTO attempts VALUES (?, ?, ?, ?, ?)", row).lastrowid

    def finish(self, attempt: int | None, outcome: str) -> None:
        with self._connected() as database:
            database.execute(
                "UPDATE attempts SET seconds = round(? - time, 3), outcome = ? WHERE rowid = ?",
                (time.time(), outcome, attempt),
            )

    def latest(self, most: int) -> list[Attempt]:
        rows = self._select("SELECT * FROM attempts ORDER BY rowid DESC LIMIT ?", most)
        return [Attempt._make(row) for row in reversed(rows)]

    def hold(self, origin: str, seconds: float, reason: str) -> None:
        with self._connected() as database:
            wait = Wait(origin, time.time() + seconds, reason)
            database.execute("INSERT OR REPLACE INTO waits VALUES (?, ?, ?)", wait)

    def waits(self) -> dict[str, Wait]:
        """Those that have not passed yet, by origin."""
        rows = self._select("SELECT * FROM waits WHERE not_before > ?", time.time())
        return {wait.origin: wait for wait in map(Wait._make, rows)}

    def clear_waits(self) -> None:
        if self.path.exists():
            with self._connected() as database:
                database.execute("DELETE FROM waits")

    def _select(self, query: str, parameter: float) -> list[tuple[object, ...]]:
        if not self.path.exists():
            return []
        with self._connected() as database:
            return database.execute(query, (parameter,)).fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            raise TrecRagError(f"{self.path}: {error}. If it is damaged, delete it.") from error
