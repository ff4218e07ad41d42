"""A BERT-like model: its tokens, its weights, and a plain forward pass in NumPy.

The OpenVINO graph is compared with that pass, so the two share no arithmetic.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from scipy.special import erf, softmax
from tokenizers import Tokenizer

from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Floats, Pair

Ids = NDArray[np.int32]
ModelTask = Literal["scoring", "embedding", "reading"]

_MAX_CACHED_TEXTS = 20_000
# The files that an `Encoder` reads to make its inputs.
TEXT_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]


class Encoder(ABC):
    """The base of the NumPy and OpenVINO encoders, which turns texts into model inputs."""

    name: str

    def __init__(self, folder: Path, task: ModelTask) -> None:
        self._config = config = read_config(folder)
        self._first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self._uses_types = config["type_vocab_size"] > 1
        max_tokens = config["max_position_embeddings"] - self._first_position
        tokenizer_config = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.window = int(min(max_tokens, tokenizer_config.get("model_max_length", max_tokens)))
        self.tokens = Tokens(Tokenizer.from_file(str(folder / "tokenizer.json")))
        self._template = _Template(self.tokens.tokenizer, texts=1 if task == "embedding" else 2)
        self.template_tokens = self._template.size

    @abstractmethod
    def run(self, inputs: Sequence[tuple[str, ...]]) -> list[Floats]:
        """Return, for each input, a scorer's pooled state, an embedder's sum of token states, or a
        reader's start and end logits for each token."""

    @abstractmethod
    def score(self, pairs: Sequence[Pair]) -> Floats: ...

    def _ids(self, inputs: Sequence[tuple[str, ...]]) -> list[Ids]:
        """Three rows for each input: token, type and position ids."""
        known = self.tokens.of(text for texts in inputs for text in texts)
        made = []
        for texts in inputs:
            ids, types = self._template.fill([known[text] for text in texts], self.window)
            rows = np.zeros((3, len(ids)), np.int32)
            rows[0], rows[2] = ids, np.arange(len(ids)) + self._first_position
            if self._uses_types:
                rows[1] = types
            made.append(rows)
        return made


class PlainEncoder(Encoder):
    name = "NumPy"

    def __init__(self, folder: Path, task: ModelTask) -> None:
        super().__init__(folder, task)
        self._task, self._weights = task, BertWeights(folder)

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


class BertWeights(dict[str, Floats]):
    """A model's weights in fp32, keyed by name without the architecture's prefix."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "model.safetensors"
        try:
            tensors = deserialize(self._path.read_bytes())  # type: ignore[no-untyped-call]
        except SafetensorError as error:
            raise InputError(f"{self._path} is damaged ({error}). Get it again.") from None
        for name, tensor in tensors:
            if tensor["dtype"] == "BF16":
                # NumPy has no bf16, which is the upper half of a float32.
                values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
            elif tensor["dtype"] in ("F16", "F32"):
                values = np.frombuffer(tensor["data"], "<f2" if tensor["dtype"] == "F16" else "<f4")
            else:
                continue
            short = name.removeprefix("bert.").removeprefix("roberta.")
            self[short] = values.astype(np.float32, copy=False).reshape(tensor["shape"])

    def __missing__(self, name: str) -> Floats:
        raise InputError(f"passage.model: {self._path.parent} lacks '{name}'.")

    @property
    def scoring_layers(self) -> tuple[str, str]:
        """The layer that pools the first token's state, and the one that gives the logit."""
        if "pooler.dense.weight" in self and "classifier.weight" in self:
            return "pooler.dense", "classifier"
        return "classifier.dense", "classifier.out_proj"


def read_config(folder: Path) -> Any:
    return json.loads((folder / "config.json").read_bytes())


class Tokens:
    """A caching tokenizer that neither pads nor truncates."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._known: dict[str, Ids] = {}

    def of(self, texts: Iterable[str]) -> dict[str, Ids]:
        """Return each text's token ids, without special tokens."""
        known = self._known = self._known if len(self._known) < _MAX_CACHED_TEXTS else {}
        wanted = dict.fromkeys(texts)
        new = [text for text in wanted if text not in known]
        encoded = self.tokenizer.encode_batch_fast(new, add_special_tokens=False)
        for text, found in zip(new, encoded, strict=True):
            known[text] = np.array(found.ids, np.int32)
        return {text: known[text] for text in wanted}

    def offsets(self, text: str) -> list[tuple[int, int]]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).offsets)


class _Template:
    """The special tokens and type ids that a tokenizer puts around one text, or two."""

    def __init__(self, tokenizer: Tokenizer, texts: int) -> None:
        probe = tokenizer.encode("a", "a" if texts == 2 else None)
        # Each slot is (index of the input text, or None for a special token; token id; type id).
        self._slots: list[tuple[int | None, Ids, int]] = []
        for text, id, kind in zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True):
            if text is None or all(text != earlier for earlier, _, _ in self._slots):
                self._slots.append((text, np.array([id], np.int32), kind))
        self.size = probe.sequence_ids.count(None)

    def fill(self, texts: list[Ids], window: int) -> tuple[Ids, Ids]:
        """Return token and type ids. Texts are truncated to fit the window, the longer first."""
        max_tokens = window - self.size
        if sum(map(len, texts)) > max_tokens:
            order = sorted(range(len(texts)), key=lambda n: len(texts[n]))
            texts = list(texts)
            for left, n in zip(range(len(texts), 0, -1), order, strict=True):
                texts[n] = texts[n][: max_tokens // left]
                max_tokens -= len(texts[n])
        parts = [special if text is None else texts[text] for text, special, _ in self._slots]
        types = np.array([kind for *_, kind in self._slots], np.int32)
        return np.concatenate(parts), types.repeat([len(part) for part in parts])
