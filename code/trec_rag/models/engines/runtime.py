"""What the models run on: this processor, and OpenVINO, imported without its telemetry."""

import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from trec_rag.core.config.schema import Precision

# Part of the key of every score, vector and extract. Raise it when an engine's results change.
# Versions up to 3 did not verify their engines, and their int8 results on ARM are noise.
ENGINE_VERSION = 4


@cache
def processor() -> str:
    """Describe the CPU's model and instruction sets, which decide the kernels that are run."""
    if sys.platform == "linux":
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        details = "\n".join(re.findall(r"(?m)^(?:model|flags|Features|CPU [ip]).*", first))
    elif sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        details = subprocess.check_output(command, text=True)
    else:
        details = platform.processor()
    return f"{sys.platform} {platform.machine()} {details}"


@cache
def openvino() -> Any:
    # Importing OpenVINO's converter sends a usage event. It is optional, so the import is blocked.
    converter = "openvino.tools.ovc"
    blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
        import openvino.opset15
    finally:
        if blocked:
            del sys.modules[converter]
    return openvino


def cpu_precisions() -> list[Precision]:
    """Return the precisions that this processor runs natively, the fastest first."""
    capabilities = openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    flags = Path("/proc/cpuinfo")
    # Without VNNI instructions, int8 is slower than fp32.
    native: dict[Precision, bool] = {
        "int8": flags.exists() and "_vnni" in flags.read_text(),
        "bf16": "BF16" in capabilities,
        "fp16": "FP16" in capabilities,
        "fp32": True,
    }
    return [precision for precision, present in native.items() if present]
