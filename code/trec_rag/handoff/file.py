"""The handoff file: every topic's handoff, under a seal of its own so that it can travel alone."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from trec_rag.core.errors import InputError
from trec_rag.core.evidence import Handoff
from trec_rag.core.hashing import key_of

FILE_NAME = "generation_handoff_manifest.json"
_VERSION = 1


def write_handoff(path: Path, handoffs: Iterable[Handoff]) -> None:
    seal = hashlib.sha256()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"version": {_VERSION}, "topics": [')
        for number, handoff in enumerate(handoffs):
            text = handoff.model_dump_json()
            seal.update(key_of(json.loads(text)).encode())
            file.write(f"{',' * (number > 0)}\n{text}")
        file.write(f'\n], "sha256": "{seal.hexdigest()}"}}\n')


def read_handoff(path: Path) -> list[Handoff]:
    remedy = "Make it again with `trec-rag retrieve CONFIG --overwrite`."
    try:
        sealed = json.loads(path.read_bytes())
        if sealed["version"] != _VERSION:
            raise InputError(f"{path} is a version {sealed['version']} handoff. Upgrade trec-rag.")
        seal = hashlib.sha256("".join(map(key_of, sealed["topics"])).encode())
        if seal.hexdigest() != sealed["sha256"]:
            raise InputError(f"{path} was changed after it was sealed. {remedy}")
        return [Handoff.model_validate(topic) for topic in sealed["topics"]]
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. `trec-rag retrieve` makes a handoff."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a whole handoff. {remedy}") from None
