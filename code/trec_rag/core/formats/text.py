"""Reading a file as people save it: compressed, and in any of the usual encodings."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from trec_rag.core import limits
from trec_rag.core.errors import InputError, Unreadable

_COMPRESSED = {".gz", ".zst", ".zstd"}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_SAMPLE_BYTES = 1 << 22
_BROKEN_STREAM = (OSError, EOFError, zlib.error)


def file_kind(path: Path) -> str:
    """The extension that says what a file holds: '.jsonl' for 'a.JSONL.gz'."""
    inner = Path(path.stem) if path.suffix.lower() in _COMPRESSED else path
    return inner.suffix.lower()


def read_bytes(path: Path, most: int) -> bytes:
    """A file's content, decompressed."""
    with _reading(path) as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise Unreadable(f"larger than {most:,} bytes; split it", path)
    return data


def read_text(path: Path, most: int = limits.DOCUMENT_CHARACTERS) -> str:
    with _reading_text(path) as file:
        text = file.read(most + 1)
    if len(text) > most:
        raise Unreadable(f"longer than {most:,} characters; split it", path)
    return text


def check_expansion(packed: int, unpacked: int, path: Path) -> None:
    if unpacked > max(limits.EXPANSION * packed, limits.EXPANSION_ALLOWANCE_BYTES):
        reason = f"unpacks to over {limits.EXPANSION} times its size; store it uncompressed"
        raise Unreadable(reason, path)


def check_parts(packed: int, parts: int, noun: str, path: Path) -> None:
    """`parts` counts the lines or tags that `packed` compressed bytes have unpacked to."""
    if parts > max(limits.PARTS_PER_PACKED_BYTE * packed, limits.PARTS_ALLOWANCE):
        raise Unreadable(
            f"unpacks to over {limits.PARTS_PER_PACKED_BYTE} {noun} for each of its bytes; "
            "remove what is empty or repeated, or store it uncompressed",
            path,
        )


def read_lines(path: Path) -> Iterator[str]:
    with _reading_text(path) as file:
        while line := file.readline(limits.LINE_CHARACTERS + 1):
            if len(line) > limits.LINE_CHARACTERS:
                raise Unreadable(f"a line is over {limits.LINE_CHARACTERS:,} characters", path)
            yield line


@contextmanager
def _reading_text(path: Path) -> Iterator[IO[str]]:
    with _reading(path) as file:
        whole = io.BufferedReader(_Limited(file, path), _SAMPLE_BYTES)
        sample = whole.peek(_SAMPLE_BYTES)
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
        if not found["encoding"]:
            raise Unreadable("not a text file", path)
        try:
            yield io.TextIOWrapper(whole, found["encoding"])
        except UnicodeError as error:
            raise Unreadable("mixed or unknown text encoding; save it as UTF-8", path) from error


class _Limited(io.RawIOBase):
    """A file's content, refused as soon as it unpacks to more than the limits allow."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path = file, path
        self._packed = path.stat().st_size if path.suffix.lower() in _COMPRESSED else 0
        self._unpacked = self._lines = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(len(buffer))
        self._unpacked += len(data)
        if self._packed:
            check_expansion(self._packed, self._unpacked, self._path)
            self._lines += max(data.count(b"\n"), data.count(b"\r"))
            check_parts(self._packed, self._lines, "lines", self._path)
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    opener: Any = gzip.open if suffix == ".gz" else _open_zstd if suffix in _COMPRESSED else open
    try:
        with opener(path, "rb") as file:
            yield file
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except _BROKEN_STREAM as error:
        raise Unreadable(
            f"cannot be read ({getattr(error, 'strerror', 0) or error})", path
        ) from error


@contextmanager
def _open_zstd(path: Path, mode: str) -> Iterator[IO[bytes]]:
    # The zstandard package's reader takes a file that is cut short for a whole one.
    import pyarrow

    with path.open(mode) as file, pyarrow.CompressedInputStream(file, "zstd") as stream:
        yield stream
