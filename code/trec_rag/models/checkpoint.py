"""A BERT-like checkpoint's files: its weights, and how texts become its inputs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, deserialize
from tokenizers import Tokenizer

from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats, Pair
from trec_rag.models.tokens import Ids, Template, Tokens

Task = Literal["scoring", "embedding", "reading"]
# All that an `Encoder` reads to make its inputs.
TEXT_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]


def read_config(folder: Path) -> Any:
    return json.loads((folder / "config.json").read_bytes())


class Weights(dict[str, Floats]):
    """In fp32, by their names without the architecture's prefix."""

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


class Encoder(ABC):
    name: str

    def __init__(self, folder: Path, task: Task) -> None:
        config = read_config(folder)
        self._first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self._uses_types = config["type_vocab_size"] > 1
        room = config["max_position_embeddings"] - self._first_position
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.window = int(min(room, settings.get("model_max_length", room)))
        self.tokens = Tokens(Tokenizer.from_file(str(folder / "tokenizer.json")))
        self._template = Template(self.tokens.tokenizer, texts=1 if task == "embedding" else 2)
        self.template_tokens = self._template.size

    @abstractmethod
    def run(self, inputs: Sequence[tuple[str, ...]]) -> list[Floats]:
        """A scorer's pooled state, an embedder's sum of the states, or a reader's two logits for
        each token: that the answer starts there, and that it ends there."""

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
