import json
from pathlib import Path

import pytest
from chat_server import error
from hypothesis import given
from hypothesis import strategies as st
from nuggetizer.core.metrics import calculate_nugget_scores

from trec_rag.core.storage.cache import Cache
from trec_rag.evaluation.formats.nuggets import GoldNugget, read_nuggets
from trec_rag.evaluation.nuggets import evaluate_nuggets, local_nugget_judge, nugget_scores
from trec_rag.judges.nuggets import LABELS

ANSWER = [
    "The gravity of the Moon causes the tides.",
    "Most coasts see 2 high tides in each day.",
    "Salt water corrodes tidal turbines within years.",
]
NUGGETS = ("eval", "nuggets", "answers.jsonl", "--nuggets", "gold.jsonl", "--json")
RUBRICS = ("eval", "rubrics", "answers.jsonl", "--rubrics", "gold.jsonl", "--json")


def write_gold(field, **topics):
    rows = (json.dumps({"qid": id, field: entries}) for id, entries in topics.items())
    Path("gold.jsonl").write_text("\n".join(rows))


def nugget(text, importance="vital", part=""):
    return {"text": text, "importance": importance, "mapped_sub_narrative": part}


@pytest.fixture(autouse=True)
def answers(isolated):
    row = {"topic_id": "sea", "topic": "Tides?", "answer": [{"text": text} for text in ANSWER]}
    Path("answers.jsonl").write_text(json.dumps(row))


@pytest.fixture
def chat(server):
    """A judge that gives each item its own first word as the label."""
    server.script["Labels"] = [
        lambda data: {key: text.split()[0] for key, text in data.items() if key.startswith("item")}
    ]
    return "--judge-model", "m", "--base-url", server.url


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([*LABELS, None]))))
def test_scores_equal_nuggetizers(cases):
    theirs = calculate_nugget_scores(
        "q", [{"importance": "vital" if v else "okay", "assignment": label} for v, label in cases]
    )
    assert nugget_scores([(GoldNugget("", "", vital, ""), label) for vital, label in cases]) == {
        "vital_strict": theirs.strict_vital_score,
        "all_strict": theirs.strict_all_score,
        "vital": theirs.vital_score,
        "all": theirs.all_score,
    }


def test_the_local_judge_scores_by_sub_narrative_and_an_unanswered_topic_is_zero():
    sea = [
        nugget("The Moon's gravity causes tides", part='"Causes"'),
        nugget("Blades injure passing fish", "okay", "Harm"),
    ]
    write_gold("nuggets", sea=sea, loaf=[nugget("Yeast ferments flour")], bare=[])
    result = evaluate_nuggets("answers.jsonl", "gold.jsonl")
    assert result.metrics == {"vital_strict": 0.5, "all_strict": 0.25, "vital": 0.5, "all": 0.25}
    parts = result.details["sub_narratives"]["sea"]
    assert {name: scores["all"] for name, scores in parts.items()} == {"Causes": 1, "Harm": 0}
    assert result.notes == ("No answer, so scored 0: loaf.", "No nuggets, so left out: bare.")
    assert result.complete and result.receipt.judge_repaired_answers is False
    again = evaluate_nuggets("answers.jsonl", "gold.jsonl", topics=["sea"])
    assert (again.metrics["vital"], again.receipt.reused) == (1, 2)


@pytest.mark.parametrize(
    ("fact", "text", "label"),
    [
        (ANSWER[0], ANSWER[0], "support"),
        (ANSWER[0], "\n".join(ANSWER * 5), "support"),
        ("Most coasts see 5 high tides in each day", " ".join(ANSWER), "partial_support"),
        ("Salt water does not corrode tidal turbines", " ".join(ANSWER), "partial_support"),
        ("Tidal turbines are costly to insure and hard to install", ANSWER[2], "not_support"),
        ("Lunar gravity causes tides", " ".join(ANSWER), "support"),
        ("Turbines injure fish", " ".join(ANSWER), "not_support"),
        (ANSWER[0], "", "not_support"),
        ("?", ANSWER[0], "not_support"),
    ],
)
def test_local_labels(shared_cache, fact, text, label):
    assert local_nugget_judge(Cache(shared_cache)).label([(fact, text)]) == [label]


def test_missing_labels_keep_the_denominator(cli, server, chat):
    write_gold("nuggets", sea=[nugget(f"support {number}") for number in range(16)])
    unjudged = cli(*NUGGETS, *chat, code=1).json()
    assert unjudged["metrics"]["all"] is None and unjudged["unavailable"]["all"]
    some = cli(*NUGGETS, *chat, "--run-judge", "--judge-limit", 1, code=1).json()
    assert (some["metrics"]["all"], some["complete"]) == (10 / 16, False)
    assert "lower bounds" in some["notes"][-1]
    assert some["details"]["nuggets"]["sea"][-1]["label"] is None
    assert cli(*NUGGETS, *chat, "--run-judge").json()["metrics"]["all"] == 1
    assert [data["question"] for data in server.asked("Labels")] == ["Tides?"] * 2


def test_a_failing_judge_gives_no_score(cli, server, chat):
    write_gold("nuggets", sea=[nugget("support")])
    server.script["Labels"] = [error(400)]
    assert cli(*NUGGETS, *chat, "--run-judge", code=1).json()["metrics"]["all"] is None


def test_a_nugget_without_an_id_is_named_by_its_position():
    write_gold("nuggets", sea=[nugget("a") | {"id": "x"}, nugget("b", "okay")])
    assert read_nuggets(Path("gold.jsonl")) == {
        "sea": [("x", "a", True, ""), ("1", "b", False, "")]
    }


@pytest.mark.parametrize(
    ("command", "field", "entries", "message"),
    [
        (NUGGETS, "nuggets", [nugget("a", "crucial")], "line 1: item 1"),
        (NUGGETS, "nuggets", ["a"], "line 1: item 1"),
        (NUGGETS, "nuggets", [], "no nuggets"),
        (NUGGETS, "rubrics", [], "no list of `nuggets`"),
        (RUBRICS, "rubrics", [{"criterion": "a", "weight": "nan"}], "line 1: item 1"),
        (RUBRICS, "rubrics", [{"criterion": "a", "weight": -1}], "positive weight"),
    ],
)
def test_a_faulty_file_is_refused(cli, command, field, entries, message):
    write_gold(field, sea=entries)
    assert message in cli(*command[:-1], code=2).err


def test_rubrics_subtract_faults_and_divide_by_the_positive_weight(cli, chat):
    weights = {"satisfied": 5, "partially_satisfied": 3, "not_satisfied": 2, "satisfied fault": -4}
    write_gold("rubrics", sea=[{"criterion": text, "weight": w} for text, w in weights.items()])
    result = cli(*RUBRICS, *chat, "--run-judge").json()
    assert result["metrics"] == {"ternary_score": 0.25, "binary_score": 0.1}
    local = cli(*RUBRICS, code=1).json()
    assert local["metrics"]["binary_score"] is None
    assert "--judge-model" in local["unavailable"]["binary_score"]


def test_an_unjudged_fault_counts_as_present(cli, chat):
    met = [{"criterion": f"satisfied {number}", "weight": 1} for number in range(10)]
    write_gold("rubrics", sea=[*met, {"criterion": "not_satisfied", "weight": -5}])
    some = cli(*RUBRICS, *chat, "--run-judge", "--judge-limit", 1, code=1).json()
    assert some["metrics"]["ternary_score"] == 0.5
    assert cli(*RUBRICS, *chat, "--run-judge").json()["metrics"]["ternary_score"] == 1


def test_eval_agrees_with_what_the_experiment_printed(cli, project):
    fact = [nugget("Tides are caused by the gravity of the Moon and the Sun.")]
    write_gold("nuggets", sea=fact, loaf=fact, other=fact)
    Path("qrels.txt").write_text("sea 0 tides 1\nloaf 0 bread 1\nother 0 chess 1\n")
    with Path("run.yaml").open("a") as config:
        config.write("evaluation: {qrels: qrels.txt, nuggets: gold.jsonl}\n")
    printed = cli("run", "run.yaml", "--topic", "sea").out
    subset = project.out / "subsets/sea"
    for command in (["run", "--qrels", "qrels.txt"], ["nuggets", "--nuggets", "gold.jsonl"]):
        table = cli("eval", *command, subset).out.partition("Judge:")[0]
        assert "mean of 1 topic" in table and "1.0000" in table and table in printed
    criteria = [{"criterion": "Names the Moon.", "weight": 1}]
    write_gold("rubrics", sea=criteria, other=criteria)
    result = cli("eval", "rubrics", subset, "--rubrics", "gold.jsonl", "--json", code=1).json()
    assert list(result["topics"]) == ["sea"]
