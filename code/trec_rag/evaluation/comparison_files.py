"""Writing a comparison as JSON and as tables for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from trec_rag.core.storage.files import check_output, make_own_folder, safe_name, write_atomically
from trec_rag.core.text.escaping import Cell, inert
from trec_rag.evaluation.comparison import Comparison

_Row = list[Cell]


def write_comparison(comparison: Comparison, folder: str | Path | None = None) -> Path:
    """Write metrics.json, topic_metrics.csv and topic_metric_deltas.csv. Return their folder.

    >>> write_comparison(compare_runs("old.tsv", "new.tsv", qrels="qrels.txt"), "old-vs-new")

    Args:
        comparison: What `compare_runs` returned.
        folder: By default, one under outputs/comparisons that is named after the runs.
    """
    folder = Path(folder or Path("outputs/comparisons", safe_name("-vs-".join(comparison.runs))))
    # Each file's text, and a pattern for its start, by which an earlier output is recognized.
    files = {
        "topic_metrics.csv": (_csv(_scores(comparison)), "run,topic_id,"),
        "topic_metric_deltas.csv": (_csv(_deltas(comparison)), "baseline,run,topic_id,"),
        "metrics.json": (comparison.model_dump_json(indent=1) + "\n", r'\{.*"kind": "compare"'),
    }
    inputs = [Path(each.path) for each in comparison.inputs.values()]
    for name, (_, opening) in files.items():
        check_output(folder / name, "--out", opening, inputs)
    make_own_folder(folder)
    for name, (text, _) in files.items():
        write_atomically(folder / name, text)
    return folder


def _scores(comparison: Comparison) -> Iterator[_Row]:
    yield ["run", "topic_id", *comparison.runs[comparison.baseline].metrics]
    for name, run in comparison.runs.items():
        for topic, scores in run.topics.items():
            yield [name, topic, *scores.values()]


def _deltas(comparison: Comparison) -> Iterator[_Row]:
    yield ["baseline", "run", "topic_id", "metric", "baseline_value", "value", "delta"]
    baseline = comparison.baseline
    for name, metrics in comparison.differences.items():
        for topic, scores in comparison.runs[name].topics.items():
            for metric in metrics:
                before, after = comparison.runs[baseline].topics[topic][metric], scores[metric]
                if before is not None and after is not None:
                    yield [baseline, name, topic, metric, before, after, after - before]


def _csv(rows: Iterable[_Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()
