"""A Lucene index on this machine, searched through Pyserini."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trec_rag.core.errors import InputError, TrecRagError, missing_extra
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.hashing import file_sha256, key_of
from trec_rag.corpus.pyserini.formats import body_of, capped, with_bodies

_COMMIT_HEADER = b"\x3f\xd7\x6c\x17\x08segments"


class LuceneIndex:
    seconds_per_search = 0.0

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._opened: Any = None
        commits = [file_sha256(path) for path in lucene_commits(folder)]
        self.identity = {"retrieval.corpus": f"lucene:{key_of(commits)}"}

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        on_progress(self._searcher().num_docs)
        return []

    def restate(self, query: str, topic: Topic | None) -> tuple[str, None]:
        return capped(query), None

    def search(
        self, query: str, depth: int, topic: Topic | None = None
    ) -> list[tuple[str, float, bytes]]:
        if not query.strip():
            return []
        hits = self._searcher().search(query, depth)
        # Scores are rounded to six decimals, to match the REST server.
        rows = ((h.docid, round(h.score, 6), _parsed(h.lucene_document.get("raw"))) for h in hits)
        return with_bodies(rows, self._folder)

    def suggestions(self, text: str) -> dict[str, str]:
        return {}

    def body(self, id: str) -> bytes:
        document = self._searcher().doc(id)
        if document and (body := body_of(id, _parsed(document.raw()))):
            return body
        raise TrecRagError(f"{self._folder} no longer holds the text of '{id}'.")

    def _searcher(self) -> Any:
        with self._lock:
            self._opened = self._opened or _open(self._folder)
            return self._opened


def lucene_commits(folder: Path) -> list[Path]:
    """Return a Lucene index's commit files (none for other folders). Each holds a unique id."""
    return sorted(filter(_is_commit, folder.glob("segments_*")))


def _is_commit(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_COMMIT_HEADER)) == _COMMIT_HEADER


def _open(folder: Path) -> Any:
    try:
        from pyserini.search.lucene import LuceneSearcher

        return LuceneSearcher(str(folder))
    except ModuleNotFoundError as error:
        raise missing_extra("pyserini", f"Besides Java 21, the Lucene index {folder}") from error
    # A missing Java is reported as a bare Exception.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Pyserini cannot open {folder} ({reason}). Check that the index is whole, "
            "and that JAVA_HOME names Java 21."
        ) from error


def _parsed(raw: str | None) -> object:
    with suppress(ValueError):
        if raw and isinstance(fields := json.loads(raw), dict):
            return fields
    return raw
