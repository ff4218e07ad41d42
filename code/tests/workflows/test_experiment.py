import hashlib
import json
import shutil
import sqlite3
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

from trec_rag.models.engines import devices
from trec_rag.models.scorer import CachedScorer

RUN, ANSWERS = "r_output_trec_rag_2026.tsv", "rag_output_trec_rag_2026.jsonl"
HANDOFF = "generation_handoff_manifest.json"


def contents(folder):
    files = [
        p for p in folder.rglob("*") if p.is_file() and p.name != "cache-operation-manifest.json"
    ]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def published(folder):
    return {path: data for path, data in contents(folder).items() if len(path.parts) == 1}


def computed(outcome, topic="sea"):
    return [name for name, cost in outcome["topics"][topic]["stages"].items() if not cost["reused"]]


def test_the_tracks_files(cli, project):
    cli("run", "run.yaml")
    rows = [line.split("\t") for line in (project.out / RUN).read_text().splitlines()]
    assert [(row[0], row[1], row[3], row[4], row[5]) for row in rows] == [
        ("sea", "Q0", "1", "2", "tiny"),
        ("sea", "Q0", "2", "1", "tiny"),
        ("loaf", "Q0", "1", "1", "tiny"),
    ]
    with zipfile.ZipFile(project.out / "retrieval_with_text.jsonl.zip") as archive:
        texts = {
            d["docid"]: d["text"]
            for d in map(json.loads, archive.open("retrieval_with_text.jsonl"))
        }
    assert texts == {row[2]: project.documents[row[2]] for row in rows}
    answers = [json.loads(line) for line in (project.out / ANSWERS).read_text().splitlines()]
    assert {
        a["metadata"]["narrative_id"]: a["metadata"]["narrative"] for a in answers
    } == project.topics
    for answer in answers:
        assert list(answer) == ["metadata", "references", "answer"]
        cited = [
            (s["text"], answer["references"][n]) for s in answer["answer"] for n in s["citations"]
        ]
        assert cited
        assert all(text in texts[id] for text, id in cited)
    sealed = json.loads((project.out / "retrieval_export_manifest.json").read_text())["files"]
    assert sealed[RUN] == hashlib.sha256((project.out / RUN).read_bytes()).hexdigest()


def test_a_second_run_calls_no_model_and_leaves_the_same_bytes(cli, project, empty_cache):
    assert cli("run", "run.yaml", "--json").json()["totals"]["model_batches"] > 0
    before = contents(project.out)
    again = cli("run", "run.yaml", "--json", "--set", "execution.topic_workers=2").json()
    assert (again["totals"]["model_batches"], computed(again)) == (0, [])
    assert contents(project.out) == before


def test_results_do_not_depend_on_workers_the_cache_or_the_order_of_work(cli, project, monkeypatch):
    cli("retrieve", "run.yaml", "--topic", "loaf")
    for command in ("plan", "search", "evidence", "canonicalize", "handoff", "export", "rag"):
        cli(command, "run.yaml")
    monkeypatch.setenv("TREC_RAG_CACHE_ROOT", "other-cache")
    cli(
        "run",
        "run.yaml",
        "--set",
        "experiment.output_dir=other",
        "--set",
        "execution.topic_workers=2",
    )
    assert published(Path("other")) == published(project.out)


@pytest.mark.parametrize(
    ("setting", "redone"),
    [
        ("generation.headings=false", ["answer"]),
        ("nuggets.maximum_claims_per_subnarrative=1", ["claims", "bundle", "handoff", "answer"]),
        ("submission.orderings=[combo]", ["selection", "bundle"]),
        ("submission.team_id=us", []),
    ],
)
def test_a_changed_setting_is_refused_and_then_redoes_only_what_depends_on_it(
    cli, project, setting, redone
):
    cli("run", "run.yaml")
    before = contents(project.out)
    assert setting.split("=")[0] in cli("run", "run.yaml", "--set", setting, code=2).err
    assert contents(project.out) == before
    assert (
        computed(cli("run", "run.yaml", "--set", setting, "--overwrite", "--json").json()) == redone
    )


def test_an_edited_corpus_is_never_answered_from_the_cache(cli, project, write_corpus):
    cli("run", "run.yaml")
    write_corpus({id: text.replace("Lactic", "Acetic") for id, text in project.documents.items()})
    assert "retrieval.corpus (its content)" in cli("run", "run.yaml", code=2).err
    cli("run", "run.yaml", "--overwrite")
    assert "Acetic acid" in (project.out / ANSWERS).read_text()


def test_an_edited_output_is_not_replaced_unasked(cli, project):
    cli("run", "run.yaml")
    (project.out / RUN).write_text("mine")
    assert RUN in cli("run", "run.yaml", code=2).err
    assert (project.out / RUN).read_text() == "mine"


def test_a_subset_is_published_apart_and_counts_toward_the_run(cli, project):
    Path("few.csv").write_text("topic_id\nsea\n")
    cli("run", "run.yaml", "--topic-subset", "few.csv")
    assert (project.out / "subsets/few" / ANSWERS).read_text().count("\n") == 1
    assert not (project.out / RUN).exists()
    left = cli("run", "run.yaml", "--dry-run", "--json").json()["topics"]
    assert (left["sea"]["status"], left["loaf"]["stages_to_do"][0]) == ("done", "plan")
    assert computed(cli("run", "run.yaml", "--json").json()) == []


def test_a_dry_run_writes_nothing(cli, project, empty_cache):
    assert "To do for sea, loaf: plan, hits, search" in cli("run", "run.yaml", "--dry-run").out
    assert not Path("outputs").exists()
    assert not list(empty_cache.iterdir())


def test_one_failure_stops_no_other_topic_and_nothing_is_published(cli, project, monkeypatch):
    score = CachedScorer.score

    def fail_on_tides(self, pairs):
        return 1 / 0 if "tidal" in pairs[0][0] else score(self, pairs)

    with monkeypatch.context() as patch:
        patch.setattr(CachedScorer, "score", fail_on_tides)
        assert "Unfinished: sea: ZeroDivisionError" in cli("run", "run.yaml", code=1).err
        assert not list(project.out.rglob(RUN))
        cli("run", "run.yaml", "--allow-partial", code=1)
    (partial,) = project.out.rglob(RUN)
    assert partial.parent.parent.name == "subsets"
    outcome = cli("run", "run.yaml", "--json").json()
    assert (computed(outcome, "loaf"), computed(outcome)[0]) == ([], "search")


def test_offline_replays_from_the_cache_alone(cli, project, empty_cache, monkeypatch):
    assert "lacks" in cli("run", "run.yaml", "--offline-cache-only", code=1).err
    cli("run", "run.yaml")
    shutil.rmtree(empty_cache / "indexes")
    shutil.rmtree(empty_cache / "converted")
    # As on a machine that would choose another precision.
    monkeypatch.setattr(devices, "choose_precision", lambda *_: "fp32")
    cli("run", "run.yaml", "--offline-cache-only", "--set", "experiment.output_dir=replay")
    assert published(Path("replay")) == published(project.out)
    assert not (empty_cache / "converted").exists()
    assert computed(cli("run", "run.yaml", "--json").json()) == []


def test_a_damaged_checkpoint_is_made_again(cli, project):
    cli("run", "run.yaml")
    before = published(project.out)
    key = json.loads(before[Path("retrieval_export_manifest.json")])["topics"]["sea"]["search"]
    with sqlite3.connect(project.out / "topics/sea/records.sqlite3") as checkpoints:
        checkpoints.execute("UPDATE entries SET value = x'00' WHERE key = ?", (bytes.fromhex(key),))
    assert computed(cli("run", "run.yaml", "--json").json()) == ["search"]
    assert published(project.out) == before


def test_answers_come_from_the_handoff_alone(cli, project):
    assert "holds no sealed handoff" in cli("rag", "run.yaml", code=2).err
    cli("run", "run.yaml")
    Path("corpus.jsonl").unlink()
    shutil.copy(project.out / HANDOFF, "copy.json")
    Path("b.yaml").write_text(
        "experiment: {id: tiny, output_dir: b}\ninputs: {handoff_manifest: copy.json}"
    )
    cli("rag", "b.yaml")
    assert Path("b", ANSWERS).read_bytes() == (project.out / ANSWERS).read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace("Lactic", "Acetic"), "changed after it was sealed"),
        (lambda text: text[: len(text) // 2], "not a whole handoff"),
    ],
)
def test_a_changed_or_partial_handoff_is_refused(cli, project, damage, message):
    cli("retrieve", "run.yaml")
    path = project.out / HANDOFF
    path.write_text(damage(path.read_text()))
    assert message in cli("rag", "run.yaml", code=2).err


def test_a_topic_id_is_not_a_path(cli, project):
    Path("topics.tsv").write_text("../../up\tWhat causes tides?\n")
    cli("plan", "run.yaml")
    (checkpoints,) = Path().rglob("records.sqlite3")
    assert checkpoints.parent.parent == project.out / "topics"


def test_topics_and_outputs_inside_the_corpus_are_not_indexed(cli, project):
    Path("topics.tsv").write_text("id\ttext\nloaf\tWhy does sourdough bread taste sour?\n")
    for _ in range(2):
        bundle = cli("export", "run.yaml", "--set", "retrieval.corpus=.", "--show").json()
        assert list(bundle["bodies"]) == ["bread"]


def test_one_process_at_a_time(cli, project):
    with FileLock(project.out / ".lock"):
        assert "Another process" in cli("plan", "run.yaml", code=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--topic", "see"], "topics.tsv has no topic 'see'. Did you mean 'sea'?"),
        (["--set", "topics.path=gone.tsv"], "gone.tsv: no such file"),
        (["--set", "retrieval.corpus=gone"], "gone: no such file or folder"),
        (["--set", "passage.budget=1"], "unknown key 'passage.budget'"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, project, options, message):
    cli("run", "run.yaml")
    before = contents(project.out)
    result = cli("run", "run.yaml", "--overwrite", *options, code=2)
    assert message in result.err
    assert result.err.count("\n") == 1
    assert contents(project.out) == before


def test_a_users_folder_is_not_hidden_by_writing_into_it(cli, project):
    Path("work/notes").mkdir(parents=True)
    Path("work/notes/a.txt").write_text("Otters swim in the river.")
    cli("plan", "run.yaml", "--set", "experiment.output_dir=work/notes")
    assert "Otters swim" in cli("query", "otters", "--corpus", "work").out


def test_answers_are_bound_to_their_handoff(cli, project, write_corpus):
    cli("retrieve", "run.yaml", "--topic", "loaf")
    cli("run", "run.yaml")
    write_corpus({id: text.replace("Lactic", "Acetic") for id, text in project.documents.items()})
    assert "is from another handoff" in cli("retrieve", "run.yaml", "--overwrite").err
    assert "handoff (its content)" in cli("rag", "run.yaml", code=2).err
    assert "Acetic" in cli("rag", "run.yaml", "--topic", "loaf", "--show").out


def test_a_config_with_labels_is_scored_when_it_is_published(cli, project):
    Path("qrels.txt").write_text("sea 0 tides 1\nloaf 0 bread 1\n")
    nugget = {"text": "Lactic acid bacteria make sourdough bread sour.", "importance": "vital"}
    Path("nuggets.jsonl").write_text(json.dumps({"qid": "loaf", "nuggets": [nugget]}))
    labels = ["--set", "evaluation.qrels=qrels.txt", "--set", "evaluation.nuggets=nuggets.jsonl"]
    scores = cli("run", "run.yaml", "--json", *labels).json()["evaluations"]
    assert (scores["run"]["metrics"]["set_P"], scores["nuggets"]["metrics"]["vital_strict"]) == (
        0.75,
        1,
    )
    assert (
        json.loads((project.out / "evaluation/run.json").read_text())["metrics"]
        == scores["run"]["metrics"]
    )
    subset = cli("run", "run.yaml", "--json", "--topic", "sea", *labels).json()["evaluations"]
    assert {kind: list(each["topics"]) for kind, each in subset.items()} == {"run": ["sea"]}


def test_the_baselines_keep_bm25s_order_below_the_reranked_head(cli, project, write_corpus):
    write_corpus(
        {f"d{n}": "Bread " * (9 - n) + "is sold in the town market." for n in range(6)}
        | {"d1": "Bread, bread and bread rise and taste sour from acid."}
    )
    Path("topics.tsv").write_text("1\tbread\n")
    paths = ["--set", "topics.path=topics.tsv", "--set", "retrieval.corpus=corpus.jsonl", "--show"]
    configs = Path(__file__).parents[3] / "configs"
    plain = cli("export", configs / "bm25.yaml", *paths).json()
    by_bm25 = [id for id, _ in plain["events"][0]["hits"]]
    assert plain["orderings"]["fused"] == by_bm25
    options = [configs / "bm25-rerank.yaml", *paths, "--set", "passage.rerank_depth=3"]
    by_logit = [passage[1] for passage in cli("search", *options).json()["lanes"][0]["scored"]]
    assert cli("export", *options).json()["orderings"]["fused"] == by_logit + by_bm25[3:]
