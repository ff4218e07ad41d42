"""An index of claims: what it was built from, and BM25 search over it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from trec_rag.claims.config import ClaimsConfig, ParquetContractConfig
from trec_rag.claims.parquet import PaperClaim
from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage import files
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.core.text import lexical
from trec_rag.corpus.local.index import Index, entry, writing
from trec_rag.corpus.local.indexing import locked, new_generation, remove_other_generations

_MANIFEST = "claims-index.json"

Found = list[tuple[PaperClaim, float]]


class ClaimsFile(Record):
    path: Path
    # Size and times: while they stay the same, the file is not hashed again.
    stat: tuple[int, int, int]
    sha256: str
    contract: ParquetContractConfig

    @classmethod
    def of(
        cls, path: Path, contract: ParquetContractConfig, known: "ClaimsFile | None" = None
    ) -> Self:
        found = path.stat()
        stat = (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        digest = known.sha256 if known and known.stat == stat else file_sha256(path)
        return cls(path=path.absolute(), stat=stat, sha256=digest, contract=contract)

    def check_unchanged(self) -> None:
        """Call once the claims are read, so that they are stored under no other content's hash."""
        if ClaimsFile.of(self.path, self.contract) != self:
            raise InputError(f"{self.path} changed while it was being read. Run this again.")

    def same_claims(self, other: "ClaimsFile") -> bool:
        return self.sha256 == other.sha256 and dict(self.contract) == dict(other.contract)


class ClaimIndexManifest(Record):
    version: Literal[1] = 1
    source: ClaimsFile
    claims: int
    generation: str
    # Of the vectors. Empty if they came with the claims, and no model was named.
    model: str = ""
    # The state of Qdrant's embedded files when they held just what the generation holds.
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


def publish(folder: Path, scratch: Path, built: ClaimIndexManifest) -> None:
    """Call with the folder locked. The new index takes effect in one rename."""
    files.move_into_place(scratch, folder / built.generation)
    files.write_atomically(folder / _MANIFEST, built.model_dump_json(indent=1))
    remove_other_generations(folder, built.generation)
    files.remove_scratch_folders(folder)


def refuse_stale(built: ClaimIndexManifest, settings: ClaimsConfig, kind: str) -> None:
    """An index answers for the file that is named, or else its own. That file may be gone."""
    named = "claims" in settings.paths.model_fields_set
    path = settings.paths.claims if named else built.source.path
    own = "parquet_contract" in settings.model_fields_set
    contract = settings.parquet_contract if own else built.source.contract
    if path.is_file():
        current = ClaimsFile.of(path, contract, built.source).same_claims(built.source)
    else:
        current = path.absolute() == built.source.path
    if not current:
        raise InputError(
            f"The {kind} index does not hold the claims that are now in {path}. "
            f"Run: victus-rag index {kind} --claims {shlex.quote(str(path))}"
        )


def index_sparse(settings: ClaimsConfig) -> ClaimIndexManifest:
    # pyarrow would slow the start of every query.
    from trec_rag.claims.parquet import read_claims, require_file

    path, contract = settings.paths.claims, settings.parquet_contract
    require_file(path)
    files.make_own_folder(settings.paths.artifacts)
    source = ClaimsFile.of(path, contract)
    return write_sparse(settings.paths.artifacts / "sparse", source, read_claims(path, contract))


def write_sparse(
    folder: Path, source: ClaimsFile, claims: Iterable[PaperClaim]
) -> ClaimIndexManifest:
    with locked(folder), files.scratch_folder(folder) as scratch:
        count = 0
        with writing(scratch, threads=1) as writer:
            for claim in claims:
                body = claim.model_dump_json().encode()
                writer.add_document(entry(claim.external_id, claim.claim_text, body))
                count += 1
        source.check_unchanged()
        built = ClaimIndexManifest(source=source, claims=count, generation=new_generation())
        publish(folder, scratch, built)
    return built


class SparseIndex:
    def __init__(self, folder: Path, built: ClaimIndexManifest) -> None:
        self.built, self._index = built, Index(folder, built)

    def search(self, query: str, depth: int) -> Found:
        rows = self._index.search(query, depth)
        return [(PaperClaim.model_validate_json(body), score) for _, score, body in rows]

    def holds(self, id: str) -> bool:
        try:
            return bool(self._index.body(id))
        except InputError:
            return False


def open_sparse(settings: ClaimsConfig) -> SparseIndex:
    folder = settings.paths.artifacts / "sparse"
    if not (built := read_manifest(folder)):
        raise InputError(f"{folder} holds no index. Run: victus-rag index sparse")
    refuse_stale(built, settings, "sparse")
    return SparseIndex(folder, built)


def searched_words(query: str) -> dict[str, str]:
    """Each word that BM25 looks for, as it was first typed, by its stem."""
    wanted, words = set(lexical.query_terms(query)), dict[str, str]()
    for word in re.findall(r"[^\W_]+", lexical.normalized(query)):
        for stem in wanted.intersection(lexical.stems(word)):
            words.setdefault(stem, word)
    return words


def matches(words: dict[str, str], text: str) -> dict[str, int]:
    """How often the text has each word, in any of its forms."""
    counts = Counter(lexical.stems(text))
    return {word: counts[stem] for stem, word in words.items() if counts[stem]}
