"""A test collection in BEIR's layout, whose queries a chat model writes for sampled claims."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, ValidationError, computed_field, create_model

from trec_rag.claims.config import ClaimsConfig
from trec_rag.claims.index import ClaimsFile, SparseIndex, write_sparse
from trec_rag.claims.parquet import read_claims
from trec_rag.claims.records import PaperClaim
from trec_rag.core import usage
from trec_rag.core.chat import Chat, Prompts, size_of
from trec_rag.core.config.schema import Text
from trec_rag.core.errors import InputError, TrecRagError, listing
from trec_rag.core.formats.text import read_text
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import make_own_folder, temporary_folder, write_atomically
from trec_rag.core.storage.hashing import file_sha256, key_of
from trec_rag.core.storage.origins import origin_of
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient

_MAX_GROUP_SIZE = 3
_NEIGHBOURS = 10
# A neighbour with less than this share of the top BM25 score has only a stray word in common.
_MIN_SCORE_RATIO = 0.15

_STATUS, _MANIFEST = "generation_status.json", "manifest.json"
_CORPUS, _QUERIES = "corpus.jsonl", "queries.jsonl"

_PROMPTS = Prompts(__file__)
# The chat client's errors name keys as 'writer.model'. They are rewritten to this config's keys.
_BLOCK = "writer"
_KEYS = {"model": "openai_model", "temperature": "llm_temperature", "max_tokens": "llm_max_tokens"}


class _Sample(NamedTuple):
    query_id: str
    category: Literal["single_specificity", "multi_relevance"]
    claims: list[PaperClaim]
    # The ids of `claims`, and of any other claims with the same text.
    relevant_ids: list[str]

    @property
    def texts(self) -> list[str]:
        return [claim.claim_text for claim in self.claims]

    def is_copied_in(self, query: str) -> bool:
        """Whether the query repeats a claim, as a weak model's may. Any search would find it."""
        return any(_normalized(text) in _normalized(query) for text in self.texts)


class _Status(BaseModel):
    version: Literal[1] = 1
    status: Literal["running", "failed", "complete"] = "running"
    error: str | None = None
    # A hash of everything that determines the queries.
    fingerprint: str
    total_queries: int
    queries: dict[str, str] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def completed_queries(self) -> int:
        return len(self.queries)


def generate_beir(
    config: ClaimsConfig, cache: Cache, overwrite: bool, on_progress: Callable[[str], None]
) -> int:
    """Generate the test collection, resuming earlier work, and return the number of queries."""
    if not config.writer.base_url:
        raise InputError(
            "generate-beir sends claims to a chat model, and no endpoint is named. "
            "Set api_base (--api-base), for example to https://api.openai.com/v1."
        )
    own = config.single_prompt_file
    single = read_text(own) if own else _PROMPTS("single")
    if not single.strip():
        raise InputError(f"{own} is empty. Write the instructions there.")
    prompts = {"single_specificity": single, "multi_relevance": _PROMPTS("multi")}
    cache.set_origin(origin_of([config.paths.claims]))
    claims = list(read_claims(config.paths.claims, config.parquet_contract))
    source = ClaimsFile.of(config.paths.claims, config.parquet_contract)
    samples, folder = _draw_samples(claims, source, config), config.beir_folder
    shown = [[s.query_id, *s.relevant_ids, *s.texts] for s in samples]
    fingerprint = key_of(shown, prompts, config.openai_model, config.llm_temperature, config.split)
    if not config.output_dir:
        make_own_folder(config.paths.artifacts)
    make_own_folder(folder)
    with FileLock(folder / ".generation.lock"):
        status = _open_status(folder, fingerprint, len(samples), overwrite)
        chat = ChatClient(config.writer, _BLOCK, cache, Budget(None))
        try:
            if left := [sample for sample in samples if sample.query_id not in status.queries]:
                chat.check()
            for batch in _batches(left, config.llm_claim_batch_size, chat):
                _save_status(folder, status)
                on_progress(f"{len(status.queries):,} of {len(samples):,} queries")
                status.queries |= _write_queries(chat, prompts[batch[0].category], batch)
            _save_status(folder, status)
            _write_collection(folder, claims, samples, status.queries, source, config)
        except (TrecRagError, OSError) as error:
            message = re.sub(rf"{_BLOCK}\.(\w+)", lambda m: _KEYS.get(m[1], m[1]), str(error))
            status.status, status.error = "failed", message
            _save_status(folder, status)
            raise (InputError if isinstance(error, InputError) else TrecRagError)(
                f"{message.rstrip('.')}. {len(status.queries):,} of {len(samples):,} queries are "
                "saved; the same command goes on from there."
            ) from None
        status.status = "complete"
        _save_status(folder, status)
    return status.completed_queries


def _draw_samples(
    claims: list[PaperClaim], source: ClaimsFile, config: ClaimsConfig
) -> list[_Sample]:
    """Sample claims by a seeded hash of their ids, so the order of the rows does not matter."""
    by_text: dict[str, list[PaperClaim]] = {}
    for claim in sorted(claims, key=lambda claim: key_of(config.seed, claim.external_id)):
        by_text.setdefault(_normalized(claim.claim_text), []).append(claim)
    distinct, singles = [same[0] for same in by_text.values()], config.single_specificity_count
    if len(distinct) < singles:
        raise InputError(
            f"{config.paths.claims} has {len(distinct):,} different claims, too few for "
            f"{singles:,} queries. Lower single_specificity_count and total_queries."
        )
    groups = [[claim] for claim in distinct[:singles]]
    if config.multi_relevance_count:
        groups += _related_groups(distinct[::-1], source, config.multi_relevance_count)
    return [
        _Sample(
            f"q{number:04d}",
            "multi_relevance" if group[1:] else "single_specificity",
            group,
            sorted(
                duplicate.external_id
                for claim in group
                for duplicate in by_text[_normalized(claim.claim_text)]
            ),
        )
        for number, group in enumerate(groups, 1)
    ]


def _normalized(text: str) -> str:
    return " ".join(text.casefold().split())


def _related_groups(
    claims: list[PaperClaim], source: ClaimsFile, count: int
) -> list[list[PaperClaim]]:
    """Make `count` disjoint groups, each of a claim and its nearest neighbours by BM25."""
    groups: list[list[PaperClaim]] = []
    used: set[str] = set()
    with temporary_folder() as folder:
        write_sparse(folder, claims)
        index = SparseIndex(folder, source)
        for claim in claims:
            if claim.external_id in used:
                continue
            found = index.search(claim.claim_text, _NEIGHBOURS)
            near = [
                other
                for other, score in found
                if score >= _MIN_SCORE_RATIO * found[0][1]
                and other.external_id not in used
                and other.external_id != claim.external_id
            ]
            if near:
                groups.append([claim, *near[: _MAX_GROUP_SIZE - 1]])
                used.update(each.external_id for each in groups[-1])
            if len(groups) == count:
                return groups
    raise InputError(
        f"{source.path} has only {len(groups):,} groups of related claims. "
        "Lower multi_relevance_count and total_queries."
    )


def _open_status(folder: Path, fingerprint: str, total: int, overwrite: bool) -> _Status:
    """Return the status to resume from. Existing queries are discarded only with --overwrite."""
    fresh = _Status(fingerprint=fingerprint, total_queries=total)
    try:
        old = _Status.model_validate_json((folder / _STATUS).read_bytes())
    except (FileNotFoundError, ValidationError):
        old = None
    if old and old.fingerprint == fingerprint:
        return fresh.model_copy(update={"queries": old.queries})
    named = [folder / name for name in (_MANIFEST, _CORPUS, _QUERIES)]
    existing = [path for path in [*named, *folder.glob("qrels/*.tsv")] if path.exists()]
    if (existing or (old.queries if old else (folder / _STATUS).exists())) and not overwrite:
        raise InputError(
            f"{folder} holds queries made from other claims or settings. "
            "Choose another output_dir, or replace them with --overwrite."
        )
    # The new queries reuse the same ids, so the old qrels would seem to apply to them.
    for path in existing:
        path.unlink()
    return fresh


def _save_status(folder: Path, status: _Status) -> None:
    write_atomically(folder / _STATUS, status.model_dump_json(indent=1) + "\n")


def _batches(samples: list[_Sample], most_claims: int, chat: Chat) -> Iterator[list[_Sample]]:
    """Split the samples into batches of one category that fit the model's context."""
    batch: list[_Sample] = []
    for sample in samples:
        if size_of(sample.texts) > chat.max_data_bytes:
            raise InputError(
                f"The claim '{sample.claims[0].external_id}' is too long for openai_model. "
                "Lower llm_max_tokens, or choose another seed."
            )
        texts = [each.texts for each in [*batch, sample]]
        full = sum(map(len, texts)) > most_claims or size_of(texts) > chat.max_data_bytes
        if batch and (full or batch[0].category != sample.category):
            yield batch
            batch = []
        batch.append(sample)
    if batch:
        yield batch


def _write_queries(chat: Chat, instructions: str, batch: list[_Sample]) -> dict[str, str]:
    # A required field for each sample, so that none can be skipped or mixed up.
    fields: dict[str, Any] = {sample.query_id: (Text, ...) for sample in batch}
    items = {sample.query_id: sample.texts for sample in batch}
    reply = chat.ask(instructions, {"items": items}, create_model("Queries", **fields))
    return {id: " ".join(query.split()) for id, query in reply}


def _write_collection(
    folder: Path,
    claims: list[PaperClaim],
    samples: list[_Sample],
    queries: dict[str, str],
    source: ClaimsFile,
    config: ClaimsConfig,
) -> None:
    if copied := [each.query_id for each in samples if each.is_copied_in(queries[each.query_id])]:
        usage.note(f"These queries repeat their claim: {listing(copied)}. Try a stronger model.")
    qrels = io.StringIO()
    rows = [(sample.query_id, id, 1) for sample in samples for id in sample.relevant_ids]
    writer = csv.writer(qrels, delimiter="\t", lineterminator="\n")
    writer.writerows([("query-id", "corpus-id", "score"), *rows])
    written = (
        {"_id": each.query_id, "text": queries[each.query_id], "metadata": _query_metadata(each)}
        for each in samples
    )
    judged = {_QUERIES: _lines(written), f"qrels/{config.split}.tsv": qrels.getvalue()}
    write_atomically(folder / _CORPUS, _lines(map(_document, claims)))
    for name, text in judged.items():
        # An existing file is for these same samples, and someone may have corrected it by hand.
        if not (folder / name).exists():
            write_atomically(folder / name, text)
    keys = "total_queries single_specificity_count multi_relevance_count seed split openai_model"
    manifest = {
        "version": 1,
        "queries_written_by": "model",
        "note": "The queries are model-written, and no person has checked them. The claims that "
        "the model was shown count as relevant; other claims may be relevant too.",
        **config.model_dump(include={*keys.split(), "llm_temperature"}),
        "copied_queries": copied,
        "claims": len(claims),
        "claims_sha256": source.sha256,
        "files": {name: file_sha256(folder / name) for name in (_CORPUS, *judged)},
    }
    write_atomically(folder / _MANIFEST, json.dumps(manifest, indent=1) + "\n")


def _query_metadata(sample: _Sample) -> dict[str, object]:
    return {"category": sample.category, "claim_ids": [c.external_id for c in sample.claims]}


def _document(claim: PaperClaim) -> dict[str, object]:
    place = claim.model_dump(include={"paper_id", "source_path", "source_locator"})
    return {
        "_id": claim.external_id,
        "title": str(claim.metadata.get("title") or ""),
        "text": claim.claim_text,
        "metadata": claim.metadata | place,
    }


def _lines(rows: Iterable[object]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
