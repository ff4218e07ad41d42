"""A claim from a paper, and a ranking of claims."""

import re
from pathlib import PureWindowsPath
from typing import Any, Self

from trec_rag.core.formats.tables import as_id, first_of
from trec_rag.core.records.documents import Record

# This extracts the paper from a claim id such as 'paper:3', 'paper::3' or 'paper#3'.
_PAPER_IN_ID = re.compile(r"(.*[^:#])[:#]+[^:#]+", re.DOTALL)


class PaperClaim(Record):
    external_id: str
    claim_text: str
    source_path: str
    source_locator: str
    paper_id: str
    metadata: dict[str, Any]

    @classmethod
    def of(cls, id: str, text: str, metadata: dict[str, Any], **known: Any) -> Self:
        """Build a claim. Source and paper fields in `known` override those in `metadata`."""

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


# Claims with their scores, the best first.
ClaimRanking = list[tuple[PaperClaim, float]]


def _paper_of(id: str, source_path: str) -> str:
    if found := _PAPER_IN_ID.fullmatch(id):
        return found[1]
    # PureWindowsPath accepts both forward slashes and backslashes.
    return PureWindowsPath(source_path).stem or id
