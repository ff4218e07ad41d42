"""OpenVINO, imported without its telemetry."""

import sys
from functools import cache
from typing import Any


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
