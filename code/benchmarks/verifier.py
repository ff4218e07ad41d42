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
from itertools import combinations, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, confusion_matrix, roc_auc_score

from trec_rag.core.formats.tables import json_rows
from trec_rag.core.storage.cache import Cache
from trec_rag.core.text.lexical import FUNCTION_WORDS
from trec_rag.judges.support import (
    WEIGHTS_FILE,
    SupportFeatureExtractor,
    SupportFeatures,
    SupportWeights,
)

LABELS = ["NS", "PS", "FS"]
WICE_LABELS = ["not_supported", "partially_supported", "supported"]
# These assessors saw a model's label first, and there are more of their rows.
POST_EDIT_WEIGHT = 0.3
# Half of the 2% allowed, since a new topic may be harder.
HOPELESS_SHARE = 0.01
NUMBER = r"\b\d+\b"
NAME = r"(?<=[a-z,] )[A-Z][a-z]{2,}\b"


def fit(features, grades, counts) -> SupportWeights:
    values = np.array(features, float)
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
    return SupportWeights(
        signs=dict(zip(SupportFeatures._fields, weights.round(3), strict=True)),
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


class Study:
    """NIST's rows, each judged with weights that were fitted on the other topics."""

    def __init__(self, data: Path, extractor: SupportFeatureExtractor) -> None:
        self.extractor, self.rows = extractor, nist_rows(data)
        features = extractor.extract([(row["sentence"], row["passage"]) for row in self.rows])
        topics = np.array([row["topic_id"] for row in self.rows])
        self.grades = np.array([LABELS.index(row["label"]) for row in self.rows])
        self.alone = np.array([row["condition"] == "from_scratch" for row in self.rows])
        columns = np.array(features, float), self.grades, np.where(self.alone, 1, POST_EDIT_WEIGHT)
        self.weights = fit(*columns)
        self.judges = {t: fit(*(each[topics != t] for each in columns)) for t in set(topics)}
        self.supports = [
            self.judges[t].judge(each) for t, each in zip(topics, features, strict=True)
        ]
        self.given = np.array([LABELS.index(support.label) for support in self.supports])

    def agreement_row(self, name: str, of) -> str:
        return agreement_row(name, self.grades[of], [self.supports[n] for n in np.flatnonzero(of)])

    def still_full(self) -> dict[str, list[bool]]:
        """For each kind of edit, whether each edited sentence keeps its FS."""
        rows = [self.rows[n] for n in np.flatnonzero((self.grades == 2) & (self.given == 2))]
        all_names = names(" ".join(row["passage"] for row in self.rows))
        kinds, kept = {}, {}
        for row in rows:
            judge, passage = self.judges[row["topic_id"]], row["passage"]
            # A row keeps its edits whichever others pass, so that two verifiers can be compared.
            seeded = random.Random(row["sentence"] + passage)
            for kind, edited in perturbations(row["sentence"], passage, all_names, seeded).items():
                kinds.setdefault(kind, []).append((judge, (edited, passage)))
        for kind, cases in sorted(kinds.items()):
            judges, pairs = zip(*cases, strict=True)
            features = self.extractor.extract(pairs)
            kept[kind] = [w.judge(s).label == "FS" for w, s in zip(judges, features, strict=True)]
        return kept

    def repeats(self) -> list[bool]:
        """Whether the labels agree, for each two `from_scratch` rows with the same texts."""
        labels = {}
        for row in compress(self.rows, self.alone):
            labels.setdefault((row["sentence"], row["passage"]), []).append(row["label"])
        return [one == other for each in labels.values() for one, other in combinations(each, 2)]


class Figures(NamedTuple):
    agreement: float
    kappa: float
    # The share that keeps its FS, under the kind of edit that is noticed least.
    worst_still_full: float


def held_out_figures(data: Path, cache_folder: Path) -> Figures:
    """The report's figures for the `from_scratch` rows. It writes nothing but the cache."""
    with closing(Cache(cache_folder)) as cache:
        study = Study(data, SupportFeatureExtractor(cache))
        worst = max(map(np.mean, study.still_full().values()))
    given, grades = study.given[study.alone], study.grades[study.alone]
    return Figures(float((given == grades).mean()), cohen_kappa_score(given, grades), float(worst))


def nist_rows(data: Path) -> list[dict]:
    return [row for _, row in json_rows(data / "rag24-support/pairs.jsonl.gz")]


def measure(data: Path, extractor: SupportFeatureExtractor) -> tuple[SupportWeights, list[str]]:
    extractor.extract([("Warm up.", "Warm up.")])
    # Timed first, with no passage twice, so that nothing is a cache hit.
    fresh = {row["passage"]: row["sentence"] for row in nist_rows(data)}
    began = time.perf_counter()
    extractor.extract([(sentence, passage) for passage, sentence in fresh.items()])
    rate = len(fresh) / (time.perf_counter() - began)

    study = Study(data, extractor)
    weights, alone, repeats = study.weights, study.alone, study.repeats()
    confusion = confusion_matrix(study.grades[alone], study.given[alone])
    claims = [row for _, row in json_rows(data / "wice/claims.jsonl.gz")]
    wice = extractor.extract([(row["claim"], "\n\n".join(row["evidence"])) for row in claims])
    wice_grades = np.array([WICE_LABELS.index(row["label"]) for row in claims])
    return weights, [
        "# Local verifier\n",
        "Written by `code/benchmarks/verifier.py`. The TREC 2024 RAG labels are NIST assessors'; "
        "each topic is judged with weights fitted on the others, though the features were chosen "
        "with all topics in view. In `post_edit` the assessor saw GPT-4o's label first. WiCE "
        "(crowd workers' labels, whole web pages) is never fitted on. AUC is that of `strength`, "
        "for full support against the rest.\n",
        "| Labels | Pairs | Agreement | κ | AUC | FS called hopeless | NS called hopeless |",
        "|---|---|---|---|---|---|---|",
        study.agreement_row("NIST, `from_scratch`", alone),
        study.agreement_row("NIST, `post_edit`", ~alone),
        agreement_row("WiCE", wice_grades, [weights.judge(each) for each in wice]),
        "\n| `from_scratch` label | Called NS | Called PS | Called FS |",
        "|---|---|---|---|",
        *(
            f"| {label} | {' | '.join(map(str, counts))} |"
            for label, counts in zip(LABELS, confusion, strict=True)
        ),
        f"\nThe labels are noisy. Of {len(repeats)} pairs of `from_scratch` rows with the same "
        f"sentence and passage, {np.mean(repeats):.0%} have the same label. GPT-4o matches 56% of "
        "the track's `from_scratch` labels, of which these rows are a part "
        "([Thakur et al., 2025](https://arxiv.org/abs/2504.15205)).",
        "\nEdits made by rule to sentences that the assessor and the verifier both call FS. Nobody "
        "has checked that each edit makes its sentence false. The verifier does not notice an "
        "opposite word ('rises' for 'falls') or exchanged roles.\n",
        "| Edit | Pairs | Still FS |",
        "|---|---|---|",
        *(
            f"| {kind} | {len(kept)} | {np.mean(kept):.1%} |"
            for kind, kept in study.still_full().items()
        ),
        f"\nSpeed: {rate:.0f} pairs/s over {len(fresh)} distinct passages, with an empty cache.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    with tempfile.TemporaryDirectory() as folder, closing(Cache(Path(folder))) as cache:
        weights, lines = measure(parser.parse_args().data, SupportFeatureExtractor(cache))
    WEIGHTS_FILE.write_text(weights.model_dump_json(indent=2) + "\n")
    report = "\n".join(lines) + "\n"
    (Path(__file__).parents[2] / "reports/verifier.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
