"""The documents that come with a run: one a line, or one topic's candidates a line."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.files import check_expansion, check_parts
from trec_rag.core.tables import as_id, first_of, json_rows, parse_json

_ID_NAMES = ("docid", "_id", "id")


def read_archive(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each document's id and fields. Several topics may hold the same document."""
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
            # macOS adds a hidden twin of each file.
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
