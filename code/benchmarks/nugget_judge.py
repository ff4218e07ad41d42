"""Fits the local nugget judge's weights, and measures it on topics that it was not fitted on.

Usage: python code/benchmarks/nugget_judge.py --data DIR [--cache DIR]
DIR holds rag24-nuggets/assignments.jsonl.gz and nugget-coverage/summaries.jsonl.gz. The weights go
into the package, and the figures to reports/nugget-judge.md.
"""

import argparse
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import kendalltau
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from trec_rag.core.formats.tables import json_rows
from trec_rag.core.storage.cache import Cache
from trec_rag.core.text.lexical import terms
from trec_rag.judges.nuggets import (
    LABELS,
    WEIGHTS_FILE,
    NuggetMatchFeatures,
    NuggetWeights,
    Regression,
    read_features,
)
from trec_rag.models.embedder import CachedEmbedder

ROOT = Path(__file__).parents[2]
PEOPLE = ["not_covered", "partially_covered", "fully_covered"]
GPT_4O = ["NO_COVERAGE", "PARTIAL_COVERAGE", "FULL_COVERAGE"]
FULL = LABELS.index("support")
# A long fact's cosine differs from one story to the next, and lowers held-out agreement.
LONG_FEATURES = tuple(name for name in NuggetMatchFeatures._fields if name != "cosine")


class Case(NamedTuple):
    fact: str
    text: str
    grade: int
    topic: str
    answer: int
    system: str = ""
    vital: bool = True
    gpt_4o: int = -1


def nist_cases(data: Path):
    for number, row in json_rows(data / "rag24-nuggets/assignments.jsonl.gz"):
        for each in row["nuggets"]:
            grade, vital = LABELS.index(each["assignment"]), each["importance"] == "vital"
            text = row["answer_text"]
            yield Case(each["text"], text, grade, row["qid"], number, row["run_id"], vital)


def haystack_cases(data: Path):
    for number, row in json_rows(data / "nugget-coverage/summaries.jsonl.gz"):
        facts = {each["insight_id"]: each["insight"] for each in row["reference_insights"]}
        guesses = {e["insight_id"]: e["coverage"] for e in row["predictions_prompted_gpt-4o"]}
        for each in row["annotation"]:
            id, text = each["insight_id"], "\n".join(row["summary"])
            grade, guess = PEOPLE.index(each["coverage"]), GPT_4O.index(guesses[id])
            yield Case(facts[id], text, grade, row["topic"], number, gpt_4o=guess)


def table_of(cases, embedder):
    """A record array with a column for each field of a Case, and one for its reading."""
    readings = read_features([(case.fact, case.text) for case in cases], embedder)
    types = [object, object, int, object, int, object, bool, int, object]
    rows = [(*case, reading) for case, reading in zip(cases, readings, strict=True)]
    return np.array(rows, list(zip([*Case._fields, "reading"], types, strict=True))).view(
        np.recarray
    )


def read_labels(data: Path, embedder: CachedEmbedder):
    """NIST's, of short nuggets, and Summary of a Haystack's, of long facts."""
    return [table_of(list(cases(data)), embedder) for cases in (nist_cases, haystack_cases)]


def fit(table, names=NuggetMatchFeatures._fields) -> Regression:
    """A proportional-odds model with a ridge penalty."""
    values = np.array([[getattr(each.features, name) for name in names] for each in table.reading])
    spread, grades = values.std(0), table.grade

    def chances(parameters):
        totals = values / spread @ parameters[2:]
        return np.diff(expit(np.r_[-np.inf, parameters[:2], np.inf] - totals[:, None]))

    def loss(parameters):
        likelihoods = chances(parameters)[np.arange(len(grades)), grades]
        return (parameters[2:] ** 2).sum() - np.log(likelihoods.clip(1e-9)).sum()

    fitted = minimize(loss, np.r_[-1.0, 1.0, np.zeros(len(names))]).x
    weights = fitted[2:] / spread
    totals = values @ weights
    # Full support is given as often as people give it, so that strict scores are on their scale.
    full = np.quantile(totals, (grades < FULL).mean())
    # Below that, the likeliest label is given.
    partial = totals[chances(fitted).argmax(1) > 0].min(initial=full)
    return Regression(
        length=np.median([each.length for each in table.reading]),
        weights=dict(zip(names, weights.round(3), strict=True)),
        partial_from=partial.round(3),
        full_from=full.round(3),
    )


def fit_both(nist, haystack) -> NuggetWeights:
    return NuggetWeights(short=fit(nist), long=fit(haystack, LONG_FEATURES))


def fit_without_each_topic(nist, haystack) -> dict[str, NuggetWeights]:
    return {
        topic: fit_both(nist[nist.topic != topic], haystack[haystack.topic != topic])
        for topic in {*nist.topic, *haystack.topic}
    }


def grades_by(judges, table):
    pairs = zip(table.topic, table.reading, strict=True)
    return np.array([LABELS.index(judges[topic].label(reading)) for topic, reading in pairs])


def held_out(nist, haystack):
    judges = fit_without_each_topic(nist, haystack)
    return grades_by(judges, nist), grades_by(judges, haystack)


def agreement(given, table) -> tuple[float, float]:
    return (given == table.grade).mean(), cohen_kappa_score(given, table.grade)


def by_system(values, nist):
    """The mean over each answer's vital nuggets, and then over each system's answers."""

    def mean(own):
        return np.mean([values[own & (nist.answer == n)].mean() for n in set(nist.answer[own])])

    return np.array([mean(nist.vital & (nist.system == name)) for name in np.unique(nist.system)])


def system_tau(given, nist) -> float:
    return kendalltau(by_system(given == FULL, nist), by_system(nist.grade == FULL, nist))[0]


def markdown(heads, rows) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def agreement_tables(table, given, others) -> list[str]:
    def row(name, grades):
        agreed, kappa = agreement(grades, table)
        on_full = ((grades == FULL) == (table.grade == FULL)).mean()
        return (
            name,
            f"{agreed:.1%}",
            f"{kappa:.2f}",
            f"{on_full:.1%}",
            f"{(grades == FULL).mean():.1%}",
        )

    commonest = np.full_like(given, np.bincount(table.grade).argmax())
    judges = {"Local": given, **others, "Always the commonest label": commonest}
    by_topic = [(given == table.grade)[table.topic == name].mean() for name in set(table.topic)]
    counts = zip(LABELS, confusion_matrix(table.grade, given), strict=True)
    return [
        markdown(
            ["Judge", "Agreement", "κ", "Agreement on full or not", "Called full"],
            [row(name, grades) for name, grades in judges.items()],
        ),
        f"People call {(table.grade == FULL).mean():.1%} fully supported. On single topics, "
        f"agreement runs from {min(by_topic):.1%} to {max(by_topic):.1%}.",
        markdown(
            ["People's label", *(f"Called `{label}`" for label in LABELS)],
            [(f"`{label}`", *called) for label, called in counts],
        ),
    ]


def bias_table(nist, given) -> str:
    words = np.array([len(text.split()) for text in nist.text])
    distinct = {text: len(set(terms(text))) for text in set(nist.text)}
    density = np.array([distinct[text] for text in nist.text]) / words.clip(1)
    rows = []
    for name, values in {"Words": words, "Distinct terms per word": density}.items():
        for third in np.array_split(values.argsort(kind="stable"), 3):
            shares = (f"{(grades[third] == FULL).mean():.1%}" for grades in (nist.grade, given))
            rows.append((f"{name}: {values[third[0]]:.3g} to {values[third[-1]]:.3g}", *shares))
    return markdown(["Answers, in thirds", "Full by NIST", "Full by the judge"], rows)


def packed_share(nist, judges, embedder) -> float:
    """How much is called full when each answer is a list of its own content words."""
    packed = {
        text: " ".join(word.strip(".!?") for word in text.split() if terms(word))
        for text in set(nist.text)
    }
    cases = [Case(row.fact, packed[row.text], row.grade, row.topic, row.answer) for row in nist]
    return (grades_by(judges, table_of(cases, embedder)) == FULL).mean()


def report(nist, haystack, embedder) -> str:
    judges = fit_without_each_topic(nist, haystack)
    short, long = grades_by(judges, nist), grades_by(judges, haystack)
    lengths = by_system(np.array([len(text.split()) for text in nist.text]), nist)
    ours, theirs = (kendalltau(by_system(g == FULL, nist), lengths)[0] for g in (short, nist.grade))
    paragraphs = [
        "# Local nugget judge",
        "Written by `code/benchmarks/nugget_judge.py`. Each topic is judged with weights fitted on "
        "the others. The features were chosen with all topics in view, so the local figures are a "
        "little high.",
        "## Short nuggets",
        f"NIST's assessors gave these {len(nist):,} labels to {len(set(nist.answer))} answers on "
        f"{len(set(nist.topic))} topics of TREC 2024 RAG. Kendall's τ between the judge's order of "
        f"the {len(lengths)} systems by `vital_strict` and NIST's is "
        f"{system_tau(short, nist):.2f}.",
        *agreement_tables(nist, short, {}),
        "## Long facts",
        f"People gave these {len(haystack):,} labels to {len(set(haystack.answer))} summaries on "
        f"{len(set(haystack.topic))} topics of Salesforce's Summary of a Haystack.",
        *agreement_tables(haystack, long, {"GPT-4o (the data's own predictions)": haystack.gpt_4o}),
        "## Long and word-packed answers",
        f"Kendall's τ between a system's mean length and its `vital_strict` is {ours:.2f} under "
        f"the judge, and {theirs:.2f} under NIST's labels.",
        bias_table(nist, short),
        "The judge does not check that an answer can be read. With the stop words and the sentence "
        f"ends taken out of each answer, it calls {packed_share(nist, judges, embedder):.1%} of "
        f"the nuggets fully supported, against {(short == FULL).mean():.1%} as they were written.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=ROOT / "cache/bench")
    arguments = parser.parse_args()
    with closing(Cache(arguments.cache)) as cache:
        embedder = CachedEmbedder(cache)
        nist, haystack = read_labels(arguments.data, embedder)
        WEIGHTS_FILE.write_text(fit_both(nist, haystack).model_dump_json(indent=2) + "\n")
        text = report(nist, haystack, embedder)
    (ROOT / "reports/nugget-judge.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
