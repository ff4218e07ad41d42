"""Small documents with lists, tables, code and definitions, and the answers that quote them."""

from pathlib import Path

from trec_rag.core.records.answers import Answer, Sentence
from trec_rag.core.records.documents import Document
from trec_rag.core.records.retrieval import Topic
from trec_rag.corpus.readers import html, markdown, text
from trec_rag.evidence_bundle.structures import structures_in

READERS = {".md": markdown, ".html": html, ".txt": text}

# As the PDF reader leaves a statement: cells parted by spaces, and heads of two lines set apart.
STATEMENT = """Statement of Cash Flows

(Millions)

December 2,
2022

December 3,
2021

Operating activities:

Depreciation 1,488 1,544
Level 3 100
Total operating 6,439 6,240

Purchases of equipment $ (1,577) $ (1,373)
Sale of land 262

The notes are part of this statement."""


def read(name, source):
    path = Path(name)
    path.write_text(source, encoding="utf-8")
    return READERS[path.suffix].read(path).model_copy(update={"id": name, "file": name})


def pdf_like(source):
    return Document(id="a.pdf", file="filings/a.pdf", text=source, page_starts=(0,))


def structures(document):
    return structures_in(document, 0, len(document.text))


def quotes(document):
    """Each candidate's quote and context."""
    return [
        (document.text[each.start : each.end], [document.text[a:b] for a, b in each.context])
        for each in structures(document)
    ]


def sentences(document):
    return [
        Sentence(
            text=span.sentence,
            citations=(span,),
            form=each.form,
            context=tuple(document.span(*stretch) for stretch in each.context),
        )
        for each in structures(document)
        for span in [document.span(each.start, each.end)]
    ]


def answer(*said):
    return Answer(topic=Topic(id="1", narrative="What is there?"), sentences=said)
