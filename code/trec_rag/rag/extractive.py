"""The extractive writer: the facets take turns to quote their evidence, best first.

It is round-robin selection under a word limit. A quote that repeats an earlier one, by its terms or
its embedding, is skipped. A gap is a sentence that says what the evidence leaves unanswered.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from trec_rag.core.errors import counted
from trec_rag.core.protocols import Embedder, Floats
from trec_rag.core.records.answers import Answer, Sentence
from trec_rag.core.records.evidence import Finding, Group, Handoff
from trec_rag.core.text.lexical import negation_and_numbers, terms
from trec_rag.core.text.requests import requested_length
from trec_rag.rag.shape import word_count
from trec_rag.ranking.calibration import UNRELATED
from trec_rag.runner.stage import Stage

# These keep the 'Not found' message within the smallest word limit that is allowed.
_QUOTED_WORDS, _MOST_NAMED = 14, 2

# A statement repeats another from this cosine, or with this share of its terms in the other.
_SAME_MEANING, _SAME_TERMS = 0.84, 0.7
# A facet counts as answered if another facet quotes one of this many of its best findings.
_TOP_FINDINGS = 3
# Up to this many statements stay in the order of their scores.
_MOST_IN_SCORE_ORDER = 3
_NAME_OR_YEAR = re.compile(r"(?<=\s)[A-Z\d]\w+")
_UNNAMED = "The passages that were found do not name {}."
_GAPS_HEADING = Sentence(kind="heading", text="Not answered")


class _Statement(NamedTuple):
    finding: Finding
    sentence: Sentence
    vector: Floats
    terms: frozenset[str]
    # The question's words that its source's file name or title has, such as a company or a year.
    subjects: frozenset[str]


@dataclass
class _Section:
    heading: list[Sentence]
    waiting: list[_Statement]
    chosen: list[_Statement] = field(default_factory=list)


def write(handoff: Handoff, embedder: Embedder, *, maximum_words: int, headings: bool) -> Answer:
    narrative, *facets = handoff.groups
    answered = [group for group in facets if _answering(group)]
    unanswered = [group for group in facets if not _answering(group)]
    headed = headings and len(facets) > 1
    if not answered:
        if not _answering(narrative):
            return Answer(topic=handoff.topic, sentences=(not_found(narrative),))
        # Only the whole question found an answer, so it is not known which facets stay open.
        answered, unanswered, headed = [narrative], [], False
    asked = requested_length(handoff.topic.narrative)
    most_words = min(maximum_words, asked.words or maximum_words)
    all_gaps = _gaps(unanswered, most_words, headed)
    # The first name or year that was asked about, and that no answering passage has.
    names = [name for each in answered if each.searched for name in each.searched.missing_names]
    unnamed = {name: Sentence(kind="gap", text=_UNNAMED.format(name)) for name in names[:1]}

    sections = [_section(group, headed, embedder) for group in answered]
    words_left = most_words - word_count([*all_gaps, *unnamed.values()])
    chosen = _round_robin(sections, words_left, asked.statements)
    if not chosen:
        text = f"No sentence of the evidence fits in {most_words} words."
        too_long = Sentence(kind="gap", text=text, nearest=_answering(answered[0])[0].span)
        return Answer(topic=handoff.topic, sentences=(too_long,))
    sentences = []
    for section in sections:
        if section.chosen:
            sentences += [*section.heading, *_reading_order(section.chosen)]

    gaps = _gaps([each for each in unanswered if not _is_quoted(each, chosen)], most_words, headed)
    # Fewer gaps may take more words, if they are no longer condensed, and so exceed the limit.
    sentences += min(gaps, all_gaps, key=word_count)
    quoted = " ".join(each.sentence.markdown for each in chosen)
    sentences += [gap for name, gap in unnamed.items() if name.split()[-1] not in quoted]
    return Answer(topic=handoff.topic, sentences=tuple(sentences))


def _answering(group: Group) -> list[Finding]:
    if group.answering is None:
        # Evidence that was not judged, such as an agent's, counts unless its logit is very low.
        return [found for found in group.findings if found.passage_logit > UNRELATED / 2]
    return list(group.findings[: group.answering])


def _section(group: Group, headed: bool, embedder: Embedder) -> _Section:
    findings, asked = _answering(group), frozenset(_NAME_OR_YEAR.findall(group.lane.text))
    texts = [found.span.in_context for found in findings]
    statements = []
    for found, text, vector in zip(findings, texts, embedder.embed(texts), strict=True):
        span, form, context = found.span, found.form, found.context
        sentence = Sentence(text=span.sentence, citations=(span,), form=form, context=context)
        source = f"{span.title} {span.place.file}".lower()
        subjects = frozenset(word for word in asked if word.lower() in source)
        statements.append(_Statement(found, sentence, vector, frozenset(terms(text)), subjects))
    heading = [Sentence(kind="heading", text=group.lane.heading)] if headed else []
    return _Section(heading, statements)


def _round_robin(sections: list[_Section], words_left: int, most: int | None) -> list[_Statement]:
    """The sections take turns to add their best remaining statement that fits and is new."""
    chosen: list[_Statement] = []
    turns = list(sections)
    while turns and len(chosen) != most:
        section = turns.pop(0)
        heading = [] if section.chosen else section.heading
        while section.waiting:
            statement = section.waiting.pop(0)
            words = word_count([*heading, statement.sentence])
            if words <= words_left and not any(_repeats(statement, each) for each in chosen):
                words_left -= words
                section.chosen.append(statement)
                chosen.append(statement)
                turns.append(section)
                break
    return chosen


def _repeats(new: _Statement, old: _Statement) -> bool:
    ours, theirs = new.finding.span, old.finding.span
    if ours.overlaps(theirs):
        return True
    if new.subjects - old.subjects and old.subjects - new.subjects:
        return False
    shared = len(new.terms & old.terms)
    if shared < _SAME_TERMS * len(new.terms) and new.vector @ old.vector < _SAME_MEANING:
        return False
    # However similar they are, a new name or number, or a difference in negation, is another fact.
    (negated, numbers), (was_negated, old_numbers) = (
        negation_and_numbers(ours.quote),
        negation_and_numbers(theirs.quote),
    )
    names = terms(" ".join(word for word in ours.quote.split()[1:] if word[0].isupper()))
    return negated == was_negated and numbers <= old_numbers and old.terms.issuperset(names)


def _reading_order(chosen: list[_Statement]) -> list[Sentence]:
    """The best first. Unless they are few and stand alone, they are then grouped by passage."""
    if len(chosen) <= _MOST_IN_SCORE_ORDER and all(each.finding.standalone for each in chosen[1:]):
        return [each.sentence for each in chosen]
    passages = [each.finding.passage_id for each in chosen]
    lead = chosen[0].finding

    def sort_key(statement: _Statement) -> tuple[int, bool, int]:
        found = statement.finding
        precedes_lead = found.passage_id == lead.passage_id and found.span.start < lead.span.start
        return passages.index(found.passage_id), precedes_lead, found.span.start

    return [each.sentence for each in sorted(chosen, key=sort_key)]


def _gaps(unanswered: list[Group], most_words: int, headed: bool) -> list[Sentence]:
    """The gaps for unanswered facets, condensed if they would take over a third of the words."""
    gaps = list({gap.text: gap for gap in map(not_found, unanswered)}.values())
    if 3 * word_count(gaps) > most_words:
        names = "; ".join(group.lane.heading for group in unanswered)
        if 3 * len(names.split()) > most_words:
            names = f"{len(unanswered)} of the question's facets"
        gaps = [Sentence(kind="gap", text=f"Not found: {names}")]
    return [_GAPS_HEADING, *gaps] if headed and gaps else gaps


def not_found(group: Group) -> Sentence:
    words = (group.lane.heading or group.lane.facet).split()
    asked = " ".join(words[:_QUOTED_WORDS]) + ("…" if words[_QUOTED_WORDS:] else "")
    searched = group.searched
    if not searched:
        parts = [f"Not found: no evidence answers “{asked}”."]
    elif not searched.passages:
        parts = [f"Not found: no document matches “{asked}”."]
    else:
        read = counted(searched.passages, "passage"), counted(searched.documents, "document")
        parts = [f"Not found: “{asked}” has no answer in the best {' of '.join(read)}."]
    if searched:
        suggestions = list(searched.suggestions.items())[:_MOST_NAMED]
        parts += [f"The nearest do not name {name}." for name in searched.missing_names[:1]]
        parts += [f"For “{typed}”, try “{nearest}”." for typed, nearest in suggestions]
    nearest = group.findings[0].span if group.findings else None
    return Sentence(kind="gap", text=" ".join(parts), nearest=nearest)


def _is_quoted(group: Group, chosen: list[_Statement]) -> bool:
    """Whether a statement chosen for another facet probably answers this facet too."""
    nearest, asked = group.findings[:_TOP_FINDINGS], set(terms(group.lane.facet))
    names_all = not (group.searched and group.searched.missing_names)
    return any(
        asked <= each.terms
        or (
            names_all
            and 2 * len(asked & each.terms) > len(asked)
            and any(each.finding.span.overlaps(found.span) for found in nearest)
        )
        for each in chosen
    )


STAGE = Stage("answer", write, version=3, blocks=("generation",))
