"""The handoff: the part of the evidence that a writer may read, and its sealed file."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import to_json

from trec_rag.core import limits
from trec_rag.core.errors import InputError
from trec_rag.core.records.evidence import Claims, Evidence, Handoff
from trec_rag.core.storage.hashing import key_of, sha256
from trec_rag.experiment.folder import Manifest, handoff_digest
from trec_rag.runner.stage import Stage

_VERSION = 1


def _project(evidence: Evidence, claims: Claims) -> Handoff:
    return Handoff(
        topic=evidence.topic,
        groups=evidence.groups,
        passages=evidence.passages,
        claims=claims.claims,
        citable_ids=tuple(sorted({span.document_id for span in evidence.spans.values()})),
    )


STAGE = Stage("handoff", _project, version=1)


@dataclass(frozen=True)
class HandoffFile:
    handoffs: dict[str, Handoff] = field(default_factory=dict)
    # The hash of each topic's JSON as stored. Serializing the record again might add new fields.
    digests: dict[str, str] = field(default_factory=dict)

    def is_source_of(self, answers: Manifest) -> bool:
        """Whether the answers were written from this handoff, or from a subset of its topics."""
        digests = [self.digests[id] for id in answers.topics if id in self.digests]
        return handoff_digest(digests) == answers.settings.get("handoff")


def write_handoff(path: Path, handoffs: Iterable[Handoff]) -> None:
    seal = hashlib.sha256()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"version": {_VERSION}, "topics": [')
        for number, handoff in enumerate(handoffs):
            text = handoff.model_dump_json()
            seal.update(key_of(json.loads(text)).encode())
            file.write(f",\n{text}" if number else f"\n{text}")
        file.write(f'\n], "sha256": "{seal.hexdigest()}"}}\n')


def read_handoff_file(path: Path) -> HandoffFile:
    remedy = "Make it again with `trec-rag retrieve CONFIG --overwrite`."
    try:
        if path.stat().st_size > limits.HANDOFF_BYTES:
            raise InputError(
                f"{path} is larger than a handoff may be, {limits.HANDOFF_BYTES:,} bytes. "
                "Check the path, or retrieve the topics in parts with --topic-subset."
            )
        sealed = json.loads(path.read_bytes())
        if sealed["version"] != _VERSION:
            raise InputError(f"{path} is a version {sealed['version']} handoff. Upgrade trec-rag.")
        seal = hashlib.sha256("".join(map(key_of, sealed["topics"])).encode())
        if seal.hexdigest() != sealed["sha256"]:
            raise InputError(f"{path} was changed after it was sealed. {remedy}")
        stored = {each["topic"]["id"]: each for each in sealed["topics"]}
        return HandoffFile(
            {id: Handoff.model_validate(each) for id, each in stored.items()},
            {id: sha256(to_json(each)) for id, each in stored.items()},
        )
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. `trec-rag retrieve` makes a handoff."
        ) from None
    except MemoryError:
        raise InputError(f"{path} is too large for the memory that is free.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a whole handoff. {remedy}") from None
