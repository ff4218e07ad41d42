"""Fits the weights that choose evidence: `fit_evidence.py DATA`.

For each model it prints how each collection fares under weights that were fitted on the others, and
then it writes the weights fitted on all. Only the tuning questions are used, and not rag24-nuggets.
"""

import json
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
from asking import Asker
from measuring import LASTING, Setting
from question_sets import SPAN_SETS, Question, corpus_of, others_of, questions_of
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from trec_rag.core.formats.tables import json_rows
from trec_rag.evaluation.formats.nuggets import read_nuggets
from trec_rag.evaluation.nuggets import local_nugget_judge
from trec_rag.evidence_bundle.quotes import QuoteFinder
from trec_rag.evidence_bundle.ranking import (
    WEIGHTS_FILE,
    AnswerFeatures,
    LaneRanking,
    LeadFeatures,
    NuggetFeatures,
)
from trec_rag.evidence_bundle.stage import QUOTES_PER_SPAN, SHORTLIST_PER_SPAN
from trec_rag.ranking.calibration import calibrate

# The threshold refuses this share of the answerable questions, averaged over the collections.
WRONGLY_REFUSED = 0.04
WEB_TOPICS = 40
# Their evidence is several sentences, each a nugget that only one document states.
SINGLE_SOURCE = ("excerpts", "clapnq")
RIDGE = 1e-3

# A row of features for each quote or question, and whether it is a positive.
Labelled = tuple[np.ndarray, np.ndarray]


def rankings(asker: Asker, question: str) -> Iterator[LaneRanking]:
    """Of the question's facets, or else of the whole."""
    search, services = asker.search(question), asker.services
    budget = services.config.nuggets.evidence_budget_per_subnarrative
    for result in search.lanes[1:] or search.lanes:
        bodies = {p.document_id: search.bodies[p.document_id] for p in result.passages}
        found = QuoteFinder(services.corpus.documents(bodies)).quotes(
            result, QUOTES_PER_SPAN * budget
        )
        if found.quotes:
            models = services.scorer, calibrate(services.scorer), services.reader
            yield LaneRanking(result, found, *models, SHORTLIST_PER_SPAN * budget)


def held_rows(question: Question, ranking: LaneRanking, own: tuple) -> Labelled:
    quotes = [ranking.quotes[row] for row in ranking.scored]
    held = [question.is_held_by(each.document.span(*each.candidate[:2])) for each in quotes]
    return np.array(own).T[ranking.scored], np.array(held)


def nugget_rows(asker: Asker, topics: Iterable[tuple[str, list[str]]]) -> Labelled:
    judge, rows, states = local_nugget_judge(asker.services.cache), [], []
    for question, nuggets in topics:
        for ranking in rankings(asker, question):
            rows.append(np.array(ranking.nugget_features).T[ranking.scored])
            texts = [ranking.quotes[row].candidate.text for row in ranking.scored]
            labels = judge.label([(nugget, text) for text in texts for nugget in nuggets])
            states.append((np.reshape(labels, (len(texts), -1)) == "support").any(axis=1))
    return np.vstack(rows), np.concatenate(states)


def web_topics(setting: Setting) -> list[tuple[str, list[str]]]:
    """TREC 2024 topics that have no nuggets, with the cited sentences of a baseline's answer."""
    segments = {row["_id"] for _, row in json_rows(setting.corpus("rag24-segments"))}
    reported = {topic.id for topic in setting.topics("rag24-nuggets")}
    answers = json_rows(setting.data / "other-teams/baseline_rag24.test_gpt-4o_top20.jsonl.gz")
    usable = [
        (row["topic"], [each["text"] for each in row["answer"] if each["citations"]])
        for _, row in answers
        if row["topic_id"] not in reported
        and row["references"]
        and np.mean([id in segments for id in row["references"]]) >= 0.7
    ]
    random.Random(0).shuffle(usable)
    return usable[:WEB_TOPICS]


def fit_listwise(collections: list[list[Labelled]]) -> np.ndarray:
    """Maximizes the softmax probability of the quotes that hold the evidence."""

    def loss(weights: np.ndarray) -> float:
        means = (
            np.mean([logsumexp(x @ weights) - logsumexp(x[y] @ weights) for x, y in own if y.any()])
            * min(1, len(own) / 100)
            for own in collections
        )
        return sum(means) + RIDGE * weights @ weights

    return minimize(loss, np.zeros(len(LeadFeatures._fields)), method="L-BFGS-B").x


def fit_logistic(collections: list[Labelled]) -> np.ndarray:
    rows, labels = map(np.concatenate, zip(*collections, strict=True))
    shares = np.concatenate([np.full(len(y), 1000 / len(y)) for _, y in collections])
    return LogisticRegression(max_iter=1000).fit(rows, labels, shares).coef_[0]


def threshold(collections: list[Labelled], weights: np.ndarray) -> float:
    scores = [x[y] @ weights for x, y in collections]
    shares = np.concatenate([np.full(len(own), 1 / len(own)) for own in scores])
    return np.quantile(
        np.concatenate(scores), WRONGLY_REFUSED, weights=shares, method="inverted_cdf"
    )


def fitted(kind: type, collections: dict, fit: Callable, describe: Callable) -> dict[str, float]:
    for name, own in collections.items():
        others = [each for other, each in collections.items() if other != name]
        print(f"{kind.__name__}, without {name}: {describe(own, fit(others), others)}")
    weights = fit(list(collections.values())).round(3).tolist()
    return dict(zip(kind._fields, weights, strict=True))


def describe_lead(own: list[Labelled], weights: np.ndarray, _: list) -> str:
    return f"first {np.mean([y[(x @ weights).argmax()] for x, y in own]):.3f}"


def describe_nugget(own: Labelled, weights: np.ndarray, _: list) -> str:
    return f"AUC {roc_auc_score(own[1], own[0] @ weights):.3f}"


def describe_answered(own: Labelled, weights: np.ndarray, others: list[Labelled]) -> str:
    rows, answerable = own
    refused = rows @ weights < threshold(others, weights)
    rightly = f", {refused[~answerable].mean():.1%} of the others" if not answerable.all() else ""
    return f"refused {refused[answerable].mean():.1%} of the answerable{rightly}"


def gather(setting: Setting) -> tuple[dict, dict, dict]:
    """The labelled rows of the three models, by collection."""
    leads, nuggets, answered = {}, {}, {}
    for name in (*SPAN_SETS, "filings"):
        corpus, questions = (
            corpus_of(setting.data, name),
            questions_of(setting.data, name, "tuning"),
        )
        asker, leads[name], answered[name], held = Asker(setting, corpus), [], [], []
        for question in questions:
            for ranking in list(rankings(asker, question.text))[:1]:
                answered[name].append((ranking.answer_features, bool(question.evidence)))
                if question.evidence:
                    leads[name].append(held_rows(question, ranking, ranking.lead_features))
                    held.append(held_rows(question, ranking, ranking.nugget_features))
            if name == "filings" and question.names_its_company:
                without = rankings(
                    Asker(setting, corpus, others_of(corpus, question)), question.text
                )
                answered[name] += [(each.answer_features, False) for each in without]
        if name in SINGLE_SOURCE:
            nuggets[name] = tuple(map(np.concatenate, zip(*held, strict=True)))
    gold = read_nuggets(setting.data / "haystack/nuggets.jsonl")
    haystack = [
        (t.narrative, [each.text for each in gold[t.id]]) for t in setting.topics("haystack")
    ]
    for name, topics in (("haystack", haystack), ("rag24-segments", web_topics(setting))):
        asker = Asker(setting, setting.corpus(name))
        nuggets[name] = nugget_rows(asker, topics)
        answered[name] = [
            (r.answer_features, True) for text, _ in topics for r in rankings(asker, text)
        ]
    answered = {
        name: tuple(map(np.array, zip(*own, strict=True))) for name, own in answered.items()
    }
    return leads, nuggets, answered


def write_weights(leads: dict, nuggets: dict, answered: dict) -> None:
    weights = {
        "lead": fitted(LeadFeatures, leads, fit_listwise, describe_lead),
        "nugget": fitted(NuggetFeatures, nuggets, fit_logistic, describe_nugget),
        "answered": fitted(AnswerFeatures, answered, fit_logistic, describe_answered),
    }
    least = threshold(list(answered.values()), np.array(list(weights["answered"].values())))
    weights["answered"]["threshold"] = round(float(least), 3)
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")
    print(weights)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_weights(*gather(Setting(Path(sys.argv[1]).absolute(), Path(scratch), LASTING)))
