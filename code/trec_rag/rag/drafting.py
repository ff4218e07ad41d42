"""A chat model's first draft: one call, and one more if the reply fails local checks."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest

from pydantic import BaseModel

from trec_rag.core import limits
from trec_rag.core.chat import BadReply, ChatError, Declined, Prompts, Writer, size_of
from trec_rag.core.protocols import Embedder
from trec_rag.core.records.answers import Draft, Sentence
from trec_rag.core.records.documents import Span
from trec_rag.core.records.evidence import Group, Handoff
from trec_rag.rag import extractive
from trec_rag.rag.shape import with_kinds, word_count
from trec_rag.runner.stage import Stage

PROMPTS = Prompts(__file__)

_TYPED_HANDLES = re.compile(r"\s*[\[(]P\d+(?:[,;] ?P\d+)*[\])]")
_MOST_GAPS, _LONGEST_GAP_WORDS = 8, 25


class WrittenItem(BaseModel):
    text: str
    evidence: list[str]


class Written(BaseModel):
    items: list[WrittenItem]
    unanswered: list[str]


def single_pass(
    handoff: Handoff, writer: Writer, embedder: Embedder, *, maximum_words: int, headings: bool
) -> Draft:
    return first_draft(handoff, writer, embedder, maximum_words, headings, {})[0]


def first_draft(
    handoff: Handoff,
    writer: Writer,
    embedder: Embedder,
    most_words: int,
    headings: bool,
    brief: Mapping[str, object],
) -> tuple[Draft, int]:
    """The draft and its number of writer calls. An outage raises if there is no draft yet."""
    sources = Sources(handoff)
    if not sources.passages:
        return Draft(sentences=(extractive.not_found(handoff.groups[0]),), by_model=False), 0
    form = {"most_words": most_words, "headings": headings}
    data = {"narrative": handoff.topic.narrative, **brief, **form}
    data["claims"] = sources.claims(writer.max_data_bytes // 5)
    data["passages"] = passages = sources.fit(
        sources.passages, writer.max_data_bytes - size_of(data)
    )
    shown = list(passages)
    best: Draft | None = None
    fault = ""
    for calls in (1, 2):
        asked = data | {"fault": fault} if fault else data
        try:
            written = writer.ask(PROMPTS("draft", "sentences"), asked, Written, {"evidence": shown})
        except BadReply as error:
            fault = str(error)
            if isinstance(error, Declined):
                break
            continue
        except ChatError as error:
            if not best:
                raise
            return best.fallback(f"The first draft was kept: {error}.", error.transient), calls
        sentences = _sentences(written, sources, shown, headings)
        if any(each.citations for each in sentences) or (sentences and not (written.items or best)):
            best = Draft(sentences=tuple(sentences))
        fault = _fault(written, sentences, shown, most_words)
        if best and not fault:
            return best, calls
    if best:
        return best, calls
    quoted = extractive.write(handoff, embedder, maximum_words=most_words, headings=headings)
    unusable = Draft(sentences=quoted.sentences, by_model=False)
    note = f"The answer is extractive, since no draft could be used: {fault}."
    return unusable.fallback(note, provisional=False), 2


def _sentences(
    written: Written, sources: "Sources", shown: list[str], headings: bool
) -> list[Sentence]:
    # An item may hold several lines, such as a heading and its first sentence.
    lines = [(line, item.evidence) for item in written.items for line in item.text.splitlines()]
    sentences = with_kinds(
        [each for line, cited in lines if (each := sources.sentence(line, cited, shown)).text]
    )
    # Repeated statements are dropped. Headings and table headers may recur.
    unique: dict[str | int, Sentence] = {}
    for number, sentence in enumerate(sentences):
        key = sentence.text if sentence.kind == "statement" else number
        if sentence.citations or key not in unique:
            unique[key] = sentence
    unanswered = [name for name in written.unanswered if name.strip() not in shown]
    return compose(unique.values(), unanswered, headings)


def compose(
    written: Iterable[Sentence], unanswered: Iterable[str], headings: bool
) -> list[Sentence]:
    """The model's sentences, with headings only if wanted, then a gap for each unanswered part."""
    body = [each for each in written if headings or each.kind != "heading"]
    names = dict.fromkeys(" ".join(name.split()[:_LONGEST_GAP_WORDS]) for name in unanswered)
    gaps = [Sentence(kind="gap", text=f"The corpus has no evidence on: {n}") for n in names if n]
    return body + gaps[:_MOST_GAPS]


def _fault(written: Written, sentences: list[Sentence], shown: list[str], most_words: int) -> str:
    cited = {handle for item in written.items for handle in item.evidence}
    if invented := sorted(cited.difference(shown)):
        return f"it cited handles that name no passage: {', '.join(invented[:5])[:80]}"
    if not any(each.citations for each in sentences) and (written.items or not sentences):
        return "no sentence cited a passage"
    if (words := word_count(sentences)) > most_words:
        return f"it had {words} words, and the limit is {most_words}"
    return ""


class Sources:
    """A handoff's passages, under the handles by which a model cites them: P1, P2 and so on."""

    def __init__(self, handoff: Handoff) -> None:
        self._handoff = handoff
        # The lanes are interleaved, so that any prefix of the list has the best passages of each.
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
        """The passages for a prompt, in order, up to a size in bytes. The first is always taken."""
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

    def claims(self, room: int) -> list[object]:
        """The claims that a model wrote, vital first. Extractive ones only repeat the passages."""
        findings = (found for group in self._handoff.groups for found in group.findings)
        passage_of = {found.span.id: self._handles[found.passage_id] for found in findings}
        written = [claim for claim in self._handoff.claims if claim.importance]
        rows: list[object] = []
        for claim in sorted(written, key=lambda claim: claim.importance != "vital"):
            handles = list(dict.fromkeys(passage_of[id] for id in claim.span_ids))
            row = {"claim": claim.text, "importance": claim.importance, "passages": handles}
            if (room := room - size_of(row)) >= 0:
                rows.append(row)
        return rows

    def sentence(self, text: str, evidence: Iterable[str], shown: Collection[str]) -> Sentence:
        """Builds a cited sentence, ignoring any handle that the model was not shown."""
        handles = [handle for handle in dict.fromkeys(evidence) if handle in shown]
        cited = [self.passages[handle] for handle in handles]
        plain = " ".join(text.split())
        for typed in _TYPED_HANDLES.findall(plain):
            # '(P450)' may be part of the sentence, and not a handle.
            if "[" in typed or set(re.findall(r"P\d+", typed)) <= set(handles):
                plain = plain.replace(typed, "")
        return Sentence(text=plain, citations=tuple(cited[: limits.CITATIONS_PER_SENTENCE]))


def _passage_ids(group: Group) -> list[str]:
    return list(dict.fromkeys(found.passage_id for found in group.findings))


STAGE = Stage(
    "draft",
    single_pass,
    PROMPTS.version(2),
    blocks=("generation",),
    most_calls=lambda _: {Writer: 2},
)
