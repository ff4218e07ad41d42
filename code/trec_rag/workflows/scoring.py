"""Scoring what was just published, where the config names labels."""

from collections.abc import Collection
from pathlib import Path

from trec_rag.core.config import Config
from trec_rag.evaluation.kept import drop_stale, keep
from trec_rag.evaluation.result import Evaluation
from trec_rag.rag.file import ANSWERS_FILE
from trec_rag.submission.files import RUN_FILE


def labelled_topics(config: Config) -> dict[str, set[str]]:
    """By kind of evaluation. Reading the labels before any work finds their faults early."""
    labels, topics = config.evaluation, {}
    if labels.qrels:
        from trec_rag.evaluation.measures import parse_metric
        from trec_rag.evaluation.qrels import read_qrels

        for metric in labels.metrics:
            parse_metric(metric)
        topics["run"] = set(read_qrels(labels.qrels).grades)
    if labels.nuggets:
        from trec_rag.evaluation.nugget_file import read_nuggets

        topics["nuggets"] = {id for id, own in read_nuggets(labels.nuggets).items() if own}
    return topics


def score_published(
    config: Config, published: Collection[Path], topics: dict[str, set[str]], offline: bool
) -> dict[str, Evaluation]:
    """Each kind for which `topics` has any that are labelled. A chat judge is not called."""
    labels = config.evaluation
    results: dict[str, Evaluation] = {}
    # The first ordering's run lies least deep.
    files = {path.name: path for path in sorted(published, key=lambda path: -len(path.parts))}
    for folder in {files[name].parent for name in (RUN_FILE, ANSWERS_FILE) if name in files}:
        drop_stale(folder)
    if topics.get("run") and RUN_FILE in files:
        from trec_rag.evaluation.ranking import evaluate_run

        results["run"] = evaluate_run(
            files[RUN_FILE],
            labels.qrels,
            metrics=labels.metrics,
            relevance_threshold=labels.relevance_threshold,
            nugget_qrels=labels.nugget_qrels,
            nuggets=labels.nuggets if labels.nugget_qrels else None,
        )
    if topics.get("nuggets") and labels.nuggets and ANSWERS_FILE in files:
        from trec_rag.evaluation.judging import Judge
        from trec_rag.evaluation.nuggets import evaluate_nuggets

        judge, path = Judge(config=config, offline_cache_only=offline), files[ANSWERS_FILE]
        results["nuggets"] = evaluate_nuggets(path, labels.nuggets, judge=judge)
    for result in results.values():
        keep(result, replace_other_judge=False)
    return results
