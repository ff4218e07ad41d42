"""A BERT-like model as an OpenVINO graph for one sequence.

The graph is built from the weights, so neither torch nor an exporter is needed, and a scorer's
last layer is computed for the scoring token alone.
"""

from pathlib import Path
from typing import Any

import numpy as np

from trec_rag.models.engines.bert import BertWeights, ModelTask, read_config
from trec_rag.models.engines.runtime import openvino


class Graph:
    """The input has four rows: token, type and position ids, and the attention mask.

    The output is as described in `Encoder.run`.
    """

    def __init__(self, folder: Path, int8: bool, task: ModelTask) -> None:
        self._op = op = openvino().opset15
        self._config = read_config(folder)
        self._weights, self._int8 = BertWeights(folder), int8
        rows = op.parameter([4, -1], np.int32)
        inputs = op.split(rows, 0, 4).outputs()
        real = op.convert(inputs[3], "f32")
        self._mask = (real - op.constant(np.float32(1))) * op.constant(np.float32(1e4))
        self._quantized: dict[str, tuple[Any, Any]] = {}
        state = self._embed(inputs[:3])
        layers = self._config["num_hidden_layers"]
        for number in range(layers):
            first_only = task == "scoring" and number == layers - 1
            # The last layer for a single token is cheap, so it is not quantized.
            self._int8 = int8 and not first_only
            state = self._layer(state, f"encoder.layer.{number}.", first_only)
        if task == "scoring":
            output = self._pool(state)
        elif task == "reading":
            self._int8 = False
            output = self._linear(state, "qa_outputs")
        else:
            output = op.reduce_sum(state * op.unsqueeze(real, [2]), [1], False)
        self.model = openvino().Model([output], [rows])

    def _pool(self, state: Any) -> Any:
        pooler, last = self._weights.scoring_layers
        # The caller applies the final layer, since in bf16 close logits would tie.
        self.head = [*self._weights[f"{last}.weight"][0], *self._weights[f"{last}.bias"]]
        return self._op.tanh(self._linear(state, pooler))

    def _embed(self, inputs: list[Any]) -> Any:
        word, kind, position = (
            self._op.gather(self._constant(f"embeddings.{name}_embeddings.weight"), ids, 0)
            for name, ids in zip(["word", "token_type", "position"], inputs, strict=True)
        )
        return self._normalize(word + kind + position, "embeddings.LayerNorm")

    def _layer(self, state: Any, prefix: str, first_only: bool) -> Any:
        op = self._op
        queries = op.slice(state, [0], [1], [1], [1]) if first_only else state
        attend = self._attend_from_one if first_only else self._attend
        mixed = attend(
            self._heads(queries, f"{prefix}attention.self.query"), state, f"{prefix}attention.self."
        )
        state = self._linear(mixed, f"{prefix}attention.output.dense") + queries
        state = self._normalize(state, f"{prefix}attention.output.LayerNorm")
        inner = op.gelu(self._linear(state, f"{prefix}intermediate.dense"), "erf")
        state = self._linear(inner, f"{prefix}output.dense") + state
        return self._normalize(state, f"{prefix}output.LayerNorm")

    def _heads(self, state: Any, name: str) -> Any:
        heads = self._config["num_attention_heads"]
        size = self._config["hidden_size"] // heads
        projected = self._linear(state, name, size**-0.5 if name.endswith("query") else 1.0)
        return self._op.transpose(
            self._op.reshape(projected, [0, 0, heads, size], True), [0, 2, 1, 3]
        )

    def _attend(self, query: Any, state: Any, prefix: str) -> Any:
        op = self._op
        scores = op.matmul(query, self._heads(state, f"{prefix}key"), False, True)
        attention = op.softmax(scores + op.unsqueeze(self._mask, [1, 2]), 3)
        mixed = op.matmul(attention, self._heads(state, f"{prefix}value"), False, False)
        return op.reshape(
            op.transpose(mixed, [0, 2, 1, 3]), [0, 0, self._config["hidden_size"]], True
        )

    def _attend_from_one(self, query: Any, state: Any, prefix: str) -> Any:
        """Attend from one token. Projecting its query is cheaper than all keys and values."""
        op, heads, width = (
            self._op,
            self._config["num_attention_heads"],
            self._config["hidden_size"],
        )
        key, value = (
            op.constant(self._weights[f"{prefix}{name}.weight"].reshape(1, heads, -1, width))
            for name in ("key", "value")
        )
        # The keys' bias adds the same to every score, which softmax ignores.
        probes = op.reshape(op.matmul(query, key, False, False), [1, heads, width], False)
        attention = op.softmax(
            op.matmul(probes, state, False, True) + op.unsqueeze(self._mask, [1]), 2
        )
        mixed = op.reshape(op.matmul(attention, state, False, False), [1, heads, 1, width], False)
        mixed = op.reshape(op.matmul(mixed, value, False, True), [1, 1, width], False)
        return mixed + self._constant(f"{prefix}value.bias")

    def _linear(self, state: Any, name: str, factor: float = 1.0) -> Any:
        op, weight = self._op, self._weights[f"{name}.weight"] * factor
        bias = op.constant(self._weights[f"{name}.bias"][None, None] * factor)
        if not self._int8:
            return op.matmul(state, op.constant(weight), False, True) + bias
        scale = np.abs(weight).max(1, keepdims=True).clip(1e-12) / 127
        levels = op.convert(op.constant(np.round(weight / scale).astype(np.int8)), "f32")
        if state.get_name() not in self._quantized:
            self._quantized[state.get_name()] = self._quantize(state)
        rounded, step = self._quantized[state.get_name()]
        return op.matmul(rounded, levels * op.constant(scale), False, True) * step + bias

    def _quantize(self, state: Any) -> tuple[Any, Any]:
        """Quantize each token with its own scale, so that no calibration data is needed."""
        op, low, high = self._op, np.float32(-128), np.float32(127)
        largest = op.maximum(
            op.reduce_max(state, [-1], False), op.negative(op.reduce_min(state, [-1], False))
        )
        # Dividing before the axis is added keeps the division out of the per-element loop.
        scaled = state * op.unsqueeze(op.divide(op.constant(high), largest), [-1])
        step = op.unsqueeze(largest * op.constant(1 / high), [-1])
        return op.fake_quantize(scaled, low, high, low, high, 256), step

    def _normalize(self, state: Any, name: str) -> Any:
        centred = self._op.mvn(state, [-1], True, self._config["layer_norm_eps"], "inside_sqrt")
        return centred * self._constant(f"{name}.weight") + self._constant(f"{name}.bias")

    def _constant(self, name: str) -> Any:
        values = self._weights[name]
        return self._op.constant(values[None, None] if values.ndim == 1 else values)
