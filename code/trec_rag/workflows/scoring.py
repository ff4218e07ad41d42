"""Scoring what was just published, where the config names labels."""

from collections.abc import Collection
from pathlib import Path

from trec_rag.core.config import Config
from trec_rag.core.files import write_atomically
from trec_rag.core.hashing import file_sha256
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
    """Over the given topics of each kind. A chat judge is not called."""
    labels = config.evaluation
    results: dict[str, tuple[Path, Evaluation]] = {}
    # The first ordering's run lies least deep.
    files = {path.name: path for path in sorted(published, key=lambda path: -len(path.parts))}
    for kind, name in (("run", RUN_FILE), ("nuggets", ANSWERS_FILE)):
        earlier = files[name].parent / "evaluation" / f"{kind}.json" if name in files else None
        # Scores of a file that has been replaced would pass for the new one's.
        if (
            earlier
            and earlier.exists()
            and file_sha256(files[name]).encode() not in earlier.read_bytes()
        ):
            earlier.unlink()
    if topics.get("run") and RUN_FILE in files:
        from trec_rag.evaluation.ranking import evaluate_run

        results["run"] = (
            files[RUN_FILE].parent,
            evaluate_run(
                files[RUN_FILE],
                labels.qrels,
                metrics=labels.metrics,
                relevance_threshold=labels.relevance_threshold,
                nugget_qrels=labels.nugget_qrels,
                nuggets=labels.nuggets if labels.nugget_qrels else None,
                topics=sorted(topics["run"]),
            ),
        )
    if topics.get("nuggets") and labels.nuggets and ANSWERS_FILE in files:
        from trec_rag.evaluation.judging import Judge
        from trec_rag.evaluation.nuggets import evaluate_nuggets

        judge, path = Judge(config=config, offline_cache_only=offline), files[ANSWERS_FILE]
        results["nuggets"] = (
            path.parent,
            evaluate_nuggets(path, labels.nuggets, topics=sorted(topics["nuggets"]), judge=judge),
        )
    for kind, (folder, result) in results.items():
        write_atomically(folder / "evaluation" / f"{kind}.json", result.model_dump_json(indent=1))
    return {kind: result for kind, (_, result) in results.items()}
