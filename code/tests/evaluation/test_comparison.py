import csv
import json
from pathlib import Path

import pytest
from pytest import approx

from trec_rag.evaluation.comparison import compare_runs
from trec_rag.evaluation.statistics import Paired, corrected, paired
from trec_rag.experiment.folder import RETRIEVAL_MANIFEST, RUN_FILE
from trec_rag.experiment.publish import Publication, publish

TOPICS = ["=1+1", "2", "3"]


def lines(name, **documents):
    return "".join(f"{t} Q0 {id} 1 1 {name}\n" for id, topics in documents.items() for t in topics)


def experiment(name, run, qrels="qrels", topics=TOPICS):
    def write(folder):
        (folder / RUN_FILE).write_text(run)
        (folder / "orderings/other").mkdir(parents=True)
        (folder / "orderings/other" / RUN_FILE).write_text(run + "\n")

    sealed = Publication(RETRIEVAL_MANIFEST, {}, {topic: {} for topic in topics}, write)
    publish(Path("outputs", name), [sealed], overwrite=False)
    Path(f"{name}.yaml").write_text(
        f"experiment: {{id: {name}}}\nevaluation: {{qrels: {qrels}, metrics: [mrr]}}"
    )


@pytest.fixture(autouse=True)
def files(isolated):
    Path("qrels").write_text("".join(f"{topic} 0 good 1\n" for topic in TOPICS))
    Path("old").write_text(lines("old", bad=TOPICS[1:], good=TOPICS[:1]))
    Path("new").write_text(lines("new", good=TOPICS[1:], bad=TOPICS[:1]))


def test_paired_statistics_by_hand():
    result = paired(dict.fromkeys("abcde", 0), dict(zip("abcde", range(5), strict=True)))
    assert (result.delta, result.wins, result.ties, result.losses) == (2, 4, 1, 0)
    # Two of the sixteen ways to sign four differences are as extreme, and t(4) is 2.7764.
    assert result.p == approx(2 / 16)
    assert result.interval == approx((2 - 2.7764 * 0.5**0.5, 2 + 2.7764 * 0.5**0.5), abs=1e-4)
    assert paired({"a": 0}, {"a": 1}).p is None
    assert paired({"a": 0.3, "b": 1}, {"a": 0.1 + 0.2, "b": 1}).ties == 2


def test_sampling_is_seeded_and_ignores_order():
    before, after = {f"{n}": n % 7 for n in range(30)}, {f"{n}": n % 8 for n in range(30)}
    assert paired(before, after) == paired(dict(reversed(before.items())), after)
    assert paired(before, after).p != paired(before, after, seed=1).p


def test_holm_by_hand():
    family = [Paired(delta=0, p=p, wins=0, ties=0, losses=0) for p in (0.04, 0.01, None, 0.03)]
    assert [each.corrected_p for each in corrected(family)] == approx([0.06, 0.03, None, 0.06])


def test_compare_writes_three_files(cli):
    assert "2/0/1" in cli("eval", "compare", "old", "new", "--qrels", "qrels").out
    folder = Path("outputs/comparisons/old-vs-new")
    result = json.loads((folder / "metrics.json").read_text())
    assert result["differences"]["new"]["map"]["delta"] == approx(1 / 3)
    assert result["metrics"]["new/map"] == approx(2 / 3) and result["metrics"]["new/gain"] is None
    scores, deltas = (
        list(csv.DictReader((folder / name).read_text().splitlines()))
        for name in ("topic_metrics.csv", "topic_metric_deltas.csv")
    )
    assert len(scores) == 6 and scores[0]["topic_id"] == "'=1+1"
    assert (deltas[0]["topic_id"], deltas[0]["delta"]) == ("'=1+1", "-1.0")


def test_a_run_ties_with_itself():
    (metrics,) = compare_runs("old", Path("old"), qrels="qrels").differences.values()
    assert {(each.delta, each.p, each.ties) for each in metrics.values()} == {(0, 1, 3)}


def test_different_topics_are_refused_unless_narrowed(cli):
    Path("new").write_text(lines("new", good=["2"]))
    command = ["eval", "compare", "old", "new", "--qrels", "qrels"]
    assert "different topics" in cli(*command, code=2).err
    assert "One topic allows no test" in cli(*command, "--topic", "2").out


def test_experiments_bring_their_topics_and_settings(cli):
    experiment("a", lines("a", good=["2"]))
    experiment("b", lines("b", good=TOPICS))
    result = compare_runs("a.yaml", "b.yaml", "outputs/a/../b/" + RUN_FILE)
    assert [list(each) for each in result.differences.values()] == [["mrr"], ["mrr"]]
    assert [each["mrr"].wins for each in result.differences.values()] == [2, 2]
    assert "No qrels" in cli("eval", "compare", "outputs/a", "outputs/b", code=2).err


def test_other_qrels_edited_runs_and_unfinished_experiments_are_refused(cli):
    Path("other").write_text("2 0 good 1\n")
    experiment("a", lines("a", good=TOPICS))
    experiment("b", lines("b", good=TOPICS), qrels="other")
    assert "differ in evaluation.qrels" in cli("eval", "compare", "a.yaml", "b.yaml", code=2).err
    cli("eval", "compare", "a.yaml", "b.yaml", "--qrels", "qrels")
    Path("outputs/b", RUN_FILE).write_text(lines("b", bad=TOPICS))
    assert "sealed" in cli("eval", "compare", "a.yaml", "outputs/b", code=2).err
    assert "not a finished" in cli("eval", "compare", "a.yaml", "outputs", code=2).err


@pytest.mark.parametrize(
    "source",
    ["a.yaml", "outputs/a", f"outputs/a/{RUN_FILE}", f"outputs/a/orderings/other/{RUN_FILE}"],
)
def test_an_experiment_is_scored_on_its_own_topics_and_an_empty_one_counts(cli, source):
    experiment("a", lines("a", good=["2"]), topics=["2", "3"])
    result = cli("eval", "run", source, "--qrels", "qrels", "--metric", "mrr", "--json").json()
    assert {id: own["mrr"] for id, own in result["topics"].items()} == {"2": 1, "3": 0}
    assert result["metrics"]["mrr"] == 0.5
    assert "Scored on 2 of the 3 topics in the qrels." in result["notes"]


def test_a_plain_run_file_is_scored_on_every_judged_topic(cli):
    Path("new").write_text(lines("new", good=["2"]))
    result = cli("eval", "run", "new", "--qrels", "qrels", "--metric", "mrr", "--json").json()
    assert result["metrics"]["mrr"] == approx(1 / 3)


def test_a_comparison_is_over_the_experiments_topics(cli):
    experiment("a", lines("a", good=["2"]), topics=["2", "3"])
    experiment("b", lines("b", good=["2", "3", "unjudged"]), topics=["2", "3", "unjudged"])
    means = compare_runs("a.yaml", "b.yaml", "old").metrics
    assert [means[f"{name}/mrr"] for name in ("a", "b", "old")] == [0.5, 1, 0]
    assert "mean of 2 topics" in cli("eval", "compare", "a.yaml", "b.yaml").out
    experiment("c", lines("c", good=TOPICS))
    assert "only one has =1+1" in cli("eval", "compare", "a.yaml", "c.yaml", code=2).err
    experiment("d", lines("d", good=["9"]), topics=["9"])
    assert "No topic of" in cli("eval", "compare", "a.yaml", "d.yaml", code=2).err


@pytest.mark.parametrize("name", ["metrics.json", "topic_metrics.csv", "topic_metric_deltas.csv"])
def test_a_comparison_replaces_only_an_earlier_comparison(cli, name):
    command = ["eval", "compare", "old", "new", "--qrels", "qrels", "--out"]
    cli(*command, "out")
    cli(*command, "out")
    Path(name).write_text('{"loss": 0.1}')
    before = set(Path().iterdir())
    assert f"{name} exists, and this command did not" in cli(*command, ".", code=2).err
    assert Path(name).read_text() == '{"loss": 0.1}' and set(Path().iterdir()) == before
