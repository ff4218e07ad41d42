"""A published run and its documents, searched one topic at a time."""

import json
import threading
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from trec_rag.core import limits
from trec_rag.core.errors import InputError, TrecRagError, Unreadable, listing
from trec_rag.core.formats.runs import rankings, read_run
from trec_rag.core.formats.tables import as_id, first_of, json_rows, parse_json
from trec_rag.core.formats.text import check_expansion, check_parts
from trec_rag.core.records.documents import Document
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256, key_of, sha256
from trec_rag.corpus.pyserini.formats import body_of
from trec_rag.ranking.term_matrix import TermMatrix

_ID_NAMES = ("docid", "_id", "id")
_BODIES_AT_ONCE = 500
_TOPICS_IN_MEMORY = 8


class PublishedRun:
    seconds_per_search = 0.0

    def __init__(self, run: Path, archive: Path, cache: Cache) -> None:
        files = {"retrieval.run": run, "retrieval.corpus": archive}
        for key, path in files.items():
            if not path.is_file():
                raise InputError(f"{key}: {path} is not a file. Check the path.")
        self._run, self._archive, self._cache = run, archive, cache
        self.identity = {key: f"sha256:{file_sha256(path)}" for key, path in files.items()}
        self._rankings = rankings(read_run(run))
        if not self._rankings:
            raise InputError(f"retrieval.run: {run} is empty.")
        self._lock = threading.Lock()
        self._keys: dict[str, str] = {}
        self._term_matrix = lru_cache(_TOPICS_IN_MEMORY)(self._index_topic)

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        with self._lock:
            self._keys = self._keys or json.loads(
                self._cache.fetch(
                    "archives", key_of(self.identity), lambda: self._unpack(on_progress)
                )
            )
        return []

    def restate(self, query: str, topic: Topic | None) -> tuple[str, Topic | None]:
        return query, topic

    def search(self, query: str, depth: int, topic: Topic | None) -> list[tuple[str, float, bytes]]:
        if query == "":
            return []
        if not topic or topic.id not in self._rankings:
            raise TrecRagError(
                f"{self._run} ranks nothing for this topic, only for {listing(self._rankings)}."
            )
        ranking = self._rankings[topic.id]
        if query.split() == topic.narrative.split():
            scores = _positive_scores(ranking)
        else:
            matches = zip(ranking, self._term_matrix(topic.id).bm25(query).tolist(), strict=True)
            scores = {id: round(score, 6) for id, score in matches if score > 0}
        # The sort is stable, so ties keep the run's order.
        best = sorted(scores, key=lambda id: -scores[id])[:depth]
        return [(id, scores[id], body) for id, body in self._bodies(best).items()]

    def suggestions(self, text: str) -> dict[str, str]:
        return {}

    def body(self, id: str) -> bytes:
        return self._bodies([id])[id]

    def _index_topic(self, topic_id: str) -> TermMatrix:
        bodies = self._bodies(self._rankings[topic_id]).values()
        return TermMatrix(f"{d.title}\n{d.text}" for d in map(Document.model_validate_json, bodies))

    def _bodies(self, ids: Collection[str]) -> dict[str, bytes]:
        self.prepare(lambda _: None)
        keys, store = [self._keys[id] for id in ids], self._cache.store("bodies")
        if len(found := store.get(keys)) < len(keys):
            # The cache has lost some bodies since the archive was unpacked.
            self._unpack(lambda _: None)
            found = store.get(keys)
        return {id: found[self._keys[id]] for id in ids}

    def _unpack(self, on_progress: Callable[[int], None]) -> bytes:
        """Cache the bodies of the run's documents, and return a JSON map from id to cache key."""
        wanted = {id for ranking in self._rankings.values() for id in ranking}
        keys: dict[str, str] = {}
        pending: dict[str, bytes] = {}
        for id, fields in read_archive(self._archive):
            if id in wanted and id not in keys and (body := body_of(id, fields)):
                keys[id] = sha256(body)
                pending[keys[id]] = body
            if len(pending) == _BODIES_AT_ONCE:
                self._cache.add("bodies", pending)
                pending = {}
                on_progress(len(keys))
        self._cache.add("bodies", pending)
        if self.identity["retrieval.corpus"] != f"sha256:{file_sha256(self._archive)}":
            raise InputError(f"{self._archive} changed while it was being read. Run this again.")
        if missing := sorted(wanted - keys.keys()):
            raise InputError(
                f"{self._archive} has no text for {listing(missing)}, which {self._run} ranks. "
                "Set retrieval.corpus to the archive that was published with this run."
            )
        return json.dumps(keys).encode()


def read_archive(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each document's id and fields. A document may recur under several topics."""
    if path.suffix.lower() == ".zip":
        rows = _zipped_rows(path)
    else:
        rows = ((f"{path}, line {number}", row) for number, row in json_rows(path))
    for where, row in rows:
        bundled = isinstance(row, dict) and isinstance(row.get("candidates"), list)
        for fields in row["candidates"] if bundled else [row]:
            if not isinstance(fields, dict) or not (id := as_id(first_of(fields, _ID_NAMES))):
                raise Unreadable("expected a 'docid', or 'candidates' that each have one", where)
            yield id, fields


def _zipped_rows(path: Path) -> Iterator[tuple[str, Any]]:
    where = str(path)
    try:
        with zipfile.ZipFile(path) as archive:
            # macOS adds a hidden metadata file for each file.
            names = [name for name in archive.namelist() if not Path(name).name.startswith(".")]
            if not (members := [name for name in names if name.lower().endswith(".jsonl")]):
                raise Unreadable("holds no .jsonl file", path)
            for member in members:
                sizes = archive.getinfo(member)
                check_expansion(sizes.compress_size, sizes.file_size, path)
                with archive.open(member) as file:
                    number = 0
                    while line := file.readline(limits.LINE_CHARACTERS + 1):
                        number += 1
                        check_parts(sizes.compress_size, number, "lines", path)
                        where = f"{path}, {member}, line {number}"
                        if len(line) > limits.LINE_CHARACTERS:
                            raise Unreadable(f"over {limits.LINE_CHARACTERS:,} bytes", where)
                        if line.strip():
                            yield where, parse_json(line.decode(), f"{path}, {member}", number)
    except UnicodeError:
        raise Unreadable("not UTF-8; save it as UTF-8", where) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise Unreadable(f"not a readable ZIP file ({error}); download it again", path) from None


def _positive_scores(ranking: dict[str, float]) -> dict[str, float]:
    """Replace scores by reversed ranks unless they are positive and varied (for max scaling)."""
    if 0 < min(ranking.values()) < max(ranking.values()):
        return ranking
    return {id: float(len(ranking) - rank) for rank, id in enumerate(ranking)}
