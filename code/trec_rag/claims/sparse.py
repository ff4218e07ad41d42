"""BM25 over claims, with the engine and the words of every other corpus."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from trec_rag.claims.built import Built, Source, publish, read_built, refuse_stale
from trec_rag.claims.claim import Claim
from trec_rag.claims.config import Settings
from trec_rag.core import files, lexical
from trec_rag.core.errors import InputError
from trec_rag.corpus.index import Index, entry, writing
from trec_rag.corpus.indexing import locked, new_generation

Found = list[tuple[Claim, float]]


def index_sparse(settings: Settings) -> Built:
    # pyarrow would slow the start of every query.
    from trec_rag.claims.parquet import read_claims, require_file

    path, contract = settings.paths.claims, settings.parquet_contract
    require_file(path)
    files.make_own_folder(settings.paths.artifacts)
    source = Source.of(path, contract)
    return write_sparse(settings.paths.artifacts / "sparse", source, read_claims(path, contract))


def write_sparse(folder: Path, source: Source, claims: Iterable[Claim]) -> Built:
    with locked(folder), files.scratch_folder(folder) as scratch:
        count = 0
        with writing(scratch, threads=1) as writer:
            for claim in claims:
                body = claim.model_dump_json().encode()
                writer.add_document(entry(claim.external_id, claim.claim_text, body))
                count += 1
        source.check_unchanged()
        built = Built(source=source, claims=count, generation=new_generation())
        publish(folder, scratch, built)
    return built


class SparseIndex:
    def __init__(self, folder: Path, built: Built) -> None:
        self.built, self._index = built, Index(folder, built)

    def search(self, query: str, depth: int) -> Found:
        rows = self._index.search(query, depth)
        return [(Claim.model_validate_json(body), score) for _, score, body in rows]

    def holds(self, id: str) -> bool:
        try:
            return bool(self._index.body(id))
        except InputError:
            return False


def open_sparse(settings: Settings) -> SparseIndex:
    folder = settings.paths.artifacts / "sparse"
    if not (built := read_built(folder)):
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
