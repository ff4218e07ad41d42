"""The local planner: subnarratives that each stand alone, with no chat model."""

import re
from collections.abc import Sequence
from itertools import pairwise

from trec_rag.core.lexical import terms
from trec_rag.core.records import NARRATIVE_LANE, Lane, Plan, Topic
from trec_rag.core.sentences import is_list_item, sentence_ranges
from trec_rag.core.services import Embedder
from trec_rag.planning.requests import Request, is_request, requests_in
from trec_rag.planning.subject import subject_of
from trec_rag.runner.stage import Stage

_SHORT_QUESTION_WORDS = 12
_HEADING_CHARACTERS = 140
# A narrative that states more than this, and asks little, is searched in parts of about this size.
_PART_WORDS = 60
_REFERS_BACK = re.compile(r"(?i)\b(?:it|its|they|them|their|this|these|those|he|she|his|her)\b")
# Below this cosine, a question that refers to nothing earlier is about something else.
_UNRELATED = 0.25


def plan(
    topic: Topic,
    embedder: Embedder,
    *,
    strategy: str,
    maximum_subnarratives: int,
) -> Plan:
    text = topic.narrative
    lanes = [Lane(id=NARRATIVE_LANE, text=text, facet=text)]
    is_short = len(text.split()) <= _SHORT_QUESTION_WORDS and text.count("?") < 2
    if strategy != "none" and maximum_subnarratives and not is_short:
        found = _facets(text, maximum_subnarratives, embedder)
        lanes += [
            Lane(id=f"s{n}", text=alone, facet=facet, heading=heading_for(name))
            for n, (name, facet, alone) in enumerate(found, 1)
        ]
    return Plan(topic=topic, lanes=tuple(lanes))


def _facets(narrative: str, most: int, embedder: Embedder) -> list[tuple[str, str, str]]:
    """Each facet's name, its text, and its text with the subject."""
    ranges = sentence_ranges(narrative)
    sentences = [" ".join(narrative[start:end].split()) for start, end in ranges]
    asking = _asking(sentences, [is_list_item(narrative, start) for start, _ in ranges])
    stated = [sentence for sentence in sentences if sentence not in asking]
    asked = [request for sentence in asking for request in requests_in(sentence)]
    asked = list({tuple(terms(r.text)): r for r in asked if terms(r.text)}.values())
    facets = _fit(asked, most)
    stated_words = len(" ".join(stated).split())
    mostly_stated = stated_words > _PART_WORDS and stated_words > 0.8 * len(narrative.split())
    count = min(most - len(facets), round(stated_words / _PART_WORDS), len(stated))
    parts = _runs(stated, count) if mostly_stated and count > 1 else []
    if not parts and len(facets) < (1 if stated else 2):
        return []
    clauses = [request.text for request in asked]
    # One item of a list is not the subject of the others.
    opening = next((first.stem if first.items and stated else first.text for first in asked), "")
    subject = subject_of(stated, clauses, opening, embedder)
    has_context = bool(stated) or not sentences[0].endswith("?")
    found = [
        (facet, facet, _with_subject(facet, subject, has_context, embedder)) for facet in facets
    ]
    for part in parts:
        name = subject_of(part, [], "", embedder) or part[0]
        found.append((name, " ".join(part), _with_subject(" ".join(part), subject, True, embedder)))
    return found


def heading_for(name: str) -> str:
    short = (
        name
        if len(name) <= _HEADING_CHARACTERS
        else name[:_HEADING_CHARACTERS].rsplit(" ", 1)[0] + " …"
    )
    return short[0].upper() + short[1:] if re.match(r"[a-z'’,-]+( |$)", short) else short


def _asking(sentences: list[str], listed: list[bool]) -> list[str]:
    """The sentences that ask, with the items of a list that a request introduces."""
    asking: list[str] = []
    in_list = False
    for sentence, is_item, has_items in zip(sentences, listed, [*listed[1:], False], strict=False):
        in_list = in_list and is_item
        if sentence.endswith(":") and has_items:
            in_list = in_list or is_request(sentence)
        elif in_list or is_request(sentence):
            asking.append(sentence)
    return asking


def _fit(requests: list[Request], most: int) -> list[str]:
    """At most `most` facets: neighbours are joined if there are too many, else lists are split."""
    if len(requests) > most:
        return ["; ".join(run) for run in _runs([request.text for request in requests], most)]
    shares = [1] * len(requests)
    for _ in range(most - len(requests)):
        splittable = [n for n, request in enumerate(requests) if shares[n] < len(request.items)]
        if splittable:
            shares[max(splittable, key=lambda n: len(requests[n].items) / shares[n])] += 1
    facets = []
    for request, share in zip(requests, shares, strict=True):
        mark = "?" * request.text.endswith("?")
        runs = _runs(request.items, share) if share > 1 else []
        facets += [request.stem + ", ".join(run) + mark for run in runs] or [request.text]
    return facets


def _runs(items: Sequence[str], count: int) -> list[list[str]]:
    edges = [len(items) * number // count for number in range(count + 1)]
    return [list(items[start:end]) for start, end in pairwise(edges)]


def _with_subject(facet: str, subject: str, has_context: bool, embedder: Embedder) -> str:
    said = set(terms(facet))
    missing = ", ".join(name for name in subject.split(", ") if not said.issuperset(terms(name)))
    if not missing:
        return facet
    if not has_context and len(said) >= 3 and not _REFERS_BACK.search(facet):
        own, shared = embedder.embed([facet, subject])
        if own @ shared < _UNRELATED:
            return facet
    return f"{missing}: {facet}"


STAGE = Stage("plan", plan, version=1, blocks=("planning",))
