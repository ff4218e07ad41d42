"""sentence-transformers on its ONNX and OpenVINO backends, which need an environment of their own.

Usage: backend_peer.py MODEL_FOLDER SCRATCH. Each line in is [backend, batch size, pairs] as JSON.
"""

import json
import sys

import onnxruntime
from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model


def main() -> None:
    onnxruntime.disable_telemetry_events()
    replies, sys.stdout = sys.stdout, sys.stderr
    folder, scratch = sys.argv[1:]
    exported = CrossEncoder(folder, backend="onnx")
    exported.save_pretrained(scratch)
    export_dynamic_quantized_onnx_model(exported, "avx512_vnni", scratch, file_suffix="int8")
    models = {
        "ONNX": exported,
        "ONNX int8": CrossEncoder(
            scratch, backend="onnx", model_kwargs={"file_name": "onnx/model_int8.onnx"}
        ),
        "OpenVINO": CrossEncoder(folder, backend="openvino"),
    }
    for backend, size, pairs in map(json.loads, sys.stdin):
        print(
            json.dumps(models[backend].predict(pairs, batch_size=size).tolist()),
            file=replies,
            flush=True,
        )


if __name__ == "__main__":
    main()
