"""How much of what a narrative asks for the handoff's claims answer. It needs no gold data."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

from trec_rag.core.config_file import load_config
from trec_rag.core.errors import InputError, listing
from trec_rag.core.evidence import Handoff
from trec_rag.core.sentences import ENDS_SENTENCE
from trec_rag.evaluation.answers import population
from trec_rag.evaluation.coverage_judge import Case, ClaimMatcher, ask_coverage
from trec_rag.evaluation.judging import Judge, Judging
from trec_rag.evaluation.obligations import CoveragePlan, frozen_plan
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means, shown
from trec_rag.handoff.file import FILE_NAME, read_handoff

_JUDGED = ("required_coverage", "strict_full_rate", "supplemental_coverage")
_EVIDENCE = ("median_sentence_words", "fragment_rate")
_SHORTEST_SENTENCE = 5
PathLike = str | os.PathLike[str]
Labels = dict[str, list[dict[str, Any]]]


class CoverageComparison(Evaluation):
    """`metrics` and `topics` are the other experiment's."""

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
        return [*(worse or ["No obligation got worse."] * self.complete), *super().remarks()]


def evaluate_coverage(
    experiment: PathLike,
    other: PathLike | None = None,
    *,
    plan: PathLike | None = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """An experiment is its config, folder or handoff. With `other`, the two are compared."""
    paths = [_handoff_path(Path(each)) for each in (experiment, other) if each]
    sides = [{each.topic.id: each for each in read_handoff(path)} for path in paths]
    ids = population(list(sides[0]), topics, paths[0])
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
    scores = [
        {id: _scores(own[id], side[id]) for id in ids}
        for own, side in zip(labels, sides, strict=True)
    ]
    # Both sides are averaged over the same topics.
    unjudged = [
        id for id in ids if any(each["label"] is None for own in labels for each in own[id])
    ]
    for side, id in product(scores, unjudged):
        side[id] |= dict.fromkeys(_JUDGED)
    left_out = [f"Not wholly judged, so left out: {listing(unjudged)}."] * bool(unjudged)
    metrics = [means(each, _JUDGED + _EVIDENCE) for each in scores]
    reasons = {"supplemental_coverage": "the plan has no supplemental obligation"} | dict.fromkeys(
        _EVIDENCE, "there is no evidence"
    )
    result = Evaluation(
        kind="coverage",
        complete=judging.complete,
        metrics=metrics[-1],
        topics=scores[-1],
        unavailable={
            n: reasons.get(n, "nothing was judged") for n, v in metrics[-1].items() if v is None
        },
        inputs=inputs_of(handoff=paths[-1], baseline=paths[0] if other else None, plan=plan_path),
        receipt=judging.receipt(repaired=False),
        notes=(
            f"The plan, by {frozen.made_by}, is frozen in {plan_path}.",
            *left_out,
            *judging.notes,
        ),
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
    folder = load_config(path).output_dir if path.suffix.lower() in (".yaml", ".yml") else path
    return folder if folder.is_file() else folder / FILE_NAME


def _labels(handoffs: list[Handoff], plan: CoveragePlan, judging: Judging) -> Labels:
    claims = {h.topic.id: list(dict.fromkeys(claim.text for claim in h.claims)) for h in handoffs}
    batches = [
        [Case(each.asked, each.question, own) for each in plan.topics[id].obligations]
        for id, own in claims.items()
        if own and plan.topics[id].obligations
    ]
    verdicts = iter(
        judging.judge(batches, ask_coverage, lambda: ClaimMatcher(judging.cache).judge())
    )
    labels: Labels = defaultdict(list)
    for id, own in claims.items():
        for obligation in plan.topics[id].obligations:
            value, places = (next(verdicts) or (None, [])) if own else (0.0, [])
            labels[id].append(
                obligation.model_dump() | {"label": value, "claims": [own[n] for n in places]}
            )
    return labels


def _scores(labels: list[dict[str, Any]], handoff: Handoff) -> Scores:
    scores: Scores = dict.fromkeys(_JUDGED + _EVIDENCE)
    if all(each["label"] is not None for each in labels):
        facets = defaultdict(list)
        for each in labels:
            facets[each["facet"] if each["required"] else None].append(each["label"])
        supplemental, required = facets.pop(None, []), list(facets.values())
        scores["required_coverage"] = fmean(map(fmean, required)) if required else None
        scores["strict_full_rate"] = (
            fmean(v == 1 for own in required for v in own) if required else None
        )
        scores["supplemental_coverage"] = fmean(supplemental) if supplemental else None
    if sentences := [span.sentence for span in handoff.spans.values()]:
        scores["median_sentence_words"] = median(len(each.split()) for each in sentences)
        scores["fragment_rate"] = fmean(map(_is_fragment, sentences))
    return scores


def _is_fragment(sentence: str) -> bool:
    """Apart from the pipeline's own filter, so that a change to that shows here."""
    unfinished = not ENDS_SENTENCE.search(sentence) or re.match(r"[a-z]+ ", sentence)
    return bool(unfinished) or len(sentence.split()) < _SHORTEST_SENTENCE
