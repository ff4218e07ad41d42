"""Any CrossEncoder through sentence-transformers: on GPUs, or where a model does not convert."""

import json
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from trec_rag.core.config.schema import Precision
from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Floats, Pair
from trec_rag.models.engines.bert import Ids, Tokens
from trec_rag.models.hub import ModelRef, download

_PACKED_KINDS = ("qwen2", "qwen3", "llama")
_QUERY, _PASSAGE = "QUERYSLOT", "PASSAGESLOT"
_GPU_BATCH_TOKENS = 8192
_BLOCK = 128
_LONGEST_PAIR = 8192
_PAD_TO = 32
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Each layer's keys and values for the text before the passage.
_Past = list[tuple[Tensor, Tensor]]


def load_scorer(
    model: ModelRef, precision: Precision, device: str, packed: bool = True
) -> "TorchScorer | CausalScorer":
    """Load a reranker. With `packed`, a supported causal reranker gets `CausalScorer`."""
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
    known = config.model_type in _PACKED_KINDS and attention <= {"full_attention"}
    # The packed path would ignore any module besides these two.
    modules = [type(module).__name__ for module in encoder]
    if packed and known and modules == ["Transformer", "LogitScore"]:
        return CausalScorer(encoder)
    return plain


def _saved_as_cross_encoder(folder: Path) -> bool:
    """Whether the model was saved as a CrossEncoder, whose modules.json defines its score."""
    saved = folder / "config_sentence_transformers.json"
    if not (saved.is_file() and (folder / "modules.json").is_file()):
        return False
    return bool(json.loads(saved.read_bytes()).get("model_type") == "CrossEncoder")


def _check_trained(folder: Path, architecture: str) -> None:
    """Refuse a model that is not a reranker. CrossEncoder would load it and give noise."""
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
    """The plain path: CrossEncoder's own code."""

    name = "torch"

    def __init__(self, encoder: Any) -> None:
        self._model = encoder
        self.window: int = encoder.max_seq_length
        self.tokens = Tokens(encoder.tokenizer.backend_tokenizer)
        # Two spare tokens, since the template may tokenize differently next to other text.
        self.template_tokens = self._length(("a", "a")) + 2
        self.batch_tokens = 0 if encoder.device.type == "cpu" else _GPU_BATCH_TOKENS
        self._lock = threading.Lock()

    def score(self, pairs: Sequence[Pair]) -> Floats:
        """Score pairs. A batch's shape depends only on pair length, so batching alters no score."""
        logits = np.empty(len(pairs), np.float32)
        with self._lock:
            by_width = defaultdict(list)
            for number, pair in enumerate(pairs):
                padded = math.ceil(self._length(pair) / _PAD_TO) * _PAD_TO
                by_width[min(self.window, padded)].append(number)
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


class CausalScorer:
    """The tuned path of a causal reranker: prefix caching and sequence packing.

    The text before the passage is run once per query, and passages are packed with no padding.
    The last layer runs for the scoring token alone, and two rows of the output head stand in for
    the vocabulary.
    """

    name = "packed torch"

    def __init__(self, encoder: Any) -> None:
        """Take the weights, the template and the true and false tokens from a CrossEncoder."""
        language_model, head = encoder[0].model, encoder[1]
        self._model, self._device = language_model.model, encoder.device
        rows = language_model.get_output_embeddings().weight.detach()
        self._direction = rows[head.true_token_id].float()
        if head.false_token_id is not None:
            self._direction = self._direction - rows[head.false_token_id].float()
        prompt = encoder.prompts.get(encoder.default_prompt_name)
        ids = encoder.preprocess([(_QUERY, _PASSAGE)], prompt=prompt)["input_ids"][0]
        text = encoder.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        self._prefix, _, rest = text.partition(_QUERY)
        self._between, _, suffix = rest.partition(_PASSAGE)
        self.tokens = Tokens(encoder.tokenizer.backend_tokenizer)
        self._suffix = self.tokens.of([suffix])[suffix]
        self.window = min(int(encoder.max_seq_length), _LONGEST_PAIR)
        self.template_tokens = len(ids)
        # On a GPU every batch is padded to this size, so that no score depends on its batch.
        self.batch_tokens = 0 if self._device.type == "cpu" else _GPU_BATCH_TOKENS
        self._lock = threading.Lock()

    @torch.inference_mode()
    def score(self, pairs: Sequence[Pair]) -> Floats:
        by_query = defaultdict(list)
        for number, (query, _) in enumerate(pairs):
            by_query[query].append(number)
        with self._lock:
            while True:
                try:
                    found = [
                        logits
                        for q, own in by_query.items()
                        for logits in self._for_query(q, [pairs[n][1] for n in own])
                    ]
                    break
                except torch.OutOfMemoryError:
                    if not self.batch_tokens:
                        raise
                    self.batch_tokens //= 2
        logits = np.empty(len(pairs), np.float32)
        # This is the first wait for the device, so tokenizing has overlapped with its work.
        logits[[n for own in by_query.values() for n in own]] = torch.cat(found).cpu().numpy()
        return logits

    def _for_query(self, query: str, passages: list[str]) -> Iterator[Tensor]:
        max_tokens = self.window - len(self._suffix)
        (prefix,) = self.tokens.of([self._prefix + query]).values()
        prefix = prefix[: max_tokens * 3 // 4]
        past: _Past = []
        self._forward([prefix], past, 0, 0)
        batch: list[Ids] = []
        for passage in passages:
            (ids,) = self.tokens.of([self._between + passage]).values()
            # The score is read after the closing text, so the passage is what gets truncated.
            sequence = np.concatenate([ids[: max_tokens - len(prefix)], self._suffix])
            if batch and sum(map(len, batch)) + len(sequence) > self.batch_tokens:
                yield self._forward(batch, past, len(prefix), self.batch_tokens)
                batch = []
            batch.append(sequence)
        yield self._forward(batch, past, len(prefix), self.batch_tokens)

    def _forward(self, sequences: list[Ids], past: _Past, start: int, width: int) -> Tensor:
        """Return each sequence's logit. An empty `past` is filled with the keys and values."""
        edges = [0, *accumulate(map(len, sequences))]
        filler = np.zeros(max(0, width - edges[-1]), np.int32)
        places = [np.arange(start, start + len(each)) for each in sequences]
        packed = np.stack([np.concatenate([*sequences, filler]), np.concatenate([*places, filler])])
        ids, positions = torch.from_numpy(packed).to(
            self._device, non_blocking=self._device.type == "cuda"
        )
        state = self._model.embed_tokens(ids)
        cos, sin = (each[0, :, None] for each in self._model.rotary_emb(state, positions[None]))
        is_prefix = not past
        for number, layer in enumerate(self._model.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(state)
            key = _rotated(_heads(attention, "k", normed), cos, sin)
            value = _heads(attention, "v", normed)
            if is_prefix:
                past.append((key, value))
            before = (key[:0], value[:0]) if is_prefix else past[number]
            spans = [
                (torch.cat([before[0], key[a:b]]), torch.cat([before[1], value[a:b]]), a, b)
                for a, b in pairwise(edges)
            ]
            if number < len(self._model.layers) - 1:
                query = _rotated(_heads(attention, "q", normed), cos, sin)
                mixed = [
                    _attend(attention, query[a:b], keys, values) for keys, values, a, b in spans
                ]
                state = _finish(layer, state, torch.cat([*mixed, query[edges[-1] :]]))
        logits = []
        for keys, values, _, end in spans:
            last = slice(end - 1, end)
            query = _rotated(_heads(attention, "q", normed[last]), cos[last], sin[last])
            final = _finish(layer, state[last], _attend(attention, query, keys, values))
            logits.append(self._model.norm(final).float() @ self._direction)
        return torch.cat(logits)


def _heads(attention: Any, kind: str, state: Tensor) -> Tensor:
    project = getattr(attention, f"{kind}_proj")
    heads: Tensor = project(state).unflatten(-1, (-1, attention.head_dim))
    norm = getattr(attention, f"{kind}_norm", None)
    return norm(heads) if norm else heads


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    return heads * cos + torch.cat([-second, first], -1) * sin


def _attend(attention: Any, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Apply causal attention, where `query` covers only the last positions of the sequence."""
    rows = len(query)
    if query.is_cpu and query.dtype == torch.bfloat16 and rows > 1:
        return _attend_in_blocks(query * attention.scaling, keys, values)
    # Fused causal kernels need as many queries as keys, and even when padded they beat a mask.
    padded = functional.pad(query, (0, 0, 0, 0, len(keys) - rows, 0)) if rows > 1 else query
    q, k, v = (each.transpose(0, 1)[None] for each in (padded, keys, values))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, is_causal=rows > 1, scale=attention.scaling, enable_gqa=True
    )
    return mixed[0].transpose(0, 1)[-rows:]


def _attend_in_blocks(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """On a CPU, plain bf16 products are over twice as fast as torch's fused attention."""
    # Centring the keys does not change the softmax, and loses less precision in bf16.
    keys, values = (keys - keys.mean(0)).permute(1, 2, 0), values.transpose(0, 1)
    future = torch.full((_BLOCK, _BLOCK), -torch.inf, dtype=query.dtype).triu(1)
    end, mixed = keys.shape[-1] - len(query), []
    # The heads that share a key are stacked, so that keys are never copied.
    for block in torch.split(torch.unflatten(query.transpose(0, 1), 0, (len(keys), -1)), _BLOCK, 2):
        rows = block.shape[2]
        end += rows
        scores = (block.flatten(1, 2) @ keys[..., :end]).unflatten(1, (-1, rows))  # type: ignore[no-untyped-call]
        scores[..., -rows:] += future[:rows, :rows]
        mixed.append((scores.softmax(-1).flatten(1, 2) @ values[:, :end]).unflatten(1, (-1, rows)))
    return torch.cat(mixed, 2).flatten(0, 1).transpose(0, 1)


def _finish(layer: Any, state: Tensor, mixed: Tensor) -> Tensor:
    state = state + layer.self_attn.o_proj(mixed.flatten(1))
    finished: Tensor = state + layer.mlp(layer.post_attention_layernorm(state))
    return finished
