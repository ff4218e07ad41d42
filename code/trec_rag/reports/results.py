"""A finished experiment's records, read through its manifests."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from trec_rag.core.errors import InputError, listing
from trec_rag.core.records.answers import Answer
from trec_rag.core.records.documents import Record, Span
from trec_rag.core.records.evidence import Handoff, Submission
from trec_rag.core.records.research import Research
from trec_rag.core.records.retrieval import Result, SearchResult, Topic
from trec_rag.core.storage.hashing import has_digest
from trec_rag.evaluation.result import SCORED_INPUTS, SavedScores, read_saved
from trec_rag.experiment.folder import (
    ANSWERS_MANIFEST,
    DETAILS_FILE,
    HANDOFF_FILE,
    RETRIEVAL_MANIFEST,
    ExperimentFolder,
    Manifest,
)
from trec_rag.handoff.stage import HandoffFile, read_handoff_file
from trec_rag.runner.checkpoints import Checkpoints

_R = TypeVar("_R", bound=Result)

# These stages are not read, since their records are large and only combine earlier ones.
_SKIPPED_STAGES = ("bundle", "handoff")


class _AnyResult(Result, extra="ignore"):
    """The result of any stage, read only for its notes."""


class Note(Record):
    stage: str
    text: str
    provisional: bool = False


@dataclass(frozen=True)
class TopicRecords:
    topic: Topic
    handoff: Handoff | None
    answer: Answer | None
    # Whether the answer was written from this handoff, so that its citations can be traced.
    traced: bool
    search: SearchResult | None
    submission: Submission | None
    research: Research | None
    notes: list[Note]
    # What each stage cost when its result was computed. Empty where that was not recorded.
    costs: dict[str, dict[str, float]]

    @cached_property
    def citing(self) -> dict[str, list[tuple[int, Span]]]:
        """For each cited document, its citations as (sentence number, span)."""
        found: dict[str, list[tuple[int, Span]]] = {}
        sentences = self.answer.sentences if self.answer and self.traced else ()
        for number, each in enumerate((each for each in sentences if each.citations), 1):
            for span in each.citations:
                found.setdefault(span.document_id, []).append((number, span))
        return found

    def cited_by(self, span: Span) -> list[int]:
        own = self.citing.get(span.document_id, ())
        return list(dict.fromkeys(number for number, cited in own if cited.overlaps(span)))

    def total(self, name: str) -> float | None:
        known = [cost[name] for cost in self.costs.values() if name in cost]
        return sum(known) if known else None


@dataclass(frozen=True)
class FinishedExperiment:
    folder: ExperimentFolder

    @cached_property
    def retrieval(self) -> Manifest | None:
        return self.folder.manifest(RETRIEVAL_MANIFEST)

    @cached_property
    def answering(self) -> Manifest | None:
        return self.folder.manifest(ANSWERS_MANIFEST)

    @property
    def manifests(self) -> list[Manifest]:
        return [each for each in (self.retrieval, self.answering) if each]

    @property
    def name(self) -> str:
        run_id = str(self.settings["submission.run_id"])
        return f"{run_id} · {self.folder.path.name}" if self.folder.is_subset else run_id

    @cached_property
    def settings(self) -> dict[str, JsonValue]:
        return {key: value for each in self.manifests for key, value in each.settings.items()}

    @cached_property
    def topic_ids(self) -> list[str]:
        return list(dict.fromkeys(id for each in self.manifests for id in each.topics))

    @cached_property
    def evaluations(self) -> dict[str, SavedScores]:
        return {
            kind: saved for kind in SCORED_INPUTS if (saved := read_saved(self.folder.path, kind))
        }

    @cached_property
    def unfinished(self) -> dict[str, str]:
        """The reason for each unfinished topic, which only the last command's receipt records."""
        try:
            topics = json.loads(self.folder.receipt_path.read_bytes())["topics"]
            failed = {id: t["reason"] for id, t in topics.items() if t["status"] == "unfinished"}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}
        if self.folder.is_partial:
            return {id: why for id, why in failed.items() if id not in self.topic_ids}
        return {} if self.answering else {id: failed[id] for id in self.topic_ids if id in failed}

    @property
    def warnings(self) -> list[str]:
        conditions = {
            "This is a partial result: the topics that did not finish are left out of every "
            "figure.": self.folder.is_partial,
            "An outage forced a fallback, so these results are provisional. Running the "
            "experiment again may improve them.": any(each.provisional for each in self.manifests),
            "The answers were written from another handoff than the one here, so their citations "
            "are not traced to its evidence. “trec-rag rag --overwrite” renews them.": (
                self.retrieval and self.answering and not self._source_handoffs
            ),
            "The handoff that the answers were written from is not at hand, so quotes are shown "
            "without their passages.": not (self.retrieval or self._source_handoffs),
        }
        return [warning for warning, applies in conditions.items() if applies]

    def check(self) -> None:
        """Refuse a folder that holds no experiment, or whose files differ from the sealed ones."""
        path = self.folder.path
        if not self.manifests:
            subsets = listing(map(str, self.folder.subset_paths))
            other = f", or name a subset's folder: {subsets}" if subsets else ""
            raise InputError(f"{path} holds no finished experiment. Run it first{other}.")
        for name in (RETRIEVAL_MANIFEST, ANSWERS_MANIFEST):
            if (path / name).exists() and not self.folder.manifest(name):
                raise _broken(path / name, "cannot be read")
        for name, digest in (item for each in self.manifests for item in each.files.items()):
            if not has_digest(path / name, digest):
                raise _broken(path / name, "is missing, or was changed after it was sealed")

    def topics(self) -> Iterator[TopicRecords]:
        for id in self.topic_ids:
            stages = {k: v for each in self.manifests for k, v in each.topics.get(id, {}).items()}
            handoff = self._own_handoff.handoffs.get(id) or self._source_handoffs.get(id)
            traced = id in self._source_handoffs
            yield _read_records(self.folder.root, stages, handoff, self._answers.get(id), traced)

    @property
    def other_handoffs(self) -> list[Path]:
        """The handoff files that the answers may have been written from, if none is beside them."""
        if self.retrieval:
            return []
        named = self.folder.config.inputs.handoff_manifest if self.folder.config else None
        paths = [self.folder.root / HANDOFF_FILE, named]
        return [path for path in paths if path and path.is_file()]

    @cached_property
    def _answers(self) -> dict[str, Answer]:
        if not self.answering:
            return {}
        lines = (self.folder.path / DETAILS_FILE).read_bytes().splitlines()
        return {each.topic.id: each for each in map(Answer.model_validate_json, lines)}

    @cached_property
    def _own_handoff(self) -> HandoffFile:
        path = self.folder.path / HANDOFF_FILE
        return read_handoff_file(path) if self.retrieval else HandoffFile()

    @cached_property
    def _source_handoffs(self) -> dict[str, Handoff]:
        if not self.answering:
            return {}
        others = map(read_handoff_file, self.other_handoffs)
        for found in [self._own_handoff] if self.retrieval else others:
            if found.is_source_of(self.answering):
                return found.handoffs
        return {}


def _read_records(
    root: Path, stages: dict[str, str], handoff: Handoff | None, answer: Answer | None, traced: bool
) -> TopicRecords:
    first = handoff or answer
    assert first, "a manifest names only topics that its files hold"
    with Checkpoints(root, first.topic.id) as checkpoints:

        def read(stage: str, kind: type[_R]) -> _R | None:
            return checkpoints.read(stages[stage], kind) if stage in stages else None

        search, submission = read("search", SearchResult), read("selection", Submission)
        research = read("research", Research)
        known = {"search": search, "selection": submission, "research": research, "answer": answer}
        results = {
            s: known.get(s) or read(s, _AnyResult) for s in stages if s not in _SKIPPED_STAGES
        }
        costs = {stage: checkpoints.cost(fingerprint) for stage, fingerprint in stages.items()}
    notes = [
        Note(stage=stage, text=text, provisional=result.provisional)
        for stage, result in results.items()
        if result
        for text in result.notes
    ]
    if lost := [stage for stage, result in results.items() if not result]:
        text = f"The topic's checkpoints have no intact record of {', '.join(lost)}."
        notes.append(Note(stage="report", text=text))
    return TopicRecords(
        first.topic, handoff, answer, traced, search, submission, research, notes, costs
    )


def _broken(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Run the experiment again with --overwrite.")
