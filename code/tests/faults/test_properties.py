"""What holds for any text: spans, the files that are written and read again, and the cache key."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from trec_rag.core.formats.runs import rankings, read_run
from trec_rag.core.formats.topics import read_topics
from trec_rag.core.records.answers import Answer, Sentence
from trec_rag.core.records.documents import Document, Span
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.evaluation.formats.answers import read_answers
from trec_rag.experiment.folder import ANSWERS_FILE, DETAILS_FILE, RUN_FILE
from trec_rag.handoff.stage import read_handoff_file, write_handoff
from trec_rag.rag.shape import write_answers
from trec_rag.submission.files import write_retrieval_files

PIECES = ["👩‍🔬", "𠮷", "潮汐。", "e\u0301", "The tide. ", "\n", "\u2028", "\x85", " ", *'\t"\\,;#']
TEXT = st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(str.strip)
ID = st.text('ab1é潮😀,;"#%', min_size=1, max_size=6)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text('a1,"é', max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ID, inner, max_size=3),
    max_leaves=6,
)


def spans_of(text, id="d"):
    document = Document(id=id, text=text, verbatim=True)
    return [document.span(*each) for each in sentence_ranges(text)]


@given(TEXT)
def test_a_stored_span_counts_characters_and_lines(text):
    whole = Document(id="d", text=text).span(0, len(text))
    for made in spans_of(text):
        span = Span.model_validate_json(made.model_dump_json())
        assert (
            text.encode("utf-32-le")[4 * span.start : 4 * span.end].decode("utf-32-le")
            == span.quote
        )
        assert span.place.line == text[: span.start].count("\n") + 1
        assert whole.holds(span)


@given(TEXT, st.sampled_from(",;"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_narrative_survives_a_spreadsheet(narrative, separator, encoding):
    with Path("topics.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        writer.writerows([("id", "narrative"), ("1", narrative)])
    assert read_topics(Path("topics.csv")) == [Topic(id="1", narrative=narrative)]


@given(st.lists(ID, min_size=1, unique=True))
def test_a_run_is_read_as_it_was_written(ids):
    topic, bodies = Topic(id="1", narrative="Why?"), dict.fromkeys(ids, "")
    bundle = SimpleNamespace(topic=topic, orderings={"main": ids}, bodies=bodies)
    write_retrieval_files(Path(), [bundle], {"main": "r"}, SimpleNamespace(documents=lambda _: {}))
    assert list(rankings(read_run(Path(RUN_FILE)))["1"]) == ids


@given(TEXT, TEXT)
def test_a_handoff_is_read_as_it_was_written_even_if_reformatted(narrative, text):
    passages = {span.id: span for span in spans_of(text)}
    topic, path = Topic(id="1", narrative=narrative), Path("handoff.json")
    handoff = Handoff(topic=topic, groups=(), passages=passages, claims=(), citable_ids=("d",))
    write_handoff(path, [handoff])
    assert read_handoff_file(path).handoffs == {"1": handoff}
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2, sort_keys=True))
    assert read_handoff_file(path).handoffs == {"1": handoff}


@given(TEXT, st.lists(st.tuples(ID, TEXT), max_size=3))
def test_answers_are_read_as_they_were_written(narrative, sources):
    spans = [span for id, text in sources for span in spans_of(text, id)]
    sentences = tuple(Sentence(text=span.quote, citations=(span,)) for span in spans)
    answer = Answer(topic=Topic(id="1", narrative=narrative), sentences=sentences)
    write_answers(Path(), [answer], "team", "run", "")
    read = read_answers(Path(ANSWERS_FILE))["1"]
    assert read.narrative == narrative
    assert list(read.sentences) == [(span.quote, (span.document_id,)) for span in spans]
    assert Answer.model_validate_json(Path(DETAILS_FILE).read_bytes()) == answer


@given(st.lists(st.lists(JSON, max_size=3), max_size=10))
def test_different_parts_have_different_keys(calls):
    distinct = {json.dumps(parts, sort_keys=True) for parts in calls}
    assert len({key_of(*parts) for parts in calls}) == len(distinct)


@given(TEXT, st.dictionaries(ID, JSON))
def test_a_key_depends_on_where_parts_end_and_not_on_the_order_of_fields(text, fields):
    assert len({key_of(text[:cut], text[cut:]) for cut in range(len(text))}) == len(text)
    assert key_of(fields) == key_of(dict(reversed(fields.items())))
