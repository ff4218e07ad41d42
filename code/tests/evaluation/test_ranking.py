import json
from math import log2
from pathlib import Path

import pytest
import pytrec_eval
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from trec_rag.core.errors import InputError
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.evaluation.ranking import evaluate_run
from trec_rag.evaluation.retrieval.measures import parse_metric, topic_scores

TREC_NAMES = {
    "ndcg": "ndcg",
    "ndcg@3": "ndcg_cut_3",
    "ndcg@20": "ndcg_cut_20",
    "precision@3": "P_3",
    "precision@20": "P_20",
    "recall@3": "recall_3",
    "map": "map",
    "map@3": "map_cut_3",
    "mrr": "recip_rank",
    "hit_rate@3": "success_3",
    "set_P": "set_P",
    "set_recall": "set_recall",
    "effort": "num_ret",
    "relevant_count": "num_rel_ret",
}
DOCUMENTS = st.sampled_from(["a", "B", "b", "d1", "d10", "d2", "é", "z"])
# Ties, scores that tie only as 32-bit floats, and scores too large for one.
SCORES = st.sampled_from([1.0, 1 + 1e-9, 1 + 2e-9, 0.0, -1.0, 1e39, 1e40]) | st.floats(-9, 9)


def by_topic(values):
    each = st.dictionaries(DOCUMENTS, values, min_size=1)
    return st.fixed_dictionaries({"t": each}, optional=dict.fromkeys("uvw", each))


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return name


@pytest.fixture
def files():
    write("run", "1 Q0 c 1 4 r", "1 Q0 x 2 3 r", "1 Q0 a 3 2 r", "1 Q0 d 4 1 r", "9 Q0 a 1 1 r")
    write("qrels", "1 0 a 3", "1 0 b 2", "1 0 c 1", "1 0 d -1", "2 0 a 2")


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(by_topic(SCORES), by_topic(st.integers(0, 4)), st.integers(1, 3))
def test_metrics_equal_pytrec_evals(run, qrels, threshold):
    write("run", *(f"{t} Q0 {d} 1 {s!r} r" for t in run for d, s in run[t].items()))
    write("qrels", *(f"{t} 0 {d} {g}" for t in qrels for d, g in qrels[t].items()))
    options = {"metrics": [*TREC_NAMES, "mrr@3"], "relevance_threshold": threshold}
    ours = evaluate_run("run", "qrels", **options)
    theirs = pytrec_eval.RelevanceEvaluator(qrels, TREC_NAMES.values(), threshold).evaluate(run)
    for name, trec_name in TREC_NAMES.items():
        expected = {t: theirs[t][trec_name] if t in run else 0 for t in qrels}
        assert {t: scores[name] for t, scores in ours.topics.items()} == approx(expected)
        assert ours.metrics[name] == approx(sum(expected.values()) / len(qrels))
    for scores in ours.topics.values():
        assert scores["mrr@3"] == (scores["mrr"] if scores["mrr"] > 0.3 else 0)
    assert evaluate_run("run", "qrels", **options) == ours


@pytest.mark.parametrize("name", ["ndcg@3", "map", "set_P", "judged", "ideal_dcg_coverage@3"])
def test_an_empty_judgment_set_leaves_other_topics_alone(name):
    grades = {"1": {"a": 1}, "2": {}, "3": {"a": 1}}
    scores = topic_scores(parse_metric(name), dict.fromkeys(grades, ("a",)), grades, 1)
    assert scores == {"1": 1, "2": 0, "3": 1}


def test_the_other_metrics_by_hand(files):
    expected = {
        "relevant_count@3": 1,
        "graded_recall@3": 4 / 6,
        "ideal_dcg_coverage@3": (3 + 1 / log2(3)) / (3 + 2 / log2(3) + 1 / 2),
        "judged@3": 2 / 3,
        "judged": 3 / 4,
        "precision": 1 / 4,
        "hit_rate": 1,
        "effort": 4,
    }
    assert evaluate_run("run", "qrels", metrics=[*expected], topics=["1"]).metrics == approx(
        expected
    )


def test_gain_weighs_vital_and_okay_nuggets(files):
    write("support", "1 n1 a 2", "1 n1 c 2", "1 n2 c 1", "1 n3 d 2")
    kinds = {"n1": "vital", "n2": "vital", "n3": "okay", "n4": "okay"}
    nuggets = [{"id": id, "text": id, "importance": kind} for id, kind in kinds.items()]
    write("nuggets.jsonl", json.dumps({"qid": "1", "nuggets": nuggets}))
    options = {"metrics": ["gain", "gain@1"], "nugget_qrels": "support"}
    even = evaluate_run("run", "qrels", **options)
    assert even.metrics["gain"] == approx(2 / 3)
    assert "weighs the same" in str(even) and "left out of gain (1 topic): 2" in str(even)
    weighted = evaluate_run("run", "qrels", nuggets="nuggets.jsonl", **options).metrics
    assert (weighted["gain"], weighted["gain@1"]) == approx((1.5 / 3, 1 / 3))
    write("support", "1 other a 1")
    with pytest.raises(InputError, match="lacks: other"):
        evaluate_run("run", "qrels", nuggets="nuggets.jsonl", **options)


def test_the_command_says_what_it_assumed(files, cli):
    out = cli("eval", "run", "run", "--qrels", "qrels").out
    assert "grade 2 or more" in out and "model-made" not in out and "37.5%" in out
    assert "scored 0 (1 topic): 2" in out and "left out (1 topic): 9" in out
    result = cli("eval", "run", "run", "--qrels", "qrels", "--model-made", "--json").json()
    assert result["metrics"]["gain"] is None and "--nugget-qrels" in result["unavailable"]["gain"]
    assert result["model_made_qrels"] and len(result["inputs"]["run"]["sha256"]) == 64


@pytest.mark.parametrize(("score", "note"), [(2, "scores disagree"), (1, "Tied scores")])
def test_scores_overrule_ranks_and_it_is_said(score, note):
    write("run", "1 Q0 a 1 1 r", f"1 Q0 b 2 {score} r")
    result = evaluate_run("run", write("qrels", "1 0 b 1"), metrics=["mrr", "judged@1"])
    assert set(result.topics["1"].values()) == {1, 0.5} and result.metrics["judged@1"] == 1
    assert note in str(result) and result.relevance_threshold == 1


@pytest.mark.parametrize(
    ("name", "text", "model_made"),
    [
        ("fulfillment.txt", "1 0 a 2", False),
        ("test.tsv", "query-id\tcorpus-id\tscore\n1\ta\t2", False),
        ("sheet.csv", '\ufeffqid,docid,grade\r\n"1","a",2.0\r\n,,', False),
        ("numpy.txt", "1 0 a 2.000e+00", False),
        ("x-umbrela.qrels", "1 0 a 2", True),
        ("qrels", "# Graded by an LLM\n1 0 a 2", True),
        ("qrels", "1 model a 2", True),
    ],
)
def test_qrels_formats(name, text, model_made):
    assert read_qrels(Path(write(name, text))) == ({"1": {"a": 2}}, model_made)


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("qrels", "", [], "no judgments"),
        ("qrels", "1 0 a 1\n1 0 7", [], "line 2"),
        ("qrels", "1 0 a 0.5", [], "whole number"),
        ("qrels", "1 0 a 1\n1 0 a 2", [], "both 1 and 2"),
        ("qrels", "5 0 a 1", [], "No topic of run"),
        ("run", "1 Q0 a 1 2 r\n1 Q0 a 2 1 r", [], "already has a"),
        ("unused", "", ["--metric", "ndgc@10"], "Did you mean 'ndcg'"),
        ("unused", "", ["--metric", "ndcg@0"], "depth"),
        ("unused", "", ["--topic", "7"], "no topic '7'"),
        ("unused", "", ["--relevance-threshold", "0"], "threshold"),
    ],
)
def test_bad_input_is_named(files, cli, name, text, options, message):
    write(name, text)
    assert message in cli("eval", "run", "run", "--qrels", "qrels", *options, code=2).err


def test_an_id_between_tabs_keeps_its_spaces():
    Path("beir.tsv").write_text("query-id\tcorpus-id\tscore\nq1\tMy Paper:3\t1\nq1\td2\t0\n")
    assert read_qrels(Path("beir.tsv")).grades == {"q1": {"My Paper:3": 1, "d2": 0}}
    Path("trec.txt").write_text("q1\t0 d1\t1\n")
    assert read_qrels(Path("trec.txt")).grades == {"q1": {"d1": 1}}


def test_under_beirs_header_a_row_is_read_as_a_spreadsheet_writes_it():
    rows = ['my query\t"5""disk:3"\t1', "q2\t0 intro:3\t1", "q2\t論文\u3000A:3\t2"]
    Path("beir.tsv").write_text("\n".join(["query-id\tcorpus-id\tscore", *rows]), encoding="utf-8")
    assert read_qrels(Path("beir.tsv")).grades == {
        "my query": {'5"disk:3': 1},
        "q2": {"0 intro:3": 1, "論文\u3000A:3": 2},
    }
