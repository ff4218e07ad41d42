"""The files that each command publishes, and the settings that their manifests record."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import cast

from pydantic import JsonValue

from trec_rag.core.protocols import Corpus
from trec_rag.core.records.answers import Answer
from trec_rag.core.records.evidence import EvidenceBundle, Handoff
from trec_rag.core.storage.hashing import key_of
from trec_rag.experiment.folder import (
    ANSWERS_MANIFEST,
    HANDOFF_FILE,
    RETRIEVAL_MANIFEST,
    handoff_digest,
)
from trec_rag.experiment.publish import Publication
from trec_rag.handoff.stage import write_handoff
from trec_rag.rag.shape import write_answers
from trec_rag.runner.topic import Pipeline, TopicRun
from trec_rag.submission.files import write_retrieval_files
from trec_rag.workflows.stages import ANSWERING

# The config keys that each manifest records in addition to those that its stages read.
_OTHER_KEYS = {
    RETRIEVAL_MANIFEST: ("planning.strategy", "nuggets.strategy"),
    ANSWERS_MANIFEST: ("submission.team_id", "submission.run_desc", "generation.strategy"),
}


def publications(pipeline: Pipeline, runs: Sequence[TopicRun]) -> list[Publication]:
    config = pipeline.config

    def retrieval(folder: Path) -> None:
        bundles = (run.load(EvidenceBundle) for run in runs)
        corpus = cast(Corpus, pipeline.services(Corpus))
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
        for manifest, stages in _stages_by_manifest(pipeline).items()
    ]


def planned_settings(
    pipeline: Pipeline, runs: Sequence[TopicRun]
) -> dict[str, dict[str, JsonValue]]:
    """For each manifest, the settings that its files depend on, as far as they are known yet."""
    config, planned = pipeline.config, {}
    for manifest, stages in _stages_by_manifest(pipeline).items():
        settings = {key: value for name in stages for key, value in pipeline.settings[name].items()}
        settings["topics.path"] = "sha256:" + key_of([run.topic.model_dump() for run in runs])
        settings |= {key: attrgetter(key)(config) for key in _OTHER_KEYS[manifest]}
        if all(Handoff in run.digests for run in runs):
            settings["handoff"] = handoff_digest(run.digests[Handoff] for run in runs)
        planned[manifest] = settings | {"submission.run_id": config.run_id}
    return planned


def _stages_by_manifest(pipeline: Pipeline) -> dict[str, list[str]]:
    """For each manifest that the pipeline publishes, the stages that produce its files."""
    names, sealed = [stage.name for stage in pipeline.stages], {}
    if "handoff" in names:
        sealed[RETRIEVAL_MANIFEST] = [name for name in names if name not in ANSWERING]
    if answering := [name for name in names if name in ANSWERING]:
        sealed[ANSWERS_MANIFEST] = answering
    return sealed
