"""The tuned CPU engine.

Each sequence runs alone and unpadded, one on each core. That wastes no work on padding, and no
result depends on what else was in a batch.
"""

import json
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tokenizers import Tokenizer

from trec_rag.core import files
from trec_rag.core.config import Precision
from trec_rag.core.hashing import key_of
from trec_rag.core.services import Floats, Pair
from trec_rag.models.graph import Graph
from trec_rag.models.hub import ModelRef, download
from trec_rag.models.runtime import openvino

_CONVERSION_VERSION = 1
_ARITHMETIC = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}


def best_cpu_precision() -> Precision:
    able = openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if "BF16" in able or "FP16" in able:
        return "bf16" if "BF16" in able else "fp16"
    # Without VNNI instructions, int8 is slower than fp32.
    flags = Path("/proc/cpuinfo")
    return "int8" if flags.exists() and "_vnni" in flags.read_text() else "fp32"


class CpuEncoder:
    def __init__(self, model: ModelRef, precision: Precision, scoring: bool, root: Path) -> None:
        folder = _converted(model, precision == "int8", scoring, root)
        self._facts = json.loads((folder / "facts.json").read_bytes())
        self.window: int = self._facts["window"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.template_tokens: int = self.tokenizer.num_special_tokens_to_add(True)
        self._truncating = Tokenizer.from_str(self.tokenizer.to_str())
        self._truncating.enable_truncation(self.window)
        core = openvino().Core()
        cores = core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
        options = {
            "INFERENCE_PRECISION_HINT": _ARITHMETIC[precision],
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": cores,
            # Pinned threads would fight over the same cores when several processes run.
            "ENABLE_CPU_PINNING": False,
        }
        compiled = core.compile_model(folder / "model.xml", "CPU", options)
        self._queue = openvino().AsyncInferQueue(compiled, 2 * cores)
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[str] | Sequence[Pair]) -> Floats:
        encodings = self._truncating.encode_batch_fast(list(inputs))
        positions = np.arange(self.window, dtype=np.int32) + self._facts["first_position"]
        outputs: dict[int, Floats] = {}

        def keep(request: Any, number: int) -> None:
            outputs[number] = request.get_output_tensor().data.ravel().copy()

        with self._lock:
            self._queue.set_callback(keep)
            try:
                # Equal lengths in a row reuse their kernels, and short ones fill the last gaps.
                for number in sorted(range(len(inputs)), key=lambda n: -len(encodings[n])):
                    found = encodings[number]
                    types = np.array(found.type_ids) * self._facts["uses_types"]
                    ids = np.array([found.ids, types, positions[: len(found)]], np.int32)
                    self._queue.start_async(list(ids[:, None]), number)
            finally:
                self._queue.wait_all()
        return np.stack([outputs[number] for number in range(len(inputs))])

    def score(self, pairs: Sequence[Pair]) -> Floats:
        head = np.array(self._facts["head"])
        logits: Floats = ((self.run(pairs) * head[:-1]).sum(1) + head[-1]).astype(np.float32)
        return logits


def _converted(model: ModelRef, int8: bool, scoring: bool, root: Path) -> Path:
    name = key_of(_CONVERSION_VERSION, model.revision, int8, scoring)[:24]
    folder = root / "converted" / name
    files.make_own_folder(folder.parent)
    with FileLock(folder.with_name(f".{name}.lock")):
        if not folder.exists():
            source = download(model, for_conversion=True)
            graph = Graph(source, int8, scoring)
            config = graph.config
            tokenizer = json.loads((source / "tokenizer_config.json").read_bytes())
            first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
            room = config["max_position_embeddings"] - first
            facts = {
                "window": int(min(room, tokenizer.get("model_max_length", room))),
                "first_position": first,
                "uses_types": config["type_vocab_size"] > 1,
                "head": [float(value) for value in graph.head] if scoring else None,
            }
            with files.scratch_folder(folder.parent) as scratch:
                openvino().save_model(graph.model, scratch / "model.xml", compress_to_fp16=False)
                shutil.copyfile(source / "tokenizer.json", scratch / "tokenizer.json")
                (scratch / "facts.json").write_text(json.dumps(facts))
                files.move_into_place(scratch, folder)
    return folder
