"""The submission ledger: the SHA-256 of each file that was submitted. Entries are only added."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ValidationError

from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import write_atomically
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.submission.validation import read_submitted, run_id_of

State = Literal["unchanged", "changed", "missing"]


class Entry(Record):
    # The path is relative to the ledger's folder, so that the two can be moved together.
    path: str
    sha256: str
    run_id: str | None
    time: datetime
    note: str


class _Ledger(Record):
    version: Literal[1]
    entries: list[Entry]


def record(ledger: Path, files: Sequence[Path], note: str = "") -> list[Entry]:
    """Add all of the files, or none."""
    ledger = ledger.resolve()
    added = [_entry(path, ledger.parent, note) for path in dict.fromkeys(files)]
    with FileLock(ledger.with_name(f".{ledger.name}.lock")):
        earlier = read_entries(ledger) if ledger.exists() else []
        whole = _Ledger(version=1, entries=earlier + added)
        write_atomically(ledger, whole.model_dump_json(indent=1) + "\n")
    return added


def check(ledger: Path) -> dict[str, State]:
    """Whether each recorded file still has the hash of its latest entry."""
    latest = {entry.path: entry.sha256 for entry in read_entries(ledger)}
    folder = ledger.resolve().parent
    return {path: _state(folder / path, digest) for path, digest in latest.items()}


def read_entries(ledger: Path) -> list[Entry]:
    if not ledger.exists():
        raise InputError(f"{ledger}: no such ledger. Start one with: trec-rag ledger record FILE")
    try:
        return _Ledger.model_validate_json(read_submitted(ledger)).entries
    except ValidationError:
        raise InputError(
            f"{ledger} is damaged, or no ledger of version 1. Restore it, or give another --ledger."
        ) from None


def _entry(path: Path, folder: Path, note: str) -> Entry:
    run_id = run_id_of(path)
    return Entry(
        path=Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix(),
        sha256=file_sha256(path),
        run_id=run_id,
        time=datetime.now(UTC).replace(microsecond=0),
        note=note,
    )


def _state(path: Path, digest: str) -> State:
    if not path.is_file():
        return "missing"
    return "unchanged" if file_sha256(path) == digest else "changed"
