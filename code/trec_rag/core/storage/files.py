"""Writing files whole or not at all, and never over a user's own."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from trec_rag.core.errors import InputError
from trec_rag.core.storage.hashing import sha256

# Folders that hold this file are never indexed.
OWN_FOLDER_MARK = ".trec-rag"
_OPENING_BYTES = 4096
# Recognizes our HTML reports, from any release and even if a browser saved them again, by their
# content security policy and icon.
PAGE_OPENING = (
    r".*default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-"
    r'.*<link rel="icon" href="data:,"'
)

# A helper process that removes our temporary folders once its stdin closes, which happens when we
# exit, even by SIGKILL. It forks to detach itself, because Ray kills a worker's children.
_CLEANER = """
import os, pathlib, shutil, sys
if os.name == "posix" and os.fork():
    sys.exit()
sys.stdin.read()
for folder in pathlib.Path(sys.argv[1]).glob(sys.argv[2] + "*"):
    shutil.rmtree(folder, ignore_errors=True)
"""


def safe_name(name: str) -> str:
    """A file name for untrusted text. Different texts get different names."""
    if re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
        return name
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:40] + "." + sha256(name)[:12]


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder to build in, on the file system of what it will be renamed to."""
    folder = parent / f".partial-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_scratch_folders(parent: Path) -> None:
    """Clear what killed processes left. Only the holder of the folder's lock may call this."""
    for folder in parent.glob(".partial-*"):
        shutil.rmtree(folder, ignore_errors=True)


def move_into_place(source: Path, target: Path) -> None:
    for path in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        # Only Windows needs a file open for writing to sync it, and it may be read-only.
        with path.open("rb" if os.name == "posix" else "rb+") as file:
            os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def write_atomically(path: Path, text: str) -> None:
    with scratch_folder(path.parent) as scratch:
        (scratch / path.name).write_bytes(text.encode())
        move_into_place(scratch / path.name, path)


def holds_other_files(folder: Path) -> bool:
    ours = not folder.is_dir() or (folder / OWN_FOLDER_MARK).exists()
    return not ours and any(not path.name.startswith(".") for path in folder.iterdir())


def make_own_folder(folder: Path, mode: int = 0o777) -> None:
    """Create the folder and mark it as ours, unless it holds user files that may need indexing."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        if not (folder / OWN_FOLDER_MARK).exists() and not holds_other_files(folder):
            (folder / OWN_FOLDER_MARK).touch()
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}).") from error


def check_output(path: Path, option: str, opening: str, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that would replace anything but an empty file or an earlier output.

    An earlier output is known by `opening`, a regular expression that matches its first bytes.
    Call this before the work, so that a refusal costs nothing.
    """
    if not path.exists():
        return
    remedy = f"Choose another {option}."
    if any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is one of the inputs, and would be replaced. {remedy}")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device, not a file. {remedy}")
    if path.stat().st_size and not _opens_with(path, opening):
        raise InputError(f"{path} exists, and this command did not write it. {remedy}")


def is_own_page(path: Path) -> bool:
    try:
        return _opens_with(path, PAGE_OPENING)
    except OSError:
        return False


def _opens_with(path: Path, opening: str) -> bool:
    with path.open("rb") as file:
        start = file.read(_OPENING_BYTES).decode("utf-8-sig", "replace")
    return bool(re.match(opening, start, re.DOTALL))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    prefix, _ = _start_cleaner(parent, os.getpid())
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        yield Path(folder)


@cache
def _start_cleaner(parent: str, process_id: int) -> tuple[str, subprocess.Popen[bytes]]:
    """Start `_CLEANER`, and return the prefix of the folders that it will remove.

    The process is returned too, so that `@cache` keeps it referenced and its stdin stays open.
    """
    prefix = f"trec-rag-{uuid.uuid4().hex[:12]}-"
    return prefix, subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANER, parent, prefix],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A signal to our process group must not reach it.
        start_new_session=True,
    )
