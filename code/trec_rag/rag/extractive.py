"""The extractive writer: the facets take turns to quote their evidence, best first."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.records.answers import Answer, Sentence
from trec_rag.core.records.evidence import Finding, Group, Handoff
from trec_rag.core.text.lexical import particulars, terms
from trec_rag.core.text.requests import requested_length
from trec_rag.rag.shape import word_count
from trec_rag.ranking.calibration import UNRELATED
from trec_rag.runner.stage import Stage

# These keep the whole message within the least word limit.
_QUOTED_WORDS, _MOST_NAMED = 14, 2

# A statement repeats another from this cosine, or with this share of its terms in the other.
_SAME_MEANING, _SAME_TERMS = 0.84, 0.7
# A facet counts as answered if another facet quotes one of this many of its best findings.
_NEAREST = 3
_FEW = 3
_NAME_OR_YEAR = re.compile(r"(?<=\s)[A-Z\d]\w+")
_GAPS_HEADING = Sentence(kind="heading", text="Not answered")


def not_found(group: Group) -> Sentence:
    words = (group.lane.heading or group.lane.facet).split()
    asked = " ".join(words[:_QUOTED_WORDS]) + ("…" if words[_QUOTED_WORDS:] else "")
    searched = group.searched
    if not searched:
        said = [f"Not found: no evidence answers “{asked}”."]
    elif not searched.passages:
        said = [f"Not found: no document matches “{asked}”."]
    else:
        read = f"{_count(searched.passages, 'passage')} of {_count(searched.documents, 'document')}"
        said = [f"Not found: “{asked}” has no answer in the best {read}."]
    if searched:
        suggestions = list(searched.suggestions.items())[:_MOST_NAMED]
        said += [f"The nearest do not name {name}." for name in searched.missing_names[:1]]
        said += [f"For “{typed}”, try “{nearest}”." for typed, nearest in suggestions]
    nearest = group.findings[0].span if group.findings else None
    return Sentence(kind="gap", text=" ".join(said), nearest=nearest)


def not_named(name: str) -> Sentence:
    return Sentence(kind="gap", text=f"The passages that were found do not name {name}.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


class _Statement(NamedTuple):
    finding: Finding
    sentence: Sentence
    vector: Floats
    terms: frozenset[str]
    # The question's words that its source's file name or title has, such as a company or a year.
    labels: frozenset[str]


@dataclass
class _Section:
    heading: list[Sentence]
    waiting: list[_Statement]
    said: list[_Statement] = field(default_factory=list)


def write(handoff: Handoff, embedder: Embedder, *, maximum_words: int, headings: bool) -> Answer:
    narrative, *facets = handoff.groups
    answered = [group for group in facets if _answering(group)]
    if not answered and not _answering(narrative):
        return Answer(topic=handoff.topic, sentences=(not_found(narrative),))
    # Where only the whole question found an answer, it is not known which facets that leaves open.
    unanswered = [group for group in facets if answered and not _answering(group)]
    headed = headings and len(facets) > 1 and bool(answered)
    sections = [
        _Section(
            [Sentence(kind="heading", text=group.lane.heading)] if headed else [],
            _statements(group, embedder),
        )
        for group in answered or [narrative]
    ]
    asked = requested_length(handoff.topic.narrative)
    most_words = min(maximum_words, asked.words or maximum_words)
    reserved = word_count(_gaps(unanswered, most_words, headed))
    unnamed = _unnamed(answered or [narrative])
    _fill(sections, most_words - reserved - word_count(list(unnamed.values())), asked.statements)

    said = [each for section in sections for each in section.said]
    if not said:
        too_long = Sentence(
            kind="gap",
            text=f"No sentence of the evidence fits in {most_words} words.",
            nearest=_answering((answered or [narrative])[0])[0].span,
        )
        return Answer(topic=handoff.topic, sentences=(too_long,))
    sentences = [
        sentence
        for section in sections
        if section.said
        for sentence in [*section.heading, *_reading_order(section.said)]
    ]
    gaps = _gaps([each for each in unanswered if not _is_quoted(each, said)], most_words, headed)
    if word_count(gaps) > reserved:
        gaps = _gaps(unanswered, most_words, headed)
    quoted = " ".join(each.sentence.markdown for each in said)
    gaps += [gap for name, gap in unnamed.items() if name.split()[-1] not in quoted]
    return Answer(topic=handoff.topic, sentences=(*sentences, *gaps))


def _unnamed(answered: list[Group]) -> dict[str, Sentence]:
    """The first name or year that was asked about, and that no answering passage has."""
    missing = [group.searched.missing_names if group.searched else () for group in answered]
    names = [name for own in missing for name in own]
    return {name: not_named(name) for name in names[:1]}


def _answering(group: Group) -> list[Finding]:
    if group.answering is None:
        # Evidence that was not judged, such as an agent's, counts unless it is far off.
        return [found for found in group.findings if found.passage_logit > UNRELATED / 2]
    return list(group.findings[: group.answering])


def _statements(group: Group, embedder: Embedder) -> list[_Statement]:
    findings, asked = _answering(group), frozenset(_NAME_OR_YEAR.findall(group.lane.text))
    texts = [found.span.in_context for found in findings]
    return [
        _Statement(
            found,
            Sentence(
                text=found.span.sentence,
                citations=(found.span,),
                form=found.form,
                context=found.context,
            ),
            vector,
            frozenset(terms(text)),
            frozenset(word for word in asked if word.lower() in _label(found)),
        )
        for found, text, vector in zip(findings, texts, embedder.embed(texts), strict=True)
    ]


def _label(found: Finding) -> str:
    return f"{found.span.title} {found.span.place.file}".lower()


def _gaps(unanswered: list[Group], most_words: int, headed: bool) -> list[Sentence]:
    """They take at most a third of the words."""
    gaps = list({gap.text: gap for gap in map(not_found, unanswered)}.values())
    if 3 * word_count(gaps) > most_words:
        names = "; ".join(group.lane.heading for group in unanswered)
        if 3 * len(names.split()) > most_words:
            names = f"{len(unanswered)} of the question's facets"
        gaps = [Sentence(kind="gap", text=f"Not found: {names}")]
    return [_GAPS_HEADING, *gaps] if headed and gaps else gaps


def _is_quoted(group: Group, said: list[_Statement]) -> bool:
    """Whether the answer has, under other facets, what may well answer this one."""
    nearest, asked = group.findings[:_NEAREST], set(terms(group.lane.facet))
    names_all = not (group.searched and group.searched.missing_names)
    return any(
        asked <= each.terms
        or (
            names_all
            and 2 * len(asked & each.terms) > len(asked)
            and any(each.finding.span.overlaps(found.span) for found in nearest)
        )
        for each in said
    )


def _fill(sections: list[_Section], words_left: int, most_statements: int | None) -> None:
    """Each section gets its best statements before any gets its worst."""
    said: list[_Statement] = []
    turns = list(sections)
    while turns and len(said) != most_statements:
        section = turns.pop(0)
        heading = [] if section.said else section.heading
        while section.waiting:
            statement = section.waiting.pop(0)
            words = word_count([*heading, statement.sentence])
            if words <= words_left and not any(_repeats(statement, each) for each in said):
                words_left -= words
                section.said.append(statement)
                said.append(statement)
                turns.append(section)
                break


def _repeats(new: _Statement, old: _Statement) -> bool:
    ours, theirs = new.finding.span, old.finding.span
    if ours.overlaps(theirs):
        return True
    if new.labels - old.labels and old.labels - new.labels:
        return False
    shared = len(new.terms & old.terms)
    if shared < _SAME_TERMS * len(new.terms) and new.vector @ old.vector < _SAME_MEANING:
        return False
    # However alike they are, a new name or figure, or a denial, is another fact.
    (denies, figures), (denied, given) = particulars(ours.quote), particulars(theirs.quote)
    names = terms(" ".join(word for word in ours.quote.split()[1:] if word[0].isupper()))
    return denies == denied and figures <= given and old.terms.issuperset(names)


def _reading_order(said: list[_Statement]) -> list[Sentence]:
    """The best first. Among many, each passage's stand together, in the source's order."""
    if len(said) <= _FEW and all(each.finding.standalone for each in said[1:]):
        return [each.sentence for each in said]
    passages = [each.finding.passage_id for each in said]
    lead = said[0].finding

    def place(statement: _Statement) -> tuple[int, bool, int]:
        found = statement.finding
        precedes_lead = found.passage_id == lead.passage_id and found.span.start < lead.span.start
        return passages.index(found.passage_id), precedes_lead, found.span.start

    return [each.sentence for each in sorted(said, key=place)]


STAGE = Stage("answer", write, version=3, blocks=("generation",))
