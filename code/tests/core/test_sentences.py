from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trec_rag.core.records.documents import Document
from trec_rag.core.text.splitting import chunk, sentence_ranges, sentences_near

TRICKY = st.text(
    st.sampled_from([*'ab AB.?!\n\r\t,-1)"', "😀", "é", "\u0301", "。", "字", "\u2028"])
)


def sentences(text):
    return [" ".join(text[start:end].split()) for start, end in sentence_ranges(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The committee met in the spring of that year in New\n"
            "York and agreed on a plan for the harbour. It\r\nfailed.",
            [
                "The committee met in the spring of that year in New "
                "York and agreed on a plan for the harbour.",
                "It failed.",
            ],
        ),
        (
            "Home\nAbout us\nTides\nTides rise twice a day.",
            ["Home", "About us", "Tides", "Tides rise twice a day."],
        ),
        ("Steps:\n- mix the flour\n2. Bake it.", ["Steps:", "mix the flour", "Bake it."]),
        (
            "Dr. Lee used io.TextIOWrapper in Jan. 1990. 😀 Fine.",
            ["Dr. Lee used io.TextIOWrapper in Jan. 1990.", "😀 Fine."],
        ),
        ("潮汐由月球引起。每天两次。", ["潮汐由月球引起。", "每天两次。"]),
    ],
)
def test_whole_sentences(text, expected):
    assert sentences(text) == expected


@given(TRICKY)
def test_ranges_are_ordered_and_trimmed(text):
    ranges = sentence_ranges(text)
    assert all(text[start:end] == text[start:end].strip() != "" for start, end in ranges)
    assert all(a[1] <= b[0] for a, b in pairwise(ranges))


def test_no_sentence_is_cut_by_a_passage_or_taken_from_code():
    text = "The tide comes in twice a day. " * 100 + "\n\nprint(tide). More code.\n\nIt ends here."
    code = (text.index("print"), text.index("\n\nIt ends"))
    found = {text[a:b] for a, b in sentences_near(text, 2005, len(text), [code])}
    assert found == {"The tide comes in twice a day.", "It ends here."}


@given(TRICKY)
def test_chunks_hold_all_of_the_text(text):
    chunks = chunk(Document(id="d", text=text), 8, 0)
    assert "".join("".join(text[c.start : c.end] for c in chunks).split()) == "".join(text.split())
    assert [c.id for c in chunks] == [f"d:{n:04d}" for n in range(len(chunks))]
