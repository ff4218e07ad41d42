"""A handoff's passages as a model sees them: under handles, which are all that it can cite."""

import re
from collections.abc import Iterable
from itertools import zip_longest

from trec_rag.core import limits
from trec_rag.core.answers import Sentence
from trec_rag.core.chat import Prompts, size_of
from trec_rag.core.documents import Span
from trec_rag.core.evidence import Group, Handoff

PROMPTS = Prompts(__file__)

_TYPED_HANDLES = re.compile(r"\s*[\[(]P\d+(?:[,;] ?P\d+)*[\])]")


class Sources:
    def __init__(self, handoff: Handoff) -> None:
        self._handoff = handoff
        # The lanes take turns, so that any first part holds the best of each.
        turns = zip_longest(*(_passage_ids(group) for group in handoff.groups))
        ids = dict.fromkeys(id for turn in turns for id in turn if id)
        self._handles = {id: f"P{number}" for number, id in enumerate(ids, 1)}
        self.passages = {handle: handoff.passages[id] for id, handle in self._handles.items()}
        self._by_span = {span.id: handle for handle, span in self.passages.items()}

    def of_group(self, group: Group) -> list[str]:
        return [self._handles[id] for id in _passage_ids(group)]

    def handles(self, spans: Iterable[Span]) -> list[str]:
        return [self._by_span[span.id] for span in spans]

    def fit(self, handles: Iterable[str], room: int) -> dict[str, dict[str, str]]:
        """The passages for a prompt, in order until the room is used. There is always one."""
        shown: dict[str, dict[str, str]] = {}
        for handle in dict.fromkeys(handles):
            span = self.passages[handle]
            row = {"title": span.title, "section": span.place.section, "text": span.sentence}
            row = {key: value for key, value in row.items() if value}
            room -= size_of({handle: row})
            if room < 0 and shown:
                break
            shown[handle] = row
        return shown

    def claims(self, room: int) -> list[dict[str, object]]:
        """The claims that a model wrote, vital ones first. Quoted ones only repeat the passages."""
        findings = (found for group in self._handoff.groups for found in group.findings)
        passage_of = {found.span.id: self._handles[found.passage_id] for found in findings}
        written = [claim for claim in self._handoff.claims if claim.importance]
        rows: list[dict[str, object]] = []
        for claim in sorted(written, key=lambda claim: claim.importance != "vital"):
            handles = list(dict.fromkeys(passage_of[id] for id in claim.span_ids))
            row: dict[str, object] = {
                "claim": claim.text,
                "importance": claim.importance,
                "passages": handles,
            }
            if (room := room - size_of(row)) >= 0:
                rows.append(row)
        return rows

    def sentence(self, text: str, evidence: Iterable[str], shown: Iterable[str]) -> Sentence:
        """A handle that the model was not shown cites nothing."""
        allowed = set(shown)
        handles = [handle for handle in dict.fromkeys(evidence) if handle in allowed]
        cited = [self.passages[handle] for handle in handles]
        plain = " ".join(text.split())
        for typed in _TYPED_HANDLES.findall(plain):
            # '(P450)' may be the sentence's own.
            if "[" in typed or set(re.findall(r"P\d+", typed)) <= set(handles):
                plain = plain.replace(typed, "")
        return Sentence(text=plain, citations=tuple(cited[: limits.CITATIONS_PER_SENTENCE]))


def _passage_ids(group: Group) -> list[str]:
    return list(dict.fromkeys(found.passage_id for found in group.findings))
