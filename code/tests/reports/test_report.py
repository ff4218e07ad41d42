import json
import re
import shutil
import signal
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from chat_server import error
from scripted_agent import ScriptedAgent

from trec_rag.core.storage.hashing import file_sha256

ANSWERS = "outputs/tiny/rag_output_trec_rag_2026.jsonl"
REPORT = Path("outputs/tiny/report")


def text(page):
    body = Path(page).read_text().partition("<body>")[2].partition("<script>")[0]
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(cli, project):
    Path("qrels.txt").write_text("sea 0 tides 1\nsea 0 turbines 1\nloaf 0 bread 1\n")
    return cli("run", "run.yaml")


def test_a_run_ends_with_a_report_that_is_the_same_each_time(cli, finished):
    assert f"Report: {REPORT / 'index.html'}" in finished.out
    first, written = contents(REPORT), (REPORT / "index.html").stat().st_mtime_ns
    hashes = json.loads(first[REPORT / "report-manifest.json"])["files"]
    assert list(hashes) == ["topics/sea.html", "topics/loaf.html", "index.html"]
    assert all(file_sha256(REPORT / name) == digest for name, digest in hashes.items())
    cli("run", "run.yaml")
    assert (REPORT / "index.html").stat().st_mtime_ns == written
    shutil.rmtree(REPORT)
    assert cli("report", "run.yaml", "--json").json() == {"report": str(REPORT / "index.html")}
    assert contents(REPORT) == first


@pytest.mark.parametrize("name", ["notes.txt", "index.html", "report-manifest.json"])
def test_files_that_no_report_made_are_never_replaced(cli, finished, name):
    (REPORT / "topics/sea.html").unlink()
    (REPORT / name).write_text("mine")
    assert name in cli("report", "run.yaml", code=2).err
    assert "No report was written" in cli("run", "run.yaml").err
    assert (REPORT / name).read_text() == "mine"


def test_only_sealed_results_are_reported(cli, project):
    assert "no finished experiment" in cli("report", "run.yaml", code=2).err
    cli("run", "run.yaml", "--topic", "sea")
    assert "subsets/sea" in cli("report", "run.yaml", code=2).err
    assert cli("report", "run.yaml", "--topic", "sea").out.endswith("sea/report/index.html\n")
    subset = project.out / "subsets/sea"
    shutil.rmtree(project.out / "topics")
    cli("report", subset)
    assert "no intact record of plan" in text(subset / "report/topics/sea.html")
    (subset / "answers_with_spans.jsonl").write_text("")
    assert "changed after it was sealed" in cli("report", subset, code=2).err


@pytest.mark.parametrize("function", ["sha256", "move_into_place"])
def test_a_kill_leaves_a_whole_report_or_none(cli, finished, function):
    whole = contents(REPORT)
    dying = (
        "import os, trec_rag.reports.folder as folder, trec_rag.cli.main as cli;"
        f"folder.{function} = lambda *_: os.kill(os.getpid(), 9); cli.main('report', 'run.yaml')"
    )
    assert subprocess.run([sys.executable, "-c", dying]).returncode == -signal.SIGKILL
    assert contents(REPORT) in (whole, {})
    cli("report", "run.yaml")
    assert contents(REPORT) == whole
    assert not list(REPORT.parent.glob(".*partial*"))


def test_scores_are_shown_until_their_file_is_replaced(cli, finished):
    assert text(REPORT / "index.html").count("Unavailable: not evaluated yet") == 4
    fact = {"id": "n", "text": "The Moon's gravity causes the tides.", "importance": "vital"}
    Path("nuggets.jsonl").write_text(json.dumps({"qid": "sea", "nuggets": [fact]}))
    Path("holders.txt").write_text("sea n tides 1\nsea n absent 1\n")
    nuggets = ["--nuggets", "nuggets.jsonl"]
    assert "Kept" not in cli("eval", "support", ANSWERS, "--topic", "sea").err
    cli(
        "eval", "run", "run.yaml", "--qrels", "qrels.txt", "--nugget-qrels", "holders.txt", *nuggets
    )
    cli("eval", "nuggets", ANSWERS, *nuggets)
    cli("eval", "coverage", "run.yaml")
    cli("eval", "support", ANSWERS)
    # With nothing cached, this judge labels nothing, and must not undo the finished result.
    cli("eval", "support", ANSWERS, "--model", "m", "--base-url", "http://127.0.0.1:9/v1", code=1)
    cli("report", "run.yaml")
    topic = text(REPORT / "topics/sea.html")
    assert "not evaluated" not in text(REPORT / "index.html")
    assert "judge: full support" in topic
    assert "2 hold it → 1 retrieved → 1 scored → 1 gave evidence → 1 cited" in topic

    kept = Path("outputs/tiny/evaluation/support.json")
    earlier = kept.read_bytes()
    cli("rag", "run.yaml", "--overwrite", "--set", "submission.team_id=other")
    assert not kept.exists()
    kept.write_bytes(earlier)
    cli("report", "run.yaml")
    overview = text(REPORT / "index.html")
    assert "ndcg@10 1.000" in overview
    assert "not those of the file that is published now" in overview
    assert "hard_precision" not in overview


def test_an_experiment_may_hold_only_retrieval_or_only_answers(cli, project):
    cli("retrieve", "run.yaml")
    assert "this experiment has no answers" in text(REPORT / "index.html")
    handoff = project.out / "generation_handoff_manifest.json"
    other = ["--set", "experiment.id=other", "--set", f"inputs.handoff_manifest={handoff}"]
    cli("rag", "run.yaml", *other)
    cli("report", "outputs/other")
    assert "without their passages" in text("outputs/other/report/topics/sea.html")
    cli("report", "run.yaml", *other)
    assert project.documents["tides"] in text("outputs/other/report/topics/sea.html")


def test_fallbacks_repairs_and_cost_are_shown(cli, project, server, chatting):
    invented = "Napoleon banned pineapples from Belgian railways in 1957."

    def draft(data):
        handle, row = next(iter(data["passages"].items()))
        said = [row["text"].split(". ")[0] + ".", invented]
        return {"items": [{"text": each, "evidence": [handle]} for each in said], "unanswered": []}

    server.script |= {"Written": [draft], "Subnarratives": [error(503)]}
    cli("run", "run.yaml", *chatting("planning", "generation", generation__strategy="single_pass"))
    overview, topic = text(REPORT / "index.html"), text(REPORT / "topics/sea.html")
    assert "plan, after an outage" in overview
    assert "Dollars" in overview
    assert f"removed by the verifier {invented}" in topic
    assert "verifier: full support" in topic


def test_a_partial_result_names_its_unfinished_topics(cli, project, empty_cache):
    cli("run", "run.yaml", "--topic", "sea")
    cli("run", "run.yaml", "--offline-cache-only", "--allow-partial", code=1)
    (overview,) = project.out.glob("subsets/partial-*/report/index.html")
    assert "unfinished loaf" in text(overview)


@pytest.mark.parametrize("mode", ["coordinator", "writer"])
def test_an_agents_research_is_shown(cli, project, server, chatting, mode):
    ScriptedAgent(server)
    Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")
    found = cli("agentic", "run.yaml", "--show", *chatting("agent", agent__mode=mode)).json()
    assert "stopped: complete" in text(REPORT / "index.html")
    topic = text(REPORT / "topics/sea.html")
    assert f"retrieval calls {found['used']['retrieval_calls']} of 100" in topic
    assert all(f"answerable {need['question']}" in topic for need in found["needs"])
    assert all(nugget["text"] in topic for nugget in found["nuggets"])
    assert all(f"{step['actor']} {step['tool']}" in topic for step in found["steps"])


def test_two_experiments_are_compared_only_by_the_same_labels(cli, finished):
    cli("retrieve", "run.yaml", "--set", "experiment.id=all", "--set", "submission.selection=all")
    Path("other.txt").write_text("sea 0 tides 1\n")
    cli("eval", "run", "run.yaml", "--qrels", "qrels.txt")

    def compared(qrels):
        cli("eval", "run", "outputs/all", "--qrels", qrels)
        return text(cli("report", "outputs/all", "--baseline", "run.yaml").out.strip())

    assert "differ in their qrels" in compared("other.txt")
    page = compared("qrels.txt")
    assert "of the 2 topics" not in page
    assert "set_recall 1.000 1.000 +0.000 +0.000 to +0.000 1.0000 1.0000 0, 2, 0" in page
    assert "submission.selection useful all" in page
    cli("eval", "run", "run.yaml", "--qrels", "other.txt")
    assert "set_recall on 1 of the 2 topics 1.000" in compared("other.txt")
    cli("run", "run.yaml", "--topic", "sea")
    subset = "outputs/tiny/subsets/sea"
    assert "topics: loaf" in cli("report", subset, "--baseline", "run.yaml", code=2).err


def test_the_public_page_holds_only_aggregates(cli, project, finished):
    cli("eval", "run", "run.yaml", "--qrels", "qrels.txt")
    path = Path(cli("report", "run.yaml", "--public").out.strip())
    assert "ndcg@10 1.000" in text(path)
    private = "|".join([*project.documents, *project.topics, "Moon", "qrels.txt"])
    assert not re.search(rf"\b({private})\b", path.read_text())


@pytest.mark.parametrize(
    ("description", "leak"),
    [
        ("Like: wild yeast ferments the flour; lactic acid", "text of the corpus"),
        ("It misses turbines.", "a document's id"),
        ("From /home/ada/corpus", "a local path"),
        (r"From C:\corpus", "a local path"),
        ("With hunter2hunter2", "a secret"),
        ("With open-sesame-42", "a secret"),
    ],
)
def test_the_public_page_is_refused_if_it_would_leak(cli, project, monkeypatch, description, leak):
    monkeypatch.setenv("MY_API_KEY", "hunter2hunter2")
    monkeypatch.setenv("COLLECTOR", "open-sesame-42")
    with Path("run.yaml").open("a") as config:
        config.write("telemetry: {api_key_env: COLLECTOR}\n")
        config.write(f"submission: {{run_desc: '{description}'}}")
    cli("run", "run.yaml")
    assert f"submission.run_desc holds {leak}" in cli("report", "run.yaml", "--public", code=2).err
    assert not (project.out / "report-public").exists()
    path = cli("report", "run.yaml", "--public", "--omit", "submission.run_desc").out.strip()
    assert description not in text(path)


@pytest.mark.parametrize("says_public", [True, False])
def test_private_pages_never_go_into_a_public_folder(cli, finished, says_public):
    cli("report", "run.yaml", "--public", "-o", "site")
    if not says_public:
        manifest = json.loads((path := Path("site/report-manifest.json")).read_text())
        del manifest["public"]
        path.write_text(json.dumps(manifest))
    before = contents(Path("site"))
    for options in (["-o", "site"], ["-o", "site/more"], ["-o", "site", "--baseline", "run.yaml"]):
        assert "holds a --public report" in cli("report", "run.yaml", *options, code=2).err
    assert contents(Path("site")) == before
    cli("report", "run.yaml", "--public", "-o", "site")


def test_a_public_report_leaves_no_private_page_and_no_run_replaces_it(cli, finished):
    cli("report", "run.yaml", "--public", "-o", REPORT)
    public = contents(REPORT)
    assert [path.name for path in public if path.suffix == ".html"] == ["index.html"]
    assert "holds a --public report" in cli("run", "run.yaml").err
    assert contents(REPORT) == public
