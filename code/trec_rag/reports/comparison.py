"""Two experiments, topic by topic, with a paired test of each primary score."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from trec_rag.core.errors import InputError, listing
from trec_rag.core.storage.files import safe_name
from trec_rag.evaluation.result import SavedScores
from trec_rag.evaluation.statistics import Paired, corrected, paired
from trec_rag.reports.folder import INDEX, replace_report
from trec_rag.reports.rendering import render
from trec_rag.reports.results import FinishedExperiment
from trec_rag.reports.scores import (
    FAMILIES,
    KINDS,
    NOT_EVALUATED,
    KindScores,
    ScoreKind,
    scores_of,
    topic_row,
)

_LABEL_FILES = ("qrels", "nugget_qrels", "nuggets", "rubrics", "plan")


class _PairedTest(NamedTuple):
    kind: ScoreKind
    metric: str
    short: str
    # Each topic's score in the baseline, and in the other experiment.
    before: dict[str, float]
    after: dict[str, float]
    result: Paired

    @property
    def means(self) -> tuple[float, float]:
        return fmean(self.before.values()), fmean(self.after.values())

    @property
    def deltas(self) -> dict[str, float]:
        return {id: self.after[id] - value for id, value in self.before.items()}


def write_comparison(
    baseline: FinishedExperiment, other: FinishedExperiment, output: Path | None = None
) -> Path:
    sides = baseline, other
    for side in sides:
        side.check()
    before, after = ({each.topic.id: topic_row(each) for each in side.topics()} for side in sides)
    mismatched = [
        id
        for id in before | after
        if id not in before or id not in after or before[id].topic != after[id].topic
    ]
    if mismatched:
        raise InputError(
            f"{baseline.folder.path} and {other.folder.path} differ in these topics: "
            f"{listing(mismatched)}. Run both on the same topics."
        )
    tests, unavailable = _tests(baseline, other)
    settings = {
        key: values
        for key in sorted(baseline.settings | other.settings)
        if (values := [side.settings.get(key) for side in sides])[0] != values[1]
    }
    page = render(
        "comparison",
        baseline=baseline,
        other=other,
        pairs=[(before[id], after[id]) for id in before],
        families=FAMILIES,
        tests=tests,
        unavailable=unavailable,
        settings=settings,
    )
    name = safe_name(f"report-vs-{baseline.folder.root.resolve().name}")
    return replace_report(output or other.folder.path / name, [(INDEX, page)])


def _tests(
    baseline: FinishedExperiment, other: FinishedExperiment
) -> tuple[list[_PairedTest], list[tuple[ScoreKind, str]]]:
    olds, news = ({each.name: each for each in scores_of(side)} for side in (baseline, other))
    tests, unavailable = [], []
    for name, kind in KINDS.items():
        if name not in olds | news:
            continue
        old, new = (
            side.get(name, KindScores(name, kind, None, NOT_EVALUATED)) for side in (olds, news)
        )
        own: list[_PairedTest] = []
        if not (old.result and new.result):
            side, lacking = (other, new) if old.result else (baseline, old)
            reason = f"in {side.name}, {lacking.reason}"
        elif not (reason := _why_incomparable(old.result, new.result)):
            own = [t for m in old.primary if (t := _test(old, new, m, baseline.topic_ids))]
            reason = "no topic has the same metric in both"
        tests += own
        if not own:
            unavailable.append((kind, reason))
    results = corrected([test.result for test in tests])
    return [t._replace(result=r) for t, r in zip(tests, results, strict=True)], unavailable


def _why_incomparable(old: SavedScores, new: SavedScores) -> str:
    """Say why two evaluations cannot be compared, or return an empty string if they can."""

    def settings(each: SavedScores) -> dict[str, object]:
        files = {role: each.inputs.get(role) for role in _LABEL_FILES}
        return {role: file and file.sha256 for role, file in files.items()} | {
            "judge": each.judge,
            "relevance threshold": getattr(each, "relevance_threshold", None),
        }

    if not (old.complete and new.complete):
        return "some judgments are missing or failed"
    differing = [name for name, value in settings(old).items() if value != settings(new)[name]]
    return f"the two evaluations differ in their {listing(differing)}" if differing else ""


def _test(old: KindScores, new: KindScores, metric: str, ids: list[str]) -> _PairedTest | None:
    before, after = {}, {}
    for id in ids:
        first, second = old.of(id, metric), new.of(id, metric)
        if first is not None and second is not None:
            before[id], after[id] = first, second
    if not before:
        return None
    return _PairedTest(old.kind, metric, old.primary[metric], before, after, paired(before, after))
