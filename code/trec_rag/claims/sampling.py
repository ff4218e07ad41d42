"""Seeded samples of claims for a model to write queries about."""

from typing import Literal, NamedTuple

from trec_rag.claims.built import Source
from trec_rag.claims.claim import Claim
from trec_rag.claims.config import Settings
from trec_rag.claims.sparse import SparseIndex, write_sparse
from trec_rag.core.errors import InputError
from trec_rag.core.hashing import key_of
from trec_rag.core.temporary import temporary_folder

_GROUP = 3
_NEIGHBOURS = 10
# Of a claim's own score. Below this, a neighbour shares no more than a stray word.
_LEAST_SHARE = 0.15


class Sample(NamedTuple):
    query_id: str
    category: Literal["single_specificity", "multi_relevance"]
    claims: list[Claim]
    # Theirs, and those of any claims that say the same in the same words.
    relevant_ids: list[str]

    def is_copied_in(self, query: str) -> bool:
        """A weak model repeats the claim, and any search then finds it."""
        return any(_wording(claim.claim_text) in _wording(query) for claim in self.claims)


def draw(claims: list[Claim], source: Source, settings: Settings) -> list[Sample]:
    """The order of the file's rows does not matter."""
    twins: dict[str, list[Claim]] = {}
    for claim in sorted(claims, key=lambda claim: key_of(settings.seed, claim.external_id)):
        twins.setdefault(_wording(claim.claim_text), []).append(claim)
    distinct, singles = [same[0] for same in twins.values()], settings.single_specificity_count
    if len(distinct) < singles:
        raise InputError(
            f"{settings.paths.claims} has {len(distinct):,} different claims, too few for "
            f"{singles:,} queries. Lower single_specificity_count and total_queries."
        )
    groups = [[claim] for claim in distinct[:singles]]
    if settings.multi_relevance_count:
        groups += _related(distinct[::-1], source, settings.multi_relevance_count)
    return [
        Sample(
            f"q{number:04d}",
            "multi_relevance" if group[1:] else "single_specificity",
            group,
            sorted(
                twin.external_id for claim in group for twin in twins[_wording(claim.claim_text)]
            ),
        )
        for number, group in enumerate(groups, 1)
    ]


def _wording(text: str) -> str:
    return " ".join(text.casefold().split())


def _related(claims: list[Claim], source: Source, count: int) -> list[list[Claim]]:
    """Groups with no claim in common, each a claim and its nearest by BM25."""
    groups: list[list[Claim]] = []
    used: set[str] = set()
    with temporary_folder() as folder:
        index = SparseIndex(folder, write_sparse(folder, source, claims))
        for claim in claims:
            if claim.external_id in used:
                continue
            found = index.search(claim.claim_text, _NEIGHBOURS)
            near = [
                other
                for other, score in found
                if score >= _LEAST_SHARE * found[0][1]
                and other.external_id not in used
                and other.external_id != claim.external_id
            ]
            if near:
                groups.append([claim, *near[: _GROUP - 1]])
                used.update(each.external_id for each in groups[-1])
            if len(groups) == count:
                return groups
    raise InputError(
        f"{source.path} has only {len(groups):,} groups of related claims. "
        "Lower multi_relevance_count and total_queries."
    )
