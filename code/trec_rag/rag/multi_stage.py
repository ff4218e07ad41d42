"""A draft for which a cheap model lists requirements, finds problems and screens the edits."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Literal

from pydantic import BaseModel

from trec_rag.core.chat import Chat, ChatError, Helper, M, Writer, size_of
from trec_rag.core.protocols import Embedder
from trec_rag.core.records.answers import Change, Draft, Sentence
from trec_rag.core.records.evidence import Group, Handoff
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.rag.drafting import PROMPTS, Sources, first_draft
from trec_rag.rag.shape import word_count
from trec_rag.runner.stage import Stage

_MOST_REQUIREMENTS, _MOST_PROBLEMS, _MOST_EDITS = 12, 3, 10
_YesOrNo = Literal["yes", "no"]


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
    supported: _YesOrNo
    atomic: _YesOrNo
    material: _YesOrNo
    new: _YesOrNo
    safe: _YesOrNo


class Screenings(BaseModel):
    screenings: list[Screening]


# An edit, with the sentence that it would put in.
_Proposal = tuple[Edit, Sentence]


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
        draft = draft.fallback(f"The draft had no blueprint: {failure}.", failure.transient)
    # Of the writer's three calls, the last is kept for repairs.
    if calls != 1:
        return draft
    try:
        return _Revision(handoff, draft, maximum_words, brief).revised(writer, helper)
    except ChatError as error:
        return draft.fallback(f"The draft was not revised: {error}.", error.transient)


def _requirements(narrative: str, helper: Helper) -> list[dict[str, str]]:
    def plain(text: str) -> str:
        return " ".join(text.casefold().replace("’", "'").split())

    found = helper.ask(PROMPTS("blueprint"), {"narrative": narrative}, Blueprint).requirements
    anchored = [
        each for each in found if plain(each.quote) and plain(each.quote) in plain(narrative)
    ]
    return [each.model_dump() for each in anchored[:_MOST_REQUIREMENTS]]


class _Revision:
    """The helper audits each lane, the writer proposes edits, and the helper screens them."""

    def __init__(
        self, handoff: Handoff, draft: Draft, most_words: int, brief: Mapping[str, object]
    ) -> None:
        self._handoff, self._draft, self._sources = handoff, draft, Sources(handoff)
        self._words_left = most_words - word_count(draft.sentences)
        items = {str(number): each.text for number, each in enumerate(draft.sentences, 1)}
        self._context = {"narrative": handoff.topic.narrative, **brief, "draft": items}

    def revised(self, writer: Writer, helper: Helper) -> Draft:
        groups = [group for group in self._handoff.groups if group.findings]
        problems = list(chain(*helper.each(lambda group: self._audit(group, helper), groups)))
        edits = self._propose(problems, writer) if problems else []
        return self._apply(self._screen(edits, helper) if edits else [])

    def _ask(
        self, chat: Chat, prompt: str, data: Mapping[str, object], cited: Iterable[str], of: type[M]
    ) -> tuple[M, list[str]]:
        """The reply, and the handles of those `cited` passages that fitted in the prompt."""
        data = {**self._context, **data}
        passages = self._sources.fit(cited, chat.max_data_bytes - size_of(data))
        shown = list(passages)
        return chat.ask(prompt, {**data, "passages": passages}, of, {"evidence": shown}), shown

    def _audit(self, group: Group, helper: Helper) -> list[Problem]:
        data, cited = {"facet": group.lane.text}, self._sources.of_group(group)
        audit, shown = self._ask(helper, PROMPTS("audit"), data, cited, Audit)
        for problem in audit.problems:
            problem.evidence = [handle for handle in problem.evidence if handle in shown]
        return [problem for problem in audit.problems if problem.evidence][:_MOST_PROBLEMS]

    def _propose(self, problems: list[Problem], writer: Writer) -> list[_Proposal]:
        rows = [each.model_dump() for each in problems]
        data = {"problems": rows, "most_edits": _MOST_EDITS, "words_left": self._words_left}
        cited = [handle for each in problems for handle in each.evidence]
        reply, shown = self._ask(writer, PROMPTS("edits", "sentences"), data, cited, Edits)
        made = [(e, self._sources.sentence(e.text, e.evidence, shown)) for e in reply.edits]
        return [(edit, new) for edit, new in made[:_MOST_EDITS] if self._is_possible(edit, new)]

    def _is_possible(self, edit: Edit, new: Sentence) -> bool:
        items = self._draft.sentences
        is_one_sentence = len(sentence_ranges(new.text)) == 1
        if not (new.citations and is_one_sentence and 0 <= edit.item <= len(items)):
            return False
        if edit.action == "replace":
            return edit.item > 0 and items[edit.item - 1].kind in ("statement", "gap")
        # Nothing may come between a table's header row and the rule below it.
        neighbours = items[max(0, edit.item - 1) : edit.item + 1]
        return [each.kind for each in neighbours] != ["layout", "layout"]

    def _screen(self, edits: list[_Proposal], helper: Helper) -> list[_Proposal]:
        cited = [self._sources.handles(new.citations) for _, new in edits]
        listed = {str(number): edit.model_dump() for number, (edit, _) in enumerate(edits, 1)}
        data = {"edits": listed}
        reply, shown = self._ask(helper, PROMPTS("screen"), data, chain(*cited), Screenings)
        failed = {each.edit for each in reply.screenings if "no" in dict(each).values()}
        passed = {each.edit for each in reply.screenings} - failed
        return [edit for n, edit in enumerate(edits, 1) if n in passed and cited[n - 1][0] in shown]

    def _apply(self, edits: list[_Proposal]) -> Draft:
        # Each slot holds an item and what is inserted after it, so that item numbers do not shift.
        slots = [[], *([each] for each in self._draft.sentences)]
        words_left, changes = self._words_left, []
        for edit, new in edits:
            slot = slots[edit.item]
            old = self._draft.sentences[edit.item - 1] if edit.action == "replace" else None
            growth = word_count([new]) - word_count([old] if old else [])
            repeated = any(new.text == each.text for each in chain(*slots))
            if growth > words_left or repeated or (old and slot[0] is not old):
                continue
            if old:
                slot[0] = new
            else:
                slot.append(new)
            words_left -= growth
            changes.append(Change(what="edited after the audit", before=old, after=new))
        sentences = tuple(chain(*slots))
        return self._draft.model_copy(update={"sentences": sentences, "changes": tuple(changes)})


STAGE = Stage(
    "draft",
    multi_stage,
    PROMPTS.version(2),
    blocks=("generation",),
    # The helper makes a blueprint, an audit of each of a handoff's nine lanes, and a screening.
    most_calls=lambda _: {Writer: 2, Helper: 1 + 9 + 1},
)
