"""The cross-encoder on a CPU, beside sentence-transformers."""

import json
import os
import random
import subprocess
from functools import partial
from itertools import product
from pathlib import Path

import torch
from measuring import Row, Section, Setting, interleaved
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder

import trec_rag
from trec_rag.core.config.schema import PassageConfig
from trec_rag.core.storage.cache import Cache
from trec_rag.evaluation import evaluate_run
from trec_rag.models import hub
from trec_rag.models.scorer import CachedScorer, pin_scorer

COLLECTIONS = ("haystack", "scifact", "msrs-story", "cisi", "haystack")
PAIRS_A_ROUND, QUALITY_TOPICS, QUALITY_BUDGET = 128, 100, 30


def installed_scorer() -> CrossEncoder:
    options = {
        "revision": hub.SCORER.revision,
        "device": "cpu",
        "activation_fn": torch.nn.Identity(),
    }
    return CrossEncoder(hub.SCORER.name, **options)


def sample_rounds(setting: Setting) -> list[list[tuple[str, str]]]:
    """A query and new passages for each round, so that no score is ever a cache hit."""
    seeded, rounds = random.Random(0), []
    for name in COLLECTIONS:
        query = seeded.choice(setting.topics(name)).narrative
        texts = seeded.sample(setting.texts(name), PAIRS_A_ROUND)
        rounds.append([(query, text[: seeded.randint(200, 2200)]) for text in texts])
    return rounds


def speed(setting: Setting) -> Section:
    rounds, cache, installed = (
        sample_rounds(setting),
        Cache(setting.scratch / "scores"),
        installed_scorer(),
    )
    settings = PassageConfig(device="cpu", overflow="truncate")
    pin = pin_scorer(settings, cache)
    command = [
        setting.peers_python,
        Path(__file__).with_name("backend_peer.py"),
        hub.download(hub.SCORER, False),
        setting.scratch / "onnx",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # OpenVINO sends no usage events when CI is set.
    with subprocess.Popen(command, text=True, env=os.environ | {"CI": "true"}, **pipes) as peer:

        def backend(name: str, size: int, pairs: list) -> list[float]:
            print(json.dumps([name, size, pairs]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        options = product(["ONNX", "ONNX int8", "OpenVINO"], [1, 4, 16])
        backends = {
            f"{name}, batches of {size}": partial(backend, name, size) for name, size in options
        }
        pilot, _ = interleaved(backends, [rounds[0][:16], rounds[0][16:80]])
        best = sorted(pilot, key=pilot.get)[:2]
        contenders = {
            "ours": CachedScorer(pin, settings, cache).score,
            "predict": installed.predict,
        }
        seconds, scores = interleaved(contenders | {name: backends[name] for name in best}, rounds)
    fastest = min(best, key=seconds.get)
    rate = {name: PAIRS_A_ROUND * (len(rounds) - 1) / spent for name, spent in seconds.items()}
    rho = min(spearmanr(a, b)[0] for a, b in zip(scores["ours"], scores["predict"], strict=True))
    tokens = [
        len(installed.tokenizer(*pair, truncation=True)["input_ids"])
        for each in rounds[1:]
        for pair in each
    ]
    ours, rows = f"{rate['ours']:.0f} pairs/s", []
    for name, label, target in (("predict", "`CrossEncoder.predict`", 8), (fastest, fastest, 2)):
        ratio = rate["ours"] / rate[name]
        rows.append(
            Row(
                "Scoring, MiniLM-L6",
                ours,
                f"{label}: {rate[name]:.0f} pairs/s",
                f"{ratio:.2f}×",
                f"≥ {target}×",
                ratio >= target,
            )
        )
    rows.append(
        Row("Order of scores", pin.precision, "fp32", f"Spearman {rho:.4f}", "≥ 0.99", rho >= 0.99)
    )
    method = (
        f"**Scoring.** {len(rounds) - 1} interleaved rounds of {PAIRS_A_ROUND} pairs after one of "
        f"warm-up, each from another collection, of {min(tokens)} to {max(tokens)} tokens "
        f"({sum(tokens) / len(tokens):.0f} on average). Ours is the default here, "
        f"{pin.precision}, with tokenizing and writing the cache. The backend is the fastest of "
        "ONNX, ONNX int8 and OpenVINO in batches of 1, 4 and 16. OpenVINO int8 is not among "
        "them, since its export downloads a calibration set. Spearman is for the worst query."
    )
    return Section(rows, method)


def fidelity(setting: Setting) -> Section:
    topics, ndcg = random.Random(0).sample(setting.topics("scifact"), QUALITY_TOPICS), {}
    for precision in ("auto", "fp32"):
        blocks = {
            "planning": {"strategy": "none"},
            "passage": {
                "precision": precision,
                "ranking": "cross_encoder",
                "scoring_budget": QUALITY_BUDGET,
            },
            "nuggets": {"evidence_budget_per_subnarrative": 1},
            "submission": {"selection": "all"},
        }
        folder = trec_rag.run(
            setting.config("scifact", f"fidelity-{precision}", topics, **blocks)
        ).output_dir
        found = evaluate_run(
            folder, setting.data / "scifact/qrels.txt", topics=[t.id for t in topics]
        )
        ndcg[precision] = found.metrics["ndcg@10"]
    gap = abs(ndcg["auto"] - ndcg["fp32"])
    row = Row(
        "nDCG@10 by the scorer alone",
        f"{ndcg['auto']:.4f}",
        f"fp32: {ndcg['fp32']:.4f}",
        f"{gap:.4f} apart",
        "≤ 0.005",
        gap <= 0.005,
    )
    return Section(
        [row],
        f"**Fidelity.** {QUALITY_TOPICS} seeded SciFact topics, each with {QUALITY_BUDGET} "
        "passages reranked.",
    )
