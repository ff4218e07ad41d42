"""Exact search over unit vectors on disk. An id may have several, and its best one counts.

A folder holds `vectors.f32` (rows of little-endian float32) and `vectors.json` (whose they are).
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from trec_rag.core.documents import Record
from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats

Ranking = list[tuple[str, float]]
# Places in `Vectors.ids`.
Numbers = np.typing.NDArray[np.intp]

_ROWS, _LAYOUT = "vectors.f32", "vectors.json"


class _Layout(Record):
    version: Literal[1] = 1
    dimension: int
    ids: list[str]
    # The first row of each id.
    starts: list[int]


def unit_rows(rows: np.typing.ArrayLike) -> Floats:
    wide = np.asarray(rows, np.float64)
    # Scaled first, so that squaring neither overflows nor vanishes.
    wide = wide / np.abs(wide).max(axis=1, keepdims=True)
    unit: Floats = (wide / np.linalg.norm(wide, axis=1, keepdims=True)).astype(np.float32)
    return unit


def write_vectors(folder: Path, batches: Iterable[tuple[Sequence[str], Floats]]) -> None:
    """A batch gives the id of each row. An id's rows come together."""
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
        """The nearest ids with their cosines. Ties go to the lower id."""
        best = np.maximum.reduceat(self.rows @ vector, self._starts)
        # The last digits depend on the processor, and on where a row lies.
        scores = best.astype(np.float64).round(5)
        numbers = np.arange(len(scores)) if among is None else among
        if not len(numbers):
            return []
        place = -min(depth, len(numbers))
        chosen = numbers[scores[numbers] >= np.partition(scores[numbers], place)[place]]
        hits = [(self.ids[number], float(scores[number])) for number in chosen]
        return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:depth]
