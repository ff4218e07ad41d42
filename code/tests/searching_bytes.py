"""Finds a word in files, however they pack it."""

import gzip
import re
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import zstandard


def contents(path):
    """A file's bytes, and whatever is packed in them."""
    yield (data := path.read_bytes())
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        with zstandard.open(path) as file:
            yield (data := file.read())
        yield from inflated(data)
    elif data.startswith(b"\x1f\x8b"):
        yield gzip.decompress(data)
    elif data.startswith(b"SQLite"):
        with closing(sqlite3.connect(path)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type='table'"):
                for row in database.execute(f"SELECT * FROM {table}"):
                    for cell in (cell for cell in row if isinstance(cell, bytes)):
                        yield from (cell, *inflated(cell))


def inflated(data):
    for header in re.finditer(b"\x78[\x01\x5e\x9c\xda]", data):
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(data[header.start() :])


def holders(word, *folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    # Converted weights are large, and made from a model's files alone.
    files = [path for path in files if path.exists() and "converted" not in path.parts]
    return [path for path in files if any(word.encode() in each for each in contents(path))]
