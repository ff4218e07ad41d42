"""A chat model writes queries for sampled claims. Each batch is saved, so a rerun goes on."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from filelock import FileLock
from pydantic import create_model

from trec_rag.claims.beir import Status, open_status, save_status, write_collection
from trec_rag.claims.built import Source
from trec_rag.claims.config import Settings
from trec_rag.claims.parquet import read_claims
from trec_rag.claims.sampling import Sample, draw
from trec_rag.core import files
from trec_rag.core.cache import Cache
from trec_rag.core.chat import Chat, Prompts, size_of
from trec_rag.core.config_types import Text
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.hashing import key_of
from trec_rag.core.origins import origin_of
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient

_PROMPTS = Prompts(__file__)
# The chat client's messages name the keys of a block, and here they stand alone.
_BLOCK = "writer"
_KEYS = {"model": "openai_model", "temperature": "llm_temperature", "max_tokens": "llm_max_tokens"}


def generate_beir(
    settings: Settings, cache: Cache, overwrite: bool, on_progress: Callable[[str], None]
) -> Status:
    if not settings.writer.base_url:
        raise InputError(
            "generate-beir sends claims to a chat model, and no endpoint is named. "
            "Set api_base (--api-base), for example to https://api.openai.com/v1."
        )
    own = settings.single_prompt_file
    single = files.read_text(own) if own else _PROMPTS("single")
    if not single.strip():
        raise InputError(f"{own} is empty. Write the instructions there.")
    prompts = {"single_specificity": single, "multi_relevance": _PROMPTS("multi")}
    cache.set_origin(origin_of([settings.paths.claims]))
    claims = list(read_claims(settings.paths.claims, settings.parquet_contract))
    source = Source.of(settings.paths.claims, settings.parquet_contract)
    samples, folder = draw(claims, source, settings), settings.beir_folder
    shown = [[s.query_id, *s.relevant_ids, *(c.claim_text for c in s.claims)] for s in samples]
    fingerprint = key_of(
        shown, prompts, settings.openai_model, settings.llm_temperature, settings.split
    )
    if not settings.output_dir:
        files.make_own_folder(settings.paths.artifacts)
    files.make_own_folder(folder)
    with FileLock(folder / ".generation.lock"):
        status = open_status(folder, fingerprint, len(samples), overwrite)
        chat = ChatClient(settings.writer, _BLOCK, cache, Budget(None))
        try:
            if left := [sample for sample in samples if sample.query_id not in status.queries]:
                chat.check()
            for batch in _batches(left, settings.llm_claim_batch_size, chat):
                save_status(folder, status)
                on_progress(f"{len(status.queries):,} of {len(samples):,} queries")
                status.queries |= _write(chat, prompts[batch[0].category], batch)
            save_status(folder, status)
            write_collection(folder, claims, samples, status.queries, source, settings)
        except (TrecRagError, OSError) as error:
            said = re.sub(rf"{_BLOCK}\.(\w+)", lambda m: _KEYS.get(m[1], m[1]), str(error))
            status.status, status.error = "failed", said
            save_status(folder, status)
            raise (InputError if isinstance(error, InputError) else TrecRagError)(
                f"{said.rstrip('.')}. {len(status.queries):,} of {len(samples):,} queries are "
                "saved; the same command goes on from there."
            ) from None
        status.status = "complete"
        save_status(folder, status)
    return status


def _texts(sample: Sample) -> list[str]:
    return [claim.claim_text for claim in sample.claims]


def _batches(samples: list[Sample], most_claims: int, chat: Chat) -> Iterator[list[Sample]]:
    """Each is of one category, and fits the model."""
    batch: list[Sample] = []
    for sample in samples:
        if size_of(_texts(sample)) > chat.room:
            raise InputError(
                f"The claim '{sample.claims[0].external_id}' is too long for openai_model. "
                "Lower llm_max_tokens, or choose another seed."
            )
        texts = [_texts(each) for each in [*batch, sample]]
        full = sum(map(len, texts)) > most_claims or size_of(texts) > chat.room
        if batch and (full or batch[0].category != sample.category):
            yield batch
            batch = []
        batch.append(sample)
    if batch:
        yield batch


def _write(chat: Chat, instructions: str, batch: list[Sample]) -> dict[str, str]:
    # A required field for each sample, so that none can be skipped or mixed up.
    fields: dict[str, Any] = {sample.query_id: (Text, ...) for sample in batch}
    items = {sample.query_id: _texts(sample) for sample in batch}
    reply = chat.ask(instructions, {"items": items}, create_model("Queries", **fields))
    return {id: " ".join(query.split()) for id, query in reply}
