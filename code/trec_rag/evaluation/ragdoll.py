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
from trec_rag.evaluation.formats.answers import SubmittedAnswer
from trec_rag.evaluation.judging.judge import Judge, Judging
from trec_rag.evaluation.judging.texts import (
    CitedTexts,
    Sources,
    chosen_answers,
    cited_ids,
    paths_of,
)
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

GRADES = {"FS": "2", "PS": "1", "NS": "0", None: "-1"}
_LABELS = {grade: label for label, grade in GRADES.items()}

SIDECAR_FILE = "ragdoll_answers.jsonl"
ASSIGNMENTS_FILE = "support_assignments.jsonl"
# RAGDoll gives its own judgments the same file name, but names no judge in them.
_OPENINGS = {
    SIDECAR_FILE: r'\{"qid": "[^\n]*", "topic_id": "[^\n]*", "run_id": "[^\n]*", "topic": ',
    ASSIGNMENTS_FILE: r'\{"qid": "[^\n]*", "topic_id": "[^\n]*", "run_id": "[^\n]*", "judge": ',
}


class Judgment(NamedTuple):
    line: int
    run_id: str
    citation: Citation
    sentence: str
    document_id: str
    label: str | None
    failed: bool = False
    # RAGDoll's own files do not name the model.
    judge: str = "RAGDoll"


def read_judgments(path: Path) -> Iterator[Judgment]:
    for line, row in json_rows(path):
        try:
            yield from _assembled(line, row) if "sentences" in row else [_single(line, row)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}, line {line}: not a row from RAGDoll's `support judge` or "
                "`support assemble`."
            ) from None


def _single(line: int, row: dict[str, Any]) -> Judgment:
    about, label = row["metadata"], row["support_label"]
    usable = row["status"] == "completed" and label in WEIGHTED
    return Judgment(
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


def _assembled(line: int, row: dict[str, Any]) -> Iterator[Judgment]:
    topic_id = as_id(first_of(row, ("topic_id", "narrative_id", "qid")))
    for number, sentence in enumerate(row["sentences"]):
        for position, cited in enumerate(sentence.get("citations") or []):
            judgment = Judgment(
                line,
                as_id(row["run_id"]),
                Citation(topic_id, number, position),
                sentence["text"].strip(),
                str(cited["reference"]),
                _LABELS[str(cited["support"])],
            )
            yield judgment._replace(judge=str(row.get("judge") or judgment.judge))


def export_ragdoll(
    answers: str | Path,
    output_dir: str | Path,
    *,
    handoff: str | Path | None = None,
    corpus: Sources = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Write the answers with their cited text, and our judgments. Gives those judgments' scores."""
    folder = Path(output_dir)
    for name, opening in _OPENINGS.items():
        check_output(folder / name, "--output-dir", opening, [Path(answers), *paths_of(corpus)])
    with Judging(judge) as judging:
        texts = CitedTexts(answers, handoff, corpus, topics, judging.cache)
        segments = [_segments(answer, texts) for answer in texts.answers]
        _refuse_absent_text(segments, texts)
        make_own_folder(folder)
        evaluation, labels = judge_citations(texts, judging)
        judge_name = judging.receipt().judge
    files = {
        SIDECAR_FILE: list(map(_sidecar_row, texts.answers, segments)),
        ASSIGNMENTS_FILE: [_assignments_row(each, labels, judge_name) for each in texts.answers],
    }
    if not any(labels.values()):
        del files[ASSIGNMENTS_FILE]
    with scratch_folder(folder) as scratch:
        for name, rows in files.items():
            (scratch / name).write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
        for name in files:
            move_into_place(scratch / name, folder / name)
    written = f"Wrote {' and '.join(str(folder / name) for name in files)}."
    return evaluation.model_copy(update={"notes": (*evaluation.notes, written)})


def import_ragdoll(
    answers: str | Path, judgments: str | Path, *, topics: Sequence[str] = ()
) -> Evaluation:
    """Score the answers with the output of RAGDoll's `support judge` or `support assemble`."""
    chosen = chosen_answers(Path(answers), topics)
    runs = {answer.topic_id: _run_id(answer) for answer in chosen}
    citations = citations_of(chosen)
    # A resumed RAGDoll appends, so the last row for a citation counts.
    rows = list(read_judgments(Path(judgments)))
    found = {
        each.citation: each for each in rows if runs.get(each.citation.topic_id) == each.run_id
    }
    if not found:
        raise InputError(f"{judgments} judges no citation of {answers}. Check run and topic ids.")
    for citation, each in found.items():
        if citations.get(citation) != (each.sentence, each.document_id):
            raise InputError(
                f"{judgments}, line {each.line}: its sentence or document differs from that in "
                f"{answers}, so it judges other answers."
            )
    labels = {citation: each.label for citation, each in found.items() if each.label}
    failed = sum(each.failed for each in found.values())
    receipt = JudgeUsage(
        judge=listing(dict.fromkeys(each.judge for each in found.values())),
        reused=len(labels),
        failed=failed,
        missing=len(citations) - len(labels) - failed,
    )
    inputs = inputs_of(answers=Path(answers), judgments=Path(judgments))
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
        for id in cited_ids(answer)
    }


def _refuse_absent_text(segments: list[dict[str, str]], texts: CitedTexts) -> None:
    # RAGDoll would skip such citations without a word.
    if not any(text for each in segments for text in each.values()):
        raise InputError(f"{texts.path} cites no document of {texts.source}: nothing to export.")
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
                {"citationID": n, "reference": id, "support": GRADES[given[number][n]]}
                for n, id in enumerate(said.citations)
            ],
        }
        for number, said in enumerate(answer.sentences)
    ]
    return _names(answer) | {"judge": judge, "sentences": sentences}
