"""The tuned CPU scorer beside `CrossEncoder.predict`, interleaved in one run.

Usage: python code/benchmarks/scorer.py --data DIR
DIR/haystack holds corpus.jsonl.gz and topics.tsv. The result goes to reports/scorer.md.
"""

import argparse
import os
import platform
import random
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder

from trec_rag.core.cache import Cache
from trec_rag.core.config import Passage
from trec_rag.core.tables import json_rows
from trec_rag.core.topics import read_topics
from trec_rag.models import hub
from trec_rag.models.cpu import cpu_precisions
from trec_rag.models.scorer import CachedScorer, Pin

ROUNDS, PAIRS_A_ROUND = 4, 128
PEER = "`CrossEncoder.predict`"


def sample_rounds(data: Path) -> list[list[tuple[str, str]]]:
    """A query and new passages for each round, so that no score is ever a cache hit."""
    texts = [row["text"] for _, row in json_rows(data / "haystack/corpus.jsonl.gz")]
    topics = read_topics(data / "haystack/topics.tsv")
    seeded = random.Random(0)
    return [
        [
            (topic.narrative, text[: seeded.randint(1300, 1900)])
            for text in seeded.sample(texts, PAIRS_A_ROUND)
        ]
        for topic in seeded.sample(topics, ROUNDS + 1)
    ]


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    warm_up, *rounds = sample_rounds(parser.parse_args().data)
    peer = CrossEncoder(hub.SCORER.name, revision=hub.SCORER.revision, device="cpu")
    contenders = {PEER: lambda pairs: peer.predict(pairs, activation_fn=torch.nn.Identity())}
    default = cpu_precisions()[0]
    with tempfile.TemporaryDirectory() as folder:
        for precision in dict.fromkeys([default, "bf16", "fp32"]):
            pin = Pin(model=hub.SCORER, precision=precision)
            scorer = CachedScorer(pin, Passage(device="cpu"), Cache(Path(folder)))
            contenders[f"trec-rag, {precision}" + " (default here)" * (precision == default)] = (
                scorer.score
            )
        seconds = dict.fromkeys(contenders, 0.0)
        scores = {name: [] for name in contenders}
        for score in contenders.values():
            score(warm_up)
        for pairs in rounds:
            for name, score in contenders.items():
                began = time.perf_counter()
                scores[name].append(score(pairs))
                seconds[name] += time.perf_counter() - began
    tokens = np.mean(
        [len(peer.tokenizer(*pair)["input_ids"]) for pairs in rounds for pair in pairs]
    )
    lines = [
        "# Scorer speed\n",
        f"Written by `code/benchmarks/scorer.py` on {processor()}. {hub.SCORER.name} scores "
        f"{ROUNDS} interleaved rounds of {PAIRS_A_ROUND} pairs from Summary of a Haystack "
        f"({tokens:.0f} tokens on average), after one round of warm-up. Our times include "
        "tokenizing and writing the cache. The peer runs as installed, in fp32. Spearman is "
        "against the peer, for the worst of the rounds' queries.\n",
        "| Scorer | Pairs/s | Ratio | Spearman | Largest logit difference |",
        "|---|---|---|---|---|",
    ]
    for name, spent in seconds.items():
        rho = min(spearmanr(a, b)[0] for a, b in zip(scores[name], scores[PEER], strict=True))
        error = np.abs(np.array(scores[name]) - scores[PEER]).max()
        rate, ratio = ROUNDS * PAIRS_A_ROUND / spent, seconds[PEER] / spent
        lines.append(f"| {name} | {rate:.1f} | {ratio:.1f}× | {rho:.4f} | {error:.3f} |")
    report = "\n".join(lines) + "\n"
    (Path(__file__).parents[2] / "reports/scorer.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
