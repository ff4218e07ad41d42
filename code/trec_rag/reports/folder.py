"""Replacing a report's folder as a whole, and never over files that no report made."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ValidationError

from trec_rag.core.errors import InputError, listing
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import OWN_FOLDER_MARK, move_into_place
from trec_rag.core.storage.hashing import has_digest, sha256

INDEX = "index.html"
_MANIFEST = "report-manifest.json"
# File managers leave the last two in any folder that they show.
_IGNORED_FILES = {_MANIFEST, OWN_FOLDER_MARK, ".DS_Store", "Thumbs.db"}
# This text identifies a public page whose manifest predates the field `public`.
_PUBLIC_LEAD = b'<p class="lead">Aggregate figures for '


class ReportManifest(Record):
    version: Literal[1] = 1
    # A hash of all that the pages were made from.
    made_from: str
    files: dict[str, str]
    public: bool | None = None


def is_current(folder: Path, made_from: str) -> bool:
    manifest = _manifest(folder)
    if not manifest or manifest.made_from != made_from:
        return False
    return all(has_digest(folder / name, digest) for name, digest in manifest.files.items())


def replace_report(
    folder: Path, pages: Iterable[tuple[str, str]], made_from: str = "", public: bool = False
) -> Path:
    """Replace `folder` with these (file name, HTML) pages, and return the index page's path.

    If the process is killed, it leaves the old report, the new one or none, but never a mix.
    """
    target = folder.resolve()
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{folder} holds the working directory. Name a new folder with --output.")
    _refuse_foreign_files(folder)
    if not public:
        _refuse_public_folder(target)
    # This is not a `scratch_folder`, which an experiment that starts meanwhile would delete.
    work = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            shutil.rmtree(work, ignore_errors=True)
            try:
                if not public:
                    _refuse_public_folder(target)
                _write(work / "new", pages, made_from, public)
                _refuse_foreign_files(folder)
                if target.exists():
                    target.replace(work / "old")
                move_into_place(work / "new", target)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}).") from error
    return folder / INDEX


def _write(folder: Path, pages: Iterable[tuple[str, str]], made_from: str, public: bool) -> None:
    folder.mkdir(parents=True)
    (folder / OWN_FOLDER_MARK).touch()
    files = {}
    for name, text in pages:
        data = text.encode(errors="replace")
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
        files[name] = sha256(data)
    manifest = ReportManifest(made_from=made_from, files=files, public=public)
    (folder / _MANIFEST).write_bytes(manifest.model_dump_json(indent=1).encode() + b"\n")


def _refuse_public_folder(target: Path) -> None:
    """Keep private pages out of a public report's folder, which may be served or synced."""
    if folder := next(filter(_is_public, [target, *target.parents]), None):
        raise InputError(
            f"{folder} holds a --public report, and these pages name topics or quote the corpus. "
            "Add --public, or name another folder with `trec-rag report --output`."
        )


def _is_public(folder: Path) -> bool:
    if not (manifest := _manifest(folder)):
        return False
    if manifest.public is None:
        return (folder / INDEX).is_file() and _PUBLIC_LEAD in (folder / INDEX).read_bytes()
    return manifest.public


def _refuse_foreign_files(folder: Path) -> None:
    remedy = "or name another folder with `trec-rag report --output`."
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Move it away, {remedy}")
    manifest = _manifest(folder)
    ours = manifest.files if manifest else {}
    foreign = [
        name
        for path in sorted(folder.rglob("*"))
        if path.is_symlink() or not path.is_dir()
        if path.name not in _IGNORED_FILES or (path.name == _MANIFEST and not manifest)
        if not has_digest(path, ours.get(name := path.relative_to(folder).as_posix()))
    ]
    if foreign:
        raise InputError(
            f"{folder} holds files that no report made, or that were edited: {listing(foreign)}. "
            f"Move them away, {remedy}"
        )


def _manifest(folder: Path) -> ReportManifest | None:
    try:
        return ReportManifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return None
