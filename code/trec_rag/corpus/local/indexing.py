"""Building an index, and keeping it in step with its sources.

Added files are appended to a copy of the index. A changed or removed file rebuilds it, because
Tantivy goes on counting deleted documents, and scores would then depend on the index's history.
"""

import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from trec_rag.core.errors import InputError, Unreadable, counted, listing
from trec_rag.core.records.documents import Document
from trec_rag.core.storage import origins
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import has_checksums, seems_intact
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.origins import origin_of
from trec_rag.corpus.local import eviction, lifecycle
from trec_rag.corpus.local.index import (
    MANIFEST,
    FileState,
    Index,
    IndexManifest,
    SkippedRows,
    entry,
    readable_manifest,
    writing,
)
from trec_rag.corpus.local.lifecycle import file_state
from trec_rag.corpus.local.sources import (
    READING_VERSION,
    SourceFile,
    SourceFiles,
    file_id,
    holds_rows,
    parse_key,
    path_text,
    read_documents,
    row_stems,
)
from trec_rag.corpus.readers.rows import TEXT_NAMES

# Below this size, one indexing thread is fast enough, and its output is deterministic.
_PARALLEL_FROM_BYTES = 200_000_000
_ROWS_NAMED = 5
_VANISHED = "removed while the corpus was being read"

States = dict[str, FileState]
OnProgress = Callable[[int], None] | None


class _FileChanged(Exception):
    """A file was modified or removed while it was being read."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file


class _IdTaken(Exception):
    """An appended file reuses an id. A rebuild keeps ids independent of the files' history."""


def update_index(
    sources: SourceFiles, folder: Path, cache: Cache, on_progress: OnProgress = None
) -> IndexManifest:
    """Call with the folder `locked`. `on_progress` gets the number of documents so far."""
    stored = readable_manifest(folder)
    old = stored if stored and _is_intact(folder / stored.generation, cache) else None
    states = file_states(sources, stored)
    if old and old.digest == content_digest(states):
        manifest = old.model_copy(update={"files": states, **_location_fields(sources)})
    else:
        manifest = _build(sources, states, old, folder, cache, on_progress)
        if not cache.offline:
            _evict(sources, stored, manifest, folder, cache)
    log_files(cache, manifest, sources.locate)
    lifecycle.publish(folder / MANIFEST, manifest.model_dump_json(), manifest.generation)
    return manifest


def file_states(sources: SourceFiles, known: IndexManifest | None) -> States:
    before = known.files if known else {}
    states = ((file.name, file_state(file.path, before.get(file.name))) for file in sources.files)
    return {name: state for name, state in states if state}


def content_digest(states: States) -> str:
    return key_of(READING_VERSION, {name: state.sha256 for name, state in states.items()})


def notes_on(manifest: IndexManifest) -> list[str]:
    """Return notes for the user on skipped files, skipped rows and renamed ids."""
    notes = _skipped_files(manifest.skipped)
    for name, rows in manifest.skipped_rows.items():
        more = f" and {rows.count - len(rows.first):,} more" if rows.count > len(rows.first) else ""
        notes.append(
            f"Skipped {counted(rows.count, 'row')} of {name} with no text "
            f"({', '.join(rows.first)}{more}). The text is read from: {', '.join(TEXT_NAMES)}."
        )
    return notes + [
        f"{name} has ids that were taken already ({count:,} of them). "
        f"Those documents are called {_qualified_id(name, 'ID')}."
        for name, count in manifest.qualified.items()
    ]


def log_files(cache: Cache, manifest: IndexManifest, locate: Callable[[str], str]) -> None:
    """Record the corpus's file paths in the cache's origin log, once for each corpus digest."""
    if not cache.offline and not cache.origin_log.has(manifest.digest):
        _log_states(cache, manifest.files, locate)
        cache.origin_log.add(origins.DIGEST, [manifest.digest])


def discard(sources: SourceFiles, folder: Path, cache: Cache) -> None:
    """Remove an index from the cache, with its cached text except parses of current files."""
    if not cache.offline:
        parses = _parse_keys(sources, file_states(sources, readable_manifest(folder)))
        eviction.evict_text(cache, cache.origin_log.origin, in_use=parses)
        (folder / MANIFEST).unlink(missing_ok=True)
        lifecycle.remove_all(folder, "generation")


def removed_files(old: IndexManifest, new: IndexManifest) -> list[str]:
    """Return the files whose documents an update removed. Renamed files are not listed."""
    current = {
        name: state.sha256 for name, state in new.files.items() if name not in new.unreadable
    }
    hashes = set(current.values())
    return [
        name
        for name, state in old.files.items()
        if name not in old.unreadable and name not in current and state.sha256 not in hashes
    ]


def refuse_losing_only_copy(old: IndexManifest, sources: SourceFiles, folder: Path) -> None:
    """Refuse to replace an index that may be the only copy of its source files' text."""
    gone = [name for name in old.files if not os.path.lexists(old.root / name)]
    if not gone or set(old.source_paths).intersection(sources.sources.values()):
        return
    # A folder that was moved still has some of the same files.
    hashes = {state.sha256 for state in file_states(sources, None).values()}
    if hashes.isdisjoint(state.sha256 for state in old.files.values()):
        raise InputError(
            f"{folder} holds {old.documents:,} documents from other files, and is the only copy "
            f"of {listing(gone)}. Choose another --output, or pass --overwrite to remove them."
        )


def _skipped_files(skipped: dict[str, str]) -> list[str]:
    """Return one note for each reason that files were skipped."""
    return [
        f"Skipped {counted(count, 'file')}: {reason} "
        f"({listing((name for name, why in skipped.items() if why == reason), most=2)})"
        for reason, count in Counter(skipped.values()).most_common()
    ]


def _qualified_id(file: str, id: str) -> str:
    return f"{file_id(file)}:{id}"


def _location_fields(sources: SourceFiles) -> dict[str, object]:
    """Return the manifest fields that may change while the documents stay the same."""
    named = (Path(os.path.relpath(path, sources.root)) for path in sources.sources.values())
    root = Path(path_text(sources.root))
    return {"root": root, "not_read": sources.skipped, "sources": tuple(map(path_text, named))}


def _is_intact(generation: Path, cache: Cache) -> bool:
    return has_checksums(generation) and seems_intact(generation, cache)


def _log_states(cache: Cache, states: States, locate: Callable[[str], str]) -> None:
    cache.origin_log.add_files((name, locate(name), each.sha256) for name, each in states.items())


def _parse_keys(sources: SourceFiles, states: States) -> set[str]:
    read = (file for file in sources.files if file.name in states)
    return {parse_key(file, states[file.name].sha256) for file in read}


def _evict(
    sources: SourceFiles, old: IndexManifest | None, new: IndexManifest, folder: Path, cache: Cache
) -> None:
    def is_superseded(name: str, state: FileState) -> bool:
        if name in new.files:
            return new.files[name].sha256 != state.sha256
        # A file may be excluded but still exist: an experiment omits its topics, `ask` does not.
        return not os.path.lexists(sources.locate(name))

    if old and old.reading_version == READING_VERSION:
        superseded = any(is_superseded(name, state) for name, state in old.files.items())
    else:
        superseded = not cache.origin_log.has(new.digest)
    if superseded:
        eviction.evict_text(cache, cache.origin_log.origin, _parse_keys(sources, new.files))
        # A built index that is searched directly has its own origin in the cache.
        eviction.evict_text(cache, origin_of([folder]))
    eviction.evict_vanished(cache, new.digest)


def _build(
    sources: SourceFiles,
    states: States,
    old: IndexManifest | None,
    folder: Path,
    cache: Cache,
    on_progress: OnProgress,
) -> IndexManifest:
    """Build a generation. If a file changes meanwhile, start again with the cached parses."""
    base = old if old and _can_append(folder, old, sources, states) else None
    changed: set[SourceFile] = set()
    if not cache.offline:
        # Log the files first, since a build that is killed leaves parsed files in the cache.
        _log_states(cache, states, sources.locate)
    generation = lifecycle.new_generation()
    while True:
        try:
            with lifecycle.building(folder / generation) as scratch:
                if base:
                    shutil.copytree(folder / base.generation, scratch, dirs_exist_ok=True)
                builder = _Builder(sources, base, cache, on_progress)
                return builder.write(states, scratch, generation)
        except _IdTaken:
            base = None
        except _FileChanged as error:
            if error.file in changed:
                if not error.file.in_folder:
                    raise InputError(
                        f"{error.file.path} keeps changing. Run this again when it is saved."
                    ) from None
                sources = sources.without(error.file, "kept changing while it was being read")
            changed.add(error.file)


def _can_append(folder: Path, old: IndexManifest, sources: SourceFiles, states: States) -> bool:
    earlier = [file for file in sources.files if file.name in old.files and file.name in states]
    same = content_digest({file.name: states[file.name] for file in earlier}) == old.digest
    only_added = same and row_stems(earlier).items() <= row_stems(sources.files).items()
    return only_added and Index(folder / old.generation).knows_files


class _Builder:
    """One attempt to build a generation, by adding the files that `base` lacks."""

    def __init__(
        self,
        sources: SourceFiles,
        base: IndexManifest | None,
        cache: Cache,
        on_progress: OnProgress,
    ) -> None:
        self._sources, self._base, self._cache = sources, base, cache
        self._on_progress = on_progress
        self._stems = row_stems(sources.files)
        self._documents = base.documents if base else 0
        self._unreadable = dict(base.unreadable) if base else {}
        self._qualified = Counter(base.qualified if base else {})
        self._skipped_rows = dict(base.skipped_rows) if base else {}

    def write(self, listed: States, folder: Path, generation: str) -> IndexManifest:
        sources, states = self._sources, {}
        large = sum(state.stat[0] for state in listed.values()) >= _PARALLEL_FROM_BYTES
        # The ids are kept on disk, so that memory does not grow with the corpus.
        with (
            closing(sqlite3.connect(folder / "ids.sqlite3")) as self._ids,
            writing(folder, 0 if large else 1) as self._writer,
        ):
            self._ids.executescript(
                "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-65536;"
                "CREATE TABLE IF NOT EXISTS ids (id TEXT PRIMARY KEY, source TEXT) WITHOUT ROWID"
            )
            for file in self._sources.files:
                if self._base and file.name in self._base.files:
                    states[file.name] = listed[file.name]
                # The file may have been modified since it was listed.
                elif state := file_state(file.path, listed.get(file.name)):
                    states[file.name] = state
                    self._add_file(file, state)
                elif file.in_folder:
                    sources = sources.without(file, _VANISHED)
                else:
                    raise InputError(f"{file.path} was {_VANISHED}. Check the corpus path.")
            self._ids.commit()
        if not self._documents:
            skipped = _skipped_files(self._unreadable | sources.skipped)
            raise InputError(
                f"{listing(map(str, sources.sources.values()))}: the corpus has no documents with "
                f"text.{''.join(f' {each}.' for each in skipped)}"
            )
        return IndexManifest.model_validate(
            {
                "format": "trec-rag-index",
                "reading_version": READING_VERSION,
                "digest": content_digest(states),
                "generation": generation,
                "documents": self._documents,
                "files": states,
                "unreadable": dict(sorted(self._unreadable.items())),
                "qualified": self._qualified,
                "skipped_rows": self._skipped_rows,
                **_location_fields(sources),
            }
        )

    def _add_file(self, file: SourceFile, state: FileState) -> None:
        def check_unchanged() -> None:
            # The times reveal an edit that was undone, and the hash an edit within one clock tick.
            now = file_state(file.path, state)
            if not now or (now.stat, now.sha256) != (state.stat, state.sha256):
                raise _FileChanged(file)

        before, stem = self._documents, self._stems.get(file.name, "")
        found = read_documents(file, state.sha256, stem, self._cache, check_unchanged)
        try:
            for where, document in found:
                if not document.text.strip():
                    self._skip_row(file, where)
                    continue
                self._add_document(document, file, where)
                count = self._documents
                if self._on_progress and (count % 1000 == 0 or count == before + 1):
                    self._on_progress(count)
        except (InputError, OSError) as error:
            check_unchanged()
            if not (file.in_folder and isinstance(error, Unreadable)):
                raise
            self._unreadable[file.name] = error.reason
            if read := self._documents - before:
                self._unreadable[file.name] += f"; only its first {read:,} documents were read"
        check_unchanged()
        if self._documents == before:
            self._unreadable.setdefault(file.name, "empty")

    def _skip_row(self, file: SourceFile, where: str) -> None:
        if holds_rows(file.name):
            rows = self._skipped_rows.get(file.name, SkippedRows(count=0, first=()))
            first = (*rows.first, where.rpartition(", ")[2])[:_ROWS_NAMED]
            self._skipped_rows[file.name] = SkippedRows(count=rows.count + 1, first=first)

    def _add_document(self, document: Document, file: SourceFile, where: str) -> None:
        if not self._reserve_id(document.id, file):
            document = document.model_copy(update={"id": self._free_id(document.id, file, where)})
            self._qualified[file.name] += 1
        body = document.model_dump_json(exclude_defaults=True).encode()
        text = f"{document.title}\n{document.text}"
        self._writer.add_document(entry(document.id, text, body, file.name))
        self._documents += 1

    def _free_id(self, id: str, file: SourceFile, where: str) -> str:
        if self._base:
            raise _IdTaken
        (owner,) = self._ids.execute("SELECT source FROM ids WHERE id = ?", [id]).fetchone()
        qualified = _qualified_id(file.name, id)
        if owner != file.name and self._reserve_id(qualified, file):
            return qualified
        # A table in a folder may well have a column called id that repeats.
        numbered = f"{qualified}:{where.rpartition(' ')[2]}"
        if file.in_folder and self._reserve_id(numbered, file):
            return numbered
        raise InputError(f"{where}: the document id '{id}' is used twice. Make ids unique.")

    def _reserve_id(self, id: str, file: SourceFile) -> bool:
        added = self._ids.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (id, file.name))
        return added.rowcount > 0
