import pytest
from hypothesis import given
from hypothesis import strategies as st

from trec_rag.core.records.documents import Document
from trec_rag.ranking.quality import SPAM_BELOW, page_quality, sentence_quality

STITCHED = """Essay on honey bees

Honey bees live in colonies of many thousands and honey bees are known for the. Free essay: honey
bees honey bees collect nectar from flowers and carry it to their. Learn about honey bees with our
facts for kids, including pictures, videos and. The decline of honey bees was first reported in
november by keepers who found that,. Download honey bees papers for free honey bees term papers and
reports on the life of. Why do honey bees dance a scout returns to the hive and tells the others by
means of a. Honey bees (apis mellifera read more about honey bees and the queen, who lays the.
""".replace("\n", " ")
SNIPPETS = " ".join(
    f"Mar {day}, 2019 · Solar panels turn light into power, and solar panels {claim} …"
    for day, claim in enumerate(["cost less", "last long", "need sun", "pay back", "get hot"] * 2)
)
STUFFED = "cheap shoes online buy cheap shoes sale cheap shoes cheap shoes discount outlet " * 8
ESSAY_ADVICE = (
    "Essay writing improves with practice. Good essay writing starts with a question that you "
    "can answer. Ask yourself what the essay is really for. Say where each of your quotations "
    "came from. Our essay writing workshop meets on Mondays, and you can sign up at the library. "
    "Avoid any essay writing service, since using one is plagiarism. You can download the essay "
    "writing checklist for free. Read more about essay writing in the handbook."
)
HONEST = {
    "advice on essays": ESSAY_ADVICE,
    "one slip": ESSAY_ADVICE + " Read the draft aloud when you finish.Then fix it at once.",
    "note": "call the plumber\n- buy milk and\n- Budget approved, 40k",
    "log": "\n".join(
        f"Mar {day}, 2024 - The backup server copied its files to the second backup server."
        for day in range(1, 30)
    ),
    "contract": " ".join(
        f"The Service Provider shall {verb} the records, and the Service Provider shall pay."
        for verb in ["keep", "copy", "protect", "return", "index", "audit", "insure", "store"]
    ),
    "table": "Fiscal Year Fiscal Year Fiscal Year Fiscal Year\nNet sales 10 12 14 16\n" * 9,
    "lower case": "the credit facility , which matures in june , was unused at december 31 . " * 9,
    "wrapped": "The keeper climbed the stairs of the\nlighthouse at dusk, and lit the\nlamp.\n" * 9,
    "German": "Die Fähre legt jeden Morgen um acht Uhr im alten Hafen an. " * 9,
    "Chinese": "潮汐是由月球和太阳的引力引起的。海水每天涨落两次。" * 9,
    "empty": "",
}


@pytest.mark.parametrize(
    "text", [STITCHED, SNIPPETS, STUFFED, STITCHED * 500], ids=["cut", "dated", "stuffed", "long"]
)
def test_spam_is_marked_down(text):
    assert page_quality(Document(text=text)) < SPAM_BELOW


@pytest.mark.parametrize("name", HONEST)
def test_honest_pages_are_not(name):
    assert page_quality(Document(text=HONEST[name])) > 0.9


def test_a_long_page_is_not_judged_by_its_opening():
    assert page_quality(Document(text=STITCHED[:300] + HONEST["wrapped"] * 200)) > SPAM_BELOW


@pytest.mark.parametrize(
    "text",
    [
        "The ferry leaves the old harbour\nat eight every morning.",
        "See-through solar cells were first sold in 2019.[3]",
        "net sales rose 4% ( 4 % ) , mainly because of higher prices .",
        '"We will rebuild the pier," the mayor said.',
        "Add a remote named <name> for the repository at https://example.org/tools.",
        "The first argument names the branch to download the objects from.",
        "Customers have no obligation to keep using our services.",
        "The launch was moved to Friday",
        "Move the weekly meeting to the small room upstairs",
        "Die Fähre legt jeden Morgen im alten Hafen an.",
        "El transbordador sale del puerto viejo cada mañana.",
        "Паром выходит из старой гавани каждое утро.",
        "潮汐是由月球和太阳的引力引起的。",
    ],
)
def test_statements_pass(text):
    assert sentence_quality(text) > 0.5


@pytest.mark.parametrize(
    "text",
    [
        "The ferry leaves the old harbour at eight and reaches the.",
        "The ferry leaves the old harbour at eight and then ...",
        "When does the ferry leave the old harbour?",
        "Home | Timetables | Fares | Contact us",
        "Ferry Timetables And Fares",
        "Skip to content",
        "Click here to subscribe to our newsletter.",
        "© 2024 Harbour Ferries Ltd",
        "The ferry leaves the harbour at eight The island has two hotels.",
        "12 14 16",
        "",
    ],
)
def test_fragments_and_furniture_do_not(text):
    assert sentence_quality(text) < 0.5


@given(st.text() | st.text("aT .,([)]\n?é潮"))
def test_any_text_gets_a_probability(text):
    assert 0 <= sentence_quality(text) <= 1
    assert 0 <= page_quality(Document.model_construct(text=text)) <= 1
