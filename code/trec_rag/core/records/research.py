"""What an agent did for one topic, and what it found."""

from typing import Literal

from trec_rag.core.records.answers import Sentence
from trec_rag.core.records.documents import Record, Span
from trec_rag.core.records.retrieval import Result, SearchResult

StopReason = Literal[
    "complete", "budget spent", "no progress", "retrieval unavailable", "provider failure"
]


class Step(Record):
    """One tool call, or a reply that made none."""

    # 'coordinator', 'writer' or 'researcher 3'.
    actor: str
    tool: str
    arguments: str
    # A one-line summary of the result.
    outcome: str
    failed: bool = False


class Quote(Record):
    span: Span
    passage_id: str


class Nugget(Record):
    id: str
    text: str
    importance: Literal["vital", "okay"]
    quotes: tuple[Quote, ...]
    need_ids: tuple[str, ...]
    facet: str = ""
    contradicts: tuple[str, ...] = ()
    superseded_by: str = ""


class Need(Record):
    """A question that the agent drew from the narrative, and how far it has been answered."""

    id: str
    question: str
    # The words of the narrative that ask for this.
    words: str
    facets: tuple[str, ...] = ()
    status: Literal["unaddressed", "partial", "conflicted", "answerable"] = "unaddressed"
    draft: str = ""
    # The nuggets that the draft rests on.
    draft_nugget_ids: tuple[str, ...] = ()


class Research(Result):
    mode: Literal["coordinator", "writer"]
    reason: StopReason
    # Which budget was spent, or what failed.
    detail: str = ""
    # A lane for each distinct search, the narrative's first.
    search: SearchResult
    passages: dict[str, Span]
    needs: tuple[Need, ...]
    nuggets: tuple[Nugget, ...]
    # The writer's answer, before it is verified.
    draft: tuple[Sentence, ...] = ()
    steps: tuple[Step, ...]
    used: dict[str, int]
    # The searches' reciprocal-rank fusion, best first.
    fusion: tuple[tuple[str, float], ...]

    @property
    def live_nuggets(self) -> list[Nugget]:
        return [nugget for nugget in self.nuggets if not nugget.superseded_by]

    @property
    def unfinished(self) -> str:
        why = ": ".join(filter(None, [self.reason, self.detail]))
        return "" if self.live_nuggets else f"no grounded evidence was found ({why})"
