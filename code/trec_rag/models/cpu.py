"""The tuned CPU engine.

Each sequence runs alone, one on each core, so no result depends on what else was in a batch.
"""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trec_rag.core.config_blocks import Precision
from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats, Pair
from trec_rag.models import converted
from trec_rag.models.checkpoint import Encoder, Task
from trec_rag.models.hub import ModelRef
from trec_rag.models.runtime import openvino
from trec_rag.models.tokens import Ids


def cpu_precisions() -> list[Precision]:
    """What this processor runs natively, the fastest first."""
    able = openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    flags = Path("/proc/cpuinfo")
    # Without VNNI instructions, int8 is slower than fp32.
    native: dict[Precision, bool] = {
        "int8": flags.exists() and "_vnni" in flags.read_text(),
        "bf16": "BF16" in able,
        "fp16": "FP16" in able,
        "fp32": True,
    }
    return [precision for precision, present in native.items() if present]


class CpuEncoder(Encoder):
    name = "OpenVINO"

    def __init__(self, model: ModelRef, precision: Precision, task: Task, root: Path) -> None:
        native = cpu_precisions()
        if precision not in (*native, "int8"):
            raise InputError(
                f"New scores are needed in {precision}, which this processor lacks. "
                f"Set passage.precision to {native[0]}."
            )
        # In int8, all but the matrix products are in bf16 where the processor has it.
        arithmetic = "bf16" if precision == "int8" else precision
        core = openvino().Core()
        cores = core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
        options = {
            "INFERENCE_PRECISION_HINT": arithmetic.replace("fp", "f")
            if arithmetic in native
            else "f32",
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": cores,
            # Pinned threads would fight over the same cores when several processes run.
            "ENABLE_CPU_PINNING": False,
        }
        folder, compiled = converted.load(model, precision == "int8", task, root, core, options)
        super().__init__(folder, task)
        self._head = np.array(json.loads((folder / converted.HEAD).read_bytes()))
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
                # Equal lengths in a row reuse their kernels, and short ones fill the last gaps.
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
    """Each new length compiles kernels of its own, which costs more than a little padding."""
    size = ids.shape[1]
    rows = np.zeros((4, size + -size % (16 if size > 96 else 8)), np.int32)
    rows[:3, :size], rows[3, :size] = ids, 1
    return rows
