"""A draft that a cheap model briefs and audits, and that changes only by screened edits."""

from typing import Literal

from pydantic import BaseModel

from trec_rag.core.chat import ChatError, Helper, Writer, size_of
from trec_rag.core.protocols import Embedder
from trec_rag.core.records.answers import Change, Draft, Sentence
from trec_rag.core.records.evidence import Group, Handoff
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.rag.drafting import PROMPTS, Sources, first_draft
from trec_rag.rag.shape import word_count
from trec_rag.runner.stage import Stage

_MOST_REQUIREMENTS, _MOST_PROBLEMS, _MOST_EDITS = 12, 3, 10
Verdict = Literal["yes", "no"]


class Requirement(BaseModel):
    quote: str
    need: str


class Blueprint(BaseModel):
    requirements: list[Requirement]


class Problem(BaseModel):
    problem: str
    evidence: list[str]


class Audit(BaseModel):
    problems: list[Problem]


class Edit(BaseModel):
    action: Literal["insert", "replace"]
    item: int
    text: str
    evidence: list[str]


class Edits(BaseModel):
    edits: list[Edit]


class Screening(BaseModel):
    edit: int
    supported: Verdict
    atomic: Verdict
    material: Verdict
    new: Verdict
    safe: Verdict


class Screenings(BaseModel):
    screenings: list[Screening]


def multi_stage(
    handoff: Handoff,
    writer: Writer,
    helper: Helper,
    embedder: Embedder,
    *,
    maximum_words: int,
    headings: bool,
) -> Draft:
    failure, brief = None, {}
    try:
        if handoff.passages:
            brief = {"requirements": _requirements(handoff.topic.narrative, helper)}
    except ChatError as error:
        failure = error
    draft, calls = first_draft(handoff, writer, embedder, maximum_words, headings, brief)
    if failure:
        draft = draft.fallback(f"The draft had no blueprint: {failure}.", failure.passing)
    # Of the writer's three calls, the last is kept for repairs.
    if calls != 1:
        return draft
    try:
        return _Revision(handoff, draft, maximum_words, brief).revised(writer, helper)
    except ChatError as error:
        return draft.fallback(f"The draft was not revised: {error}.", error.passing)


def _requirements(narrative: str, helper: Helper) -> list[dict[str, str]]:
    def plain(text: str) -> str:
        return " ".join(text.casefold().replace("’", "'").split())

    found = helper.ask(PROMPTS("blueprint"), {"narrative": narrative}, Blueprint).requirements
    anchored = [
        each for each in found if plain(each.quote) and plain(each.quote) in plain(narrative)
    ]
    return [each.model_dump() for each in anchored[:_MOST_REQUIREMENTS]]


class _Revision:
    def __init__(
        self,
        handoff: Handoff,
        draft: Draft,
        most_words: int,
        brief: dict[str, list[dict[str, str]]],
    ) -> None:
        self._handoff, self._draft, self._sources = handoff, draft, Sources(handoff)
        self._words_left = most_words - word_count(draft.sentences)
        items = {str(number): each.text for number, each in enumerate(draft.sentences, 1)}
        self._context = {"narrative": handoff.topic.narrative, **brief, "draft": items}

    def revised(self, writer: Writer, helper: Helper) -> Draft:
        groups = [group for group in self._handoff.groups if group.findings]
        problems = [
            p for found in helper.each(lambda g: self._audit(g, helper), groups) for p in found
        ]
        edits = self._propose(problems, writer) if problems else []
        return self._apply(self._screen(edits, helper) if edits else [])

    def _with_passages(
        self, data: dict[str, object], handles: list[str], room: int
    ) -> tuple[dict[str, object], list[str]]:
        data = {**self._context, **data}
        shown = self._sources.fit(handles, room - size_of(data))
        return data | {"passages": shown}, list(shown)

    def _audit(self, group: Group, helper: Helper) -> list[Problem]:
        data, shown = self._with_passages(
            {"facet": group.lane.text}, self._sources.of_group(group), helper.room
        )
        found = helper.ask(PROMPTS("audit"), data, Audit, {"evidence": shown}).problems
        grounded = [
            Problem(problem=p.problem, evidence=[h for h in p.evidence if h in shown])
            for p in found
        ]
        return [each for each in grounded if each.evidence][:_MOST_PROBLEMS]

    def _propose(self, problems: list[Problem], writer: Writer) -> list[tuple[Edit, Sentence]]:
        limits = {"most_edits": _MOST_EDITS, "words_left": self._words_left}
        asked: dict[str, object] = {"problems": [each.model_dump() for each in problems], **limits}
        data, shown = self._with_passages(
            asked, [h for p in problems for h in p.evidence], writer.room
        )
        edits = writer.ask(PROMPTS("edits", "sentences"), data, Edits, {"evidence": shown}).edits
        made = [
            (edit, self._sources.sentence(edit.text, edit.evidence, shown))
            for edit in edits[:_MOST_EDITS]
        ]
        return [(edit, new) for edit, new in made if self._is_possible(edit, new)]

    def _is_possible(self, edit: Edit, new: Sentence) -> bool:
        items = self._draft.sentences
        if (
            not new.citations
            or len(sentence_ranges(new.text)) != 1
            or not 0 <= edit.item <= len(items)
        ):
            return False
        if edit.action == "replace":
            return edit.item > 0 and items[edit.item - 1].kind in ("statement", "gap")
        # Nothing may come between a table's two head rows.
        return [each.kind for each in items[max(0, edit.item - 1) : edit.item + 1]] != [
            "layout"
        ] * 2

    def _screen(
        self, edits: list[tuple[Edit, Sentence]], helper: Helper
    ) -> list[tuple[Edit, Sentence]]:
        cited = [self._sources.handles(new.citations) for _, new in edits]
        listed = {str(number): edit.model_dump() for number, (edit, _) in enumerate(edits, 1)}
        data, shown = self._with_passages(
            {"edits": listed}, [h for each in cited for h in each], helper.room
        )
        screenings = helper.ask(PROMPTS("screen"), data, Screenings).screenings
        failed = {each.edit for each in screenings if "no" in dict(each).values()}
        passed = {each.edit for each in screenings} - failed
        return [edit for n, edit in enumerate(edits, 1) if n in passed and cited[n - 1][0] in shown]

    def _apply(self, edits: list[tuple[Edit, Sentence]]) -> Draft:
        # Each item's slot holds it and what is inserted after it, so that numbers do not shift.
        slots = [[], *([each] for each in self._draft.sentences)]
        words_left, changes = self._words_left, []
        for edit, new in edits:
            slot = slots[edit.item]
            old = self._draft.sentences[edit.item - 1] if edit.action == "replace" else None
            growth = word_count([new]) - word_count([old] if old else [])
            repeated = any(new.text == each.text for slot_ in slots for each in slot_)
            if growth > words_left or repeated or (old and slot[0] is not old):
                continue
            slot[slice(0, 1) if old else slice(len(slot), None)] = [new]
            words_left -= growth
            changes.append(Change(what="edited after the audit", before=old, after=new))
        sentences = tuple(each for slot in slots for each in slot)
        return self._draft.model_copy(update={"sentences": sentences, "changes": tuple(changes)})


STAGE = Stage(
    "draft",
    multi_stage,
    PROMPTS.version(1),
    blocks=("generation",),
    # The helper makes a blueprint, an audit of each of a handoff's nine lanes, and a screening.
    most_calls=lambda _: {Writer: 2, Helper: 1 + 9 + 1},
)
