"""Choosing where, and at what precision, a scorer runs."""

import platform
import shutil
from importlib.util import find_spec
from pathlib import Path

from trec_rag.core.config.schema import Precision
from trec_rag.core.errors import InputError, missing_extra
from trec_rag.models.engines.runtime import cpu_precisions
from trec_rag.models.hub import SCORER, ModelRef


def choose_device(wanted: str) -> str:
    """Return a torch device name. The slow import of torch is skipped if there can be no GPU."""
    if wanted == "cpu" or (wanted == "auto" and not _may_have_gpu()):
        return "cpu"
    require_torch(f"passage.device '{wanted}'")
    import torch

    # ROCm builds of torch call their devices 'cuda' too.
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        present.append("mps")
    name = wanted.replace("rocm", "cuda")
    matching = [found for found in present if name in ("auto", found, found.split(":")[0])]
    if not matching and wanted != "auto":
        raise InputError(f"passage.device: torch finds no '{wanted}'. Use 'auto' or 'cpu'.")
    return matching[0] if matching else "cpu"


def scorer_device(wanted: str, precision: str) -> str:
    """Choose the scorer's device. int8 runs only on a CPU, so 'auto' then means 'cpu'."""
    return choose_device("cpu" if precision == "int8" and wanted == "auto" else wanted)


def choose_precision(model: ModelRef, device: str) -> Precision:
    if device == "cpu":
        # int8 is chosen only for the model on which it is known to keep the order of scores.
        native = [each for each in cpu_precisions() if each != "int8" or model == SCORER]
        return native[0] if model.convertible or native[0] == "bf16" else "fp32"
    import torch

    # fp16 is more precise than bf16, but the activations of large language models overflow it.
    if model.convertible:
        return "fp16"
    has_bf16 = device == "mps" or torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" if has_bf16 else "fp32"


def require_torch(purpose: str) -> None:
    if not find_spec("sentence_transformers"):
        raise missing_extra("torch", purpose)


def _may_have_gpu() -> bool:
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    driver = Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists()
    has_hardware = apple or driver or shutil.which("nvidia-smi")
    return bool(has_hardware and find_spec("sentence_transformers"))
