"""What an index of claims was built from. A folder holds this record and the files it names."""

import shlex
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from trec_rag.claims.config import ParquetContract, Settings
from trec_rag.core import files
from trec_rag.core.documents import Record
from trec_rag.core.errors import InputError
from trec_rag.core.hashing import file_sha256
from trec_rag.corpus.indexing import remove_other_generations

_MANIFEST = "claims-index.json"


class Source(Record):
    path: Path
    # Size and times: while they stay the same, the file is not hashed again.
    stat: tuple[int, int, int]
    sha256: str
    contract: ParquetContract

    @classmethod
    def of(cls, path: Path, contract: ParquetContract, known: "Source | None" = None) -> Self:
        found = path.stat()
        stat = (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        digest = known.sha256 if known and known.stat == stat else file_sha256(path)
        return cls(path=path.absolute(), stat=stat, sha256=digest, contract=contract)

    def check_unchanged(self) -> None:
        """Call once the claims are read, so that they are stored under no other content's hash."""
        if Source.of(self.path, self.contract) != self:
            raise InputError(f"{self.path} changed while it was being read. Run this again.")

    def same_claims(self, other: "Source") -> bool:
        return self.sha256 == other.sha256 and dict(self.contract) == dict(other.contract)


class Built(Record):
    version: Literal[1] = 1
    source: Source
    claims: int
    generation: str
    # Of the vectors. Empty if they came with the claims, and no model was named.
    model: str = ""
    # The state of Qdrant's embedded files when they held just what the generation holds.
    storage: str = ""


def read_built(folder: Path) -> Built | None:
    try:
        return Built.model_validate_json((folder / _MANIFEST).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{folder} is damaged, or from a newer trec-rag. Delete it and index again."
        ) from None


def publish(folder: Path, scratch: Path, built: Built) -> None:
    """Call with the folder locked. The new index takes effect in one rename."""
    files.move_into_place(scratch, folder / built.generation)
    files.write_atomically(folder / _MANIFEST, built.model_dump_json(indent=1))
    remove_other_generations(folder, built.generation)
    files.remove_scratch_folders(folder)


def refuse_stale(built: Built, settings: Settings, kind: str) -> None:
    """An index answers for the file that is named, or else its own. That file may be gone."""
    named = "claims" in settings.paths.model_fields_set
    path = settings.paths.claims if named else built.source.path
    own = "parquet_contract" in settings.model_fields_set
    contract = settings.parquet_contract if own else built.source.contract
    if path.is_file():
        current = Source.of(path, contract, built.source).same_claims(built.source)
    else:
        current = path.absolute() == built.source.path
    if not current:
        raise InputError(
            f"The {kind} index does not hold the claims that are now in {path}. "
            f"Run: victus-rag index {kind} --claims {shlex.quote(str(path))}"
        )
