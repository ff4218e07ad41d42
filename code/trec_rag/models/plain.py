"""A BERT-like checkpoint run step by step in NumPy, in fp32.

It is what the OpenVINO graph is compared with, so it shares none of that graph's arithmetic.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import erf, softmax

from trec_rag.core.services import Floats, Pair
from trec_rag.models.checkpoint import Encoder, Task, Weights, read_config
from trec_rag.models.tokens import Ids


class PlainEncoder(Encoder):
    name = "NumPy"

    def __init__(self, folder: Path, task: Task) -> None:
        super().__init__(folder, task)
        self._task, self._config, self._weights = task, read_config(folder), Weights(folder)

    def run(self, inputs: Sequence[tuple[str, ...]]) -> list[Floats]:
        return [self._forward(ids).ravel() for ids in self._ids(inputs)]

    def score(self, pairs: Sequence[Pair]) -> Floats:
        return self._linear(np.stack(self.run(pairs)), self._weights.scoring_layers[1]).ravel()

    def _forward(self, ids: Ids) -> Floats:
        word, kind, position = (
            self._weights[f"embeddings.{name}_embeddings.weight"][row]
            for name, row in zip(["word", "token_type", "position"], ids, strict=True)
        )
        state = self._normalize(word + kind + position, "embeddings.LayerNorm")
        for number in range(self._config["num_hidden_layers"]):
            state = self._layer(state, f"encoder.layer.{number}.")
        if self._task == "scoring":
            return np.tanh(self._linear(state[0], self._weights.scoring_layers[0]))
        return self._linear(state, "qa_outputs") if self._task == "reading" else state.sum(0)

    def _layer(self, state: Floats, prefix: str) -> Floats:
        query, key, value = (
            self._linear(state, f"{prefix}attention.self.{name}")
            .reshape(len(state), self._config["num_attention_heads"], -1)
            .swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        attention = softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1)
        mixed = (attention @ value).swapaxes(0, 1).reshape(state.shape)
        state = state + self._linear(mixed, f"{prefix}attention.output.dense")
        state = self._normalize(state, f"{prefix}attention.output.LayerNorm")
        inner = self._linear(state, f"{prefix}intermediate.dense")
        gelu = inner * (1 + erf(inner / 2**0.5)) / 2
        state = state + self._linear(gelu, f"{prefix}output.dense")
        return self._normalize(state, f"{prefix}output.LayerNorm")

    def _linear(self, state: Floats, name: str) -> Floats:
        return state @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalize(self, state: Floats, name: str) -> Floats:
        deviation = np.sqrt(state.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        centred: Floats = (state - state.mean(-1, keepdims=True)) / deviation
        return centred * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
