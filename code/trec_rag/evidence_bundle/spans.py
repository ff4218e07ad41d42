"""The spans of a passage that could serve as evidence."""

from typing import NamedTuple

from trec_rag.core.documents import Document
from trec_rag.core.sentences import sentences_near
from trec_rag.evidence_bundle import prose

# A sentence that leans on earlier ones brings them along, within these bounds.
_MOST_SENTENCES = 3
_MOST_JOINED_WORDS = 70


class Candidate(NamedTuple):
    start: int
    end: int
    sentence: str
    standalone: bool


def candidates(document: Document, start: int, end: int) -> list[Candidate]:
    text = document.text
    found = []
    chain: list[Candidate] = []
    ranges = sentences_near(text, start, end, document.non_prose)
    sentences = [" ".join(text[left:right].split()) for left, right in ranges]
    if prose.is_scraped(sentences):
        return []
    for (left, right), sentence in zip(ranges, sentences, strict=True):
        if not prose.is_statement(sentence, whole_text=right - left > 0.9 * len(text)):
            chain = []
            continue
        leans = prose.leans_on_previous(sentence)
        # Under a defined term, a first 'This function…' means the term.
        section = document.section_at(left)
        leans = leans and not (section.is_term and sentence.startswith("This") and not chain)
        sound = prose.is_well_formed(sentence)
        own = Candidate(left, right, sentence, sound and not leans)
        adjacent = bool(chain) and not text[chain[-1].end : left].strip()
        adjacent = adjacent and document.section_at(chain[-1].start) == section
        chain = [*chain, own] if leans and sound and adjacent else [own]
        joined = " ".join(each.sentence for each in chain)
        fits = len(chain) <= _MOST_SENTENCES and len(joined.split()) <= _MOST_JOINED_WORDS
        if start <= (left + right) // 2 < end:
            found.append(
                Candidate(chain[0].start, right, joined, True)
                if fits and chain[0].standalone
                else own
            )
    return found
