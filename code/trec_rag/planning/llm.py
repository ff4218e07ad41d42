"""Planning by a chat model, in one call."""

from pydantic import BaseModel

from trec_rag.core.chat import BadReply, ChatError, Planner, Prompts
from trec_rag.core.protocols import Embedder
from trec_rag.core.records.retrieval import MOST_QUERIES_PER_LANE, NARRATIVE_LANE, Lane, Plan, Topic
from trec_rag.core.text.lexical import terms
from trec_rag.planning.stage import heading_for, plan
from trec_rag.runner.stage import Stage

_LONGEST_TEXT = 600
_PROMPTS = Prompts(__file__)


class Subnarrative(BaseModel):
    question: str
    queries: list[str]


class Subnarratives(BaseModel):
    subnarratives: list[Subnarrative]


def plan_by_model(
    topic: Topic, chat: Planner, embedder: Embedder, *, maximum_subnarratives: int
) -> Plan:
    data = {"narrative": topic.narrative, "most_subnarratives": maximum_subnarratives}
    try:
        lanes = _lanes(chat.ask(_PROMPTS("plan"), data, Subnarratives))[:maximum_subnarratives]
    except ChatError as error:
        local = plan(topic, embedder, strategy="local", maximum_subnarratives=maximum_subnarratives)
        return local.fallback(f"The local planner was used: {error}.", error.transient)
    whole = Lane(id=NARRATIVE_LANE, text=topic.narrative, facet=topic.narrative)
    return Plan(topic=topic, lanes=(whole, *lanes))


def _lanes(reply: Subnarratives) -> list[Lane]:
    lanes: dict[str, Lane] = {}
    for each in reply.subnarratives:
        for text in _usable([each.question]):
            queries = tuple(_usable(each.queries)[:MOST_QUERIES_PER_LANE])
            id, heading = f"s{len(lanes) + 1}", heading_for(text)
            lane = Lane(id=id, text=text, facet=text, heading=heading, queries=queries)
            lanes.setdefault(text.casefold(), lane)
    if reply.subnarratives and not lanes:
        raise BadReply("no subnarrative in the plan can be searched")
    return list(lanes.values())


def _usable(texts: list[str]) -> list[str]:
    plain = dict.fromkeys(" ".join(text.split()) for text in texts)
    return [text for text in plain if terms(text) and len(text) <= _LONGEST_TEXT]


STAGE = Stage(
    "plan",
    plan_by_model,
    _PROMPTS.version(1),
    blocks=("planning",),
    most_calls=lambda _: {Planner: 1},
)
