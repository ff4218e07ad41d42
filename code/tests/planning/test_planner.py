import pytest
from hypothesis import given
from hypothesis import strategies as st

from trec_rag.core.records.retrieval import Topic
from trec_rag.planning.stage import heading_for, plan


@pytest.fixture(scope="module")
def lanes(embedder):
    def call(narrative):
        found = plan(
            Topic(id="t", narrative=narrative), embedder, strategy="local", maximum_subnarratives=8
        )
        assert found.lanes[0].text == narrative
        return found.lanes[1:]

    return call


@pytest.mark.parametrize(
    "question",
    [
        "How do tides work?",
        "Compare Adobe's and 3M's revenue in 2022",
        "How were the observations carried out at the observatory under Mgr. Gilii's supervision?",
        "Who designed, built, tested, and flew the first jet aircraft to cross the Atlantic?",
        "If the tide is low at noon in a harbour on the west coast, when will it next be high?",
        "Which of the planets in the outer solar system has the largest number of known moons?",
    ],
)
def test_one_question_stays_one_lane(lanes, question):
    assert lanes(question) == ()


def test_later_questions_keep_the_subject(lanes):
    found = lanes(
        "My town is debating offshore wind farms. I would like to know how they are built and "
        "what they cost. Do they harm seabirds?"
    )
    assert [lane.heading for lane in found] == [
        "How they are built",
        "What they cost",
        "Do they harm seabirds?",
    ]
    assert all("wind farms" in lane.text for lane in found)


@pytest.mark.parametrize(
    ("narrative", "facets"),
    [
        (
            "I'm studying beavers and want to know their diet, the dams that they build, and the "
            "laws that protect them.",
            ["beavers", "their diet", "the dams that they build", "the laws that protect them"],
        ),
        (
            "I aim to understand how dams fail and their effect on fish. This includes why "
            "spillways crack.",
            ["how dams fail", "their effect on fish", "why spillways crack"],
        ),
        (
            "I am writing a report on the causes of the Irish famine. Explain who emigrated. "
            "Give your response in a table.",
            ["the causes of the Irish famine", "who emigrated"],
        ),
        (
            "Our village hall needs a new roof. How should we weigh cost, weight, fire safety, "
            "and upkeep before we choose?",
            ["cost", "weight", "fire safety", "upkeep"],
        ),
        (
            "Explain how canals were dug and why they declined, in about 600 words.",
            ["how canals were dug", "why they declined"],
        ),
    ],
)
def test_facets_are_the_narratives_own_clauses_and_items(lanes, narrative, facets):
    assert [lane.facet for lane in lanes(narrative)] == facets


@pytest.mark.parametrize(
    "clause",
    [
        "how roasting, grinding, and brewing change the amount of caffeine in a cup",
        "the social, economic, and cultural effects of coffee houses",
        "the harvests of Brazil, Vietnam, and Colombia",
    ],
)
def test_a_list_stays_whole_if_its_items_cannot_stand_alone(lanes, clause):
    found = lanes(f"Where was coffee first grown? Explain {clause}.")
    assert [lane.facet for lane in found] == ["Where was coffee first grown?", clause]


def test_an_item_is_paired_with_what_the_list_is_about(lanes):
    found = lanes("Who brews coffee? How does caffeine affect sleep, anxiety, and blood pressure?")
    assert [lane.heading for lane in found[2:]] == ["Anxiety", "Blood pressure"]
    assert all("caffeine" in lane.text for lane in found[1:])


@pytest.mark.parametrize(
    "rest",
    [
        "Round your answer to two decimal places.",
        "Answer in USD millions.",
        "Free cash flow is defined as: cash from operations - capex. Keep it under 50 words.",
    ],
)
def test_one_question_with_instructions_gets_one_lane(lanes, rest):
    question = "What was the free cash flow of Acme Mills in 2021?"
    assert [lane.text for lane in lanes(f"{question} {rest}")] == [question]


@pytest.mark.parametrize(
    ("narrative", "names"),
    [
        (
            "I need a brief on Adobe in 2022. What drove revenue? Which risks does management see?",
            ["Adobe", "2022"],
        ),
        (
            "Compare Adobe's and Amazon's revenue. How fast did margins grow? Who pays more tax?",
            ["Adobe", "Amazon"],
        ),
    ],
)
def test_the_names_that_a_narrative_is_about_are_in_every_lane(lanes, narrative, names):
    found = lanes(narrative)
    assert len(found) == 3
    assert all(name in lane.text for name in names for lane in found)


def test_a_question_about_another_name_keeps_to_its_own(lanes):
    found = lanes("What did Adobe earn from subscriptions? How many cars did Tesla deliver?")
    assert [lane.text for lane in found] == [lane.facet for lane in found] != []


def test_what_the_background_lists_goes_to_the_next_request(lanes):
    found = lanes(
        "Our school must choose between heat pumps, wood pellets, and gas boilers. "
        "Which is cheapest to run? Which lasts longest?"
    )
    assert [lane.heading for lane in found] == ["Which is cheapest to run?", "Which lasts longest?"]
    assert "heat pumps, wood pellets, and gas boilers" in found[0].text


@pytest.mark.parametrize(
    "narrative",
    [
        "Write a 200-word brief on Adobe: its products, risks and revenue",
        "Write a brief on Adobe. Cover its products, risks and revenue. Keep it to 200 words.",
    ],
)
def test_a_list_needs_no_comma_before_its_last_item(lanes, narrative):
    assert [lane.text for lane in lanes(narrative)][-3:] == [
        "Adobe: its products",
        "Adobe: risks",
        "Adobe: revenue",
    ]


def test_a_heading_leaves_out_what_kind_of_text_is_wanted(lanes):
    found = lanes("Write a guide for beginners that explains how locks work. Who invented them?")
    assert found[0].heading == "How locks work"


def test_a_long_heading_ends_between_phrases():
    heading = heading_for("why " + "the price of winter wheat and " * 9)
    assert heading.endswith(("price …", "winter wheat …"))


def test_key_phrases_hold_no_verbs_and_keep_a_name_whole(lanes):
    found = lanes(
        "The 1956 Suez Crisis marked the end of an era under Article 51. "
        "Who gained the most? What did it cost?"
    )
    assert "Article 51" in found[0].text
    assert not any("marked" in lane.text for lane in found)


def test_a_request_that_leads_into_a_question_is_kept(lanes):
    found = lanes("I want to understand how geysers form, and where are the tallest ones found?")
    assert found[0].facet == "how geysers form"


def test_background_after_a_bare_question_gives_its_subject(lanes):
    found = lanes("What went wrong? My sourdough starter smells of acetone and has stopped rising.")
    assert "starter" in found[0].text


def test_a_title_gives_its_topic_and_no_facets(lanes):
    found = lanes(
        "I am reading this: A Short History of Acme Mills: Growth, Debt, and Decline. "
        "Who were the founders? Why did the bank refuse a loan?"
    )
    assert [lane.text for lane in found] == [
        "Acme Mills: Who were the founders?",
        "Acme Mills: Why did the bank refuse a loan?",
    ]


def test_a_numbered_list_on_one_line_gives_its_items(lanes):
    found = lanes("For my class on volcanoes I want you to 1. explain lava flows 2. describe ash")
    assert [lane.facet for lane in found][-2:] == ["lava flows", "ash"]


def test_no_question_is_lost_to_the_limit_of_eight(lanes):
    animals = "otters beavers herons pike newts voles swans eels frogs mink toads".split()
    found = lanes(" ".join(f"What do {animal} eat?" for animal in animals))
    assert len(found) == 8
    assert any("eat; What do" in lane.heading for lane in found)
    assert all(any(animal in lane.text for lane in found) for animal in animals)


def test_an_account_that_asks_nothing_is_searched_in_parts(lanes):
    sentences = [
        f"In month {n} the tenant paid the rent late and the landlord wrote a letter."
        for n in range(16)
    ]
    assert " ".join(lane.facet for lane in lanes(" ".join(sentences))) == " ".join(sentences)


WORDS = [
    *"what how and , , ? . : ; I we want to know about if so (1) tides it explain 😀 - or".split(),
    *"like of the Rome Paris Mars can you between — including their 2020 report a \" don't".split(),
    "\n",
    "in 50 words",
]


@given(st.lists(st.sampled_from(WORDS), min_size=13, max_size=40))
def test_any_text_gives_at_most_eight_verbatim_lanes(lanes, words):
    narrative = " ".join(words).replace(" ,", ",")
    found = lanes(narrative)
    assert all(lane.facet in " ".join(narrative.split()) for lane in found)
    assert len(found) <= 8
    assert all(lane.text.strip() and lane.heading.strip() for lane in found)


def test_a_bulleted_request_ends_with_its_list(lanes):
    found = lanes(
        "Tell me about heat pumps:\n- running costs\n- noise\n\nThanks a lot for your help."
    )
    assert [lane.text for lane in found] == ["heat pumps: running costs", "heat pumps: noise"]
