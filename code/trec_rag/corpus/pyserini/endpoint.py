"""Where a hosted index is, and the log of requests to it that all processes share."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.network import is_loopback

_DEFAULT_INTERVAL = 6.0
_LONGEST_INTERVAL = 3600
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ROUTE = re.compile(r"(?P<base>.*/v1/(?P<index>[^/]+))/search/?")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS attempts (time REAL, url TEXT, query TEXT, seconds REAL, outcome TEXT);
CREATE TABLE IF NOT EXISTS waits (origin TEXT PRIMARY KEY, not_before REAL, reason TEXT);
"""


@dataclass(frozen=True)
class IndexEndpoint:
    origin: str
    # The path up to the index's name, which every route starts with.
    base: str
    is_loopback: bool
    # The least time between two requests, in seconds.
    interval: float
    token: str = field(repr=False)

    @property
    def url(self) -> str:
        return self.origin + self.base

    @property
    def notes(self) -> list[str]:
        if self.is_loopback or self.origin.startswith("https:"):
            return []
        sent = "Your queries and PYSERINI_API_TOKEN" if self.token else "Your queries"
        return [f"{sent} travel unencrypted, because INDEX_URL starts with http://."]


def read_endpoint(index: str) -> IndexEndpoint:
    """Read the endpoint from the environment. Errors omit values, which may hold a secret."""
    form = f"https://HOST/v1/{quote(index, safe='')}/search"
    if not (given := os.environ.get("INDEX_URL", "").strip()):
        raise InputError(f"retrieval.index needs INDEX_URL. Set it to {form}, in .env or a shell.")
    malformed = InputError(f"INDEX_URL must have the form {form}, with no password and no query.")
    try:
        url = urlsplit(given)
        host, port = url.hostname, url.port
    except ValueError:
        raise malformed from None
    route = _ROUTE.fullmatch(url.path)
    if not (host and route and url.scheme in _DEFAULT_PORTS) or url.query or "@" in url.netloc:
        raise malformed
    if (named := unquote(route["index"])) != index:
        raise InputError(
            f"INDEX_URL names the index '{named}', but retrieval.index is '{index}'. Change one."
        )
    origin = f"{url.scheme}://{f'[{host}]' if ':' in host else host}"
    if port not in (None, _DEFAULT_PORTS[url.scheme]):
        origin += f":{port}"
    local = is_loopback(host)
    return IndexEndpoint(origin, route["base"], local, _interval(local), _token())


def _interval(local: bool) -> float:
    if not (given := os.environ.get("PYSERINI_MIN_INTERVAL_SECONDS", "").strip()):
        return 0.0 if local else _DEFAULT_INTERVAL
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", given) or float(given) > _LONGEST_INTERVAL:
        raise InputError(
            f"PYSERINI_MIN_INTERVAL_SECONDS must be a number from 0 to {_LONGEST_INTERVAL}."
        )
    return float(given)


def _token() -> str:
    token = os.environ.get("PYSERINI_API_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("PYSERINI_API_TOKEN holds a space or a non-ASCII character. Copy it anew.")
    return token


class Attempt(NamedTuple):
    time: float
    url: str
    query: str
    # None while the request is in flight, and permanently if its process was killed.
    seconds: float | None
    outcome: str


class Wait(NamedTuple):
    origin: str
    not_before: float
    reason: str


class RequestLog:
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
        """Return the waits that have not expired, by server origin."""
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
