"""The tuned CPU engine, and the models that are converted for it in the cache.

Each sequence runs unbatched on one core, so no result depends on the other inputs.
"""

import json
import shutil
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from trec_rag.core.config.schema import Precision
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.protocols import Floats, Pair
from trec_rag.core.storage import files
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.checksums import seems_intact, write_checksums
from trec_rag.core.storage.hashing import key_of
from trec_rag.models.engines.bert import TEXT_FILES, Encoder, Ids, ModelTask
from trec_rag.models.engines.graph import Graph
from trec_rag.models.engines.runtime import ENGINE_VERSION, cpu_precisions, openvino, processor
from trec_rag.models.hub import ModelRef, download

FOLDER = "converted"
# The file with a scorer's last layer: its weights, and then its bias.
_HEAD = "head.json"
# OpenVINO sets the process's locale to C while it reads or writes a model. Two threads at once
# would leave it at C, and the caller's own files would then open as ASCII.
_LOCALE_LOCK = threading.Lock()


class CpuEncoder(Encoder):
    name = "OpenVINO"

    def __init__(self, model: ModelRef, precision: Precision, task: ModelTask, root: Path) -> None:
        native = cpu_precisions()
        if precision not in (*native, "int8"):
            raise InputError(
                f"New scores are needed in {precision}, which this processor lacks. "
                f"Set passage.precision to {native[0]}."
            )
        # In int8, all but the matrix products are in bf16 where the processor has it.
        arithmetic = precision
        if precision == "int8":
            arithmetic = "bf16" if "bf16" in native else "fp32"
        core = openvino().Core()
        cores = core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
        options = {
            "INFERENCE_PRECISION_HINT": arithmetic.replace("fp", "f"),
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": cores,
            # Pinned threads would fight over the same cores when several processes run.
            "ENABLE_CPU_PINNING": False,
        }
        folder, compiled = _load(model, precision == "int8", task, root, core, options)
        super().__init__(folder, task)
        self._head = np.array(json.loads((folder / _HEAD).read_bytes()))
        self._queue = openvino().AsyncInferQueue(compiled, 4 * cores)
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[tuple[str, ...]]) -> list[Floats]:
        ids = self._ids(inputs)
        outputs: dict[int, Floats] = {}

        def keep(request: Any, number: int) -> None:
            outputs[number] = request.get_output_tensor().data.ravel().copy()

        with self._lock:
            self._queue.set_callback(keep)
            try:
                # Longest first: equal lengths reuse kernels, and short inputs fill idle cores last.
                for number in sorted(range(len(inputs)), key=lambda n: -ids[n].size):
                    self._queue.start_async(openvino().Tensor(_padded(ids[number])), number)
            finally:
                self._queue.wait_all()
        return [outputs[number] for number in range(len(inputs))]

    def score(self, pairs: Sequence[Pair]) -> Floats:
        pooled = np.stack(self.run(pairs))
        logits: Floats = ((pooled * self._head[:-1]).sum(1) + self._head[-1]).astype(np.float32)
        return logits


def _padded(ids: Ids) -> Ids:
    """Pad to a round length and add the mask row, since each new length compiles new kernels."""
    size = ids.shape[1]
    rows = np.zeros((4, size + -size % (16 if size > 96 else 8)), np.int32)
    rows[:3, :size], rows[3, :size] = ids, 1
    return rows


def _load(
    model: ModelRef, int8: bool, task: ModelTask, root: Path, core: Any, options: dict[str, Any]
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


def _convert(source: Path, int8: bool, task: ModelTask, folder: Path) -> None:
    # Only engine versions up to 3 wrote facts.json, and their models are no longer read.
    outdated = [path.parent for path in folder.parent.glob("*/facts.json")]
    for unusable in [*folder.parent.glob(f"{folder.name}*"), *outdated]:
        shutil.rmtree(unusable, ignore_errors=True)
    graph = Graph(source, int8, task)
    head = [float(value) for value in graph.head] if task == "scoring" else []
    try:
        with files.scratch_folder(folder.parent) as scratch, _LOCALE_LOCK:
            openvino().save_model(graph.model, scratch / "model.xml", compress_to_fp16=False)
            for name in TEXT_FILES:
                shutil.copyfile(source / name, scratch / name)
            (scratch / _HEAD).write_text(json.dumps(head))
            write_checksums(scratch)
            files.move_into_place(scratch, folder)
    except (RuntimeError, OSError) as error:
        # OpenVINO reports a failed write with no reason.
        raise TrecRagError(
            f"A converted model could not be written to {folder.parent}. If the disk is full, "
            "free some space, or set TREC_RAG_CACHE_ROOT to a folder on another disk."
        ) from error


def _compile(folder: Path, core: Any, options: dict[str, Any], cache: Cache) -> Any:
    """Compile a model, with a separate cache for each processor, OpenVINO version and options."""
    target = key_of(processor(), openvino().__version__, options)[:12]
    compiled = folder.with_name(f"{folder.name}-compiled-{target}")
    if is_new := not seems_intact(compiled, cache):
        shutil.rmtree(compiled, ignore_errors=True)
        compiled.mkdir(exist_ok=True)
        # Checksum the empty folder, so that files left by a killed process fail the check.
        write_checksums(compiled)
    with _LOCALE_LOCK:
        model = core.compile_model(
            folder / "model.xml", "CPU", options | {"CACHE_DIR": str(compiled)}
        )
    if is_new:
        write_checksums(compiled)
    return model
