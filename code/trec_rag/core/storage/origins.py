"""Which of a user's files each cache entry came from, so that it can be removed with them.

A cache key is a hash, and does not reveal that. So each corpus (an origin) has two files in the
cache's `origins` folder: its paths as JSON, and a log with a row for each entry used with it.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from trec_rag.core.records.documents import Place, Record
from trec_rag.core.storage.files import write_atomically
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.store import Store

FOLDER = "origins"
# Log rows of these kinds record a version of a file, or of the whole corpus, and not a cache entry.
FILE, DIGEST = "file", "digest"
# These entries are costly to recompute, so they are traced to single files, not the whole corpus.
_TRACED_TO_FILES = ("replies", "parsed_files")

_files_in_use: ContextVar[set[str] | None] = ContextVar("files_in_use", default=None)


class Origin(Record):
    version: Literal[1] = 1
    # The absolute paths of the corpus. Work that names no corpus has none.
    sources: tuple[str, ...] = ()
    # The real paths of those sources that go through symbolic links.
    aliases: tuple[str, ...] = ()
    # A source has gone, and the corpus's text was removed from the cache.
    evicted: bool = False

    @property
    def name(self) -> str:
        return key_of(self.sources)[:24]

    @property
    def paths(self) -> list[Path]:
        return [Path(path) for path in (*self.sources, *self.aliases)]


def origin_of(sources: Iterable[Path]) -> Origin:
    named = {os.path.normpath(path.absolute()) for path in sources}
    aliases = {os.path.realpath(path) for path in named} - named
    return Origin(sources=tuple(sorted(named)), aliases=tuple(sorted(aliases)))


class OriginRow(NamedTuple):
    kind: str
    # The files that the entry was made from, by name in the corpus. None means possibly any file.
    files: list[str] | None
    # For a FILE row: the file's path as given and with its folder's links resolved, and its hash.
    paths: Sequence[str] = ()
    sha256: str = ""

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, stored: bytes) -> "OriginRow":
        return cls(*json.loads(stored))


class OriginLog:
    """The rows of one origin."""

    def __init__(self, origin: Origin, store: Store) -> None:
        self.origin, self.store = origin, store

    @property
    def path(self) -> Path:
        return self.store.path.with_suffix(".json")

    def save_origin(self) -> None:
        # The standard library's JSON can hold a path that is not valid UTF-8.
        text = json.dumps(self.origin.model_dump())
        if not self.path.exists() or self.path.read_bytes() != text.encode():
            write_atomically(self.path, text)

    def add(self, kind: str, keys: Collection[str]) -> None:
        if not (self.origin.sources or kind == "replies"):
            return
        in_use = _files_in_use.get()
        if in_use is None or kind not in _TRACED_TO_FILES:
            self._add_missing(dict.fromkeys(keys, OriginRow(kind, None).encode()))
            return
        for key in keys:
            # A file that was renamed or copied gives the same entry under another name.
            stored = self.store.get([key]).get(key)
            earlier = OriginRow.decode(stored).files if stored else []
            if earlier is not None:
                row = OriginRow(kind, sorted(in_use.union(earlier))).encode()
                self.store.put({key: row} if row != stored else {})

    def add_files(self, files: Iterable[tuple[str, str, str]]) -> None:
        """Log files, each given as (name in the corpus, path, hash)."""
        folder_of = cache(os.path.realpath)
        rows = []
        for name, path, sha256 in files:
            real = Path(folder_of(Path(path).parent), Path(path).name)
            rows.append(OriginRow(FILE, [name], [path, str(real)], sha256))
        self._add_missing({key_of(row): row.encode() for row in rows})

    def has(self, key: str) -> bool:
        return bool(self.store.get([key]))

    def _add_missing(self, rows: dict[str, bytes]) -> None:
        self.store.put({key: rows[key] for key in self.store.missing(list(rows))})

    def rows(self) -> dict[str, OriginRow]:
        return {key: OriginRow.decode(value) for key, value in self.store.scan() if value}


def stored_origins(cache_root: Path) -> Iterator[Origin]:
    for path in sorted((cache_root / FOLDER).glob("*.json")):
        # If an origin's file is damaged, its entries count as having no known origin.
        with suppress(FileNotFoundError, ValueError):
            yield Origin.model_validate(json.loads(path.read_bytes()))


@contextmanager
def made_from(files: Iterable[str]) -> Iterator[None]:
    """Log what is cached in this block as made from `files` and any given to `note_read`."""
    token = _files_in_use.set(set(files))
    try:
        yield
    finally:
        _files_in_use.reset(token)


def note_read(files: Iterable[str]) -> None:
    if (in_use := _files_in_use.get()) is not None:
        in_use.update(files)


def files_quoted_in(value: object) -> Iterator[str]:
    """The file of each span in a record, or in a collection of records."""
    if isinstance(value, Place):
        yield value.file
    elif isinstance(value, BaseModel):
        yield from files_quoted_in(vars(value))
    elif isinstance(value, dict):
        yield from files_quoted_in(list(value.values()))
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for each in value:
            yield from files_quoted_in(each)
