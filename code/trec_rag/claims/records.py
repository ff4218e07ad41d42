"""A claim from a paper, and a ranking of claims."""

import re
from pathlib import PureWindowsPath
from typing import Any, Self

from trec_rag.core.formats.tables import as_id, first_of
from trec_rag.core.records.documents import Record

# As in 'paper:3', 'paper::3' and 'paper#3'.
_IN_PAPER = re.compile(r"(.*[^:#])[:#]+[^:#]+", re.DOTALL)


class PaperClaim(Record):
    external_id: str
    claim_text: str
    source_path: str
    source_locator: str
    paper_id: str
    metadata: dict[str, Any]

    @classmethod
    def of(cls, id: str, text: str, metadata: dict[str, Any], **known: Any) -> Self:
        """`known` holds fields that stand beside the metadata, and come before it."""

        def given(*names: str) -> str:
            return as_id(first_of(known, names)) or as_id(first_of(metadata, names))

        source_path = given("source_path", "source_file")
        return cls(
            external_id=id,
            claim_text=text,
            source_path=source_path,
            source_locator=given("source_locator") or id,
            paper_id=given("paper_id") or _paper_of(id, source_path),
            metadata=metadata,
        )


# Each with its score, the best first.
ClaimRanking = list[tuple[PaperClaim, float]]


def _paper_of(id: str, source_path: str) -> str:
    if found := _IN_PAPER.fullmatch(id):
        return found[1]
    # It reads both kinds of slash.
    return PureWindowsPath(source_path).stem or id
