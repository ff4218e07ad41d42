"""Where bundles are kept: a folder, or any fsspec URL. A finished bundle is never replaced."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import fsspec

from trec_rag.core.errors import InputError, TrecRagError, Unavailable
from trec_rag.core.storage.files import safe_name, temporary_folder
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.distributed.bundles import archive
from trec_rag.distributed.bundles.archive import ARCHIVE, MARKER, BundleRefused, Marker


@dataclass(frozen=True)
class UnpackedBundle:
    """A bundle whose hashes have been checked."""

    source: str
    marker: Marker
    folder: Path

    @property
    def kinds(self) -> list[str]:
        return [Path(name).stem for name in self.marker.members if name.startswith("cache/")]

    def entries(self, member: str) -> Iterator[dict[str, bytes]]:
        if member in self.marker.members:
            yield from archive.read_entries(self.folder / member, self.source)

    def cached(self, kind: str) -> Iterator[dict[str, bytes]]:
        return self.entries(f"cache/{kind}.entries")


def check_address(url: str) -> None:
    if "::" in url or ("://" in url and "@" in url.split("/")[2]) or "?" in url.partition("://")[2]:
        raise InputError("Give one plain URL for bundles, and its credentials in the environment.")
    if url.startswith("hf:") and not (url.startswith("hf://buckets/") and url.count("/") >= 4):
        raise InputError(f"{url} is not a bucket. Write hf://buckets/OWNER/NAME/FOLDER.")


class BundleStore:
    def __init__(self, url: str | Path) -> None:
        self.url = str(url).removesuffix(MARKER).removesuffix(ARCHIVE) or "."
        check_address(self.url)
        try:
            self._files, root = fsspec.core.url_to_fs(self.url)
        except (ValueError, ImportError) as error:
            raise InputError(f"{self.url}: {error}. Check the URL.") from None
        self._root: str = root.rstrip("/")

    def check_writable(self) -> None:
        """Bundles hold documents' text, so they go to no public bucket."""
        with self._translating_errors():
            if self.url.startswith("hf:"):
                from huggingface_hub import HfApi

                bucket = "/".join(self.url.split("/")[3:5])
                if not HfApi().bucket_info(bucket).private:
                    raise InputError(f"The bucket {bucket} is public. Use a private one.")
            self._files.makedirs(self._root, exist_ok=True)

    def put(self, folder: Path, marker: Marker) -> str:
        """Upload a bundle as TOPIC/HASH, so that different bundles never share a name."""
        self.check_writable()
        topic = "cache" if marker.topic is None else safe_name(marker.topic)
        name = f"{topic}/{marker.archive.sha256[:16]}"
        with self._translating_errors():
            self._files.makedirs(f"{self._root}/{name}", exist_ok=True)
            finished = self._has_same_content(f"{name}/{MARKER}", folder / MARKER)
            for file in (ARCHIVE, MARKER):
                self._create(f"{name}/{file}", folder / file, finished)
        return self.address(name)

    def _create(self, name: str, local: Path, finished: bool) -> None:
        if self._has_same_content(name, local):
            return
        if finished:
            raise InputError(f"{self.address(name)} has been altered. Move its folder away.")
        # The marker is incomplete, so any file here was left by an interrupted upload.
        if self._files.exists(path := f"{self._root}/{name}"):
            self._files.rm_file(path)
        with local.open("rb") as file, self._files.open(path, "wb") as remote:
            shutil.copyfileobj(file, remote, 1 << 22)
        if not self._has_same_content(name, local):
            raise Unavailable(f"{self.address(name)} reads back otherwise. Run this again.")

    def _has_same_content(self, name: str, local: Path) -> bool:
        self._files.invalidate_cache()
        if not self._files.exists(f"{self._root}/{name}"):
            return False
        with self._files.open(f"{self._root}/{name}", "rb") as remote:
            return hashlib.file_digest(remote, "sha256").hexdigest() == file_sha256(local)

    def names(self, topic: str | None = None) -> list[str]:
        """The names of the complete bundles, which are those with a marker file."""
        with self._translating_errors():
            self._files.invalidate_cache()
            folder = f"{self._root}/{safe_name(topic)}" if topic else self._root
            paths = self._files.find(folder) if self._files.exists(folder) else []
        markers = sorted(path for path in paths if path.endswith(f"/{MARKER}"))
        return [path[len(self._root) :].removesuffix(MARKER).strip("/") for path in markers]

    def address(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}".rstrip("/")

    @contextmanager
    def opened(self, name: str) -> Iterator[UnpackedBundle]:
        source, remote = self.address(name), f"{self._root}/{name}".rstrip("/")
        with temporary_folder() as scratch:
            local, members, text = scratch / ARCHIVE, scratch / "members", io.BytesIO()
            with self._translating_errors():
                self._download(f"{remote}/{MARKER}", text, archive.MAX_MARKER_BYTES, source)
                marker = archive.parse_marker(text.getvalue(), source)
                with local.open("wb") as file:
                    self._download(f"{remote}/{ARCHIVE}", file, marker.archive.bytes, source)
            archive.unpack(local, marker, members, source)
            local.unlink()
            yield UnpackedBundle(source, marker, members)

    def _download(self, path: str, file: IO[bytes], max_bytes: int, source: str) -> None:
        name = path.rpartition("/")[2]
        if not self._files.isfile(path):
            raise BundleRefused(source, f"it has no {name}")
        with self._files.open(path, "rb") as remote:
            while data := remote.read(1 << 22):
                if file.tell() + len(data) > max_bytes:
                    raise BundleRefused(source, f"{name} is over {max_bytes:,} bytes")
                file.write(data)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn the errors of any fsspec file system into Unavailable."""
        try:
            yield
        except TrecRagError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())[:300]
            raise Unavailable(
                f"{self.url} cannot be used ({reason}). Check that it exists, and its credentials."
            ) from error


def each_bundle(urls: list[str]) -> Iterator[UnpackedBundle]:
    for store in map(BundleStore, urls):
        if not (names := store.names()):
            raise InputError(f"{store.url} holds no {MARKER}, so no finished bundle. Check it.")
        for name in names:
            with store.opened(name) as bundle:
                yield bundle
