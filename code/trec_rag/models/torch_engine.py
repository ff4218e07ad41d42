"""Any CrossEncoder through sentence-transformers: on GPUs, or where a model does not convert."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

from trec_rag.core.config_blocks import Precision
from trec_rag.core.errors import InputError
from trec_rag.core.services import Floats, Pair
from trec_rag.models.causal import KINDS, CausalScorer
from trec_rag.models.hub import ModelRef, download
from trec_rag.models.tokens import Tokens

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_PAD_TO = 32
_GPU_BATCH_TOKENS = 8192


def load_scorer(
    model: ModelRef, precision: Precision, device: str, packed: bool = True
) -> "TorchScorer | CausalScorer":
    """With `packed`, a causal reranker of a known kind runs on its tuned path."""
    if int(sentence_transformers.__version__.split(".")[0]) < 6:
        raise InputError("Rerankers need sentence-transformers 6 or later. Upgrade it.")
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    folder = download(model, for_conversion=False)
    try:
        config = transformers.AutoConfig.from_pretrained(folder)
        architecture = (config.architectures or [""])[0]
        if not _saved_as_cross_encoder(folder):
            _check_trained(folder, architecture)
        encoder: Any = sentence_transformers.CrossEncoder(
            str(folder), device=device, model_kwargs={"dtype": _DTYPES[precision]}
        )
        if encoder.num_labels != 1:
            raise ValueError(f"it gives {encoder.num_labels} scores for a pair")
        # This renders a pair, which a template that is made for chat may refuse.
        plain = TorchScorer(encoder.eval())
    except (ValueError, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"passage.model: '{model.name}' is not a reranker: {reason}") from error
    attention = set(getattr(config, "layer_types", None) or [])
    known = config.model_type in KINDS and attention <= {"full_attention"}
    # Other modules than these two would be left out of the packed path.
    modules = [type(module).__name__ for module in encoder]
    if packed and known and modules == ["Transformer", "LogitScore"]:
        return CausalScorer(encoder)
    return plain


def _saved_as_cross_encoder(folder: Path) -> bool:
    """Then its own list of modules says how a score is made."""
    settings = folder / "config_sentence_transformers.json"
    if not (settings.is_file() and (folder / "modules.json").is_file()):
        return False
    return bool(json.loads(settings.read_bytes()).get("model_type") == "CrossEncoder")


def _check_trained(folder: Path, architecture: str) -> None:
    """CrossEncoder loads any model: with a random head, or reading "yes" after the bare pair."""
    if architecture.endswith("ForCausalLM"):
        template = str(transformers.AutoTokenizer.from_pretrained(folder).chat_template)
        if not all(re.search(f"[\"']{role}[\"']", template) for role in ("query", "document")):
            raise ValueError(
                "it is a language model with no prompt for a query and a document. Name a "
                "reranker, in a revision that sentence-transformers saved (with modules.json)."
            )
    elif not architecture.endswith("ForSequenceClassification"):
        raise ValueError("it has no scoring head")


class TorchScorer:
    name = "torch"

    def __init__(self, encoder: Any) -> None:
        self._model = encoder
        self.window: int = encoder.max_seq_length
        self.tokens = Tokens(encoder.tokenizer.backend_tokenizer)
        # A few to spare, since a template's text can merge with its neighbours differently.
        self.template_tokens = self._length(("a", "a")) + 2
        self.batch_tokens = 0 if encoder.device.type == "cpu" else _GPU_BATCH_TOKENS
        self._lock = threading.Lock()

    def score(self, pairs: Sequence[Pair]) -> Floats:
        """A pair's own length fixes the shape of its batch, so its neighbours cannot move it."""
        logits = np.empty(len(pairs), np.float32)
        with self._lock:
            by_width = defaultdict(list)
            for number, pair in enumerate(pairs):
                by_width[min(self.window, -(-self._length(pair) // _PAD_TO) * _PAD_TO)].append(
                    number
                )
            for width, numbers in by_width.items():
                size = min(64, max(1, self.batch_tokens // width))
                batch = [pairs[number] for number in numbers]
                batch += batch[:1] * (-len(batch) % size)
                padding = {"text": {"padding": "max_length", "max_length": width}}
                logits[numbers] = self._model.predict(
                    batch,
                    batch_size=size,
                    activation_fn=torch.nn.Identity(),
                    show_progress_bar=False,
                    processing_kwargs=padding if size > 1 else None,
                )[: len(numbers)]
        return logits

    def _length(self, pair: Pair) -> int:
        prompt = self._model.prompts.get(self._model.default_prompt_name)
        return int(self._model.preprocess([pair], prompt=prompt)["input_ids"].shape[-1])
