"""A BERT-like checkpoint as an OpenVINO graph for one unpadded sequence.

The graph is built from the weights, so neither torch nor an exporter is needed, and a scorer's
last layer is computed for the scoring token alone.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import deserialize

from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats
from trec_rag.models.runtime import openvino


def read_weights(path: Path) -> dict[str, Floats]:
    weights = {}
    for name, tensor in deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        if tensor["dtype"] == "BF16":
            # NumPy has no bf16, which is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in ("F16", "F32"):
            values = np.frombuffer(tensor["data"], "<f2" if tensor["dtype"] == "F16" else "<f4")
        else:
            continue
        short = name.removeprefix("bert.").removeprefix("roberta.")
        weights[short] = values.astype(np.float32).reshape(tensor["shape"])
    return weights


class Graph:
    """Takes token, type and position ids. Gives a scorer's pooled state, or the mean state."""

    def __init__(self, folder: Path, int8: bool, scoring: bool) -> None:
        self._op = op = openvino().opset15
        self.config = json.loads((folder / "config.json").read_bytes())
        self._weights, self._int8 = read_weights(folder / "model.safetensors"), int8
        inputs = [op.parameter([1, -1], np.int32) for _ in range(3)]
        try:
            state = self._embed(inputs)
            layers = self.config["num_hidden_layers"]
            for number in range(layers):
                first_only = scoring and number == layers - 1
                state = self._layer(state, f"encoder.layer.{number}.", first_only)
            output = self._pool(state) if scoring else op.reduce_mean(state, [1], False)
        except KeyError as error:
            raise InputError(f"passage.model: {folder} lacks {error}.") from None
        self.model = openvino().Model([output], inputs)

    def _pool(self, state: Any) -> Any:
        bert = "pooler.dense.weight" in self._weights and "classifier.weight" in self._weights
        last = "classifier" if bert else "classifier.out_proj"
        # The last product is left to the caller: in bf16 it would tie close logits.
        self.head = [*self._weights[f"{last}.weight"][0], *self._weights[f"{last}.bias"]]
        return self._op.tanh(self._linear(state, "pooler.dense" if bert else "classifier.dense"))

    def _embed(self, inputs: list[Any]) -> Any:
        word, kind, position = (
            self._op.gather(self._constant(f"embeddings.{name}_embeddings.weight"), ids, 0)
            for name, ids in zip(["word", "token_type", "position"], inputs, strict=True)
        )
        return self._normalize(word + kind + position, "embeddings.LayerNorm")

    def _layer(self, state: Any, prefix: str, first_only: bool) -> Any:
        op, width = self._op, self.config["hidden_size"]
        heads = self.config["num_attention_heads"]

        def project(source: Any, name: str) -> Any:
            projected = self._linear(source, f"{prefix}attention.self.{name}")
            split = op.reshape(projected, [0, 0, heads, width // heads], True)
            return op.transpose(split, [0, 2, 1, 3])

        asking = op.slice(state, [0], [1], [1], [1]) if first_only else state
        query = project(asking, "query") * op.constant(np.float32((width // heads) ** -0.5))
        attention = op.softmax(op.matmul(query, project(state, "key"), False, True), 3)
        mixed = op.matmul(attention, project(state, "value"), False, False)
        mixed = op.reshape(op.transpose(mixed, [0, 2, 1, 3]), [0, 0, width], True)
        state = self._linear(mixed, f"{prefix}attention.output.dense") + asking
        state = self._normalize(state, f"{prefix}attention.output.LayerNorm")
        inner = op.gelu(self._linear(state, f"{prefix}intermediate.dense"), "erf")
        state = self._linear(inner, f"{prefix}output.dense") + state
        return self._normalize(state, f"{prefix}output.LayerNorm")

    def _linear(self, state: Any, name: str) -> Any:
        op, weight = self._op, self._weights[f"{name}.weight"]
        matrix = op.constant(weight)
        if self._int8:
            # Given weights in this form, OpenVINO quantizes the activations as it goes.
            scale = np.abs(weight).max(1, keepdims=True).clip(1e-12) / 127
            levels, zero = np.round(weight / scale) + 128, np.full_like(scale, 128)
            stored = [op.convert(op.constant(x.astype(np.uint8)), "f32") for x in (levels, zero)]
            matrix = op.subtract(*stored) * op.constant(scale)
        return op.matmul(state, matrix, False, True) + self._constant(f"{name}.bias")

    def _normalize(self, state: Any, name: str) -> Any:
        centred = self._op.mvn(state, [-1], True, self.config["layer_norm_eps"], "inside_sqrt")
        return centred * self._constant(f"{name}.weight") + self._constant(f"{name}.bias")

    def _constant(self, name: str) -> Any:
        values = self._weights[name]
        return self._op.constant(values[None, None] if values.ndim == 1 else values)
