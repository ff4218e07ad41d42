"""Fits the weights of page and sentence quality, and writes reports/spam.md.

The files in labels/ are model-labelled, and hold only ids and offsets.
"""

import argparse
import csv
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import LASTING, ROOT
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from trec_rag.core.formats.tables import json_rows
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.corpus.local.sources import list_sources, read_documents
from trec_rag.ranking import quality
from trec_rag.ranking.quality import SPAM_BELOW

LABELS = Path(__file__).with_name("labels")
SPAM = "climbmix-einstein"
# Taken as real writing, and fitted on.
CLEAN = ("rag24-segments", "wice", "scifact", "cisi", "aila2019", "msrs-story", "haystack")
# The same, but they are a few long texts, so they are also cut into pieces.
LONG = ("excerpts", "filings")
# Taken as real writing, and never fitted on.
XQUAD = tuple(f"xquad-{language}" for language in ("en", "de", "es", "ru", "zh"))
UNSEEN = ("clapnq", *XQUAD)
FOLDS = 10
PENALTY = 0.05
# Spam pages gave half of the bad sentences, and are far rarer than that among users' documents.
SPAM_SENTENCE_WEIGHT = 0.1
PIECE = 4000

# Texts by collection and id.
Collections = dict[str, dict[str, str]]


class Examples(NamedTuple):
    collections: np.ndarray
    ids: np.ndarray
    features: np.ndarray
    good: np.ndarray

    @classmethod
    def of(cls, rows: list[tuple[str, str, tuple, bool]]) -> "Examples":
        return cls(*map(np.array, zip(*rows, strict=True)))

    def where(self, mask: np.ndarray) -> "Examples":
        return Examples(*(column[mask] for column in self))


class Model(NamedTuple):
    # The bias is last.
    weights: np.ndarray
    ceilings: np.ndarray | float = 1.0

    def predict(self, features: np.ndarray) -> np.ndarray:
        return expit(np.minimum(features / self.ceilings, 1) @ self.weights[:-1] + self.weights[-1])


def read_folder(folder: Path) -> dict[str, str]:
    cache = Cache(LASTING)
    return {
        document.id: document.text
        for file in list_sources([folder]).files
        for _, document in read_documents(file, file_sha256(file.path), "", cache, lambda: None)
    }


def read_collection(data: Path, name: str) -> dict[str, str]:
    folder = data / name if (data / name).is_dir() else data / "questions" / name
    if name == "wice":
        rows = json_rows(folder / "claims.jsonl.gz")
        return {row["meta"]["id"]: "\n".join(row["evidence"]) for _, row in rows}
    if name == "excerpts":
        return {path.name: path.read_text("utf-8") for path in sorted(folder.glob("corpus/*"))}
    if (folder / "corpus").is_dir():
        return read_folder(folder / "corpus")
    return {row["_id"]: row["text"] for _, row in json_rows(folder / "corpus.jsonl.gz")}


def read_labels(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((LABELS / name).read_text("utf-8").splitlines(), delimiter="\t"))


def regression(features: np.ndarray, good: np.ndarray, counts: np.ndarray | float) -> np.ndarray:
    """Logistic regression with an L2 penalty, in which no fault may have a positive weight."""
    design = np.c_[features, np.ones(len(good))]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, penalized = design @ weights, np.r_[weights[:-1], 0]
        value = (counts * (np.logaddexp(0, logits) - good * logits)).sum()
        gradient = design.T @ (counts * (expit(logits) - good))
        return value + PENALTY * penalized @ penalized, gradient + 2 * PENALTY * penalized

    bounds = [(None, 0)] * features.shape[1] + [(None, None)]
    return minimize(loss, np.zeros(design.shape[1]), jac=True, bounds=bounds).x.round(2)


def fit_pages(pages: Examples) -> Model:
    """A feature's ceiling is its median over the spam pages that have it at all."""
    ceilings = np.round([np.median(each[each > 0]) for each in pages.features[~pages.good].T], 3)
    capped = np.minimum(pages.features / ceilings, 1)
    return Model(regression(capped, pages.good, 1), ceilings)


def fit_sentences(sentences: Examples) -> Model:
    counts = np.where(sentences.collections == SPAM, SPAM_SENTENCE_WEIGHT, 1)
    return Model(regression(sentences.features, sentences.good, counts))


def held_out(
    fit: Callable[[Examples], Model], training: Examples, tested: Examples, spam_by_page: bool
) -> np.ndarray:
    """Each example's quality by a model that saw nothing of its collection, or of its page."""
    pages = sorted(set(training.ids[training.collections == SPAM])) if spam_by_page else []
    random.Random(0).shuffle(pages)
    folds = {id: f"fold {number % FOLDS}" for number, id in enumerate(pages)}
    ours, theirs = (
        np.array([folds.get(id, name) for name, id in zip(each.collections, each.ids, strict=True)])
        for each in (training, tested)
    )
    predicted = np.zeros(len(theirs))
    for group in set(theirs):
        model = fit(training.where(ours != group))
        predicted[theirs == group] = model.predict(tested.features[theirs == group])
    return predicted


def page_examples(collections: Collections) -> Examples:
    spam = {row["id"] for row in read_labels("pages.tsv") if row["good"] == "0"}
    return Examples.of(
        [
            (name, id, quality.page_features(text), id not in spam)
            for name, texts in collections.items()
            for id, text in texts.items()
        ]
    )


def sentence_examples(collections: Collections, as_notes: bool) -> Examples:
    rows = []
    for row in read_labels("sentences.tsv"):
        name, id, good = row["collection"], row["id"], row["good"] == "1"
        text = collections[name][id][int(row["start"]) : int(row["end"])]
        rows.append((name, id, quality.sentence_features(text), good))
        # On the web, a line with no full stop is nearly always furniture. In notes it is not.
        if as_notes and good and len(rows) % 2:
            rows.append((name, id, quality.sentence_features(text.rstrip(" .")), good))
    return Examples.of(rows)


def in_pieces(texts: dict[str, str]) -> dict[str, str]:
    return {
        f"{id}@{start}": text[start : start + PIECE]
        for id, text in texts.items()
        for start in range(0, len(text), PIECE)
    }


def page_table(pages: Examples, predicted: np.ndarray, model: Model) -> Iterator[str]:
    yield "| Collection | Pages | Marked down, held out | As shipped | Lowest quality |"
    yield "|---" * 5 + "|"
    shipped = model.predict(pages.features)
    for name in dict.fromkeys(pages.collections):
        for good, kind in ((False, ": spam"), (True, "")):
            own = (pages.collections == name) & (pages.good == good)
            if own.any():
                counts = (
                    f"{(predicted[own] < SPAM_BELOW).sum()} | {(shipped[own] < SPAM_BELOW).sum()}"
                )
                yield f"| {name}{kind} | {own.sum()} | {counts} | {shipped[own].min():.2f} |"


def sentence_table(sentences: Examples, predicted: np.ndarray) -> Iterator[str]:
    yield "| Left out | Good ones kept | Bad ones caught | AUC |"
    yield "|---" * 4 + "|"
    large = (SPAM, "wice", "rag24-segments", "excerpts")
    masks = {name: sentences.collections == name for name in large}
    masks["the six others"] = ~np.isin(sentences.collections, large)
    masks["all"] = np.ones(len(predicted), dtype=bool)
    for name, own in masks.items():
        good, kept = sentences.good[own], predicted[own] >= 0.5
        yield (
            f"| {name} | {kept[good].sum()} of {good.sum()} "
            f"| {(~kept[~good]).sum()} of {(~good).sum()} "
            f"| {roc_auc_score(good, predicted[own]):.2f} |"
        )


def language_table(collections: Collections, model: Model) -> Iterator[str]:
    yield "| Collection | Sentences | Under 0.5 | Median quality |"
    yield "|---" * 4 + "|"
    for name in XQUAD:
        texts = [text[a:b] for text in collections[name].values() for a, b in sentence_ranges(text)]
        found = model.predict(np.array([quality.sentence_features(each) for each in texts]))
        yield f"| {name} | {len(texts)} | {(found < 0.5).mean():.1%} | {np.median(found):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--clean", type=Path, nargs="*", default=[], help="more folders to check")
    arguments = parser.parse_args()
    fitted = (SPAM, *CLEAN, *LONG)
    collections = {name: read_collection(arguments.data, name) for name in (*fitted, *UNSEEN)}
    collections |= {folder.name: read_folder(folder) for folder in arguments.clean}
    for name in LONG:
        collections[name] |= in_pieces(collections[name])

    pages = page_examples(collections)
    fitted_pages = pages.where(np.isin(pages.collections, fitted))
    sentences, with_notes = (sentence_examples(collections, notes) for notes in (False, True))
    page_model, sentence_model = fit_pages(fitted_pages), fit_sentences(with_notes)
    page_names, sentence_names = quality.PageFeatures._fields, quality.SentenceFeatures._fields
    weights = {
        "page": dict(zip([*page_names, "bias"], page_model.weights, strict=True)),
        "page_ceilings": dict(zip(page_names, page_model.ceilings, strict=True)),
        "sentence": dict(zip([*sentence_names, "bias"], sentence_model.weights, strict=True)),
    }
    quality.WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")

    tables = {
        "pages": page_table(pages, held_out(fit_pages, fitted_pages, pages, True), page_model),
        "sentences": sentence_table(
            sentences, held_out(fit_sentences, with_notes, sentences, False)
        ),
        "languages": language_table(collections, sentence_model),
    }
    report = REPORT.format(**{name: "\n".join(rows) for name, rows in tables.items()})
    (ROOT / "reports/spam.md").write_text(report, encoding="utf-8")


REPORT = """\
# Spam and unreadable text

Written by `code/benchmarks/spam.py`, which also fits the weights of `trec_rag.ranking.quality`.

**Every spam example comes from one topic**, the 100 pages of climbmix-einstein, and most are
search snippets that essay mills stitched together. The share that is caught says little about
other kinds of spam. Expect spam that is stitched from whole sentences to pass, as excerpts of two
such pages on another topic did. Most features see only English.

## Pages

A page is marked down if its quality is under 0.5. Any other page keeps exactly its chance of being
useful in the [submitted set](../docs/selection.md#spam).

{pages}

"Held out" uses weights that were fitted without that collection, or for climbmix-einstein without
that tenth of its pages. The features were chosen while reading the errors on these collections,
so those figures are somewhat optimistic. No weight was fitted on clapnq, xquad or git-doc.
The 5 excerpts and the 27 filings count whole and in pieces of 4,000 characters.

The pages of climbmix-einstein, and 40 each of rag24-segments and wice, are model-labelled from an
excerpt of each. None of those 80 was spam, and all other pages are taken to be real writing.

A page's faults count only if it has at least two seams: sentences that break off, run together,
stutter or have lost their capitals, or the date stamps of search results. So repetition alone never
marks down a form, a log or a contract. A very repetitive page that also has two such slips can be.

## Sentences

The sentences were drawn at random and are model-labelled. A good one is a whole statement;
headings, questions, fragments, advertisements and garble are bad. One is kept if its quality is at
least 0.5, with weights that were fitted without its collection.

{sentences}

Most bad sentences on spam pages are two halves of good ones, which these features cannot see. Use
a sentence's quality together with its page's.

No sentence of xquad was fitted on, though its errors were read once. Many of the German and Russian
ones under 0.5 are fragments that the segmenter cut at an ordinal or an initial.

{languages}
"""

if __name__ == "__main__":
    main()
