"""Writing the files that RAGDoll reads, and reading its judgments back."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError, listing
from trec_rag.core.formats.tables import as_id, first_of, json_rows
from trec_rag.core.storage.files import (
    check_output,
    make_own_folder,
    move_into_place,
    scratch_folder,
)
from trec_rag.evaluation.formats.answers import SubmittedAnswer, open_answers
from trec_rag.evaluation.judging.judge import Judge, Judging
from trec_rag.evaluation.judging.texts import CitedTexts, Sources, paths_of
from trec_rag.evaluation.result import Evaluation, JudgeUsage, inputs_of
from trec_rag.evaluation.support import (
    WEIGHTED,
    Citation,
    Labels,
    citations_of,
    judge_citations,
    labels_by_sentence,
    support_evaluation,
)

_GRADES = {"FS": "2", "PS": "1", "NS": "0", None: "-1"}
_LABELS = {grade: label for label, grade in _GRADES.items()}
# RAGDoll's own files do not name the model.
_UNNAMED_JUDGE = "RAGDoll"

_SIDECAR_FILE = "ragdoll_answers.jsonl"
_ASSIGNMENTS_FILE = "support_assignments.jsonl"
# RAGDoll gives its own judgments the same file name, but names no judge in them.
_OPENINGS = {
    _SIDECAR_FILE: r'\{"qid": "[^\n]*", "topic_id": "[^\n]*", "run_id": "[^\n]*", "topic": ',
    _ASSIGNMENTS_FILE: r'\{"qid": "[^\n]*", "topic_id": "[^\n]*", "run_id": "[^\n]*", "judge": ',
}


class _Judgment(NamedTuple):
    line: int
    run_id: str
    citation: Citation
    sentence: str
    document_id: str
    label: str | None
    failed: bool = False
    judge: str = _UNNAMED_JUDGE


def export_ragdoll(
    answers: str | Path,
    output_dir: str | Path,
    *,
    handoff: str | Path | None = None,
    corpus: Sources = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Write answers and our judgments as RAGDoll reads them, and give those judgments' scores.

    >>> export_ragdoll("answers.jsonl", "exported", corpus="corpus.jsonl")

    Args:
        output_dir: The folder for ragdoll_answers.jsonl and support_assignments.jsonl.
        answers, handoff, corpus, topics, judge: As in `evaluate_support`.
    """
    file, folder = open_answers(answers), Path(output_dir)
    for name, opening in _OPENINGS.items():
        check_output(folder / name, "--output-dir", opening, [file.path, *paths_of(corpus)])
    with Judging(judge) as judging:
        texts = CitedTexts(file, topics, handoff, corpus, judging.cache)
        segments = [_segments(answer, texts) for answer in texts.answers]
        _refuse_absent_text(segments, texts)
        make_own_folder(folder)
        evaluation, labels = judge_citations(texts, judging)
    files = {_SIDECAR_FILE: list(map(_sidecar_row, texts.answers, segments))}
    if any(labels.values()):
        files[_ASSIGNMENTS_FILE] = [
            _assignments_row(a, labels, judging.name) for a in texts.answers
        ]
    with scratch_folder(folder) as scratch:
        for name, rows in files.items():
            (scratch / name).write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
        for name in files:
            move_into_place(scratch / name, folder / name)
    return evaluation.with_note(f"Wrote {' and '.join(str(folder / name) for name in files)}.")


def import_ragdoll(
    answers: str | Path, judgments: str | Path, *, topics: Sequence[str] = ()
) -> Evaluation:
    """Score how well the cited documents bear out each sentence, by RAGDoll's judgments.

    >>> import_ragdoll("answers.jsonl", "judged.jsonl").metrics["hard_precision"]

    Args:
        judgments: The output of RAGDoll's `support judge` or `support assemble`.
        answers, topics: As in `evaluate_support`.
    """
    file = open_answers(answers)
    chosen = file.chosen(topics)
    runs = {answer.topic_id: _run_id(answer) for answer in chosen}
    citations = citations_of(chosen)
    # A resumed RAGDoll appends, so the last row for a citation counts.
    rows = list(_read_judgments(Path(judgments)))
    found = {
        each.citation: each for each in rows if runs.get(each.citation.topic_id) == each.run_id
    }
    if not found:
        raise InputError(f"{judgments} judges no citation of {file.path}. Check run and topic ids.")
    for citation, each in found.items():
        if citations.get(citation) != (each.sentence, each.document_id):
            raise InputError(
                f"{judgments}, line {each.line}: its sentence or document differs from that in "
                f"{file.path}, so it judges other answers."
            )
    labels = {citation: each.label for citation, each in found.items() if each.label}
    failed = sum(each.failed for each in found.values())
    receipt = JudgeUsage(
        judge=listing(dict.fromkeys(each.judge for each in found.values())),
        reused=len(labels),
        failed=failed,
        missing=len(citations) - len(labels) - failed,
    )
    inputs = inputs_of(answers=file.path, judgments=Path(judgments))
    notes = []
    if skipped := [each for each in rows if found.get(each.citation) is not each]:
        lines = listing(dict.fromkeys(f"line {each.line}" for each in skipped))
        notes.append(
            f"Of another run or topic, or judged again later, so left out "
            f"({len(skipped):,} of {len(rows):,} judgments): {lines}."
        )
    return support_evaluation(chosen, labels, inputs, receipt, notes)


def _segments(answer: SubmittedAnswer, texts: CitedTexts) -> dict[str, str]:
    """RAGDoll takes one text for a document, so it must serve every sentence that cites it."""
    return {
        id: texts.text(answer.topic_id, id, [s.text for s in answer.sentences if id in s.citations])
        for id in answer.cited_ids
    }


def _refuse_absent_text(segments: list[dict[str, str]], texts: CitedTexts) -> None:
    # RAGDoll would skip such citations without a word.
    if not any(text for each in segments for text in each.values()):
        raise InputError(
            f"{texts.file.path} cites no document of {texts.source}: nothing to export."
        )
    if absent := dict.fromkeys(id for each in segments for id, text in each.items() if not text):
        raise InputError(
            f"{texts.source} has no text for these cited documents: {listing(absent)}. "
            "Pass a --corpus that has them, or choose other topics with --topic."
        )


def _run_id(answer: SubmittedAnswer) -> str:
    # RAGDoll's commands differ in what they call a run that has no id, and then fail to join.
    return answer.run_id or "run"


def _names(answer: SubmittedAnswer) -> dict[str, object]:
    # Some of RAGDoll's commands read `qid`, and some `topic_id`.
    return {"qid": answer.topic_id, "topic_id": answer.topic_id, "run_id": _run_id(answer)}


def _sidecar_row(answer: SubmittedAnswer, segments: dict[str, str]) -> dict[str, object]:
    references = list(segments)
    return _names(answer) | {
        "topic": answer.narrative,
        "references": references,
        "answer": [
            {"text": said.text, "citations": [references.index(id) for id in said.citations]}
            for said in answer.sentences
        ],
        "segments": segments,
    }


def _assignments_row(answer: SubmittedAnswer, labels: Labels, judge: str) -> dict[str, object]:
    given = labels_by_sentence(answer, labels)
    sentences = [
        {
            "sentenceID": number,
            "text": said.text,
            "citations": [
                {"citationID": n, "reference": id, "support": _GRADES[given[number][n]]}
                for n, id in enumerate(said.citations)
            ],
        }
        for number, said in enumerate(answer.sentences)
    ]
    return _names(answer) | {"judge": judge, "sentences": sentences}


def _read_judgments(path: Path) -> Iterator[_Judgment]:
    for line, row in json_rows(path):
        try:
            yield from _assembled(line, row) if "sentences" in row else [_single(line, row)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}, line {line}: not a row from RAGDoll's `support judge` or "
                "`support assemble`."
            ) from None


def _single(line: int, row: dict[str, Any]) -> _Judgment:
    about, label = row["metadata"], row["support_label"]
    usable = row["status"] == "completed" and label in WEIGHTED
    return _Judgment(
        line,
        as_id(about["run_id"]),
        Citation(
            as_id(about["topic_id"]), int(about["sentence_index"]), int(about["citation_index"])
        ),
        row["statement"].strip(),
        str(about["docid"]),
        label if usable else None,
        failed=not usable,
    )


def _assembled(line: int, row: dict[str, Any]) -> Iterator[_Judgment]:
    topic_id = as_id(first_of(row, ("topic_id", "narrative_id", "qid")))
    for number, sentence in enumerate(row["sentences"]):
        for position, cited in enumerate(sentence.get("citations") or []):
            yield _Judgment(
                line,
                as_id(row["run_id"]),
                Citation(topic_id, number, position),
                sentence["text"].strip(),
                str(cited["reference"]),
                _LABELS[str(cited["support"])],
                judge=str(row.get("judge") or _UNNAMED_JUDGE),
            )
