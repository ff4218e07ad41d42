import pytest

from trec_rag.core.text.requests import Length, asks_for_summary, requested_length


@pytest.mark.parametrize(
    ("question", "length"),
    [
        ("Explain the tides in about 600 words.", Length(words=600)),
        ("Write a 200-word brief on tides.", Length(words=200)),
        ("Produce a 1,000-1,200-word paper on tides.", Length(words=1200)),
        ("Use no more than 150 words.", Length(words=150)),
        ("Why are there tides? Answer in two sentences.", Length(statements=2)),
        ("In one word, what causes tides?", Length(statements=1)),
        ("Explain the tides in at least 300 words.", Length()),
        ("Explain the tides, using more than 300 words.", Length()),
        ("Explain the tides in no fewer than 30 words.", Length()),
        ("Explain the tides in 50 words or more.", Length()),
        ("Explain the tides in a sentence.", Length(statements=1)),
        ("Why are passphrases of four words safer?", Length()),
        ("Who wrote the 272-word address?", Length()),
    ],
)
def test_a_length_is_an_upper_limit_that_is_asked_for(question, length):
    assert requested_length(question) == length


@pytest.mark.parametrize(
    ("question", "is_summary"),
    [
        ("Summarize this document", True),
        ("Give me a short summary of these files in 100 words.", True),
        ("What are the main points of this paper?", True),
        ("Summarize this document in 3 bullet points", True),
        ("Summarize the notes. Use at most 100 words.", True),
        ("What is this document about?", True),
        ("Summarize the risk factors", False),
        ("What is a document?", False),
        ("What is a key?", False),
        ("What is the key file?", False),
    ],
)
def test_a_request_for_a_summary_names_no_subject(question, is_summary):
    assert asks_for_summary(question) is is_summary
