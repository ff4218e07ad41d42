"""Reading RAGDoll's support judgments: a row for each citation, or one for each answer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError
from trec_rag.core.tables import as_id, first_of, json_rows
from trec_rag.evaluation.support_scores import WEIGHTED, Citation

GRADES = {"FS": "2", "PS": "1", "NS": "0", None: "-1"}
_LABELS = {grade: label for label, grade in GRADES.items()}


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
