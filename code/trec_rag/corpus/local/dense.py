"""Dense and hybrid search of a local corpus. A document gets the score of its best window.

The vectors lie in the index's folder, in a subfolder that is named after the documents and the
embedder. It holds `vectors.f32` (rows of little-endian float32) and `vectors.json` (their ids).
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.records.documents import Document, Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import seems_intact
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.splitting import chunk
from trec_rag.corpus.local import lifecycle
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.corpus.local.index import Index, IndexManifest
from trec_rag.corpus.local.indexing import OnProgress
from trec_rag.ranking.fusion import Ranking, candidates_for, fuse

_ROWS, _LAYOUT = "vectors.f32", "vectors.json"

# Raise this when a code change alters a document's windows or a search's results.
_VERSION = 1
# About the 256 tokens that small embedders are made for.
_WINDOW_CHARACTERS = 1000
_WINDOWS_AT_ONCE = 512
# The embedder of releases that did not verify their engines. On ARM, its vectors are noise.
_UNVERIFIED_EMBEDDER = {
    "embedder": "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41 "
    "int8 v3"
}
_DOCUMENTS_CHECKED, _MIN_COSINE = 16, 0.95

# Indices into `Vectors.ids`.
Numbers = np.typing.NDArray[np.intp]


class _Layout(Record):
    version: Literal[1] = 1
    dimension: int
    ids: list[str]
    # The first row of each id.
    starts: list[int]


def unit_rows(rows: np.typing.ArrayLike) -> Floats:
    wide = np.asarray(rows, np.float64)
    # Rows are scaled first, so that squaring neither overflows nor underflows.
    wide = wide / np.abs(wide).max(axis=1, keepdims=True)
    unit: Floats = (wide / np.linalg.norm(wide, axis=1, keepdims=True)).astype(np.float32)
    return unit


def write_vectors(folder: Path, batches: Iterable[tuple[Sequence[str], Floats]]) -> None:
    """Write batches of (ids, vectors), one id per row. Rows with one id must be adjacent."""
    starts: dict[str, int] = {}
    count = dimension = 0
    with (folder / _ROWS).open("wb") as file:
        for ids, rows in batches:
            for number, id in enumerate(ids, count):
                starts.setdefault(id, number)
            count, dimension = count + len(ids), rows.shape[1]
            file.write(rows.astype("<f4").tobytes())
    layout = _Layout(dimension=dimension, ids=list(starts), starts=list(starts.values()))
    (folder / _LAYOUT).write_bytes(layout.model_dump_json().encode())


class Vectors:
    def __init__(self, folder: Path) -> None:
        try:
            layout = _Layout.model_validate_json((folder / _LAYOUT).read_bytes())
            self.rows = np.memmap(folder / _ROWS, "<f4", "r").reshape(-1, layout.dimension)
            if layout.starts[-1] >= len(self.rows):
                raise ValueError
        except (ValueError, FileNotFoundError):
            raise InputError(
                f"{folder} is damaged, or from a newer trec-rag. Delete it and index again."
            ) from None
        self.ids, self.dimension = layout.ids, layout.dimension
        self._starts = np.array(layout.starts)

    def numbers_of(self, ids: Iterable[str]) -> Numbers:
        wanted = set(ids)
        return np.flatnonzero([id in wanted for id in self.ids])

    def first_rows(self, numbers: Numbers) -> Floats:
        return np.asarray(self.rows[self._starts[numbers]])

    def search(self, vector: Floats, depth: int, among: Numbers | None = None) -> Ranking:
        """Return the nearest ids with their cosine similarities. Ties go to the lower id."""
        best = np.maximum.reduceat(self.rows @ vector, self._starts)
        # Round, since the last digits depend on the processor and on a row's position.
        scores = best.astype(np.float64).round(5)
        numbers = np.arange(len(scores)) if among is None else among
        if not len(numbers):
            return []
        place = -min(depth, len(numbers))
        chosen = numbers[scores[numbers] >= np.partition(scores[numbers], place)[place]]
        hits = [(self.ids[number], float(scores[number])) for number in chosen]
        return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:depth]


class DenseCorpus:
    seconds_per_search = 0.0

    def __init__(
        self, corpus: LocalCorpus, embedder: Embedder, mode: Literal["dense", "hybrid"]
    ) -> None:
        self.local, self._embedder, self._mode = corpus, embedder, mode
        self._lock = threading.Lock()
        self._vectors: Vectors | None = None

    @property
    def identity(self) -> dict[str, str]:
        mode = {"retrieval.mode": f"{self._mode} v{_VERSION}"}
        return self.local.identity | self._embedder.identity | mode

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        notes = self.local.prepare(on_progress)
        self._open(on_progress)
        return notes

    def search(
        self, query: str, depth: int, topic: Topic | None = None
    ) -> list[tuple[str, float, bytes]]:
        if query == "":
            return self.local.search(query, depth)
        vectors, candidates = self._open(), candidates_for(depth)
        near = vectors.search(self._embedder.embed([query])[0], candidates, self._selected)
        # Scores are later max-normalized, and a cosine of zero or less is no match.
        ranking = [(id, score) for id, score in near if score > 0]
        bodies = {}
        if self._mode == "hybrid":
            rows = self.local.search(query, candidates)
            bodies = {id: body for id, _, body in rows}
            ranking = fuse([(id, score) for id, score, _ in rows], ranking, depth)
        return [(id, score, bodies.get(id) or self.body(id)) for id, score in ranking[:depth]]

    def suggestions(self, text: str) -> dict[str, str]:
        return self.local.suggestions(text)

    @cached_property
    def _selected(self) -> Numbers | None:
        ids = self.local.selected_ids()
        return None if ids is None else self._open().numbers_of(ids)

    def body(self, id: str) -> bytes:
        return self.local.body(id)

    def _open(self, on_progress: OnProgress = None) -> Vectors:
        with self._lock:
            self._vectors = self._vectors or self._load(on_progress)
            return self._vectors

    def _load(self, on_progress: OnProgress) -> Vectors:
        folder, manifest = self.local.folder, self.local.open()[1]
        embedder, cache = self._embedder, self.local.cache
        if not self.local.is_built:
            with lifecycle.locked(folder):
                return Vectors(update_vectors(folder, manifest, embedder, cache, on_progress))
        if not (vectors := _usable_vectors(folder, manifest, embedder, cache)):
            raise InputError(
                f"{folder} has no current vectors, which retrieval.mode '{self._mode}' needs. "
                f"Run: trec-rag index SOURCE... --output {folder} --dense"
            )
        return Vectors(vectors)


def windows(document: Document) -> list[str]:
    chunks = chunk(document, _WINDOW_CHARACTERS, 0)
    return [document.with_headings(each.start, each.end) for each in chunks]


def has_vectors(folder: Path) -> bool:
    return any(folder.glob("vectors-*"))


def update_vectors(
    folder: Path, manifest: IndexManifest, embedder: Embedder, cache: Cache, on_progress: OnProgress
) -> Path:
    """Bring the vectors up to date, reusing cached embeddings. Call with the folder `locked`."""
    target = _vectors_folder(folder, manifest, embedder.identity)
    if usable := _usable_vectors(folder, manifest, embedder, cache):
        target = usable if usable == target else usable.rename(target)
    else:
        with lifecycle.building(target) as scratch:
            index = Index(folder / manifest.generation)
            write_vectors(scratch, _embedded(index, embedder, on_progress))
    lifecycle.remove_all(folder, "vectors", but=target.name)
    return target


def _vectors_folder(folder: Path, manifest: IndexManifest, embedder: dict[str, str]) -> Path:
    return folder / f"vectors-{key_of(_VERSION, manifest.digest, embedder)[:24]}"


def _usable_vectors(
    folder: Path, manifest: IndexManifest, embedder: Embedder, cache: Cache
) -> Path | None:
    """Find this embedder's vectors, or else older ones that it reproduces on a sample."""
    if seems_intact(own := _vectors_folder(folder, manifest, embedder.identity), cache):
        return own
    if not (unverified := _vectors_folder(folder, manifest, _UNVERIFIED_EMBEDDER)).is_dir():
        return None
    vectors, index = Vectors(unverified), Index(folder / manifest.generation)
    numbers = np.unique(np.linspace(0, len(vectors.ids) - 1, _DOCUMENTS_CHECKED, dtype=np.intp))
    documents = [Document.model_validate_json(index.body(vectors.ids[n])) for n in numbers]
    fresh = embedder.embed([windows(document)[0] for document in documents])
    cosines = (fresh * vectors.first_rows(numbers)).sum(axis=1)
    return unverified if cosines.min() >= _MIN_COSINE else None


def _embedded(
    index: Index, embedder: Embedder, on_progress: OnProgress
) -> Iterator[tuple[list[str], Floats]]:
    ids: list[str] = []
    texts: list[str] = []
    for number, body in enumerate(index.bodies()):
        document = Document.model_validate_json(body)
        for text in windows(document):
            if len(texts) == _WINDOWS_AT_ONCE:
                yield ids, embedder.embed(texts)
                ids, texts = [], []
                if on_progress:
                    on_progress(number)
            ids.append(document.id)
            texts.append(text)
    yield ids, embedder.embed(texts)
