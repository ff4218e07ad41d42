"""The local coverage judge against people's labels, and the cuts that fit them best.

Usage: python code/benchmarks/coverage_judge.py --data DIR
It reads DIR/nugget-coverage, and writes reports/coverage-judge.md.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.metrics import cohen_kappa_score

from trec_rag.core.formats.tables import json_rows
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.evaluation.answers.coverage import FULL_FROM, PARTIAL_FROM, Case, ClaimMatcher

LEVELS = {"not_covered": 0, "partially_covered": 1, "fully_covered": 2}


def best_cuts(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    cuts = combinations(np.arange(-11.0, 8.0), 2)
    return max(
        cuts,
        key=lambda pair: cohen_kappa_score(labels, np.digitize(logits, pair), weights="linear"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    matcher, rows = ClaimMatcher(Cache(cache_root())), []
    for _, row in json_rows(parser.parse_args().data / "nugget-coverage/summaries.jsonl.gz"):
        questions = {each["insight_id"]: each.get("query") for each in row["reference_insights"]}
        claims = [line for line in row["summary"] if line.strip()]
        for label in (each for each in row["annotation"] if questions[each["insight_id"]]):
            question = questions[label["insight_id"]]
            logit = max(matcher.logits(Case(question, question, claims)).values())
            rows.append((row["topic"], logit, LEVELS[label["coverage"]]))
    topics, logits, labels = map(np.array, zip(*rows, strict=True))
    held_out = np.zeros_like(labels)
    for own in (topics == topic for topic in set(topics)):
        held_out[own] = np.digitize(logits[own], best_cuts(logits[~own], labels[~own]))
    judges = {
        "cuts fitted on the other topics": held_out,
        f"the shipped cuts, {PARTIAL_FROM:g} and {FULL_FROM:g}": np.digitize(
            logits, [PARTIAL_FROM, FULL_FROM]
        ),
        "the commonest label": np.full_like(labels, np.bincount(labels).argmax()),
    }
    lines = [
        "# Local coverage judge\n",
        f"Written by `code/benchmarks/coverage_judge.py`, on {len(labels):,} labels by people in "
        "Summary of a Haystack. They say how fully a summary covers a fact; facts with no "
        "question are left out. The judge sees only the question that goes with the fact, and the "
        "summary's lines as claims, so this is a stand-in "
        "for its real task. On all topics, the best cuts are "
        + "{:g} and {:g}.\n".format(*best_cuts(logits, labels)),
        "| Judge | Three-way agreement | κ | Agreement on covered at all |",
        "|---|---|---|---|",
    ]
    for name, given in judges.items():
        exact, any_ = np.mean(given == labels), np.mean((given > 0) == (labels > 0))
        lines.append(
            f"| {name} | {exact:.1%} | {cohen_kappa_score(labels, given):.2f} | {any_:.1%} |"
        )
    report = "\n".join(lines) + "\n"
    (Path(__file__).parents[2] / "reports/coverage-judge.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
