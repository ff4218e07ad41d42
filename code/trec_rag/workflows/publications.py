"""What each command publishes, and the settings that it is sealed under."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from pydantic import JsonValue

from trec_rag.core.protocols import Corpus
from trec_rag.core.records.answers import Answer
from trec_rag.core.records.evidence import EvidenceBundle, Handoff
from trec_rag.core.storage.hashing import key_of
from trec_rag.experiment.publish import (
    ANSWERS_MANIFEST,
    RETRIEVAL_MANIFEST,
    Publication,
    read_manifest,
)
from trec_rag.handoff.stage import FILE_NAME as HANDOFF_FILE
from trec_rag.handoff.stage import write_handoff
from trec_rag.rag.shape import ANSWERS_FILE, write_answers
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.submission.files import write_retrieval_files
from trec_rag.workflows.stages import ANSWERING


def _sealed_stages(pipeline: Pipeline) -> dict[str, list[str]]:
    """For each manifest that the pipeline publishes, the stages behind it."""
    names = [stage.name for stage in pipeline.stages]
    sealed = {
        RETRIEVAL_MANIFEST: [
            name for name in names if name not in ANSWERING and "handoff" in names
        ],
        ANSWERS_MANIFEST: [name for name in names if name in ANSWERING],
    }
    return {manifest: stages for manifest, stages in sealed.items() if stages}


def planned_settings(
    pipeline: Pipeline, runs: Sequence[TopicRun]
) -> dict[str, dict[str, JsonValue]]:
    """For each manifest, all that its files depend on so far as it is known yet."""
    config, planned = pipeline.config, {}
    for manifest, stages in _sealed_stages(pipeline).items():
        settings = {key: value for name in stages for key, value in pipeline.settings[name].items()}
        settings["topics.path"] = "sha256:" + key_of([run.topic.model_dump() for run in runs])
        own = ["submission.team_id", "submission.run_desc", "generation.strategy"]
        for key in (
            own if manifest == ANSWERS_MANIFEST else ["planning.strategy", "nuggets.strategy"]
        ):
            settings[key] = attrgetter(key)(config)
        if all(Handoff in run.digests for run in runs):
            settings["handoff"] = "sha256:" + key_of([run.digests[Handoff] for run in runs])
        planned[manifest] = settings | {"submission.run_id": config.run_id}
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
        write_answers(folder, (run.load(Answer) for run in runs), team, config.run_id, description)

    planned = planned_settings(pipeline, runs)
    return [
        Publication(
            manifest_name=manifest,
            settings=planned[manifest],
            topics={
                run.topic.id: {name: run.fingerprints[name] for name in stages} for run in runs
            },
            write=answers if manifest == ANSWERS_MANIFEST else retrieval,
            provisional=any(name in run.provisional for run in runs for name in stages),
        )
        for manifest, stages in _sealed_stages(pipeline).items()
    ]


def stale_answers(folder: Path) -> list[str]:
    """A note, if the folder's answers were written from another handoff than it holds."""
    seals = [read_manifest(folder / name) for name in (RETRIEVAL_MANIFEST, ANSWERS_MANIFEST)]
    if len({str(seal.settings.get("handoff")) for seal in seals if seal}) < 2:
        return []
    return [
        f"{folder / ANSWERS_FILE} is from another handoff. `trec-rag rag --overwrite` renews it."
    ]
