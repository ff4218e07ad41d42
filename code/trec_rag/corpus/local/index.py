"""A built BM25 index: its layout on disk, and searching it.

An index folder holds `index.json` and the generation of Tantivy files that it names.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import tantivy
from pydantic import ValidationError

from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.text import lexical

MANIFEST = "index.json"
_DISK_ERROR = re.compile(r"os error|IO error|IoError|thread|killed")
_HEAP_BYTES = 128_000_000


class FileState(Record):
    # Size, mtime and ctime. While they stay the same, the file is not hashed again.
    stat: tuple[int, int, int]
    sha256: str
    # The file was hashed so soon after a write that a later write may have the same times.
    racy: bool = False


class SkippedRows(Record):
    count: int
    # The locations of the first few skipped rows, such as "line 7".
    first: tuple[str, ...]


class IndexManifest(Record):
    format: Literal["trec-rag-index"]
    version: Literal[1] = 1
    reading_version: int
    digest: str
    generation: str
    root: Path
    documents: int
    files: dict[str, FileState]
    # Files that were read and gave no document, and those that were not read, with the reason.
    unreadable: dict[str, str]
    not_read: dict[str, str]
    # For each file, how many duplicate ids were prefixed with the file's name.
    qualified: dict[str, int] = {}
    # For each file, its rows that have no text.
    skipped_rows: dict[str, SkippedRows] = {}
    # The files and folders that the user named, relative to `root`.
    sources: tuple[str, ...] = (".",)

    @property
    def skipped(self) -> dict[str, str]:
        return self.unreadable | self.not_read

    @property
    def source_paths(self) -> list[Path]:
        return [self.root / source for source in self.sources]


def read_index_manifest(folder: Path) -> IndexManifest | None:
    """Return the manifest, or None if the folder is not an index."""
    path = folder / MANIFEST
    if not path.is_file() or b"trec-rag-index" not in (content := path.read_bytes())[:100]:
        return None
    try:
        return IndexManifest.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{path} is damaged, or from a newer trec-rag. Delete {folder} and index again."
        ) from None


def readable_manifest(folder: Path) -> IndexManifest | None:
    """Return the manifest, or None if it is missing or damaged, so that the index is rebuilt."""
    with suppress(InputError):
        return read_index_manifest(folder)
    return None


def damaged(folder: Path, sign: object) -> InputError:
    return InputError(f"{folder} is damaged ({sign}). Index its sources again.")


def schema() -> tantivy.Schema:
    builder = lexical.schema_builder()
    builder.add_text_field("id", stored=True, tokenizer_name="raw", index_option="basic")
    builder.add_text_field("file", tokenizer_name="raw", index_option="basic")
    return builder.add_bytes_field("body", stored=True).build()


def entry(id: str, text: str, body: bytes, file: str = "") -> tantivy.Document:
    made = tantivy.Document()
    made.add_text("id", id)
    made.add_text("file", file)
    made.add_text(lexical.TEXT_FIELD, lexical.normalized(text))
    made.add_bytes("body", body)
    return made


@contextmanager
def writing(folder: Path, threads: int) -> Iterator[tantivy.IndexWriter]:
    """Yield a writer whose documents are committed at the end, or not at all."""
    try:
        writer = lexical.with_analyzer(tantivy.Index(schema(), str(folder))).writer(
            _HEAP_BYTES, threads
        )
        try:
            yield writer
            writer.commit()
        finally:
            writer.wait_merging_threads()
        # Tantivy makes meta.json readable only by its owner, so others could not search the index.
        shutil.copymode(folder / ".tantivy-meta.lock", folder / "meta.json")
    except ValueError as error:
        # Tantivy raises ValueError for every error, including a full disk.
        if not _DISK_ERROR.search(str(error)):
            raise
        raise OSError(
            f"{folder.parent}: the index cannot be written. Is the disk full? {error}"
        ) from None


class Index:
    def __init__(self, generation: Path) -> None:
        try:
            with _lockable(generation) as files:
                index = lexical.with_analyzer(tantivy.Index.open(str(files)))
                # A generation never changes, so the reader need not watch for commits.
                index.config_reader(reload_policy="manual")
                self._schema, self._searcher = index.schema, index.searcher()
        except ValueError as error:
            folder = generation.parent
            if "PermissionDenied" in str(error):
                raise InputError(
                    f"{folder} may not be read. Ask its owner for the right to read all its files."
                ) from None
            raise damaged(folder, error) from None

    def search(
        self, text: str, depth: int, within: tantivy.Query | None = None
    ) -> list[tuple[str, float, bytes]]:
        """Return the id, score and body of the best matches. Ties go to the lower id."""
        query = lexical.bag_of_words(self._schema, text)
        if within:
            unscored = tantivy.Query.const_score_query(within, 0)
            query = tantivy.Query.boolean_query(
                [(tantivy.Occur.Must, q) for q in (query, unscored)]
            )
        return self._best(query, depth)

    def holding(self, stem: str, depth: int) -> list[tuple[str, bytes]]:
        """Return the id and body of the documents that score highest for the stem."""
        query = tantivy.Query.term_query(self._schema, lexical.TEXT_FIELD, stem, "freq")
        return [(id, body) for id, _, body in self._best(query, depth)]

    def document_frequency(self, stem: str) -> int:
        return self._searcher.doc_freq(lexical.TEXT_FIELD, stem)

    def stems_from(self, prefix: str) -> list[tuple[str, int]]:
        """Return each stem that starts with `prefix`, with its document frequency."""
        return self._searcher.terms_with_prefix(lexical.TEXT_FIELD, prefix)

    def ids(self, within: tantivy.Query | None = None, most: int | None = None) -> list[str]:
        """Return document ids in ascending order."""
        return [id for id, _ in self._searcher.terms_with_prefix("id", "", within, most)]

    def has_any(self, query: tantivy.Query) -> bool:
        return bool(self._searcher.search(query, 1, count=False).hits)

    def with_ids(self, ids: Collection[str]) -> tantivy.Query:
        return tantivy.Query.term_set_query(self._schema, "id", list(ids))

    def with_ids_like(self, pattern: str) -> tantivy.Query:
        try:
            return tantivy.Query.regex_query(self._schema, "id", pattern)
        except ValueError:
            # Tantivy refuses a pattern whose automaton is large.
            return self.with_ids(list(filter(re.compile(pattern).fullmatch, self.ids())))

    def in_files(self, names: Collection[str]) -> tantivy.Query:
        """Return a query for the documents of these files. It requires `knows_files`."""
        return tantivy.Query.term_set_query(self._schema, "file", list(names))

    @cached_property
    def knows_files(self) -> bool:
        """Whether the index has a `file` field. Old indexes name the file only in the body."""
        try:
            self.in_files([""])
        except ValueError:
            return False
        return True

    def ids_by_file(self) -> dict[str, list[str]]:
        """Group ids by source file. This reads every document."""
        found: dict[str, list[str]] = {}
        for document in map(json.loads, self.bodies()):
            found.setdefault(document["file"], []).append(document["id"])
        return found

    def bodies(self) -> Iterator[bytes]:
        found = self._searcher.search(tantivy.Query.all_query(), self._searcher.num_docs).hits
        # In storage order, each compressed block is unpacked once.
        for address in sorted((at for _, at in found), key=lambda at: (at.segment_ord, at.doc)):
            yield bytes(self._searcher.doc(address)["body"][0])

    def body(self, id: str) -> bytes:
        query = tantivy.Query.term_query(self._schema, "id", id, "basic")
        hits = self._searcher.search(query, 1).hits
        if not hits:
            raise InputError(f"The corpus has no document '{id}'.")
        return bytes(self._searcher.doc(hits[0][1])["body"][0])

    def _best(self, query: tantivy.Query, depth: int) -> list[tuple[str, float, bytes]]:
        depth = min(depth, self._searcher.num_docs)
        limit = depth + 8
        # Tantivy breaks ties by storage order, so all that tie with the last hit are fetched.
        while True:
            found = self._searcher.search(query, limit, count=False).hits
            hits = [(round(score, 4), address) for score, address in found]
            if len(hits) < limit or hits[-1][0] < hits[depth - 1][0]:
                break
            limit *= 4
        lowest = hits[:depth][-1][0] if hits else 0
        stored = [(score, self._searcher.doc(at)) for score, at in hits if score >= lowest]
        rows = [(document["id"][0], score, document["body"][0]) for score, document in stored]
        return sorted(rows, key=lambda row: (-row[1], row[0]))[:depth]


@contextmanager
def _lockable(folder: Path) -> Iterator[Path]:
    """Tantivy writes a lock file even to read, so a read-only index is opened through links."""
    if os.access(folder, os.W_OK):
        yield folder
        return
    with temporary_folder() as links:
        for path in folder.glob("[!.]*"):
            (links / path.name).symlink_to(path.absolute())
        yield links
