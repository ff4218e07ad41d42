"""A corpus on this machine: source files whose index keeps itself current, or a built index."""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

import tantivy

from trec_rag.core.errors import InputError, listing
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.origins import origin_of
from trec_rag.corpus.local import indexing, lifecycle
from trec_rag.corpus.local.eviction import index_folder
from trec_rag.corpus.local.index import (
    Index,
    IndexManifest,
    read_index_manifest,
    readable_manifest,
)
from trec_rag.corpus.local.selection import GlobFilter
from trec_rag.corpus.local.sources import distinct, list_corpus
from trec_rag.corpus.local.spelling import Speller
from trec_rag.corpus.pyserini.lucene import lucene_commits


def refuse_indexes(paths: Sequence[Path]) -> None:
    """Refuse an index among several sources, since its BM25 statistics cannot be merged."""
    if len(paths) < 2:
        return
    for path in paths:
        if (lucene := lucene_commits(path)) or read_index_manifest(path):
            raise InputError(
                f"{path} is a {'Lucene' if lucene else 'built'} index, which cannot be searched "
                "together with other sources. Give it alone, or name the files that it was "
                "built from."
            )


class LocalCorpus:
    seconds_per_search = 0.0

    def __init__(
        self,
        paths: Path | Sequence[Path],
        cache: Cache,
        exclude: Collection[Path] = (),
        only: Sequence[str] = (),
    ) -> None:
        paths = [paths] if isinstance(paths, Path) else distinct(paths)
        refuse_indexes(paths)
        self._paths, self.cache = paths, cache
        self._lock = threading.Lock()
        self._opened: tuple[Index, IndexManifest] | None = None
        # Only a built index has a manifest before it is opened.
        self._manifest = read_index_manifest(paths[0])
        self.is_built = self._manifest is not None
        # The names of the sources that add files.
        self.source_names: tuple[str, ...] = ()
        if self._manifest:
            self.folder, names = paths[0], list(self._manifest.files)
            origin = origin_of(paths)
        else:
            self._sources = list_corpus(paths, exclude)
            self.source_names = tuple(self._sources.sources)
            origin = origin_of(self._sources.sources.values())
            self.folder = index_folder(cache, origin)
            names = [file.name for file in self._sources.files]
        cache.set_origin(origin)
        self.selection = GlobFilter(only, names, self.locate) if only else None

    @cached_property
    def digest(self) -> str:
        """The content hash. It is computed without an index, which a cache replay does not need."""
        if manifest := self._opened[1] if self._opened else self._manifest:
            return manifest.digest
        known = readable_manifest(self.folder)
        return indexing.content_digest(indexing.file_states(self._sources, known))

    @cached_property
    def identity(self) -> dict[str, str]:
        # A file that is itself a source may be read differently from the same file in a folder.
        several = len(self.source_names) > 1
        digest = key_of(self.digest, self.source_names) if several else self.digest
        identity = {"retrieval.corpus": f"sha256:{digest}"}
        if self.selection:
            identity["retrieval.only"] = f"sha256:{key_of(self.selection.portable_globs)}"
        return identity

    def locate(self, name: str) -> str:
        """The absolute path of the file with this name in the corpus."""
        if self._manifest:
            return f"{self._manifest.root.as_posix().rstrip('/')}/{name}"
        return self._sources.locate(name)

    def open(self, on_progress: indexing.OnProgress = None) -> tuple[Index, IndexManifest]:
        with self._lock:
            if not self._opened:
                self._opened = (
                    self._load(self._manifest) if self._manifest else self._update(on_progress)
                )
            if self._opened[1].digest != self.digest:
                named = listing(map(str, self._paths))
                raise InputError(f"{named} changed while it was being read. Run this again.")
            return self._opened

    def _load(self, manifest: IndexManifest) -> tuple[Index, IndexManifest]:
        index = Index(lifecycle.verified(self.folder / manifest.generation, self.cache))
        indexing.log_files(self.cache, manifest, self.locate)
        return index, manifest

    def _update(self, on_progress: indexing.OnProgress) -> tuple[Index, IndexManifest]:
        self.cache.make_root()
        with lifecycle.locked(self.folder):
            try:
                manifest = indexing.update_index(
                    self._sources, self.folder, self.cache, on_progress
                )
            except InputError:
                # The files have changed, so the old index will never be searched again.
                indexing.discard(self._sources, self.folder, self.cache)
                raise
            return Index(self.folder / manifest.generation), manifest

    @cached_property
    def _selected(self) -> tantivy.Query | None:
        index, manifest = self.open()
        return self.selection.query(index, manifest, self.cache) if self.selection else None

    def selected_ids(self) -> list[str] | None:
        """Return the ids that `retrieval.only` selects, or None if there is no filter."""
        return self.open()[0].ids(self._selected) if self._selected else None

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        manifest = self.open(on_progress)[1]
        # A glob that matches nothing is refused now, before any work.
        _ = self._selected
        return indexing.notes_on(manifest)

    def search(
        self, query: str, depth: int, topic: Topic | None = None
    ) -> list[tuple[str, float, bytes]]:
        index = self.open()[0]
        if query == "":
            return [(id, 1.0, index.body(id)) for id in index.ids(self._selected, depth)]
        return index.search(query, depth, self._selected)

    def suggestions(self, text: str) -> dict[str, str]:
        return Speller(self.open()[0]).suggestions(text)

    def body(self, id: str) -> bytes:
        return self.open()[0].body(id)
