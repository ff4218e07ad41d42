"""A causal reranker of mxbai-rerank-base-v2's shape, beside `CrossEncoder.predict`."""

import random
import time
from functools import partial

import torch
from causal_model import save_causal_reranker
from measuring import Row, Section, Setting, interleaved
from sentence_transformers import CrossEncoder

from trec_rag.core.storage.cache import Cache
from trec_rag.models import hub
from trec_rag.models.engines.devices import choose_device
from trec_rag.models.engines.pytorch import load_scorer

SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
TOKENS = 900


def speed(setting: Setting) -> Section:
    texts, folder = setting.texts("haystack"), setting.scratch / "causal"
    save_causal_reranker(folder, texts, dtype=torch.bfloat16, window=32_768, **SHAPE)
    model = hub.resolve(str(folder), None, Cache(setting.scratch / "scores"))
    query, gpu = setting.topics("haystack")[0].narrative, choose_device("auto")
    rows, shares = [], []
    for device, count, sizes in [("cpu", 4, (1, 4)), (gpu, 256, (8, 32, 64))][: 1 + (gpu != "cpu")]:
        peer = CrossEncoder(str(folder), device=device, model_kwargs={"dtype": torch.bfloat16})
        room = TOKENS - peer.preprocess([(query, "a")])["input_ids"].shape[-1]
        encoded = [peer.tokenizer.encode(text + " " + text) for text in texts]
        passages = [peer.tokenizer.decode(ids[:room]) for ids in encoded]
        rounds = [
            [(query, each) for each in random.Random(n).sample(passages, count)] for n in range(3)
        ]
        peers = {f"batches of {size}": partial(peer.predict, batch_size=size) for size in sizes}
        seconds, _ = interleaved({"ours": load_scorer(model, "bf16", device).score} | peers, rounds)
        rate = {name: 2 * count / spent for name, spent in seconds.items()}
        best = max(peers, key=rate.get)
        ratio = rate["ours"] / rate[best]
        theirs = f"`CrossEncoder.predict`, {best}: {rate[best]:.2f} pairs/s"
        rows.append(
            Row(
                f"Causal reranker, {device}",
                f"{rate['ours']:.2f} pairs/s",
                theirs,
                f"{ratio:.2f}×",
                "≥ 2×",
                ratio >= 2,
            )
        )
        weights = sum(p.numel() for p in peer[0].model.model.layers[1:].parameters())
        shares.append(f"{2 * weights * room * rate['ours'] / _matrix_peak(device):.0%} on {device}")
    if gpu == "cpu":
        rows.append(Row("Causal reranker, GPU", "not measured", "", "", "≥ 2×", None))
    method = (
        f"**Causal reranker.** Random weights in the model's real shape, and pairs of {TOKENS} "
        "tokens, both sides in bf16. Our passages' matrix products, over the whole time, run at "
        f"{' and '.join(shares)} of the speed of one large bf16 product."
    )
    return Section(rows, method)


def _matrix_peak(device: str) -> float:
    matrix, best = torch.randn(2048, 2048, dtype=torch.bfloat16, device=device), float("inf")
    for _ in range(10):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * 2048**3 / best
