from pathlib import Path

import pytest

from trec_rag.core.errors import InputError
from trec_rag.core.topics import read_subset, read_topics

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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\tone\n1\tagain\n", "line 2: the topic id '1' is used twice"),
        ("1\tone\n2 no tab\n", "line 2: expected 2 columns"),
        ("1\t \n", "line 1: the narrative is empty"),
        ("a b\tone\n", "must be one word"),
        ("\n", "no topics"),
        ("1\t" + "long " * 30_000, "over 100,000 characters"),
    ],
    ids=range(6),
)
def test_bad_topics_are_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_subset_column_is_found_among_others():
    Path("subset.csv").write_text("note;Topic_ID\nfirst;7\n;\nsecond; 9\n")
    assert read_subset(Path("subset.csv")) == ["7", "9"]
