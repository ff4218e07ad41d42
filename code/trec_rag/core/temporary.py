"""Folders in the system's temp folder that only their owner can read, and that end with us."""

import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

# Its input closes when we end, even by SIGKILL. It forks because Ray kills a worker's children.
_CLEANER = """
import os, pathlib, shutil, sys
if os.name == "posix" and os.fork():
    sys.exit()
sys.stdin.read()
for folder in pathlib.Path(sys.argv[1]).glob(sys.argv[2] + "*"):
    shutil.rmtree(folder, ignore_errors=True)
"""


@contextmanager
def temporary_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    prefix, _ = _start_cleaner(parent, os.getpid())
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        yield Path(folder)


@cache
def _start_cleaner(parent: str, process_id: int) -> tuple[str, subprocess.Popen[bytes]]:
    """Gives the prefix of the folders that it will remove. The cache keeps its input open."""
    prefix = f"trec-rag-{uuid.uuid4().hex[:12]}-"
    return prefix, subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANER, parent, prefix],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A signal to our process group must not reach it.
        start_new_session=True,
    )
