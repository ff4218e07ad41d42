"""The coverage plan, which lists each narrative's obligations: the things that it asks for.

The plan is saved ("frozen") on first use, so that later evaluations score the same obligations.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from trec_rag.core import usage
from trec_rag.core.chat import BadReply, Chat
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.formats.text import read_text
from trec_rag.core.protocols import Embedder
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.files import write_atomically
from trec_rag.evaluation.judging.judge import PROMPTS, Judging
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.planning.facets import Narrative, missing_phrases
from trec_rag.planning.stage import with_key_phrases

_OPTIONAL = re.compile(r"(?i)\b(?:if possible|if you can|optionally|ideally|as a bonus|curious)\b")


class Obligation(Record):
    facet: int
    start: int
    end: int
    quote: str
    # Two wordings of the request: `question` also names the narrative's subject.
    asked: str
    question: str
    required: bool


class TopicPlan(Record):
    narrative: str
    obligations: tuple[Obligation, ...]


class CoveragePlan(Record):
    version: Literal[1] = 1
    made_by: str
    topics: dict[str, TopicPlan]


class Asked(BaseModel):
    quote: str
    question: str
    importance: Literal["required", "supplemental"]


class Facet(BaseModel):
    obligations: list[Asked]


class Facets(BaseModel):
    facets: list[Facet]


def frozen_plan(path: Path, topics: Sequence[Topic], judging: Judging) -> CoveragePlan:
    """Read and check the plan at `path`, after making it if the file does not exist."""
    if not path.exists():
        write_atomically(path, _make_plan(topics, judging).model_dump_json(indent=1))
    try:
        plan = CoveragePlan.model_validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path} is not a coverage plan. Name another file with --plan.") from None
    for topic in topics:
        own = plan.topics.get(topic.id)
        if not own or own.narrative != topic.narrative:
            raise InputError(
                f"{path} was not frozen for the narrative of '{topic.id}'. Name a new --plan."
            )
        if any(own.narrative[each.start : each.end] != each.quote for each in own.obligations):
            raise InputError(
                f"{path}: an obligation of '{topic.id}' is not a span of its narrative."
            )
    return plan


def _make_plan(topics: Sequence[Topic], judging: Judging) -> CoveragePlan:
    narratives = {topic.id: topic.narrative for topic in topics}
    made: Mapping[str, list[Obligation] | None]
    if judging.is_local:
        embedder = CachedEmbedder(judging.cache)
        made = {id: _by_rule(narrative, embedder) for id, narrative in narratives.items()}
    else:
        made = judging.label_each(narratives, _by_model)
    plans = {
        id: TopicPlan(narrative=narratives[id], obligations=tuple(own))
        for id, own in made.items()
        if own
    }
    if len(plans) < len(topics):
        raise TrecRagError(f"The plan could not be frozen. {' '.join(judging.notes)}")
    return CoveragePlan(
        made_by="the local planner" if judging.is_local else judging.name, topics=plans
    )


def _by_rule(narrative: str, embedder: Embedder) -> list[Obligation]:
    """Make a facet of each requesting clause, and an obligation of each item that it lists."""
    parsed, found = Narrative(narrative, embedder), []
    for number, (_, items) in enumerate(groupby(parsed.facets, lambda each: each.clause), 1):
        for item in items:
            required = not _OPTIONAL.search(narrative, *item.sentence)
            span = (item.start, item.start + len(narrative[item.start : item.end].rstrip("?")))
            quote = parsed.quote(item.start, item.end)
            asked = with_key_phrases(quote, missing_phrases(item.context, quote))
            question = with_key_phrases(quote, parsed.key_phrases(item))
            found.append(_obligation(narrative, number, span, asked, question, required))
    if not found:
        return [_obligation(narrative, 1, (0, len(narrative)), narrative, narrative, True)]
    if not any(each.required for each in found):
        return [each.model_copy(update={"required": True}) for each in found]
    return found


def _by_model(chat: Chat, narrative: str) -> list[Obligation]:
    facets = chat.ask(PROMPTS("obligations"), {"narrative": narrative}, Facets).facets
    found = [
        _obligation(
            narrative, facet, span, each.question, each.question, each.importance == "required"
        )
        for facet, own in enumerate(facets, 1)
        for each in own.obligations
        if (span := _find_quote(each.quote, narrative))
    ]
    if dropped := sum(len(own.obligations) for own in facets) - len(found):
        usage.note(f"{dropped} obligations that did not quote “{narrative[:40]}…” were left out.")
    if not any(each.required for each in found):
        raise BadReply("no required obligation quotes the narrative")
    return found


def _find_quote(words: str, text: str) -> tuple[int, int] | None:
    pattern = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in words.split())
    found = re.search(pattern, text, re.IGNORECASE) if pattern else None
    return found.span() if found else None


def _obligation(
    narrative: str, facet: int, span: tuple[int, int], asked: str, question: str, required: bool
) -> Obligation:
    start, end = span
    return Obligation(
        facet=facet,
        start=start,
        end=end,
        quote=narrative[start:end],
        asked=asked,
        question=question,
        required=required,
    )
