"""An experiment's report: an overview, and a page for each topic."""

import logging
from collections.abc import Iterator
from pathlib import Path

from trec_rag.core.errors import TrecRagError
from trec_rag.core.storage.hashing import file_sha256, key_of
from trec_rag.experiment.folder import ExperimentFolder
from trec_rag.reports.folder import INDEX, is_current, replace_report
from trec_rag.reports.results import FinishedExperiment
from trec_rag.reports.scores import FAMILIES, grouped_notes, scores_of, stage_totals, topic_row

_FOLDER = "report"
_log = logging.getLogger(__name__)


def write_report(experiment: FinishedExperiment, output: Path | None = None) -> Path:
    """Write the report, and return the path of its overview page."""
    experiment.check()
    return replace_report(
        output or experiment.folder.path / _FOLDER, _pages(experiment), _inputs_hash(experiment)
    )


def refresh_report(folder: ExperimentFolder) -> tuple[Path | None, list[str]]:
    """Write the report unless it is current. Return the overview's path, or None and why."""
    experiment, overview = FinishedExperiment(folder), folder.path / _FOLDER / INDEX
    try:
        if not is_current(overview.parent, _inputs_hash(experiment)):
            write_report(experiment)
    except Exception as error:
        # The results are already published, so an error in the report must not fail the command.
        _log.debug("The report failed", exc_info=True)
        why = str(error) if isinstance(error, TrecRagError | OSError) else f"{error!r}."
        stale = " The report there may be of earlier results." if overview.exists() else ""
        return None, [f"No report was written: {why}{stale}"]
    return overview, []


def _inputs_hash(experiment: FinishedExperiment) -> str:
    """Hash the report's code and inputs, except judge usage, which varies for the same results."""
    package = Path(__file__).parent
    program = sorted([*package.glob("*.py"), *package.glob("templates/*")])
    counts = {"completed", "reused", "cost_usd"}
    return key_of(
        [file_sha256(path) for path in program],
        [each.model_dump_json() for each in experiment.manifests],
        [file_sha256(path) for path in experiment.other_handoffs],
        [
            each.result.model_dump_json(exclude={"receipt": counts}) if each.result else each.reason
            for each in scores_of(experiment)
        ],
        experiment.unfinished,
    )


def _pages(experiment: FinishedExperiment) -> Iterator[tuple[str, str]]:
    # These are imported here so that Jinja is not loaded when the report is current.
    from trec_rag.reports.rendering import page_name, render
    from trec_rag.reports.topic import topic_page

    scores, rows = scores_of(experiment), []
    for records in experiment.topics():
        rows.append(row := topic_row(records))
        yield page_name(row.topic.id), topic_page(experiment, records, row, scores)
    overview = render(
        "overview",
        experiment=experiment,
        rows=rows,
        families=FAMILIES,
        scores=scores,
        stages=stage_totals(rows),
        notes=grouped_notes(rows),
    )
    yield INDEX, overview
