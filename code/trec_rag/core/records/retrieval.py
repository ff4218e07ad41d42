"""A topic, and what planning and passage search make for it."""

from typing import Literal, NamedTuple, Self

from trec_rag.core.records.documents import Record

NARRATIVE_LANE = "narrative"
MOST_QUERIES_PER_LANE = 3


class Result(Record):
    """What a stage makes."""

    version: Literal[1] = 1
    # What a user should know about how the result was made: a fallback, a cap, an empty search.
    notes: tuple[str, ...] = ()
    # An outage forced a fallback.
    provisional: bool = False

    def fallback(self, note: str, provisional: bool) -> Self:
        update = {"notes": (*self.notes, note), "provisional": self.provisional or provisional}
        return self.model_copy(update=update)

    @property
    def try_again(self) -> bool:
        """Whether a resumed experiment recomputes this result."""
        return self.provisional or bool(self.unfinished)

    @property
    def unfinished(self) -> str:
        """Why later stages must not use this result, or '' if they may."""
        return ""


class Topic(Record):
    id: str
    narrative: str


class Lane(Record):
    """One line of search: the whole narrative, or one subnarrative that stands alone."""

    id: str
    text: str
    # What sets this lane apart from the others, without their shared subject.
    facet: str
    heading: str = ""
    # Keyword searches, where a planner wrote any.
    queries: tuple[str, ...] = ()


class Plan(Result):
    topic: Topic
    lanes: tuple[Lane, ...]


class Hit(NamedTuple):
    document_id: str
    score: float
    # The document's cache key, not its text.
    body: str


class RetrievalEvent(Record):
    lane_id: str
    query: str
    hits: tuple[tuple[str, float], ...]


class Retrieved(Result):
    events: tuple[RetrievalEvent, ...]
    # Each document's cache key, by document id.
    bodies: dict[str, str]
    # Why some searches are missing.
    reasons: tuple[str, ...] = ()

    @property
    def try_again(self) -> bool:
        return bool(self.reasons)


class Passage(NamedTuple):
    id: str
    document_id: str
    start: int
    end: int
    # The scorer's raw output, and the score that passages are ranked by.
    logit: float
    score: float


class Name(NamedTuple):
    """A company, person or product that a lane names."""

    text: str
    # Its IDF, normalized over the lane's names, or 0 if it singles out no documents.
    weight: float
    # The ids of the documents that are about it.
    documents: tuple[str, ...]


class LaneResult(Record):
    lane: Lane
    # Every passage that was scored, best first. The first `kept` go on to be evidence.
    scored: tuple[Passage, ...]
    kept: int
    # The ids of the passages that serve as examples for pseudo-relevance feedback.
    examples: tuple[str, ...]
    # How many documents the passages were picked from.
    considered: int
    # Every document that was retrieved, best first, with its score in this lane.
    ranking: tuple[tuple[str, float], ...]
    names: tuple[Name, ...] = ()
    # The passages are those most central to their documents, and no scorer has read them.
    is_summary: bool = False
    # The slope and intercept that put the logits on the calibrated scale.
    calibration: tuple[float, float] = (1.0, 0.0)

    @property
    def passages(self) -> tuple[Passage, ...]:
        return self.scored[: self.kept]


class SearchResult(Result):
    topic: Topic
    status: Literal["complete", "incomplete"]
    reasons: tuple[str, ...]
    events: tuple[RetrievalEvent, ...]
    lanes: tuple[LaneResult, ...]
    # Each document's cache key, by document id.
    bodies: dict[str, str]

    @property
    def unfinished(self) -> str:
        return "; ".join(self.reasons)
