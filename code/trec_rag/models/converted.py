"""Models converted for OpenVINO, in the cache. One that is damaged is converted again."""

import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from trec_rag.core import files
from trec_rag.core.errors import TrecRagError
from trec_rag.core.hashing import file_sha256, key_of
from trec_rag.models.checkpoint import TEXT_FILES, Task
from trec_rag.models.graph import Graph
from trec_rag.models.hub import ModelRef, download
from trec_rag.models.runtime import ENGINE_VERSION, openvino, processor

FOLDER = "converted"
# A scorer's last layer: its weights, and then its bias.
HEAD = "head.json"
# For each file of a model: its size and time of change, and its hash.
_CHECKSUMS = "checksums.json"
_MODELS = "[0-9a-f]" * 24
# OpenVINO sets the process's locale to C while it reads or writes a model. Two threads at once
# would leave it so, and the caller's own files would then open as ASCII.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def opened(model: ModelRef, int8: bool, task: Task, root: Path) -> Iterator[Path]:
    """The model's folder, whole and locked."""
    files.make_own_folder(root / FOLDER)
    # OpenVINO keeps compiled models by path.
    folder = (root / FOLDER).resolve() / key_of(ENGINE_VERSION, model.revision, int8, task)[:24]
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not _is_whole(folder, thorough=False):
            _convert(download(model, for_conversion=True), int8, task, folder)
        yield folder


def compiled(folder: Path, core: Any, options: dict[str, Any]) -> Any:
    """Call with the folder `opened`. What one processor compiled is not given to another."""
    kept = folder / f"compiled-{key_of(processor())[:12]}"
    with _ONE_AT_A_TIME:
        model = core.compile_model(folder / "model.xml", "CPU", options | {"CACHE_DIR": str(kept)})
    _record_checksums(folder)
    return model


def verify(root: Path) -> dict[Path, bool]:
    """Whether each converted model of a cache is whole. Every byte is read, and none written."""
    folders = (root / FOLDER).glob(_MODELS)
    return {each: _is_whole(each, thorough=True) for each in folders if not _is_outdated(each)}


def _convert(source: Path, int8: bool, task: Task, folder: Path) -> None:
    """The checksums go last, so that what a killed process leaves is not whole."""
    for unusable in [folder, *filter(_is_outdated, folder.parent.glob(_MODELS))]:
        shutil.rmtree(unusable, ignore_errors=True)
    graph = Graph(source, int8, task)
    head = [float(value) for value in graph.head] if task == "scoring" else []
    with _writing(folder), files.scratch_folder(folder) as scratch:
        with _ONE_AT_A_TIME:
            openvino().save_model(graph.model, scratch / "model.xml", compress_to_fp16=False)
        for name in TEXT_FILES:
            shutil.copyfile(source / name, scratch / name)
        (scratch / HEAD).write_text(json.dumps(head))
        for file in list(scratch.iterdir()):
            files.move_into_place(file, folder / file.name)
        _record_checksums(folder)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        # OpenVINO reports a failed write with no reason.
        raise TrecRagError(
            f"A converted model could not be written to {folder.parent}. If the disk is full, "
            "free some space, or set TREC_RAG_CACHE_ROOT to a folder on another disk."
        ) from error


def _is_outdated(folder: Path) -> bool:
    """Engines up to version 3 kept no checksums, and had this file."""
    return (folder / "facts.json").exists()


def _is_whole(folder: Path, thorough: bool) -> bool:
    """Unless `thorough`, a file is hashed only if it was written to since it last was."""
    try:
        return all(
            (not thorough and _stamp(folder / name) == stamp)
            or file_sha256(folder / name) == digest
            for name, (stamp, digest) in json.loads((folder / _CHECKSUMS).read_bytes()).items()
        )
    except (FileNotFoundError, ValueError):
        return False


def _record_checksums(folder: Path) -> None:
    path = folder / _CHECKSUMS
    before, now = json.loads(path.read_bytes()) if path.exists() else {}, {}
    for file in filter(Path.is_file, set(folder.rglob("*")) - {path}):
        name, stamp = file.relative_to(folder).as_posix(), _stamp(file)
        unchanged = name in before and before[name][0] == stamp
        now[name] = before[name] if unchanged else [stamp, file_sha256(file)]
    if now != before:
        files.write_atomically(path, json.dumps(now))


def _stamp(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]
