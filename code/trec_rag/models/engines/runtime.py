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
# Up to 3, no path proved itself, and those of int8 on ARM are noise.
ENGINE_VERSION = 4


@cache
def processor() -> str:
    """Its make and its instructions, which decide the kernels that a library runs."""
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
    # Importing its converter sends a usage event. OpenVINO treats the converter as optional.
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
