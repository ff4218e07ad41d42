"""The spans of a passage that could serve as evidence."""

from bisect import bisect_left
from typing import NamedTuple

from trec_rag.core.documents import Document
from trec_rag.core.sentences import is_list_item, sentences_near
from trec_rag.evidence_bundle import prose

# A sentence that leans on earlier ones brings them along, within these bounds.
_MOST_SENTENCES, _MOST_JOINED_WORDS = 3, 70
_LONGEST_COMMAND = 120


class Candidate(NamedTuple):
    start: int
    end: int
    sentence: str
    standalone: bool


def candidates(document: Document, start: int, end: int) -> list[Candidate]:
    text = document.text
    ranges = sentences_near(text, start, end, document.non_prose)
    if prose.is_scraped([" ".join(text[left:right].split()) for left, right in ranges]):
        return []
    found = []
    chain: list[Candidate] = []
    for left, right in ranges:
        if not (own := _candidate(document, left, right)):
            chain = []
            continue
        section = document.section_at(left)
        adjacent = bool(chain) and not text[chain[-1].end : left].strip()
        adjacent = adjacent and document.section_at(chain[-1].start) == section
        # Under a defined term, a first 'This function…' means the term.
        means_term = section.is_term and own.sentence.startswith("This") and not adjacent
        if prose.leans_on_previous(own.sentence) and not means_term:
            chain = [
                *(chain if own.standalone and adjacent else []),
                own._replace(standalone=False),
            ]
        else:
            chain = [own]
        if start <= (left + right) // 2 < end:
            found.append(_joined(chain))
    return found


def _candidate(document: Document, left: int, right: int) -> Candidate | None:
    text = document.text
    sentence = " ".join(text[left:right].split())
    if sentence.endswith(":") and (end := _end_of_command(document, right)):
        whole = sentence[:-1].replace("as follows", "").replace("the following", "the") + "."
        own = Candidate(left, end, " ".join(text[left:end].split()), prose.is_well_formed(whole))
        return own if prose.is_statement(whole) else None
    # A list item, or a table's row that is a whole document, needs no full stop.
    is_note = is_list_item(text, left) or right - left > 0.9 * len(text)
    if not prose.is_statement(sentence, is_note):
        return None
    return Candidate(left, right, sentence, prose.is_well_formed(sentence + "." * is_note))


def _end_of_command(document: Document, colon_end: int) -> int | None:
    """The end of the single line of code that a sentence introduces, if it does."""
    index = bisect_left(document.non_prose, (colon_end,))
    for start, end in document.non_prose[index : index + 1]:
        command = document.text[start:end].rstrip()
        is_next = not document.text[colon_end:start].strip()
        is_heading = document.section_at(start).start == start
        if is_next and not is_heading and "\n" not in command and len(command) <= _LONGEST_COMMAND:
            return start + len(command)
    return None


def _joined(chain: list[Candidate]) -> Candidate:
    first, last = chain[0], chain[-1]
    joined = " ".join(each.sentence for each in chain)
    fits = len(chain) <= _MOST_SENTENCES and len(joined.split()) <= _MOST_JOINED_WORDS
    return Candidate(first.start, last.end, joined, True) if fits and first.standalone else last
