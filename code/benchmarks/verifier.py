"""Fits the local verifier's weights, and measures it on topics that it was not fitted on.

Usage: python code/benchmarks/verifier.py --data DIR
DIR holds rag24-support/pairs.jsonl.gz and wice/claims.jsonl.gz. The weights go into the package,
and the figures to reports/verifier.md.
"""

import argparse
import random
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, confusion_matrix, roc_auc_score

from trec_rag.core.cache import Cache
from trec_rag.core.lexical import FUNCTION_WORDS
from trec_rag.core.tables import json_rows
from trec_rag.models.support_signs import SignReader, Signs
from trec_rag.models.verifier import WEIGHTS_FILE, Weights

LABELS = ["NS", "PS", "FS"]
WICE_LABELS = ["not_supported", "partially_supported", "supported"]
# These assessors saw a model's label first, and there are more of their rows.
POST_EDIT_WEIGHT = 0.3
# Half of the 2% allowed, since a new topic may be harder.
HOPELESS_SHARE = 0.01
NUMBER = r"\b\d+\b"
NAME = r"(?<=[a-z,] )[A-Z][a-z]{2,}\b"


def fit(signs, grades, counts) -> Weights:
    values = np.array(signs, float)
    spread = values.std(0).clip(1e-6)

    def loss(parameters):
        totals, cuts = values / spread @ parameters[2:], np.r_[-np.inf, parameters[:2], np.inf]
        likelihoods = expit(cuts[grades + 1] - totals) - expit(cuts[grades] - totals)
        return (parameters[2:] ** 2).sum() - counts @ np.log(likelihoods.clip(1e-9))

    weights = minimize(loss, np.r_[-1.0, 1.0, np.zeros(len(spread))]).x[2:] / spread
    totals = values @ weights
    # The cuts give each label as often as the assessors do.
    shares = [np.average(grades < grade, weights=counts) for grade in (1, 2)]
    partial, full = np.quantile(totals, shares, weights=counts, method="inverted_cdf")
    return Weights(
        signs=dict(zip(Signs._fields, weights.round(3), strict=True)),
        hopeless_below=np.quantile(totals[grades == 2], HOPELESS_SHARE).round(3),
        partial_from=partial.round(3),
        full_from=full.round(3),
    )


def perturbations(sentence, passage, all_names, seeded):
    """Each kind of false edit that this sentence allows, where the passage has the same word."""

    def replace(pattern, choices):
        shared = [found for found in re.finditer(pattern, sentence) if found[0] in passage]
        others = sorted(choice for choice in choices if choice not in sentence)
        if not shared or not others:
            return None
        old = seeded.choice(shared)
        return sentence[: old.start()] + seeded.choice(others) + sentence[old.end() :]

    denial = r"\b(is|are|was|were|can|could|will|would|should) not\b"
    verb = r"\b(is|are|was|were|can|could|will|would|should)\b(?! not)"
    edits = {
        "Another number": replace(NUMBER, map(str, range(2, 2030))),
        "Another number from the passage": replace(NUMBER, set(re.findall(NUMBER, passage))),
        "Another name": replace(NAME, all_names),
        "Another name from the passage": replace(NAME, names(passage)),
        "'not' added": re.sub(verb, r"\1 not", sentence, count=1),
        "'not' removed": re.sub(denial + "(?! only)", r"\1", sentence, count=1),
    }
    return {kind: edited for kind, edited in edits.items() if edited not in (None, sentence)}


def names(text):
    return {name for name in re.findall(NAME, text) if name.lower() not in FUNCTION_WORDS}


def agreement_row(name, grades, supports):
    given = np.array([LABELS.index(support.label) for support in supports])
    hopeless = np.array([support.hopeless for support in supports])
    auc = roc_auc_score(grades == 2, [support.strength for support in supports])
    lost, caught = (
        f"{hopeless[of].mean():.1%} ({hopeless[of].sum()} of {of.sum()})"
        for of in (grades == 2, grades == 0)
    )
    return (
        f"| {name} | {len(grades):,} | {(given == grades).mean():.1%} "
        f"| {cohen_kappa_score(given, grades):.2f} | {auc:.2f} | {lost} | {caught} |"
    )


def perturbation_rows(reader, rows, held_out):
    all_names, seeded = names(" ".join(row["passage"] for row in rows)), random.Random(0)
    kinds = {}
    for row in rows:
        edits = perturbations(row["sentence"], row["passage"], all_names, seeded)
        for kind, edited in edits.items():
            kinds.setdefault(kind, []).append((held_out[row["topic_id"]], (edited, row["passage"])))
    for kind, cases in sorted(kinds.items()):
        judges, pairs = zip(*seeded.sample(cases, min(len(cases), 200)), strict=True)
        labels = [w.judge(s).label for w, s in zip(judges, reader.read(pairs), strict=True)]
        yield f"| {kind} | {len(labels)} | {labels.count('FS') / len(labels):.1%} |"


def measure(data: Path, reader: SignReader) -> tuple[Weights, list[str]]:
    rows = [row for _, row in json_rows(data / "rag24-support/pairs.jsonl.gz")]
    pairs = [(row["sentence"], row["passage"]) for row in rows]
    reader.read([("Warm up.", "Warm up.")])
    # Timed first, with no passage twice, so that nothing is a cache hit.
    fresh = list({passage: (sentence, passage) for sentence, passage in pairs}.values())
    began = time.perf_counter()
    reader.read(fresh)
    rate = len(fresh) / (time.perf_counter() - began)

    signs = reader.read(pairs)
    grades = np.array([LABELS.index(row["label"]) for row in rows])
    topics = np.array([row["topic_id"] for row in rows])
    alone = np.array([row["condition"] == "from_scratch" for row in rows])
    columns = np.array(signs, float), grades, np.where(alone, 1, POST_EDIT_WEIGHT)
    weights = fit(*columns)
    held_out = {topic: fit(*(each[topics != topic] for each in columns)) for topic in set(topics)}
    supports = [held_out[topic].judge(each) for topic, each in zip(topics, signs, strict=True)]
    scratch, edited = ([supports[n] for n in np.flatnonzero(of)] for of in (alone, ~alone))
    given = [LABELS.index(support.label) for support in scratch]

    claims = [row for _, row in json_rows(data / "wice/claims.jsonl.gz")]
    wice = reader.read([(row["claim"], "\n\n".join(row["evidence"])) for row in claims])
    wice_grades = np.array([WICE_LABELS.index(row["label"]) for row in claims])
    passed = [r for r, s in zip(rows, supports, strict=True) if r["label"] == s.label == "FS"]
    return weights, [
        "# Local verifier\n",
        "Written by `code/benchmarks/verifier.py`. The TREC 2024 RAG labels are NIST assessors'; "
        "each topic is judged with weights fitted on the others, though the signs were chosen with "
        "all topics in view. In `post_edit` the assessor saw GPT-4o's label first. WiCE (crowd "
        "workers' labels, whole web pages) is never fitted on. AUC is that of `strength`, for "
        "full support against the rest.\n",
        "| Labels | Pairs | Agreement | κ | AUC | FS called hopeless | NS called hopeless |",
        "|---|---|---|---|---|---|---|",
        agreement_row("NIST, `from_scratch`", grades[alone], scratch),
        agreement_row("NIST, `post_edit`", grades[~alone], edited),
        agreement_row("WiCE", wice_grades, [weights.judge(each) for each in wice]),
        "\n| `from_scratch` label | Called NS | Called PS | Called FS |",
        "|---|---|---|---|",
        *(
            f"| {label} | {' | '.join(map(str, counts))} |"
            for label, counts in zip(LABELS, confusion_matrix(grades[alone], given), strict=True)
        ),
        "\nEdits made by rule to sentences that the assessor and the verifier both call FS. Nobody "
        "has checked that each edit makes its sentence false. The verifier does not notice an "
        "opposite word ('rises' for 'falls') or exchanged roles.\n",
        "| Edit | Pairs | Still FS |",
        "|---|---|---|",
        *perturbation_rows(reader, passed, held_out),
        f"\nSpeed: {rate:.0f} pairs/s over {len(fresh)} distinct passages, with an empty cache.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    with tempfile.TemporaryDirectory() as folder, closing(Cache(Path(folder))) as cache:
        weights, lines = measure(parser.parse_args().data, SignReader(cache))
    WEIGHTS_FILE.write_text(weights.model_dump_json(indent=2) + "\n")
    report = "\n".join(lines) + "\n"
    (Path(__file__).parents[2] / "reports/verifier.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
