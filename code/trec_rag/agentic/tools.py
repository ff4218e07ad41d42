"""The tools that reach the corpus, and the handles under which an agent sees passages.

A snippet is a passage with numbered sentences. An agent cites by handle, and never retypes a quote.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from trec_rag.agentic.conversation import (
    ToolRefused,
    ToolResult,
    Tools,
    apply_rows,
    outages_as_stops,
)
from trec_rag.core.chat import size_of
from trec_rag.core.errors import Unavailable
from trec_rag.core.protocols import Corpus
from trec_rag.core.records.documents import Document, Span
from trec_rag.core.records.research import Quote
from trec_rag.core.records.retrieval import (
    NARRATIVE_LANE,
    Lane,
    Passage,
    Plan,
    RetrievalEvent,
    Retrieved,
    SearchResult,
    Topic,
)
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.passage_search.stage import retrieve

_CITATION = re.compile(r"(S\d{1,6})(?:\.(\d{1,6})(?:[-–](\d{1,6}))?)?")
_TYPED_HANDLES = re.compile(r"\s*\[S\d+(?:[.,;–-] ?S?\d+)*\]")

# The snippets of a page, and how many of a search's may be from one document.
PAGE, _PER_DOCUMENT = 10, 2
_LONGEST_QUERY = 1000


class Search(BaseModel):
    """Search the corpus. Gives the best passages as snippets with numbered sentences."""

    query: str


class MoreSnippets(BaseModel):
    """Further snippets of the document that a snippet (such as S3) is from, ranked for `focus`.
    Begin with cursor 0, and go on with the `next_cursor` that comes back."""

    snippet: str
    focus: str
    cursor: int = 0


RETRIEVAL_TOOLS: Tools = {"search": Search, "more_snippets": MoreSnippets}


class CorpusTools:
    """One agent's view of the corpus. A page takes at most `page_bytes`, or has one snippet."""

    def __init__(self, searcher: "PassageSearcher", page_bytes: int) -> None:
        self._searcher, self._page_bytes = searcher, page_bytes
        self.snippets = Snippets()
        self.queries: list[str] = []
        self.used: Counter[str] = Counter()
        self._bodies: dict[str, str] = {}
        self._rankings: dict[tuple[str, str], list[Passage]] = {}

    def search_narrative(self) -> ToolResult:
        """Searches for the whole narrative, however long. Every agent starts from these results."""
        with outages_as_stops():
            return self._search(self._searcher.topic.narrative)

    def retrieve(self, call: Search | MoreSnippets) -> ToolResult:
        if isinstance(call, MoreSnippets):
            return self._more_snippets(call)
        query = _checked_query(call.query)
        self.used["searches"] += 1
        return self._search(query)

    def _search(self, query: str) -> ToolResult:
        found = self._searcher.search(query)
        self.queries.append(query)
        self._bodies |= found.bodies
        taken: Counter[str] = Counter()
        best = []
        for passage in found.lanes[0].scored:
            taken[passage.document_id] += 1
            if taken[passage.document_id] <= _PER_DOCUMENT:
                best.append(passage)
        return self._page(best)[0]

    def _more_snippets(self, call: MoreSnippets) -> ToolResult:
        id = self.snippets.get(call.snippet.partition(".")[0].strip()).span.document_id
        focus = _checked_query(call.focus)
        if (id, focus) not in self._rankings:
            ranked = self._searcher.within(id, self._bodies[id], focus)
            self._rankings[id, focus] = [p for p in ranked if p.id not in self.snippets.handles]
        ranking = self._rankings[id, focus]
        if not 0 <= call.cursor <= len(ranking):
            raise ToolRefused(f"the cursor must be from 0 to {len(ranking)}")
        self.used["snippet_pages"] += 1
        result, count = self._page(ranking[call.cursor :])
        end = call.cursor + count
        result.shown["next_cursor"] = end if end < len(ranking) else None
        return result

    def _page(self, passages: Sequence[Passage]) -> tuple[ToolResult, int]:
        """A page of results, and how many of the passages it shows or lists as already shown."""
        bodies = {p.document_id: self._bodies[p.document_id] for p in passages[:PAGE]}
        documents = self._searcher.corpus.documents(bodies)
        rows: list[object] = []
        seen = []
        for passage in passages[:PAGE]:
            if passage.id in self.snippets.handles:
                seen.append(self.snippets.handles[passage.id])
                continue
            snippet = Snippet(passage, documents[passage.document_id])
            row = snippet.shown(self.snippets.next_handle)
            if rows and size_of([*rows, row]) > self._page_bytes:
                break
            self.snippets.add(snippet)
            rows.append(row)
        shown = {"snippets": rows} | ({"already_shown": seen} if seen else {})
        summary = f"{len(rows)} new snippets, {len(seen)} shown before"
        return ToolResult(dict(shown), summary, is_new=bool(rows)), len(rows) + len(seen)


def _checked_query(query: str) -> str:
    if not 0 < len(query.strip()) <= _LONGEST_QUERY:
        raise ToolRefused(f"give a query of 1 to {_LONGEST_QUERY} characters")
    return " ".join(query.split())


@dataclass
class PassageSearcher:
    """A cached search that a topic's agents share. No result depends on who asked first."""

    topic: Topic
    corpus: Corpus
    documents_per_query: int
    rank: Callable[[Plan, Retrieved], SearchResult]
    _results: dict[str, SearchResult] = field(default_factory=dict)

    def search(self, query: str) -> SearchResult:
        if query not in self._results:
            plan, depth = self._plan(query), self.documents_per_query
            hits = retrieve(plan, self.corpus, query_sources=(), documents_per_query=depth)
            if hits.reasons:
                raise Unavailable(hits.reasons[0].removeprefix(f"lane {NARRATIVE_LANE} "))
            self._results[query] = self.rank(plan, hits)
        return self._results[query]

    def within(self, document_id: str, body: str, focus: str) -> tuple[Passage, ...]:
        event = RetrievalEvent(lane_id=NARRATIVE_LANE, query=focus, hits=((document_id, 1.0),))
        hits = Retrieved(events=(event,), bodies={document_id: body})
        return self.rank(self._plan(focus), hits).lanes[0].scored

    def joined(self, queries: Iterable[str]) -> SearchResult:
        """A lane for each distinct query that was searched. The first is the narrative."""
        lanes, events = [], []
        bodies: dict[str, str] = {}
        for number, query in enumerate(dict.fromkeys(queries)):
            result, id = self._results[query], f"q{number}" if number else NARRATIVE_LANE
            lane = Lane(id=id, text=query, facet=query)
            lanes.append(result.lanes[0].model_copy(update={"lane": lane}))
            events.append(result.events[0].model_copy(update={"lane_id": id}))
            bodies |= result.bodies
        return SearchResult(
            topic=self.topic,
            status="complete",
            reasons=(),
            events=tuple(events),
            lanes=tuple(lanes),
            bodies=bodies,
        )

    def _plan(self, query: str) -> Plan:
        return Plan(topic=self.topic, lanes=(Lane(id=NARRATIVE_LANE, text=query, facet=query),))


class Snippet:
    def __init__(self, passage: Passage, document: Document) -> None:
        self.id, self._document = passage.id, document
        self.span = document.span(passage.start, passage.end)
        ranges = sentence_ranges(self.span.quote) or [(0, len(self.span.quote))]
        self.sentences = [(passage.start + start, passage.start + end) for start, end in ranges]

    def quote(self, first: int, last: int) -> Quote:
        span = self._document.span(self.sentences[first - 1][0], self.sentences[last - 1][1])
        return Quote(span=span, passage_id=self.id)

    def shown(self, handle: str) -> dict[str, object]:
        text, span = self._document.text, self.span
        said = {n: " ".join(text[a:b].split()) for n, (a, b) in enumerate(self.sentences, 1)}
        row = {"handle": handle, "title": span.title[:200], "section": span.place.section[:200]}
        return {key: value for key, value in row.items() if value} | {"sentences": said}


class Snippets:
    """The snippets that one agent has been shown."""

    def __init__(self) -> None:
        self._by_handle: dict[str, Snippet] = {}
        # Maps a passage's id to its handle.
        self.handles: dict[str, str] = {}

    @property
    def next_handle(self) -> str:
        return f"S{len(self.handles) + 1}"

    @property
    def passages(self) -> dict[str, Span]:
        return {snippet.id: snippet.span for snippet in self._by_handle.values()}

    def citations(self) -> list[str]:
        """The citation of each snippet and of each of its sentences: S1, S1.1, S1.2 and so on."""
        return [
            f"{handle}.{number}" if number else handle
            for handle, snippet in self._by_handle.items()
            for number in range(len(snippet.sentences) + 1)
        ]

    def add(self, snippet: Snippet) -> None:
        self._by_handle[self.next_handle] = snippet
        self.handles[snippet.id] = self.next_handle

    def get(self, handle: str) -> Snippet:
        if handle not in self._by_handle:
            known = f"use S1 to S{len(self.handles)}" if self.handles else "search first"
            raise ToolRefused(f"'{handle[:20]}' is no snippet that you were shown; {known}")
        return self._by_handle[handle]

    def _resolve(self, citation: str) -> Quote:
        """'S3' is a whole snippet, 'S3.2' its second sentence, and 'S3.2-4' three of them."""
        if not (parts := _CITATION.fullmatch(citation.strip(" []"))):
            raise ToolRefused(f"'{citation[:20]}' is not in the form S3, S3.2 or S3.2-4")
        snippet = self.get(parts[1])
        count = len(snippet.sentences)
        first, last = (int(parts[2]), int(parts[3] or parts[2])) if parts[2] else (1, count)
        if not 1 <= first <= last <= count:
            known = f"{parts[1]} has sentences 1 to {count}"
            raise ToolRefused(f"'{citation}' is out of range: {known}")
        return snippet.quote(first, last)

    def quotes(self, citations: Iterable[str], errors: list[str]) -> tuple[Quote, ...]:
        """The quotes for the valid citations. Each invalid one adds a message to `errors`."""
        found: list[Quote] = []
        parts = (part for each in citations for part in re.split("[,;]", each))
        apply_rows(parts, lambda citation: found.append(self._resolve(citation)), errors)
        return tuple(dict.fromkeys(found))


def without_handles(text: str) -> str:
    """A model's sentence on one line, without the handles that it typed into it."""
    return (
        "" if _CITATION.fullmatch(text.strip()) else " ".join(_TYPED_HANDLES.sub("", text).split())
    )
