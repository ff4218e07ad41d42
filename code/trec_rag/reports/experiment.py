"""An experiment's report: an overview, and a page for each topic."""

import logging
from collections.abc import Iterator
from pathlib import Path

from trec_rag.core.errors import TrecRagError
from trec_rag.core.storage.hashing import file_sha256, key_of
from trec_rag.reports.folder import INDEX, is_current, swap_in
from trec_rag.reports.results import FinishedExperiment
from trec_rag.reports.scores import FAMILIES, grouped_notes, row_of, scores_of, stage_totals

_FOLDER = "report"
_log = logging.getLogger(__name__)


def write_report(sealed: FinishedExperiment, output: Path | None = None) -> Path:
    """The overview's path."""
    sealed.check()
    return swap_in(output or sealed.folder / _FOLDER, _pages(sealed), _made_from(sealed))


def report_after_run(
    folder: Path, ledgers: Path, handoff: Path | None = None
) -> tuple[Path | None, list[str]]:
    """The overview's path, and notes. `handoff` is the config's inputs.handoff_manifest."""
    sealed = FinishedExperiment(folder, ledgers, handoff)
    try:
        if is_current(folder / _FOLDER, _made_from(sealed)):
            return folder / _FOLDER / INDEX, []
        return write_report(sealed), []
    except Exception as error:
        # The results are published by now, and no fault in a page may fail their run.
        _log.debug("The report failed", exc_info=True)
        why = str(error) if isinstance(error, TrecRagError | OSError) else f"{error!r}."
        stale = " The report there may be of earlier results." * (folder / _FOLDER / INDEX).exists()
        return None, [f"No report was written: {why}{stale}"]


def _made_from(sealed: FinishedExperiment) -> str:
    """It leaves out what differs between two runs that give the same results."""
    package = Path(__file__).parent
    program = sorted([*package.glob("*.py"), *package.glob("templates/*")])
    counts = {"completed", "reused", "cost_usd"}
    return key_of(
        [file_sha256(path) for path in program],
        [each.model_dump_json() for each in sealed.manifests],
        [file_sha256(path) for path in sealed.handoff_paths if not sealed.retrieval],
        [
            each.result.model_dump_json(exclude={"receipt": counts}) if each.result else each.reason
            for each in scores_of(sealed)
        ],
        sealed.unfinished,
    )


def _pages(sealed: FinishedExperiment) -> Iterator[tuple[str, str]]:
    # A run whose report is current loads no template engine.
    from trec_rag.reports.rendering import page_name, render
    from trec_rag.reports.topic import topic_page

    scores, rows = scores_of(sealed), []
    for records in sealed.topics():
        rows.append(row := row_of(records))
        yield page_name(row.topic.id), topic_page(sealed, records, row, scores)
    overview = render(
        "overview",
        sealed=sealed,
        rows=rows,
        families=FAMILIES,
        scores=scores,
        stages=stage_totals(rows),
        notes=grouped_notes(rows),
    )
    yield INDEX, overview
