"""Files that hold a document in each row: JSON Lines, Parquet, CSV and TSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.tables import Row, as_id, first_of, json_rows, table_rows, well_formed
from trec_rag.core.formats.text import check_expansion, file_kind
from trec_rag.core.records.documents import Document

_ROWS_AT_ONCE = 1024
_BYTES_AT_ONCE = 200_000_000

KINDS = {".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv"}

# MS MARCO passages have both a pid and their document's docid.
_ID_NAMES = ("_id", "id", "pid", "docid", "doc_id", "document_id", "docno")
TEXT_NAMES = (
    "text",
    "contents",
    "segment",
    "passage",
    "body",
    "content",
    "abstract",
    "abstract_note",
)


def read(path: Path, name: str, stem: str, in_folder: bool) -> Iterator[tuple[str, Document]]:
    """Yield each row's location and document. A missing id becomes `<stem>_<row>`, from 0."""
    kind = file_kind(path)
    if kind == ".parquet":
        rows = _parquet_rows(path)
    elif kind in (".csv", ".tsv"):
        # In a folder, a two-column file with no header may well hold topics, so it is not read.
        rows = table_rows(path, TEXT_NAMES, () if in_folder else ("id", "text"))
    else:
        rows = json_rows(path)
    prefix = f"{path}, {'row' if kind == '.parquet' else 'line'}"
    for index, (number, row) in enumerate(rows):
        where = f"{prefix} {number}"
        if index == 0 and row.keys().isdisjoint(TEXT_NAMES):
            raise Unreadable(f"no text field; name it one of {', '.join(TEXT_NAMES)}", where)
        title = " ".join(_text(row.get("title"), where).split())
        # Fall back on the title, unless the text may be in a field with an unknown name.
        text = _text(first_of(row, TEXT_NAMES), where) or ("" if _has_other_text(row) else title)
        yield (
            where,
            Document(
                id=_text(as_id(first_of(row, _ID_NAMES)), where) or f"{stem}_{index}",
                title=title,
                text=text,
                file=name,
                url=_text(row.get("url"), where),
            ),
        )


def _has_other_text(row: dict[str, Any]) -> bool:
    others = row.keys() - {*_ID_NAMES, "title", "url"}
    return row.keys().isdisjoint(TEXT_NAMES) and any(isinstance(row[name], str) for name in others)


def _text(value: Any, where: str) -> str:
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = "\n".join(value)
    if isinstance(value, dict | list | bytes):
        raise Unreadable("a text, title or url that is not a string", where)
    # pandas writes NaN for a missing cell, and only NaN is unequal to itself.
    text = "" if value is None or value != value else str(value)
    if len(text) > limits.DOCUMENT_CHARACTERS:
        raise Unreadable(f"longer than {limits.DOCUMENT_CHARACTERS:,} characters; split it", where)
    return well_formed(text)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            known = {*_ID_NAMES, *TEXT_NAMES, "title", "url"}
            columns = [name for name in file.schema_arrow.names if name.lower() in known]
            found = batches(file, columns or file.schema_arrow.names[:1], path)
            for number, row in enumerate(row for batch in found for row in batch.to_pylist()):
                yield number, {name.lower(): value for name, value in row.items()}
    except MemoryError:
        raise Unreadable("too large for the memory that is free; split it", path) from None
    except (UnicodeError, pyarrow.ArrowException, OSError) as error:
        raise Unreadable("damaged, or not Parquet", path) from error


def batches(file: Any, columns: Sequence[str], path: Path) -> Iterator[Any]:
    """Yield a Parquet file's record batches, with fewer rows per batch if rows are large."""
    widest = 1
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        wanted = (
            c for c in chunks if {c.path_in_schema, c.path_in_schema.split(".")[0]} & {*columns}
        )
        widest = max(widest, sum(_row_bytes(chunk, group.num_rows, path) for chunk in wanted))
    rows = min(max(_BYTES_AT_ONCE // widest, 1), _ROWS_AT_ONCE)
    yield from file.iter_batches(rows, columns=columns)


def _row_bytes(chunk: Any, rows: int, path: Path) -> int:
    packed, unpacked = chunk.total_compressed_size, chunk.total_uncompressed_size
    check_expansion(packed, unpacked, path)
    # Dictionary encoding stores a text once, so any row may be as large as the whole dictionary.
    repeats = chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY"
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if repeats else 0
    return int(max(unpacked / max(rows, 1), dictionary * unpacked / max(packed, 1)))
