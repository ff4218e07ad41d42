"""Tying our answers to the handoff that they were written from."""

from pathlib import Path

from trec_rag.core.errors import InputError
from trec_rag.core.evidence import Handoff
from trec_rag.core.publish import ANSWERS_MANIFEST, read_manifest, seal_of
from trec_rag.evaluation.judging import Judging
from trec_rag.handoff.file import read_handoff_file


def bound_handoffs(answers: Path, handoff: Path) -> dict[str, Handoff]:
    if not (seal := seal_of(answers, ANSWERS_MANIFEST)):
        manifest = read_manifest(answers.with_name(ANSWERS_MANIFEST))
        edited = manifest and answers.name in manifest.files
        problem = "was changed after it was sealed" if edited else f"has no {ANSWERS_MANIFEST} seal"
        raise InputError(
            f"{answers} {problem}, so no handoff is bound to it. "
            "Pass --corpus to judge it against the documents."
        )
    remedy = "Name the right one with --handoff, or pass --corpus."
    if not handoff.is_file():
        raise InputError(f"There is no handoff at {handoff}. {remedy}")
    found = read_handoff_file(handoff)
    if not found.is_source_of(seal):
        raise InputError(f"{answers} was written from another handoff than {handoff}. {remedy}")
    return found.handoffs


def judge_repaired(answers: Path, judging: Judging) -> bool | None:
    if not (seal := seal_of(answers, ANSWERS_MANIFEST)):
        return None
    settings = seal.settings
    agent = settings.get("agent.model")
    quoted = settings.get("generation.strategy") == "extractive" and not agent
    if quoted or not settings.get("generation.verify"):
        return False
    writer = agent or settings.get("generation.model")
    return judging.is_local or judging.config.evaluation.model_name == writer
