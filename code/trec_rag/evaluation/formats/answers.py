"""Reading an answers file in the track's 2024, 2025 or 2026 format."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from trec_rag.core.errors import InputError, listing, suggest
from trec_rag.core.formats.tables import as_id, first_of, json_rows, well_formed
from trec_rag.experiment.publish import ANSWERS_MANIFEST, seal_of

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


def read_answers(path: Path) -> dict[str, SubmittedAnswer]:
    answers: dict[str, SubmittedAnswer] = {}
    for number, row in json_rows(path):
        where = f"{path}, line {number}"
        try:
            answer = _submitted(row)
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


def _submitted(row: dict[str, Any]) -> SubmittedAnswer:
    about = row | (row.get("metadata") or {})
    # A dictionary, so that a negative index is a fault too.
    references = dict(enumerate(map(str, row.get("references") or [])))
    sentences = [
        SubmittedSentence(
            well_formed(each["text"].strip()),
            tuple(_document_id(cited, references) for cited in each.get("citations") or []),
        )
        for each in row["answer"]
    ]
    narrative = well_formed(str(first_of(about, ("narrative", "topic", "query")) or ""))
    return SubmittedAnswer(
        as_id(first_of(about, _ID_NAMES)), narrative, as_id(about.get("run_id")), tuple(sentences)
    )


def _document_id(cited: Any, references: dict[int, str]) -> str:
    """A citation is a document's id, or its place among the references, even if that is quoted."""
    if not isinstance(cited, str):
        return references[cited]
    places = {str(place): id for place, id in references.items()} if cited.isdecimal() else {}
    return cited if cited in references.values() else places.get(cited, cited)


def as_list(names: Sequence[str]) -> list[str]:
    """One name may be given alone."""
    return [names] if isinstance(names, str) else list(map(str, names))


def is_answered(id: str, answers: Mapping[str, SubmittedAnswer]) -> bool:
    return id in answers and bool(answers[id].text.strip())


def experiment_topics(*answers: Path) -> dict[Path, Collection[str]]:
    """For each of these files that an experiment sealed, the topics that it ran."""
    return {path: seal.topics for path in answers if (seal := seal_of(path, ANSWERS_MANIFEST))}


def population(
    known: Sequence[str],
    wanted: Sequence[str],
    source: object,
    experiments: Mapping[Path, Collection[str]] | None = None,
) -> list[str]:
    """The known topics that are averaged over: --topic's, else the experiments' own, else all."""
    chosen = as_list(wanted)
    for id in chosen:
        if id not in known:
            raise InputError(f"{source} has no topic '{id}'. {suggest(id, known)}")
    experiments = experiments or {}
    for path, own in experiments.items():
        if set(own).isdisjoint(known):
            raise InputError(
                f"No topic of {path} ({listing(own)}) is judged in {source} ({listing(known)}). "
                "Give this experiment's labels."
            )
    among = set(chosen or [id for own in experiments.values() for id in own] or known)
    return [id for id in known if id in among]


def refuse_different_topics(covered: Mapping[Path, Collection[str]], scored: Sequence[str]) -> None:
    """A topic that one side never ran would count as its loss."""
    for first, second in pairwise(covered):
        if unshared := [id for id in scored if (id in covered[first]) != (id in covered[second])]:
            raise InputError(
                f"{first} and {second} cover different topics; only one has "
                f"{listing(unshared)}. Run both on the same topics, or choose some with --topic."
            )


def population_note(scored: Sequence[str], known: Collection[str], source: object) -> list[str]:
    """Says so, where the means are not over all that the labels hold."""
    if len(scored) == len(known):
        return []
    return [f"Scored on {len(scored):,} of the {len(known):,} topics in {source}."]
