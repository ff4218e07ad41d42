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
    WEIGHTED_CREDIT,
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

_ANSWERS_FILE = "ragdoll_answers.jsonl"
_ASSIGNMENTS_FILE = "support_assignments.jsonl"
# These patterns recognize our earlier exports. RAGDoll's own file of the same name has no judge.
_OPENINGS = {
    _ANSWERS_FILE: r'\{"qid": "[^\n]*", "topic_id": "[^\n]*", "run_id": "[^\n]*", "topic": ',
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
    """Write answers and our support judgments in RAGDoll's formats, and return the scores.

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
    files = {_ANSWERS_FILE: list(map(_answers_row, texts.answers, segments))}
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
    """Score how well the cited documents support each sentence, by RAGDoll's judgments.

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
    # RAGDoll would silently skip citations that have no text.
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
    # RAGDoll's commands use different defaults for a missing run id, so their rows would not join.
    return answer.run_id or "run"


def _id_fields(answer: SubmittedAnswer) -> dict[str, object]:
    # Some of RAGDoll's commands read `qid`, and some `topic_id`.
    return {"qid": answer.topic_id, "topic_id": answer.topic_id, "run_id": _run_id(answer)}


def _answers_row(answer: SubmittedAnswer, segments: dict[str, str]) -> dict[str, object]:
    references = list(segments)
    return _id_fields(answer) | {
        "topic": answer.narrative,
        "references": references,
        "answer": [
            {
                "text": sentence.text,
                "citations": [references.index(id) for id in sentence.citations],
            }
            for sentence in answer.sentences
        ],
        "segments": segments,
    }


def _assignments_row(answer: SubmittedAnswer, labels: Labels, judge: str) -> dict[str, object]:
    given = labels_by_sentence(answer, labels)
    sentences = [
        {
            "sentenceID": number,
            "text": sentence.text,
            "citations": [
                {"citationID": n, "reference": id, "support": _GRADES[given[number][n]]}
                for n, id in enumerate(sentence.citations)
            ],
        }
        for number, sentence in enumerate(answer.sentences)
    ]
    return _id_fields(answer) | {"judge": judge, "sentences": sentences}


def _read_judgments(path: Path) -> Iterator[_Judgment]:
    for line, row in json_rows(path):
        try:
            yield from (
                _from_assemble_row(line, row)
                if "sentences" in row
                else [_from_judge_row(line, row)]
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}, line {line}: not a row from RAGDoll's `support judge` or "
                "`support assemble`."
            ) from None


def _from_judge_row(line: int, row: dict[str, Any]) -> _Judgment:
    metadata, label = row["metadata"], row["support_label"]
    usable = row["status"] == "completed" and label in WEIGHTED_CREDIT
    return _Judgment(
        line,
        as_id(metadata["run_id"]),
        Citation(
            as_id(metadata["topic_id"]),
            int(metadata["sentence_index"]),
            int(metadata["citation_index"]),
        ),
        row["statement"].strip(),
        str(metadata["docid"]),
        label if usable else None,
        failed=not usable,
    )


def _from_assemble_row(line: int, row: dict[str, Any]) -> Iterator[_Judgment]:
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
