"""Claims: reading them from Parquet in checked batches, and writing them as CSV."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import parquet, types
from pydantic_core import from_json, to_json

from trec_rag.claims.config import ClaimsConfig, ParquetContractConfig
from trec_rag.claims.records import PaperClaim
from trec_rag.core import limits, usage
from trec_rag.core.errors import InputError, listing
from trec_rag.core.protocols import Floats
from trec_rag.core.storage import files
from trec_rag.core.text.escaping import Cell, inert
from trec_rag.corpus.local.dense import unit_rows
from trec_rag.corpus.readers.rows import batches

_COLUMNS = ("claim_id", "claim_text", "paper_id", "source_path", "source_locator")
# Excel spills the rest of a longer cell into new rows, where the text may be run as a formula.
_CELL_CHARACTERS = 32_767


class ClaimBatch(NamedTuple):
    claims: list[PaperClaim]
    # The claims' vectors, scaled to unit length. None if the file has no vectors.
    vectors: Floats | None


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Name the claims with --claims or paths.claims.")


def has_vectors(path: Path, contract: ParquetContractConfig) -> bool:
    with _opened(path) as file:
        return contract.embedding_column in file.schema_arrow.names


def read_batches(path: Path, contract: ParquetContractConfig) -> Iterator[ClaimBatch]:
    with _opened(path) as file:
        reader = _Reader(path, contract, file.schema_arrow)
        if not file.metadata.num_rows:
            raise InputError(f"{path} has no rows. Give a file with claims.")
        yield from map(reader.read, batches(file, file.schema_arrow.names, path))


def read_claims(path: Path, contract: ParquetContractConfig) -> Iterator[PaperClaim]:
    return (claim for batch in read_batches(path, contract) for claim in batch.claims)


def export_csv(config: ClaimsConfig, output: Path) -> int:
    """Write the claims as CSV, and return how many there are."""
    path, contract = config.paths.claims, config.parquet_contract
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output {output}: name a new file that ends in .csv.")
    files.check_output(output, "--output", ",".join(f'"{name}"' for name in _COLUMNS), [path])
    keys = {key: None for claim in read_claims(path, contract) for key in claim.metadata}
    others = [key for key in keys if key not in _COLUMNS[2:]]
    count = 0
    with files.scratch_folder(output.parent) as scratch:
        # Without a byte order mark, Excel takes UTF-8 for the system's own encoding.
        with (scratch / output.name).open("w", encoding="utf-8-sig", newline="") as file:
            # Quoting keeps a text in one cell in locales where semicolons separate columns.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            header = [*_COLUMNS, *(f"metadata.{k}" if k in _COLUMNS else k for k in others)]
            writer.writerow(map(_cell, header))
            for claim in read_claims(path, contract):
                own = [claim.external_id, *(getattr(claim, name) for name in _COLUMNS[1:])]
                writer.writerow(map(_cell, [*own, *map(claim.metadata.get, others)]))
                count += 1
        files.move_into_place(scratch / output.name, output)
    return count


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_file(path)
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again.") from None


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_vector(kind: Any) -> bool:
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return bool(is_list and kind.value_type in (pyarrow.float32(), pyarrow.float64()))


class _Reader:
    def __init__(self, path: Path, contract: ParquetContractConfig, schema: Any) -> None:
        self._path, self._contract = path, contract
        self._rows: dict[str, int] = {}
        self._dimension = 0
        self._has_vectors = contract.embedding_column in schema.names
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{path}: two columns have the same name. Rename one.")
        rules = [("id_column", _is_text, "strings"), ("text_column", _is_text, "strings")]
        if self._has_vectors:
            rules.append(("embedding_column", _is_vector, "lists of float32 or float64"))
        if contract.metadata_column:
            rules.append(("metadata_column", types.is_struct, "a struct"))
        for key, fits, wanted in rules:
            if (name := getattr(contract, key)) not in schema.names:
                raise InputError(
                    f"{path} has no column '{name}'. Set parquet_contract.{key} to one of: "
                    f"{listing(schema.names, most=12)}."
                )
            if not fits(kind := schema.field(name).type):
                raise InputError(
                    f"{path}: the column '{name}' must hold {wanted}, and holds {kind}. "
                    f"Convert it, or change parquet_contract.{key}."
                )
        taken = {getattr(contract, key) for key, _, _ in rules}
        self._others = [name for name in schema.names if name not in taken]

    def read(self, batch: Any) -> ClaimBatch:
        contract = self._contract
        ids = batch[contract.id_column].to_pylist()
        texts = batch[contract.text_column].to_pylist()
        claims = [self._claim(*row) for row in zip(ids, texts, self._metadata(batch), strict=True)]
        if not self._has_vectors:
            return ClaimBatch(claims, None)
        return ClaimBatch(claims, self._vectors(batch[contract.embedding_column], claims))

    def _metadata(self, batch: Any) -> list[dict[str, Any]]:
        name = self._contract.metadata_column
        rows = (batch[name] if name else batch.select(self._others)).to_pylist()
        # Convert dates, decimals, bytes and NaN to the form that they will have in JSON.
        rows = from_json(to_json(rows, bytes_mode="base64", inf_nan_mode="null", fallback=str))
        return [row or {} for row in rows or [None] * len(batch)]

    def _claim(self, id: str | None, text: str | None, metadata: dict[str, Any]) -> PaperClaim:
        row = len(self._rows) + 1
        if not (id := (id or "").strip()):
            raise InputError(f"{self._path}, row {row}: the id is empty. Give each claim an id.")
        if id in self._rows:
            raise InputError(
                f"{self._path}, row {row}: the id '{id[:80]}' is also that of row "
                f"{self._rows[id]}. Make ids unique."
            )
        self._rows[id] = row
        if not text or text.isspace():
            raise self._row_error(id, "the text is empty. Fill it in, or drop the row")
        if max(len(text), len(id)) > limits.CLAIM_CHARACTERS:
            raise self._row_error(
                id, f"it is over {limits.CLAIM_CHARACTERS:,} characters. Split it"
            )
        return PaperClaim.of(id, text, metadata)

    def _vectors(self, column: Any, claims: list[PaperClaim]) -> Floats:
        def refuse(bad: Any, problem: str) -> None:
            if bad.any():
                raise self._row_error(
                    claims[bad.argmax()].external_id, f"{problem}. Embed it again"
                )

        lengths = column.value_lengths().fill_null(0).to_numpy()
        self._dimension = self._dimension or int(lengths[0])
        refuse(lengths == 0, "the vector is missing")
        refuse(
            lengths > limits.VECTOR_DIMENSIONS,
            f"the vector is over {limits.VECTOR_DIMENSIONS:,} long",
        )
        refuse(lengths != self._dimension, f"the vector's length is not row 1's {self._dimension}")
        rows = column.flatten().to_numpy(zero_copy_only=False).reshape(len(claims), -1)
        refuse(~np.isfinite(rows).all(axis=1), "the vector has a value that is not finite")
        refuse(~rows.any(axis=1), "the vector is all zeros")
        return unit_rows(rows)

    def _row_error(self, id: str, problem: str) -> InputError:
        return InputError(f"{self._path}, row {self._rows[id]} ('{id[:80]}'): {problem}.")


def _cell(value: Any) -> Cell:
    nested = isinstance(value, list | dict)
    cell = inert(json.dumps(value, ensure_ascii=False) if nested else value)
    # Excel measures a cell's length in UTF-16 code units.
    if isinstance(cell, str) and len(units := cell.encode("utf-16-le")) > 2 * _CELL_CHARACTERS:
        usage.note(f"Cells were cut to {_CELL_CHARACTERS:,} characters, a spreadsheet's limit.")
        return units[: 2 * _CELL_CHARACTERS - 2].decode("utf-16-le", "ignore") + "…"
    return cell
