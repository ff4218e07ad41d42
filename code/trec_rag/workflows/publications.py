"""What each command publishes, and the settings that it is sealed under."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import JsonValue

from trec_rag.core.answers import Answer
from trec_rag.core.evidence import EvidenceBundle, Handoff
from trec_rag.core.hashing import key_of
from trec_rag.core.publish import Publication, read_manifest
from trec_rag.core.records import Topic
from trec_rag.core.services import Corpus
from trec_rag.handoff.file import FILE_NAME as HANDOFF_FILE
from trec_rag.handoff.file import write_handoff
from trec_rag.rag.file import ANSWERS_FILE, write_answers
from trec_rag.runner.stage import Stage
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.submission.files import write_retrieval_files
from trec_rag.workflows.stages import ANSWER, HANDOFF, RETRIEVAL

RETRIEVAL_MANIFEST = "retrieval_export_manifest.json"
ANSWERS_MANIFEST = "rag_export_manifest.json"


def planned_settings(
    pipeline: Pipeline, topics: Sequence[Topic]
) -> dict[str, dict[str, JsonValue]]:
    """For each manifest that the pipeline publishes, all that its files depend on."""
    config, planned = pipeline.config, {}
    shared: dict[str, JsonValue] = {
        "topics.path": "sha256:" + key_of([topic.model_dump() for topic in topics]),
        "submission.run_id": config.run_id,
    }
    if HANDOFF in pipeline.stages:
        settings = (pipeline.settings[stage.name] for stage in RETRIEVAL)
        planned[RETRIEVAL_MANIFEST] = shared | {k: v for own in settings for k, v in own.items()}
    if ANSWER in pipeline.stages:
        planned[ANSWERS_MANIFEST] = (
            shared
            | pipeline.settings[ANSWER.name]
            | {
                "submission.team_id": config.submission.team_id,
                "submission.run_desc": config.submission.run_desc,
            }
        )
    return planned


def publications(pipeline: Pipeline, runs: Sequence[TopicRun]) -> list[Publication]:
    config = pipeline.config

    def retrieval(folder: Path) -> None:
        bundles = (run.load(EvidenceBundle) for run in runs)
        corpus: Corpus = pipeline.services(Corpus)  # type: ignore[assignment]
        write_retrieval_files(folder, bundles, config.run_ids, corpus)
        write_handoff(folder / HANDOFF_FILE, (run.load(Handoff) for run in runs))

    def answers(folder: Path) -> None:
        team, description = config.submission.team_id, config.submission.run_desc
        found = (run.load(Answer) for run in runs)
        write_answers(folder / ANSWERS_FILE, found, team, config.run_id, description)

    def fingerprints(stages: Sequence[Stage]) -> dict[str, dict[str, str]]:
        return {run.topic.id: {s.name: run.fingerprints[s.name] for s in stages} for run in runs}

    kinds = {RETRIEVAL_MANIFEST: (RETRIEVAL, retrieval), ANSWERS_MANIFEST: ([ANSWER], answers)}
    planned = planned_settings(pipeline, [run.topic for run in runs])
    for settings in planned.values():
        settings["handoff"] = "sha256:" + key_of([run.digests[Handoff] for run in runs])
    return [
        Publication(name, settings, fingerprints(kinds[name][0]), kinds[name][1])
        for name, settings in planned.items()
    ]


def stale_answers(folder: Path) -> list[str]:
    """A note, if the folder's answers were written from another handoff than it holds."""
    seals = [read_manifest(folder / name) for name in (RETRIEVAL_MANIFEST, ANSWERS_MANIFEST)]
    if len({str(seal.settings.get("handoff")) for seal in seals if seal}) < 2:
        return []
    return [
        f"{folder / ANSWERS_FILE} is from another handoff. `trec-rag rag --overwrite` renews it."
    ]
