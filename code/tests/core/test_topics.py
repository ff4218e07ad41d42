from pathlib import Path

import pytest

from trec_rag.core.errors import InputError
from trec_rag.core.formats.topics import read_subset, read_topics

EXPECTED = [("1", "Why is café “strong”, really?"), ("2", "How do tides work?")]
PLAIN = "1\tWhy is café “strong”, really?\n2\tHow do tides work?\n"


def read(content, name="topics.tsv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(topic.id, topic.narrative) for topic in read_topics(Path(name))]


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        PLAIN.replace("\n", "\r\n\r\n"),
        "My topics\n\nTopic ID\tNarrative\n" + PLAIN,
        '1\t"Why is café “strong”, really?"\t\n2\tHow do tides work?\t',
        "id;query\n1;Why is café “strong”, really?\n2;How do tides work?\n",
        'qid,text\n1,"Why is café “strong”, really?"\n2,How do tides work?\n',
        *(PLAIN.replace("\t", separator) for separator in (",", ", ", ";", "; ", "|")),
        '1,"Why is café “strong”, really?"\n2,How do tides work?\n',
        '1, "Why is café “strong”, really?"\n2, How do tides work?\n',
        '"1";"Why is café “strong”, really?";;\n"2";"How do tides work?";;\n',
        "My topics\n" + PLAIN,
        "My topics\t\n2026 edition\t\n\t\n" + PLAIN,
        "Topics, second draft\n\n" + PLAIN.replace("\t", ","),
        PLAIN.replace("\n", "\tfood and drink\t2026-01-04\n"),
        "1;Why is café “strong”, really?;easy\n2;How do tides work?;\n",
        'Topics,,\n1,"Why is café “strong”, really?",7\n2,How do tides work?,8\n',
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == EXPECTED


def test_json_lines_with_numeric_ids():
    rows = '{"qid": 1, "title": "Why is café “strong”, really?"}\n\n'
    rows += '{"ID": 2.0, "text": "How do tides work?"}'
    assert read(rows, "topics.jsonl") == EXPECTED


@pytest.mark.parametrize(
    "narrative", ['"Hello there', '"To be" or "not to be"', " a  b ", "a\u2028b"]
)
def test_a_narrative_comes_out_as_it_went_in(narrative):
    assert read(f'a\t{narrative}\nb\tends with a quote"\n') == [
        ("a", narrative),
        ("b", 'ends with a quote"'),
    ]


def test_a_spreadsheets_cell_of_several_lines():
    assert read('a\t"one\n\ntwo ""2"""\nb\tthree\n') == [("a", 'one\n\ntwo "2"'), ("b", "three")]
    assert read('a\t"Sum:\n1,2\n3,4"\n') == [("a", "Sum:\n1,2\n3,4")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\tone\n1\tagain\n", "line 2: the topic id '1' is used twice"),
        ("1\tone\n2 no tab\n", "line 2: expected 2 columns"),
        ("1\t \n", "line 1: the narrative is empty"),
        ("a b\tone\n", "must be one word"),
        ("\n", "no topics"),
        ("topic_id,note\n1,easy\n", "line 1: the header names no narrative"),
        ("1\t" + "long " * 30_000, "over 100,000 characters"),
    ],
    ids=range(7),
)
def test_bad_topics_are_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "narrative",
    [
        "Which is better, text, or speech?",
        "Compare cats, dogs",
        "Life in the U.S., mostly",
        'He said, "go" and left; why?',
        "Why is\tit so?",
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_comma_in_a_sentence_never_cuts_the_narrative(narrative, rows):
    expected = [(f"t{n}", narrative) for n in range(rows)]
    assert read("".join(f"{id},{text}\n" for id, text in expected)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,Is 1,000 a lot?\n2,Why?\n", "line 1: cannot tell whether a ','"),
        ("1,What is above 1,000\n", "line 1: cannot tell whether a ','"),
        ("1\tWhy?\n2\tWhy is it\tso\n", "line 2: cannot tell whether a second tab"),
        ("1\ttides\tWhat causes the tides?\n2\tbread\tWhy is it sour?\n", "line 1: cannot tell"),
        ("1\tsea\tocean tides\n2\tfood\tsour bread\n", "line 1: cannot tell"),
        ("1\tWhy?\tRelevant pages say why\n2\tHow?\tThey say how it is\n", "line 1: cannot tell"),
        ("id,narrative,note\n1,Why?,\n2,Why is it, really?\n", "line 3: cannot tell whether a ','"),
        ("Briefly, why is it so?\n", "line 1: expected 2 columns"),
        ("1 Why no tab\n2\tHow?\n", "line 1: expected 2 columns"),
        ("sea Describe the tides.\nloaf\tHow?\n", "line 1: expected 2 columns"),
        ("1,Why?\n2;How, then?\n3,When?\n", "line 2: expected 2 columns"),
    ],
)
def test_a_row_that_can_be_read_in_two_ways_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_subset_column_is_found_among_others():
    Path("subset.csv").write_text("note;Topic_ID\nfirst;7\n;\nsecond; 9\n")
    assert read_subset(Path("subset.csv")) == ["7", "9"]
