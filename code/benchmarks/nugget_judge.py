"""Fits the local nugget judge's weights, and measures it on topics that it was not fitted on.

Usage: python code/benchmarks/nugget_judge.py --data DIR
DIR holds nugget-coverage/summaries.jsonl.gz. The weights go into the package, and the figures to
reports/nugget-judge.md.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from trec_rag.core.cache import Cache
from trec_rag.core.tables import json_rows
from trec_rag.evaluation.nugget_judge import LABELS, WEIGHTS_FILE, Weights
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.nugget_signs import Signs, read_signs

PEOPLE = ["not_covered", "partially_covered", "fully_covered"]
GPT_4O = ["NO_COVERAGE", "PARTIAL_COVERAGE", "FULL_COVERAGE"]


class Case(NamedTuple):
    fact: str
    text: str
    grade: int
    gpt_4o: int
    topic: str
    subtopic: str
    summary: int


def read_cases(data: Path):
    for number, row in json_rows(data / "nugget-coverage/summaries.jsonl.gz"):
        facts = {each["insight_id"]: each["insight"] for each in row["reference_insights"]}
        guesses = {e["insight_id"]: e["coverage"] for e in row["predictions_prompted_gpt-4o"]}
        for each in row["annotation"]:
            id, text = each["insight_id"], "\n".join(row["summary"])
            grades = PEOPLE.index(each["coverage"]), GPT_4O.index(guesses[id])
            yield Case(facts[id], text, *grades, row["topic"], row["subtopic"], number)


def chances(totals, cuts):
    return np.diff(expit(np.r_[-np.inf, cuts, np.inf] - totals[:, None]))


def fit(values, grades) -> Weights:
    spread = values.std(0)

    def loss(parameters):
        each = chances(values / spread @ parameters[2:], parameters[:2])
        likelihoods = each[np.arange(len(grades)), grades]
        return (parameters[2:] ** 2).sum() - np.log(likelihoods.clip(1e-9)).sum()

    fitted = minimize(loss, np.r_[-1.0, 1.0, np.zeros(len(spread))]).x
    weights = fitted[2:] / spread
    # The cuts are where the likeliest label changes.
    totals = np.sort(values @ weights)
    partial, full = totals[np.searchsorted(chances(totals, fitted[:2]).argmax(1), [1, 2])]
    return Weights(
        signs=dict(zip(Signs._fields, weights.round(3), strict=True)),
        partial_from=partial.round(3),
        full_from=full.round(3),
    )


def held_out(readings, grades, groups):
    values = np.array([reading.signs for reading in readings])
    judges = {name: fit(values[groups != name], grades[groups != name]) for name in set(groups)}
    labels = (judges[name].label(each) for name, each in zip(groups, readings, strict=True))
    return np.array([LABELS.index(label) for label in labels])


def agreement_row(name, given, grades, summaries):
    def scores(labels):
        return [labels[summaries == number].mean() for number in np.unique(summaries)]

    correlation = f"{np.corrcoef(scores(given), scores(grades))[0, 1]:.2f}" if given.std() else "–"
    return (
        f"| {name} | {(given == grades).mean():.1%} | {cohen_kappa_score(given, grades):.2f} "
        f"| {((given == 2) == (grades == 2)).mean():.1%} | {(given == 2).mean():.1%} "
        f"| {correlation} |"
    )


def measure(cases: list[Case], embedder: CachedEmbedder) -> tuple[Weights, list[str]]:
    embedder.embed(["Warm up."])
    began = time.perf_counter()
    readings = read_signs([(case.fact, case.text) for case in cases], embedder)
    rate = len(cases) / (time.perf_counter() - began)
    grades, gpt_4o, topics, subtopics, summaries = map(np.array, [*zip(*cases, strict=True)][2:])
    given = held_out(readings, grades, topics)
    judges = {
        f"Local, by topic ({len(set(topics))} folds)": given,
        f"Local, by subtopic ({len(set(subtopics))} folds)": held_out(readings, grades, subtopics),
        "GPT-4o (the data's own predictions)": gpt_4o,
        "Always the commonest label": np.full_like(grades, np.bincount(grades).argmax()),
    }
    by_topic = (f"{(given == grades)[topics == name].mean():.1%}" for name in np.unique(topics))
    return fit(np.array([reading.signs for reading in readings]), grades), [
        "# Local nugget judge\n",
        f"Written by `code/benchmarks/nugget_judge.py`. The {len(cases):,} labels, on "
        f"{len(set(summaries))} summaries, are people's, from Salesforce's Summary of a Haystack. "
        "Each fold is judged with weights fitted on the others. The signs were chosen with all "
        "topics in view, so the local figures are a little high. People call "
        f"{(grades == 2).mean():.1%} of the facts fully covered. r is Pearson's, between the "
        "judge's and people's lenient scores of each summary.\n",
        "| Judge | Agreement | κ | Agreement on full or not | Called full | r |",
        "|---|---|---|---|---|---|",
        *(agreement_row(name, each, grades, summaries) for name, each in judges.items()),
        f"\nAgreement on each held-out topic: {', '.join(by_topic)}.\n",
        f"| People's label | {' | '.join(f'Called `{label}`' for label in LABELS)} |",
        "|---|---|---|---|",
        *(
            f"| `{label}` | {' | '.join(map(str, counts))} |"
            for label, counts in zip(LABELS, confusion_matrix(grades, given), strict=True)
        ),
        f"\nSpeed: {rate:.0f} facts/s, with an empty cache.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    cases = list(read_cases(parser.parse_args().data))
    with tempfile.TemporaryDirectory() as folder, closing(Cache(Path(folder))) as cache:
        weights, lines = measure(cases, CachedEmbedder(cache))
    WEIGHTS_FILE.write_text(weights.model_dump_json(indent=2) + "\n")
    report = "\n".join(lines) + "\n"
    (Path(__file__).parents[2] / "reports/nugget-judge.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
