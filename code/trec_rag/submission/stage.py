"""Choosing a topic's documents, at a depth of its own, and ordering them."""

from typing import Literal

from trec_rag.core.chunks import Chunk, chunk
from trec_rag.core.config import Ordering
from trec_rag.core.evidence import Selection, Submission
from trec_rag.core.records import Passage, SearchResult
from trec_rag.core.services import Corpus, Scorer
from trec_rag.runner.stage import Stage
from trec_rag.submission import fused, reference


def select(
    search: SearchResult,
    corpus: Corpus,
    scorer: Scorer,
    *,
    selection: Literal["fused", "reference", "all"],
    orderings: tuple[Ordering, ...],
    scoring_budget: int | Literal["all"],
    chunk_max_characters: int,
    chunk_overlap_characters: int,
) -> Submission:
    admitted = dict.fromkeys(search.bodies, "retrieved")
    if selection != "all":
        admitted = (fused if selection == "fused" else reference).admit(search)
    scored = reference.by_document(passage for lane in search.lanes for passage in lane.scored)
    keys = {"fused": fused.sort_keys(search)}
    if admitted and set(orderings) != {"fused"}:
        # These orderings score each admitted document against every lane.
        documents = corpus.documents({id: search.bodies[id] for id in admitted})
        chunks: list[Chunk] = []
        for id, document in documents.items():
            own = chunk(document, chunk_max_characters, chunk_overlap_characters)
            seen = {passage.id for passage in scored.get(id, [])} or {own[0].id}
            chunks += [each for each in own if scoring_budget == "all" or each.id in seen]
        texts = [documents[each.document_id].with_headings(each.start, each.end) for each in chunks]
        crossed = []
        for result in search.lanes:
            logits = scorer.score([(result.lane.text, text) for text in texts]).tolist()
            crossed.append(
                [Passage(*c, logit, logit) for c, logit in zip(chunks, logits, strict=True)]
            )
        keys |= reference.sort_keys(search, crossed)

    source_rank: dict[str, int] = {}
    for event in search.events:
        for rank, (id, _) in enumerate(event.hits):
            source_rank[id] = min(rank, source_rank.get(id, rank))
    by_source = sorted(admitted, key=lambda id: (source_rank[id], id))
    left_out = {
        True: "scored below every lane's cutoff",
        False: "ranked too low by BM25 to be scored",
    }
    return Submission(
        selections=tuple(
            Selection(
                document_id=id,
                selected=id in admitted,
                reason=admitted.get(id) or left_out[id in scored],
            )
            for id in search.bodies
        ),
        orderings={
            name: tuple(sorted(by_source, key=keys.get(name, {}).__getitem__, reverse=True))
            for name in orderings
        },
    )


STAGE = Stage("selection", select, version=1, blocks=("submission", "passage"))
