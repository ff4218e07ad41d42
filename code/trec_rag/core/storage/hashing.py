"""The one key function: SHA-256 of canonical JSON."""

import hashlib
import json
from pathlib import Path

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def key_of(*parts: object) -> str:
    return sha256(_canonical(parts))


def sha256(data: bytes | str) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_digest(path: Path, digest: str | None) -> bool:
    return bool(digest) and path.is_file() and file_sha256(path) == digest
