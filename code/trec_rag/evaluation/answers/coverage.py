"""Scoring how well a handoff's claims cover what each narrative asks. It needs no gold data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, create_model

from trec_rag.core.chat import BadReply, Chat, size_of
from trec_rag.core.errors import InputError, listing
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.splitting import ENDS_SENTENCE
from trec_rag.evaluation.answers.obligations import CoveragePlan, frozen_plan
from trec_rag.evaluation.judging.judge import PROMPTS, Judge, Judging, LocalJudge
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means, shown
from trec_rag.evaluation.topics import scored_topics
from trec_rag.experiment.folder import HANDOFF_FILE, ExperimentFolder, names_experiment
from trec_rag.handoff.stage import read_handoff_file
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.scorer import JudgeScorer

# Thresholds on the best claim's logit, fitted by code/benchmarks/coverage_judge.py.
PARTIAL_FROM, FULL_FROM = -1.0, 2.0
_CANDIDATES, _MAX_SHOWN = 12, 5

_JUDGED_METRICS = ("required_coverage", "strict_full_rate", "supplemental_coverage")
_EVIDENCE_METRICS = ("median_sentence_words", "fragment_rate")
_MIN_SENTENCE_WORDS = 5
_CREDIT = {"full": 1.0, "partial": 0.5, "unsupported": 0.0}
_WHY_UNAVAILABLE = {
    "required_coverage": "nothing was judged",
    "strict_full_rate": "nothing was judged",
    "supplemental_coverage": "the plan has no supplemental obligation",
} | dict.fromkeys(_EVIDENCE_METRICS, "there is no evidence")

# An obligation's fields, plus its `label` and the `claims` that support it.
_Labelled = dict[str, Any]


class Case(NamedTuple):
    asked: str
    question: str
    claims: Sequence[str]


# An obligation's credit (1, 0.5 or 0), and the indexes of the claims that support it.
Verdict = tuple[float, list[int]]


class Covered(BaseModel):
    label: Literal["full", "partial", "unsupported"]
    claims: list[str]


class CoverageComparison(Evaluation):
    """`metrics` and `topics` hold the scores of the experiment that is compared to the baseline."""

    baseline_metrics: Scores
    baseline_topics: dict[str, Scores]
    worse: list[dict[str, Any]]

    def rows(self) -> list[list[str]]:
        rows = [
            [name, shown(self.baseline_metrics[name]), shown(value)]
            for name, value in self.metrics.items()
        ]
        return [[self.mean_label(), "baseline", "other"], *rows]

    def remarks(self) -> list[str]:
        worse = [
            f"Worse: {w['topic']}: “{' '.join(w['quote'].split())}” "
            f"{w['before']:g} → {w['after']:g}"
            for w in self.worse
        ]
        if self.complete and not worse:
            worse = ["No obligation got worse."]
        return worse + super().remarks()


def evaluate_coverage(
    experiment: str | Path,
    other: str | Path | None = None,
    *,
    plan: str | Path | None = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Score how much of what each narrative asks the handoff's claims answer.

    >>> evaluate_coverage("outputs/my-run").metrics["required_coverage"]

    Args:
        experiment: A config, an output folder or a handoff.
        other: A second experiment, to compare with the first. `metrics` then holds its scores.
        plan: The file of each narrative's obligations, which is made if it is missing. By default
            evaluation/coverage-plan.json beside the first handoff.
        topics: The topics to score. By default all of the handoff's.
        judge: Who makes the plan and labels its obligations. By default the local models.
    """
    paths = [_handoff_path(Path(each)) for each in (experiment, other) if each]
    sides = [read_handoff_file(path).handoffs for path in paths]
    ids = scored_topics(sides[0], topics, paths[0])
    known = [
        {id: each.topic for id, each in side.items() if id in ids or not topics} for side in sides
    ]
    if known[0] != known[-1]:
        raise InputError(
            f"{paths[0]} and {paths[1]} have different topics. Narrow them with --topic."
        )
    plan_path = Path(plan) if plan else paths[0].parent / "evaluation" / "coverage-plan.json"
    with Judging(judge) as judging:
        frozen = frozen_plan(plan_path, [each.topic for each in sides[0].values()], judging)
        labels = [_labels([side[id] for id in ids], frozen, judging) for side in sides]
    notes = [f"The plan, by {frozen.made_by}, is frozen in {plan_path}."]
    # Both sides are averaged over the same topics.
    unjudged = [
        id for id in ids if any(each["label"] is None for own in labels for each in own[id])
    ]
    if unjudged:
        notes.append(f"Not wholly judged, so left out: {listing(unjudged)}.")
    scores = [
        {id: _scores([] if id in unjudged else own[id], side[id]) for id in ids}
        for own, side in zip(labels, sides, strict=True)
    ]
    metrics = [means(each, _JUDGED_METRICS + _EVIDENCE_METRICS) for each in scores]
    result = Evaluation(
        kind="coverage",
        complete=judging.complete,
        metrics=metrics[-1],
        topics=scores[-1],
        unavailable={name: _WHY_UNAVAILABLE[name] for name, v in metrics[-1].items() if v is None},
        inputs=inputs_of(handoff=paths[-1], baseline=paths[0] if other else None, plan=plan_path),
        receipt=judging.receipt(repaired=False),
        notes=(*notes, *judging.notes),
        details={"obligations": labels[-1]},
    )
    if not other:
        return result
    worse = [
        {
            "topic": id,
            "quote": new["quote"],
            "before": old["label"],
            "after": new["label"],
            "lost": old["claims"],
        }
        for id in ids
        for old, new in zip(labels[0][id], labels[1][id], strict=True)
        if None not in (old["label"], new["label"]) and new["label"] < old["label"]
    ]
    return CoverageComparison(
        **dict(result), baseline_metrics=metrics[0], baseline_topics=scores[0], worse=worse
    )


def _handoff_path(path: Path) -> Path:
    return ExperimentFolder.find(path).path / HANDOFF_FILE if names_experiment(path) else path


def _labels(
    handoffs: list[Handoff], plan: CoveragePlan, judging: Judging
) -> dict[str, list[_Labelled]]:
    claims = {h.topic.id: list(dict.fromkeys(claim.text for claim in h.claims)) for h in handoffs}
    cases = {
        id: [Case(each.asked, each.question, own) for each in plan.topics[id].obligations]
        for id, own in claims.items()
        if own
    }
    verdicts = judging.label_groups(cases, _ask, lambda cache: ClaimMatcher(cache).judge())
    labels = defaultdict(list)
    for id, own in claims.items():
        for number, obligation in enumerate(plan.topics[id].obligations):
            value, indexes = (verdicts[id][number] or (None, [])) if own else (0.0, [])
            labels[id].append(
                obligation.model_dump() | {"label": value, "claims": [own[n] for n in indexes]}
            )
    return labels


def _scores(obligations: list[_Labelled], handoff: Handoff) -> Scores:
    scores: Scores = dict.fromkeys(_JUDGED_METRICS + _EVIDENCE_METRICS)
    facets = defaultdict(list)
    for each in obligations:
        facets[each["facet"] if each["required"] else None].append(each["label"])
    if supplemental := facets.pop(None, []):
        scores["supplemental_coverage"] = fmean(supplemental)
    if required := facets.values():
        scores["required_coverage"] = fmean(map(fmean, required))
        scores["strict_full_rate"] = fmean(label == 1 for own in required for label in own)
    if sentences := [span.sentence for span in handoff.spans.values()]:
        scores["median_sentence_words"] = median(len(each.split()) for each in sentences)
        scores["fragment_rate"] = fmean(map(_is_fragment, sentences))
    return scores


def _is_fragment(sentence: str) -> bool:
    """This does not reuse the pipeline's sentence filter, so that it can measure that filter."""
    unfinished = not ENDS_SENTENCE.search(sentence) or re.match(r"[a-z]+ ", sentence)
    return bool(unfinished) or len(sentence.split()) < _MIN_SENTENCE_WORDS


class ClaimMatcher:
    """The local judge. It shortlists claims by embedding and scores them with a cross-encoder."""

    def __init__(self, cache: Cache) -> None:
        self._embedder = CachedEmbedder(cache)
        self._scorer = JudgeScorer(cache)

    def judge(self) -> LocalJudge[Case, Verdict]:
        models = key_of(self._embedder.identity, self._scorer.identity, PARTIAL_FROM, FULL_FROM)
        return LocalJudge(
            "local coverage judge",
            {"models": models},
            lambda cases: list(map(self._verdict, cases)),
        )

    def logits(self, case: Case) -> dict[int, float]:
        """The logits of the nearest claims, best first, keyed by the claim's index.

        A claim gets the lower of its scores for `asked` and `question`, since it must match both.
        """
        vectors = self._embedder.embed([case.question, *case.claims])
        closest = np.argsort(-(vectors[1:] @ vectors[0]), kind="stable")[:_CANDIDATES].tolist()
        scores = [
            self._scorer.score([(query, case.claims[n]) for n in closest])
            for query in (case.asked, case.question)
        ]
        logits = zip(closest, np.minimum(*scores).tolist(), strict=True)
        return dict(sorted(logits, key=lambda each: -each[1]))

    def _verdict(self, case: Case) -> Verdict:
        logits = self.logits(case)
        for value, threshold in ((1.0, FULL_FROM), (0.5, PARTIAL_FROM)):
            if supporting := [index for index, logit in logits.items() if logit >= threshold]:
                return value, supporting[:_MAX_SHOWN]
        return 0.0, []


def _ask(chat: Chat, cases: Sequence[Case]) -> list[Verdict]:
    """Label all the obligations of one topic in one call, since they share the same claims."""
    claims = {f"C{number}": text for number, text in enumerate(cases[0].claims, 1)}
    items = {f"item_{number}": case.question for number, case in enumerate(cases, 1)}
    data = {"claims": claims, **items}
    if size_of(data) > chat.max_data_bytes:
        raise BadReply("a topic's claims do not fit; raise evaluation.context_tokens")
    fields: dict[str, Any] = dict.fromkeys(items, (Covered, ...))
    reply = chat.ask(
        PROMPTS("coverage"), data, create_model("Coverage", **fields), {"claims": list(claims)}
    )
    verdicts = []
    for _, found in reply:
        value = _CREDIT[found.label]
        indexes = [
            int(handle[1:]) - 1 for handle in dict.fromkeys(found.claims) if handle in claims
        ]
        # A label that cites no existing claim counts as unsupported.
        verdicts.append((value, indexes[:_MAX_SHOWN]) if value and indexes else (0.0, []))
    return verdicts
