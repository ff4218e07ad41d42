"""Models converted for OpenVINO, in the cache. One that is damaged is converted again."""

import json
import shutil
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

from trec_rag.core import files
from trec_rag.core.cache import Cache
from trec_rag.core.checksums import seems_intact, write_checksums
from trec_rag.core.errors import TrecRagError
from trec_rag.core.hashing import key_of
from trec_rag.models.checkpoint import TEXT_FILES, Task
from trec_rag.models.graph import Graph
from trec_rag.models.hub import ModelRef, download
from trec_rag.models.runtime import ENGINE_VERSION, openvino, processor

FOLDER = "converted"
# A scorer's last layer: its weights, and then its bias.
HEAD = "head.json"
# OpenVINO sets the process's locale to C while it reads or writes a model. Two threads at once
# would leave it so, and the caller's own files would then open as ASCII.
_ONE_AT_A_TIME = threading.Lock()


def load(
    model: ModelRef, int8: bool, task: Task, root: Path, core: Any, options: dict[str, Any]
) -> tuple[Path, Any]:
    """The converted model's folder, and the model compiled with `options`."""
    name = key_of(ENGINE_VERSION, model.revision, int8, task)[:24]
    with closing(Cache(root)) as cache:
        files.make_own_folder(root / FOLDER)
        # OpenVINO keeps compiled models by path.
        folder = (root / FOLDER).resolve() / name
        with FileLock(folder.with_name(f".{name}.lock")):
            if not seems_intact(folder, cache):
                _convert(download(model, for_conversion=True), int8, task, folder)
            return folder, _compile(folder, core, options, cache)


def _convert(source: Path, int8: bool, task: Task, folder: Path) -> None:
    # Only engines up to version 3 wrote this file, and nothing reads their models.
    outdated = [path.parent for path in folder.parent.glob("*/facts.json")]
    for unusable in [*folder.parent.glob(f"{folder.name}*"), *outdated]:
        shutil.rmtree(unusable, ignore_errors=True)
    graph = Graph(source, int8, task)
    head = [float(value) for value in graph.head] if task == "scoring" else []
    try:
        with files.scratch_folder(folder.parent) as scratch, _ONE_AT_A_TIME:
            openvino().save_model(graph.model, scratch / "model.xml", compress_to_fp16=False)
            for name in TEXT_FILES:
                shutil.copyfile(source / name, scratch / name)
            (scratch / HEAD).write_text(json.dumps(head))
            write_checksums(scratch)
            files.move_into_place(scratch, folder)
    except (RuntimeError, OSError) as error:
        # OpenVINO reports a failed write with no reason.
        raise TrecRagError(
            f"A converted model could not be written to {folder.parent}. If the disk is full, "
            "free some space, or set TREC_RAG_CACHE_ROOT to a folder on another disk."
        ) from error


def _compile(folder: Path, core: Any, options: dict[str, Any], cache: Cache) -> Any:
    """What was compiled for one processor is not given to another."""
    target = key_of(processor(), openvino().__version__, options)[:12]
    kept = folder.with_name(f"{folder.name}-compiled-{target}")
    if is_new := not seems_intact(kept, cache):
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(exist_ok=True)
        # So that what a killed process leaves here does not pass.
        write_checksums(kept)
    with _ONE_AT_A_TIME:
        model = core.compile_model(folder / "model.xml", "CPU", options | {"CACHE_DIR": str(kept)})
    if is_new:
        write_checksums(kept)
    return model
