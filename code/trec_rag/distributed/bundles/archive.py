"""The bundle format: `bundle.tar.zst`, and a marker file that says that it is complete.

The archive holds `topic.json` and files of entries. An entry is a key of 32 bytes, a big-endian
length of 8 bytes and a value, so no database from another machine is ever opened.
"""

import re
import shutil
import struct
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Annotated, Literal

import zstandard
from pydantic import Field, NonNegativeInt, ValidationError

from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.hashing import file_sha256

ARCHIVE, MARKER = "bundle.tar.zst", "bundle-complete.json"
CONTENTS, CHECKPOINTS, REJECTED = "topic.json", "ledger.entries", "rejected.entries"
MAX_MARKER_BYTES = 100_000
_MAX_TOPIC_BYTES, _MAX_CACHE_BYTES = 4_000_000_000, 500_000_000_000
_MAX_VALUE_BYTES, _BATCH_BYTES = 500_000_000, 32_000_000
_MEMBER = re.compile(r"topic\.json|(ledger|rejected|cache/[a-z][a-z0-9_-]{0,40})\.entries")
_ENTRY = struct.Struct(">32sQ")
_BLOCK = tarfile.BLOCKSIZE


class BundleRefused(InputError):
    def __init__(self, source: object, reason: str) -> None:
        super().__init__(f"{source} is refused, and nothing was changed: {reason}.")


class FileDigest(Record):
    bytes: NonNegativeInt
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Marker(Record):
    version: Literal[1] = 1
    # None if the bundle is an export of a whole cache.
    topic: str | None
    archive: FileDigest
    members: dict[str, FileDigest]


def parse_marker(data: bytes, source: object) -> Marker:
    try:
        marker = Marker.model_validate_json(data)
    except ValidationError:
        raise BundleRefused(source, f"{MARKER} is damaged, or from a newer trec-rag") from None
    if unexpected := [name for name in marker.members if not _MEMBER.fullmatch(name)]:
        raise BundleRefused(source, f"it names the path {unexpected[0][:100]!r}")
    max_bytes = _MAX_CACHE_BYTES if marker.topic is None else _MAX_TOPIC_BYTES
    if max(marker.archive.bytes, sum(each.bytes for each in marker.members.values())) > max_bytes:
        raise BundleRefused(source, f"it holds over {max_bytes:,} bytes")
    return marker


def write_entries(path: Path, entries: Iterable[tuple[str, bytes]]) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with path.open("wb") as file:
        for key, value in entries:
            file.write(_ENTRY.pack(bytes.fromhex(key), len(value)) + value)
            count += 1
    return count


def read_entries(path: Path, source: object) -> Iterator[dict[str, bytes]]:
    """Read the entries in batches that fit in memory."""
    batch, size, last = {}, 0, b""
    with path.open("rb") as file:
        while head := file.read(_ENTRY.size):
            key, length = _ENTRY.unpack(head.ljust(_ENTRY.size, b"\xff"))
            # Keys must be strictly ascending, which rules out duplicates.
            if length > _MAX_VALUE_BYTES or key <= last or len(value := file.read(length)) < length:
                raise BundleRefused(source, f"{path.name} is malformed")
            batch[key.hex()], size, last = value, size + length + 200, key
            if size > _BATCH_BYTES:
                yield batch
                batch, size = {}, 0
    yield batch


def seal(members: Path, folder: Path, topic: str | None) -> Marker:
    """Archive `members` into `folder`, with a marker. The same members give the same bytes."""
    paths = sorted(filter(Path.is_file, members.rglob("*")))
    named = {path.relative_to(members).as_posix(): path for path in paths}
    with (
        zstandard.open(folder / ARCHIVE, "wb") as compressed,
        tarfile.open(fileobj=compressed, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name, path in named.items():
            header = tarfile.TarInfo(name)
            header.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(header, file)
    marker = Marker(
        topic=topic,
        archive=_digest(folder / ARCHIVE),
        members={name: _digest(path) for name, path in named.items()},
    )
    text = marker.model_dump_json(indent=1).encode()
    (folder / MARKER).write_bytes(text)
    return parse_marker(text, "The new bundle")


def unpack(archive: Path, marker: Marker, into: Path, source: object) -> None:
    """Extract only the regular files that the marker lists, and check their sizes and hashes."""
    if _digest(archive) != marker.archive:
        raise BundleRefused(source, f"{ARCHIVE} is cut short or altered; copy it again")
    remaining = dict(marker.members)
    if sum(each.bytes for each in remaining.values()) > shutil.disk_usage(archive.parent).free:
        raise BundleRefused(source, f"{archive.parent} has no room for it; set TMPDIR")
    try:
        with zstandard.open(archive, "rb") as stream:
            # tarfile's own reader would take an extended header of any size into memory.
            while (block := _read_exactly(stream, _BLOCK)).strip(b"\0"):
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
                if header.type != tarfile.REGTYPE or header.name not in remaining:
                    raise BundleRefused(source, f"it names the path {header.name[:100]!r}")
                expected = remaining.pop(header.name)
                if header.size != expected.bytes:
                    raise BundleRefused(source, f"{header.name} is not of the size that is listed")
                if _extract(stream, header.size, into / header.name) != expected:
                    raise BundleRefused(source, f"{header.name} does not match its hash")
    except (EOFError, tarfile.TarError, zstandard.ZstdError):
        raise BundleRefused(source, f"{ARCHIVE} is cut short or malformed") from None
    if remaining:
        raise BundleRefused(source, f"it lacks {next(iter(remaining))}")


def _extract(stream: IO[bytes], size: int, path: Path) -> FileDigest:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, size, 1 << 20):
            file.write(_read_exactly(stream, min(1 << 20, size - start)))
    _read_exactly(stream, -size % _BLOCK)
    return _digest(path)


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise EOFError
        data += more
    return data


def _digest(path: Path) -> FileDigest:
    return FileDigest(bytes=path.stat().st_size, sha256=file_sha256(path))
