"""Reading an answers file in the track's 2024, 2025 or 2026 format."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import as_id, first_of, json_rows, well_formed
from trec_rag.evaluation.topics import TopicsByFile, scored_topics
from trec_rag.experiment.folder import (
    ANSWERS_FILE,
    ANSWERS_MANIFEST,
    ExperimentFolder,
    Manifest,
    names_experiment,
    seal_of,
)

_ID_NAMES = ("narrative_id", "topic_id", "qid", "query_id")


class SubmittedSentence(NamedTuple):
    text: str
    # Document ids, in the order given.
    citations: tuple[str, ...]


class SubmittedAnswer(NamedTuple):
    topic_id: str
    narrative: str
    run_id: str
    sentences: tuple[SubmittedSentence, ...]

    @property
    def text(self) -> str:
        return "\n".join(sentence.text for sentence in self.sentences)

    @property
    def cited_ids(self) -> list[str]:
        return list(dict.fromkeys(id for each in self.sentences for id in each.citations))


class AnswersFile(NamedTuple):
    path: Path
    by_topic: dict[str, SubmittedAnswer]
    # The manifest that lists the file's hash. None if there is none, or the file has been changed.
    seal: Manifest | None

    def has_answer(self, topic_id: str) -> bool:
        return topic_id in self.by_topic and bool(self.by_topic[topic_id].text.strip())

    def chosen(self, topics: Sequence[str]) -> list[SubmittedAnswer]:
        return [self.by_topic[id] for id in scored_topics(self.by_topic, topics, self.path)]


def open_answers(source: str | Path) -> AnswersFile:
    """Open answers, given their file, an experiment's output folder or an experiment's config."""
    path = Path(source)
    if names_experiment(path):
        path = ExperimentFolder.find(path).path / ANSWERS_FILE
        if not path.is_file():
            raise InputError(
                f"{path.parent} holds no answers. Run the experiment, or give an answers file."
            )
    return AnswersFile(path, read_answers(path), seal_of(path, ANSWERS_MANIFEST))


def experiment_topics(files: Iterable[AnswersFile]) -> TopicsByFile:
    return {file.path: file.seal.topics for file in files if file.seal}


def read_answers(path: Path) -> dict[str, SubmittedAnswer]:
    answers: dict[str, SubmittedAnswer] = {}
    for number, row in json_rows(path):
        where = f"{path}, line {number}"
        try:
            answer = _parse_answer(row)
        except (AttributeError, IndexError, KeyError, TypeError):
            raise InputError(
                f"{where}: not an answer, or a citation is not among its references. "
                "`trec-rag validate` lists the faults."
            ) from None
        if not answer.topic_id or answer.topic_id in answers:
            raise InputError(f"{where}: the topic id {answer.topic_id!r} is empty or used twice.")
        answers[answer.topic_id] = answer
    if not answers:
        raise InputError(f"{path}: no answers.")
    return answers


def _parse_answer(row: dict[str, Any]) -> SubmittedAnswer:
    fields = row | (row.get("metadata") or {})
    # A dictionary and not a list, so that a negative index is an error too.
    references = dict(enumerate(map(str, row.get("references") or [])))
    sentences = [
        SubmittedSentence(
            well_formed(each["text"].strip()),
            tuple(_document_id(cited, references) for cited in each.get("citations") or []),
        )
        for each in row["answer"]
    ]
    narrative = well_formed(str(first_of(fields, ("narrative", "topic", "query")) or ""))
    return SubmittedAnswer(
        as_id(first_of(fields, _ID_NAMES)), narrative, as_id(fields.get("run_id")), tuple(sentences)
    )


def _document_id(cited: Any, references: dict[int, str]) -> str:
    """Resolve a citation, which is a document id or an index into the references, as 3 or "3"."""
    if not isinstance(cited, str):
        return references[cited]
    by_index = {str(index): id for index, id in references.items()} if cited.isdecimal() else {}
    return cited if cited in references.values() else by_index.get(cited, cited)
