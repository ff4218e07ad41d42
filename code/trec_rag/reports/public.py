"""A page that can be shared. It gets only numbers and a few fields, checked for leaks."""

import html
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from trec_rag.core.errors import InputError, suggest
from trec_rag.core.secrets import holds_secret
from trec_rag.evaluation.result import JudgeUsage, SavedScores
from trec_rag.experiment.folder import ARCHIVE_FILE
from trec_rag.reports.folder import INDEX, replace_report
from trec_rag.reports.rendering import render
from trec_rag.reports.results import FinishedExperiment
from trec_rag.reports.scores import FAMILIES, KindScores, scores_of, stage_totals, topic_row

# A field that shares this many consecutive words with a document is taken to quote it.
_QUOTED_WORDS = 6
_PATH = re.compile(
    r"""(?:^|[\s"'(=,;`]|:(?!//))(?:~|\.{1,2})?/[\w.]|\b[A-Za-z]:[\\/](?!/)|\\\\\w|\bfile:/"""
)

_SETTINGS = """
submission.run_id submission.team_id submission.run_desc
planning.strategy planning.model planning.maximum_subnarratives retrieval.documents_per_query
passage.model passage.precision passage.ranking passage.scoring_budget passage.passages_per_query
nuggets.strategy nuggets.model nuggets.evidence_budget_per_subnarrative
submission.selection submission.least_chance agent.mode agent.model
generation.strategy generation.model generation.maximum_words generation.verify
""".split()
_FIGURES = ("depth", "spans", "words", "cited_documents", "seconds", "dollars")


def write_public(
    experiment: FinishedExperiment, output: Path | None = None, omit: Collection[str] = ()
) -> Path:
    experiment.check()
    scores = scores_of(experiment)
    fields = {key: experiment.settings[key] for key in _SETTINGS if key in experiment.settings}
    fields |= {f"{s.name}.judge": s.result.judge for s in scores if s.result and s.result.judge}
    for key in omit:
        if key not in fields:
            raise InputError(f"--omit: the page has no field '{key}'. {suggest(key, fields)}")
    fields = {key: value for key, value in fields.items() if key not in omit}
    _refuse_leaks(
        {key: value for key, value in fields.items() if isinstance(value, str)}, experiment
    )
    rows = [topic_row(records) for records in experiment.topics()]
    page = render(
        "public",
        fields=fields,
        # The plots show only distributions, so no number can be tied to its topic.
        rows=[{name: getattr(row, name) for name in _FIGURES} for row in rows],
        counts={
            "unfinished": len(experiment.unfinished),
            "with a fallback or note": sum(bool(row.notes) for row in rows),
            "with a gap in the answer": sum(row.gaps > 0 for row in rows),
        },
        warnings=experiment.warnings,
        families=FAMILIES,
        scores=list(map(_figures_only, scores)),
        stages=stage_totals(rows),
    )
    if leak := _machine_leak(page.partition("<body>")[2]):
        raise InputError(f"The public page would hold {leak}, so it was not written.")
    return replace_report(
        output or experiment.folder.path / "report-public", [(INDEX, page)], public=True
    )


def _figures_only(scored: KindScores) -> KindScores:
    if not (full := scored.result):
        return scored
    repaired = full.receipt and full.receipt.judge_repaired_answers
    result = SavedScores(
        kind=full.kind,
        complete=full.complete,
        metrics=full.metrics,
        unavailable=full.unavailable,
        topics={str(number): own for number, own in enumerate(full.topics.values())},
        inputs={},
        receipt=JudgeUsage(judge="", judge_repaired_answers=True) if repaired else None,
        notes=("The qrels are model-made.",) if getattr(full, "model_made_qrels", False) else (),
    )
    return scored._replace(result=result.model_copy(update={"asked": scored.metrics}))


def _refuse_leaks(fields: dict[str, str], experiment: FinishedExperiment) -> None:
    leaks = _corpus_leaks(fields, _documents(experiment))
    leaks |= {key: leak for key, text in fields.items() if (leak := _machine_leak(text))}
    if leaks:
        found = "; ".join(f"{key} holds {leak}" for key, leak in leaks.items())
        options = " ".join(f"--omit {key}" for key in leaks)
        raise InputError(f"No public report was written: {found}. Add {options}.")


def _documents(experiment: FinishedExperiment) -> Iterator[tuple[str, str]]:
    """Yield each document id that the experiment saw, with any text that it stores for the id."""
    for records in experiment.topics():
        yield from ((id, "") for id in (records.search.bodies if records.search else ()))
        spans = [*(records.handoff.passages.values() if records.handoff else ())]
        spans += records.answer.sources if records.answer else []
        yield from ((span.document_id, f"{span.title}\n{span.quote}") for span in spans)
    if experiment.retrieval:
        with zipfile.ZipFile(experiment.folder.path / ARCHIVE_FILE) as archive:
            for row in map(json.loads, archive.open(archive.namelist()[0])):
                yield row["docid"], f"{row['title']}\n{row['text']}"


def _machine_leak(text: str) -> str:
    """Name what the text or HTML reveals about this machine, or return an empty string."""
    text = html.unescape(re.sub(r"<script>.*</script>", "", text, flags=re.DOTALL))
    if holds_secret(text):
        return "a secret"
    # A relative path looks like a model's name, and only the disk can tell them apart.
    relative = re.findall(r"(?<![\w/.<-])[\w.-]+(?:/[\w.-]*\w)+", text)
    return "a local path" if _PATH.search(text) or any(map(os.path.exists, relative)) else ""


def _corpus_leaks(
    fields: Mapping[str, str], documents: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """For each field that contains a document's id or quotes its text, say which it does."""
    phrases = {
        " ".join(words[start : start + _QUOTED_WORDS]): key
        for key, text in fields.items()
        for words in [_words(text)]
        for start in range(len(words) - _QUOTED_WORDS + 1)
    }
    leaks = {}
    for id, text in documents:
        for key, field in fields.items():
            if id in field and re.search(rf"(?<![\w.-]){re.escape(id)}(?![\w-]|\.\w)", field):
                leaks[key] = "a document's id"
        flat = " ".join(_words(text)) if phrases else ""
        leaks |= {key: "text of the corpus" for phrase, key in phrases.items() if phrase in flat}
    return leaks


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
