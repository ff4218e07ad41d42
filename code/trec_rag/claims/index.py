"""An index of claims: what it was built from, and BM25 search over it."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from trec_rag.claims.config import ClaimsConfig, ParquetContractConfig
from trec_rag.claims.records import ClaimRanking, PaperClaim
from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage import files
from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.local import lifecycle
from trec_rag.corpus.local.index import FileState, Index, entry, writing

_MANIFEST = "claims-index.json"


class ClaimsFile(Record):
    path: Path
    stat: tuple[int, int, int]
    sha256: str
    contract: ParquetContractConfig

    @classmethod
    def of(
        cls, path: Path, contract: ParquetContractConfig, known: FileState | None = None
    ) -> Self:
        if not (state := lifecycle.file_state(path, known)):
            raise InputError(f"{path} was removed while it was being read. Check the path.")
        return cls(path=path.absolute(), stat=state.stat, sha256=state.sha256, contract=contract)

    def check_unchanged(self) -> None:
        """Call this after reading the claims, so they are not stored under an outdated hash."""
        if ClaimsFile.of(self.path, self.contract) != self:
            raise InputError(f"{self.path} changed while it was being read. Run this again.")

    def same_claims(self, other: "ClaimsFile") -> bool:
        return self.sha256 == other.sha256 and dict(self.contract) == dict(other.contract)


class ClaimIndexManifest(Record):
    version: Literal[1] = 1
    source: ClaimsFile
    claims: int
    generation: str
    # The embedding model. Empty if the vectors came with the claims, and no model was named.
    model: str = ""
    # Embedded Qdrant's `storage_state` when it held exactly this generation's claims, or empty.
    storage: str = ""


def read_manifest(folder: Path) -> ClaimIndexManifest | None:
    try:
        return ClaimIndexManifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{folder} is damaged, or from a newer trec-rag. Delete it and index again."
        ) from None


def publish(folder: Path, manifest: ClaimIndexManifest) -> None:
    lifecycle.publish(folder / _MANIFEST, manifest.model_dump_json(indent=1), manifest.generation)


def refuse_stale(manifest: ClaimIndexManifest, config: ClaimsConfig, kind: str) -> None:
    """Refuse an index that does not match the configured claims file, or else its source file.

    An index stays usable after its own source file is deleted.
    """
    named = "claims" in config.paths.model_fields_set
    path = config.paths.claims if named else manifest.source.path
    contract_is_set = "parquet_contract" in config.model_fields_set
    contract = config.parquet_contract if contract_is_set else manifest.source.contract
    if path.is_file():
        known = FileState(stat=manifest.source.stat, sha256=manifest.source.sha256)
        current = ClaimsFile.of(path, contract, known).same_claims(manifest.source)
    else:
        current = path.absolute() == manifest.source.path
    if not current:
        raise InputError(
            f"The {kind} index does not hold the claims that are now in {path}. "
            f"Run: victus-rag index {kind} --claims {shlex.quote(str(path))}"
        )


def index_sparse(config: ClaimsConfig) -> int:
    """Build the BM25 index, and return the number of claims."""
    # pyarrow would slow the start of every query.
    from trec_rag.claims.parquet import read_claims, require_file

    path, contract = config.paths.claims, config.parquet_contract
    require_file(path)
    files.make_own_folder(config.paths.artifacts)
    source, folder = ClaimsFile.of(path, contract), config.paths.artifacts / "sparse"
    generation = lifecycle.new_generation()
    with lifecycle.locked(folder):
        with lifecycle.building(folder / generation) as scratch:
            count = write_sparse(scratch, read_claims(path, contract))
            source.check_unchanged()
        publish(folder, ClaimIndexManifest(source=source, claims=count, generation=generation))
    return count


def write_sparse(folder: Path, claims: Iterable[PaperClaim]) -> int:
    count = 0
    with writing(folder, threads=1) as writer:
        for claim in claims:
            body = claim.model_dump_json().encode()
            writer.add_document(entry(claim.external_id, claim.claim_text, body))
            count += 1
    return count


class SparseIndex:
    def __init__(self, generation: Path, source: ClaimsFile) -> None:
        self.source, self._index = source, Index(generation)

    def search(self, query: str, depth: int) -> ClaimRanking:
        rows = self._index.search(query, depth)
        return [(PaperClaim.model_validate_json(body), score) for _, score, body in rows]

    def holds(self, id: str) -> bool:
        return self._index.has_any(self._index.with_ids([id]))


def open_sparse(config: ClaimsConfig, cache: Cache) -> SparseIndex:
    folder = config.paths.artifacts / "sparse"
    if not (manifest := read_manifest(folder)):
        raise InputError(f"{folder} holds no index. Run: victus-rag index sparse")
    refuse_stale(manifest, config, "sparse")
    return SparseIndex(lifecycle.verified(folder / manifest.generation, cache), manifest.source)
