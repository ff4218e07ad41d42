"""Searching claims in sparse, dense or hybrid mode."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Literal

from trec_rag.claims.config import ClaimsConfig
from trec_rag.claims.index import open_sparse
from trec_rag.claims.records import ClaimRanking, PaperClaim
from trec_rag.core import limits, tracing, usage
from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.text import lexical
from trec_rag.core.tracing import Attributes
from trec_rag.ranking.fusion import candidates_for, fuse
from trec_rag.traces.recording import record

Mode = Literal["sparse", "dense", "hybrid"]
Json = dict[str, Any]

_SNIPPET_CHARACTERS = 240
_SUPPORT_FIELDS = ("support_section", "evidence_span", "context_matches")
_GROUNDING_FIELDS = (
    "paper_id",
    "source_path",
    "source_locator",
    "support_section",
    "evidence_span",
)


@contextmanager
def open_searcher(
    config: ClaimsConfig, mode: Mode, stage: str = "query"
) -> Iterator["ClaimSearcher"]:
    with ExitStack() as stack:
        searcher = ClaimSearcher(config, mode, stage, stack)
        with record(config.telemetry, config.paths.artifacts, False) as receipt:
            yield searcher
    if receipt:
        for note in receipt.notes:
            usage.note(note)


class ClaimSearcher:
    def __init__(self, config: ClaimsConfig, mode: Mode, stage: str, stack: ExitStack) -> None:
        self.mode, self._config, self._stage = mode, config, stage
        cache = stack.enter_context(closing(Cache(cache_root())))
        self._sparse = open_sparse(config, cache) if mode != "dense" else None
        self._dense = None
        # The collection and embedding model of a dense search. Empty in sparse mode.
        self.dense_details: dict[str, str] = {}
        if mode != "sparse":
            from trec_rag.claims.dense import DenseIndex

            self._dense = DenseIndex(config, cache, stack)
            self.dense_details = {
                "collection": config.qdrant.collection,
                "query_provider": self._dense.provider.kind,
                "dense_model_name": self._dense.provider.model,
            }
        sources = [each.source for each in (self._sparse, self._dense) if each and each.source]
        if sources and not sources[0].same_claims(sources[-1]):
            raise InputError(
                f"The sparse index is of {sources[0].path} and the qdrant index of "
                f"{sources[1].path}, which differ. Index the same claims in both."
            )
        self.source = sources[0] if sources else None

    def holds(self, id: str) -> bool:
        return any(index.holds(id) for index in (self._sparse, self._dense) if index)

    def search(self, query: str, top_k: int) -> Json:
        if not (query := well_formed(query)).strip():
            raise InputError("The query is empty. Give some words to search for.")
        if len(query) > limits.NARRATIVE_CHARACTERS:
            raise InputError(f"The query is over {limits.NARRATIVE_CHARACTERS:,} characters.")
        settings: Json = {"backend": self.mode, "top_k": top_k, **self.dense_details}
        attributes = {
            "app.pipeline_stage": self._stage,
            "dataset.name": self.source.path.stem
            if self.source
            else self.dense_details["collection"],
            "user.query.length_words": len(query.split()),
            "input.value": query,
            **{f"retrieval.{name}": value for name, value in settings.items()},
        }
        with tracing.span("rag.query", "RETRIEVER", attributes) as span:
            results = self._results(query, top_k)
            if span.recorded:
                span.set(_span_attributes(results, self._config.telemetry.max_documents))
        head = {"query": query, "top_k": top_k, "result_count": len(results)}
        return head | self.dense_details | {"results": results}

    def _results(self, query: str, top_k: int) -> list[Json]:
        depth = candidates_for(top_k) if self.mode == "hybrid" else top_k
        indexes = {"sparse": self._sparse, "dense": self._dense}
        parts = {name: index.search(query, depth) for name, index in indexes.items() if index}
        found = _fused(parts, top_k) if self.mode == "hybrid" else parts[self.mode]
        scores_and_ranks = {
            name: {claim.external_id: (score, rank) for rank, (claim, score) in enumerate(each, 1)}
            for name, each in parts.items()
        }
        words, results = _searched_words(query), []
        for rank, (claim, score) in enumerate(found, 1):
            result = _result(rank, score, claim)
            if self._sparse:
                stems = Counter(lexical.stems(claim.claim_text))
                counts = {word: stems[stem] for stem, word in words.items() if stems[stem]}
                result |= {"matched_terms": list(counts), "term_counts": counts}
                result |= {
                    k: v for k in _SUPPORT_FIELDS if (v := claim.metadata.get(k)) is not None
                }
            else:
                result |= self.dense_details
            if self.mode == "hybrid":
                for name, by_id in scores_and_ranks.items():
                    place = by_id.get(claim.external_id, (None, None))
                    result[f"{name}_score"], result[f"{name}_rank"] = place
            results.append(result)
        return results


def _fused(parts: dict[str, ClaimRanking], top_k: int) -> ClaimRanking:
    claims = {claim.external_id: claim for claim, _ in parts["dense"] + parts["sparse"]}
    sparse, dense = ([(c.external_id, s) for c, s in parts[name]] for name in ("sparse", "dense"))
    return [(claims[id], score) for id, score in fuse(sparse, dense, top_k)]


def _result(rank: int, score: float, claim: PaperClaim) -> Json:
    snippet = " ".join(claim.claim_text.split())
    if len(snippet) > _SNIPPET_CHARACTERS:
        snippet = snippet[:_SNIPPET_CHARACTERS].rsplit(" ", 1)[0] + "…"
    return {"rank": rank, "score": score, "unit_type": "claim", "snippet": snippet} | dict(claim)


def _searched_words(query: str) -> dict[str, str]:
    """Map each stem that BM25 searches for to the first query word with that stem."""
    wanted, words = set(lexical.query_terms(query)), dict[str, str]()
    for word in re.findall(r"[^\W_]+", lexical.normalized(query)):
        for stem in wanted.intersection(lexical.stems(word)):
            words.setdefault(stem, word)
    return words


def _span_attributes(results: Sequence[Json], most: int) -> Attributes:
    attributes: Json = {"retrieval.result_count": len(results)}
    for number, result in enumerate(results[:most]):
        known = result["metadata"] | result
        grounding = {name: known[name] for name in _GROUNDING_FIELDS if known.get(name)}
        fields = {
            "rank": result["rank"],
            "score": result["score"],
            "id": result["external_id"],
            "content": result["claim_text"],
            "source_locator": result["source_locator"],
            "metadata": json.dumps(result["metadata"], ensure_ascii=False),
            "grounding": json.dumps(grounding, ensure_ascii=False),
        }
        attributes |= {f"retrieval.documents.{number}.document.{k}": v for k, v in fields.items()}
    return attributes
