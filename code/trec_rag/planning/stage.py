"""The local planner: the narrative's own clauses and list items, each with its key phrases."""

import re
from dataclasses import replace
from itertools import pairwise

from trec_rag.core.protocols import Embedder
from trec_rag.core.records.retrieval import NARRATIVE_LANE, Lane, Plan, Topic
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.planning.clauses import is_lexical, tokens
from trec_rag.planning.facets import FacetSpan, Narrative, key_phrases, missing_phrases
from trec_rag.planning.roles import EXAMPLES
from trec_rag.runner.stage import Stage

_SHORT_QUESTION_WORDS = 12
_HEADING_CHARACTERS = 140
# A narrative that is mostly background is searched in parts of about this many words.
_PART_WORDS = 60
# A narrative with a request counts as mostly background only above this many words of background.
_BACKGROUND_WORDS = 200


def plan(topic: Topic, embedder: Embedder, *, strategy: str, maximum_subnarratives: int) -> Plan:
    text = topic.narrative
    lanes = [Lane(id=NARRATIVE_LANE, text=text, facet=text)]
    # A short text asks one thing, unless it has several questions or is a command with a list.
    has_parts = text.count("?") > 1 if "?" in text else bool(re.search(r"[,:]\s", text))
    is_short = len(text.split()) <= _SHORT_QUESTION_WORDS and not has_parts
    if strategy != "none" and maximum_subnarratives and not is_short:
        lanes += _subnarratives(Narrative(text, embedder), maximum_subnarratives, embedder)
    return Plan(topic=topic, lanes=tuple(lanes))


def _subnarratives(narrative: Narrative, most: int, embedder: Embedder) -> list[Lane]:
    facets = narrative.facets
    if narrative.is_one_sentence and len(facets) < 2:
        return []
    parts = []
    if _is_mostly_background(narrative):
        # In the middle of the background, what looks like a request is reported speech.
        ends = narrative.background[0][0], narrative.background[-1][0]
        facets = [each for each in facets if each.is_question or not ends[0] < each.start < ends[1]]
        parts = _parts(narrative, most - len(facets))
    groups = _grouped(facets, most)
    facets = [replace(group[0], end=group[-1].end) for group in groups]
    quotes = [narrative.quote(facet.start, facet.end) for facet in facets]
    keys = [narrative.key_phrases(facet) for facet in facets]
    if len(facets) > 1 and not parts:
        # A list in the background goes to the next whole request, which tends to refer to it.
        for start, end in narrative.background_lists:
            ranks = [(each.start < start, each.is_item) for each in facets]
            own, listed = keys[ranks.index(min(ranks))], narrative.quote(start, end)
            own[:] = [*missing_phrases(own, listed), listed]
        # A name that no lane has yet goes to the closest one.
        said = " ".join([*quotes, *(phrase for each in keys for phrase in each)])
        if left := missing_phrases(narrative.names(*narrative.on_subject), said):
            cosines = embedder.embed(left) @ embedder.embed(quotes).T
            for name, row in zip(left, cosines, strict=True):
                keys[row.argmax()].append(name)
    found = list(zip(quotes, keys, (_title(narrative, group) for group in groups), strict=True))
    whole = _sentences(narrative.text)
    subject = key_phrases(whole, [], embedder) if parts else []
    for part in parts:
        name = ", ".join(key_phrases(_sentences(part), [], embedder)) or part
        found.append((part, missing_phrases(subject, part), name))
    return [
        Lane(id=f"s{n}", text=with_key_phrases(facet, own), facet=facet, heading=heading_for(name))
        for n, (facet, own, name) in enumerate(found, 1)
    ]


def with_key_phrases(facet: str, phrases: list[str]) -> str:
    return f"{', '.join(phrases)}: {facet}" if phrases else facet


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_ranges(text)]


def _is_mostly_background(narrative: Narrative) -> bool:
    words = sum(len(narrative.quote(*each).split()) for each in narrative.background)
    least = max(_BACKGROUND_WORDS, 0.8 * len(narrative.text.split())) if narrative.facets else 0
    return words > least


def _parts(narrative: Narrative, most: int) -> list[str]:
    """Cuts the narrative into at most `most` parts of consecutive sentences."""
    ranges = sentence_ranges(narrative.text)
    count = min(most, round(len(narrative.text.split()) / _PART_WORDS), len(ranges))
    if count < 2:
        return []
    edges = [len(ranges) * number // count for number in range(count + 1)]
    return [narrative.quote(ranges[a][0], ranges[b - 1][1]) for a, b in pairwise(edges)]


def _grouped(facets: list[FacetSpan], most: int) -> list[list[FacetSpan]]:
    """Merges adjacent facets into `most` groups: within lists, then sentences, shortest first."""

    def cost(place: int) -> tuple[bool, bool, int]:
        left, right = groups[place][0], groups[place + 1][-1]
        return left.sentence != right.sentence, left.clause != right.clause, right.end - left.start

    groups = [[facet] for facet in facets]
    while len(groups) > most:
        place = min(range(len(groups) - 1), key=cost)
        groups[place : place + 2] = [groups[place] + groups[place + 1]]
    return groups


def _title(narrative: Narrative, group: list[FacetSpan]) -> str:
    title = "; ".join(narrative.quote(each.start, each.end).rstrip("?") for each in group)
    return f"{title}?" if group[-1].is_question else title


def heading_for(name: str) -> str:
    if len(name) > _HEADING_CHARACTERS:
        # Cut between two phrases, not inside one.
        words = tokens(name, 0, len(name))
        ends = [a.end for a, b in pairwise(words) if is_lexical(a) and not is_lexical(b)]
        fitting = [end for end in ends if _HEADING_CHARACTERS // 2 < end <= _HEADING_CHARACTERS]
        cut = name[: fitting[-1]] if fitting else name[:_HEADING_CHARACTERS].rsplit(" ", 1)[0]
        name = f"{cut} …"
    return name[0].upper() + name[1:] if re.match(r"[a-z'’,;/-]+( |$)", name) else name


STAGE = Stage("plan", plan, version=f"4-{key_of(EXAMPLES)[:12]}", blocks=("planning",))
