import json
from pathlib import Path

import numpy as np
import pytest
from chat_server import error

from trec_rag.evaluation.answers.arena import ratings

RUN = "outputs/tiny/r_output_trec_rag_2026.tsv"


@pytest.fixture
def judged(cli, server):
    def call(*arguments, code=0):
        return cli(
            "eval", *arguments, "--json", "--judge-model", "m", "--base-url", server.url, code=code
        ).json()

    return call


def write_answers(name, texts):
    rows = [
        {
            "metadata": {"narrative_id": id, "narrative": f"Why {id}?", "run_id": name},
            "answer": [{"text": text}],
        }
        for id, text in texts.items()
    ]
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def test_three_wins_to_one_is_the_gap_that_the_scale_says():
    # With the one tie that every pair starts from, this is 3 to 1.
    gap = 400 * np.log10(3)
    assert ratings(np.array([[0, 2.5], [0.5, 0]])) == pytest.approx(
        [1000 + gap / 2, 1000 - gap / 2]
    )


def test_a_judge_that_always_picks_the_first_gives_a_draw(judged, server):
    server.script["Battle"] = [{"better": "first"}]
    files = [write_answers(name, {"1": name, "2": name}) for name in "ab"]
    result = judged("arena", *files, "--run-judge")
    assert result["metrics"] == {"a": 1000, "b": 1000}
    assert "in 2 of 2 pairs" in result["notes"][0]


def test_the_better_file_is_rated_higher_and_a_missing_answer_loses(judged, server):
    server.script["Battle"] = [
        lambda data: {"better": "first" if len(data["first"]) > len(data["second"]) else "second"}
    ]
    good = write_answers("good", {str(n): "long answer" for n in range(6)})
    poor = write_answers("poor", {str(n): "short" for n in range(5)})
    result = judged("arena", good, poor, "--run-judge")
    assert result["intervals"]["good"][0] > result["intervals"]["poor"][1]
    assert (result["topics"]["5"], len(server.requests)) == ({"good": 1, "poor": 0}, 10)


def test_a_chat_judge_is_bounded_and_a_partial_result_says_so(judged, server):
    server.script["Battle"] = [error(400), {"better": "tie"}]
    files = [write_answers(name, {"1": name, "2": name}) for name in "ab"]

    def counts(*options, code):
        result = judged("arena", *files, *options, code=code)
        assert result["complete"] == (code == 0)
        return [result["receipt"][state] for state in ("completed", "reused", "missing", "failed")]

    assert counts(code=1) == [0, 0, 4, 0]
    assert counts("--run-judge", "--judge-limit", "3", "--judge-workers", "1", code=1) == [
        2,
        0,
        1,
        1,
    ]
    assert counts("--run-judge", code=0) == [2, 2, 0, 0]


def test_only_unjudged_documents_are_graded_and_called_model_made(cli, project, judged, server):
    cli("retrieve", "run.yaml")
    Path("known.txt").write_text("sea 0 tides 3\n")
    server.script["Grade"] = [lambda data: {"grade": "4" if "blades" in data["document"] else "1"}]
    options = ["--topics", "topics.tsv", "--qrels", "known.txt", "--run-judge"]
    judged("judge", RUN, *options, "--output", "all.txt")
    assert sorted(Path("all.txt").read_text().splitlines()) == [
        "loaf model bread 1",
        "sea 0 tides 3",
        "sea model turbines 4",
    ]
    assert "model" in " ".join(
        cli("eval", "run", RUN, "--qrels", "all.txt", "--json").json()["notes"]
    )
    refused = cli(
        "eval",
        "judge",
        RUN,
        *options,
        "--output",
        "known.txt",
        "--judge-model",
        "m",
        "--base-url",
        server.url,
        code=2,
    )
    assert "known.txt" in refused.err
    assert Path("known.txt").read_text() == "sea 0 tides 3\n"


def test_grades_never_replace_the_run_or_the_topics(cli, project):
    Path("topics.tsv").write_text("sea\tWhy?\n")
    Path("run.txt").write_text("sea Q0 tides 1 1\n")
    Path("notes.txt").write_text("sea,model,tides,1\n")
    command = ["eval", "judge", "run.txt", "--topics", "topics.tsv", "--output"]
    for name in ("run.txt", "topics.tsv"):
        assert "one of the inputs" in cli(*command, name, code=2).err
    assert "did not write it" in cli(*command, "notes.txt", code=2).err


def test_an_arena_gives_no_loss_for_a_topic_that_an_experiment_never_ran(
    cli, project, judged, server
):
    server.script["Battle"] = [{"better": "tie"}]
    Path("topics.tsv").write_text("sea\tWhy sea?\nloaf\tWhy loaf?\n")
    cli("run", "run.yaml", "--topic", "sea")
    subset, theirs = "outputs/tiny/subsets/sea", write_answers("theirs", project.topics)
    assert list(judged("arena", subset, theirs, "--run-judge")["topics"]) == ["sea"]
    cli("run", "run.yaml")
    assert "only one has loaf" in cli("eval", "arena", subset, "outputs/tiny", code=2).err
