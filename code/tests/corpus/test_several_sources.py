import json
import shutil
from pathlib import Path

import pytest

import trec_rag
from trec_rag.core.config.loading import load_config
from trec_rag.distributed.cloud import payload


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def given(*sources):
    return [word for source in sources for word in ("--corpus", source)]


@pytest.fixture
def found(cli):
    """The file of each document that a query for otters finds, by its id."""

    def query(*sources):
        passages = cli("query", "otters", *given(*sources), "--json").json()["passages"]
        return {each["document_id"]: each["place"]["file"] for each in passages}

    return query


def test_an_answer_draws_on_every_source(cli, project):
    write({"notes/otters.md": "Sea otters crack shellfish open with stones."})
    sources = given("notes", "corpus.jsonl")
    assert "with stones" in cli("ask", "How do otters open shellfish?", *sources).out
    assert "gravity of the Moon" in cli("ask", "What causes tides?", *sources).out


def test_scores_are_those_of_one_corpus_in_any_order():
    write({"all/a/1.txt": "Otters swim.", "all/a/2.txt": "Cats nap.", "all/b.txt": "Otters eat."})
    whole = trec_rag.search("otters swim", "all")
    assert trec_rag.search("otters swim", ["all/a", Path("all/b.txt")]) == whole
    assert trec_rag.search("otters swim", ("all/b.txt", "all/a")) == whole


def test_sources_far_apart_have_short_ids_and_paths_that_open(found, tmp_path_factory):
    far = tmp_path_factory.mktemp("far") / "deep" / "notes.md"
    write({"x/2023/reports/a.txt": "Otters swim.", "y/2024/reports/a.txt": "Otters dive."})
    write({far: "Otters eat."})
    assert found("x/2023/reports", "y/2024/reports", far) == {
        "2023/reports/a.txt": "x/2023/reports/a.txt",
        "2024/reports/a.txt": "y/2024/reports/a.txt",
        "notes.md": far.as_posix(),
    }


@pytest.mark.parametrize("other", ["docs", "./docs/", "link", "docs/sub", "docs/a.txt", "link/sub"])
def test_a_source_that_adds_nothing_changes_nothing(found, machine, other):
    root = machine("own")
    write({"docs/a.txt": "Otters swim.", "docs/sub/b.txt": "Otters dive."})
    Path("link").symlink_to("docs")
    alone = found("docs")
    assert found("docs", other) == alone == {"a.txt": "docs/a.txt", "sub/b.txt": "docs/sub/b.txt"}
    assert found(other, "docs").keys() == alone.keys() or other == "link"
    assert len(list(root.glob("indexes/*"))) == (2 if other == "link" else 1)


def test_a_hidden_folder_that_is_named_is_read(found):
    write({"docs/a.txt": "Otters swim.", "docs/.old/b.txt": "Otters dive."})
    assert found("docs", "docs/.old").keys() == {"docs/a.txt", ".old/b.txt"}


def test_an_empty_source_is_reported(cli):
    write({"docs/a.txt": "Otters swim.", "pictures/a.png": ""})
    said = cli("query", "otters", *given("docs", "pictures"))
    assert "docs/a.txt" in said.out and "holds nothing that can be read" in said.err


def test_ids_that_two_sources_share_are_told_apart(cli, found, write_corpus):
    write_corpus({"1": "Otters swim."}, "a.jsonl")
    write_corpus({"1": "Otters dive.", "2": "Otters eat."}, "b.jsonl")
    expected = {"1": "a.jsonl", "b.jsonl:1": "b.jsonl", "2": "b.jsonl"}
    assert found("a.jsonl", "b.jsonl") == found("b.jsonl", "a.jsonl") == expected
    assert "called b.jsonl:ID" in cli("query", "otters", *given("a.jsonl", "b.jsonl")).err
    Path("b.jsonl").write_text('{"id": 5, "text": "Otters."}\n' * 2)
    assert "used twice" in cli("query", "otters", *given("a.jsonl", "b.jsonl"), code=2).err


def test_what_cannot_be_combined_is_refused(cli, project):
    cli("index", "corpus.jsonl", "--output", "built")
    Path("lucene").mkdir()
    Path("lucene/segments_1").write_bytes(b"\x3f\xd7\x6c\x17\x08segments")
    for source, message in {
        "built": "built is a built index",
        "lucene": "lucene is a Lucene index",
        "gone": "gone: no such file or folder",
        "": "must be the path of a file or folder",
    }.items():
        assert message in cli("query", "tides", *given("corpus.jsonl", source), code=2).err
    several = ["--set", "retrieval.corpus=[corpus.jsonl, built]"]
    said = cli("run", "run.yaml", *several, "--set", "retrieval.run=run.tsv", code=2)
    assert "retrieval.run cannot be searched together" in said.err
    assert "built is a built index" in cli("doctor", "run.yaml", *several, code=1).out


def test_one_source_stays_a_path():
    for corpus in ("docs", ["docs"], ["docs", "./docs"]):
        assert load_config({"retrieval": {"corpus": corpus}}).retrieval.corpus == Path("docs")


def test_the_output_is_kept_out_of_every_source(cli, project):
    write({"notes/a.txt": "Otters swim."})
    settings = ["retrieval.corpus=[corpus.jsonl, notes]", "experiment.output_dir=notes"]
    said = cli("run", "run.yaml", "--set", settings[0], "--set", settings[1], code=2)
    assert "is part of the corpus" in said.err


def test_citations_are_judged_against_every_source(cli, project):
    write({"notes/moon.txt": "The gravity of the Moon causes the tides."})
    cli("run", "run.yaml", "--set", "retrieval.corpus=[corpus.jsonl, notes]")
    answers = project.out / "rag_output_trec_rag_2026.jsonl"
    judged = cli("eval", "support", answers, *given("notes", "corpus.jsonl"), "--json").json()
    assert judged["complete"] and judged["inputs"]["corpus"]["path"] == "notes, corpus.jsonl"


@pytest.mark.parametrize("other", ["y/notes", "x/notes/moon.txt"])
def test_a_worker_searches_the_same_part_of_the_same_sources(cli, project, machine, other):
    write({"x/notes/moon.txt": "The gravity of the Moon causes the tides."})
    write({"x/notes/sun.txt": "The Sun causes tides too.", "y/notes/a.txt": "Tides rise."})
    retrieval = {"corpus": ["x/notes", other], "only": ["./x/notes/moon.txt", "a.txt"]}
    if other.startswith("x"):
        retrieval["only"].pop()
    config = {"experiment": {"id": "tiny"}, "topics": {"path": "topics.tsv"}}
    Path("run.yaml").write_text(json.dumps(config | {"retrieval": retrieval}))
    Path("topics.tsv").write_text("sea\tWhat causes the tides?\n")
    cli("run", "run.yaml", "--initialize-only")
    for name, path in payload.corpus_files(load_config("run.yaml")).items():
        write({Path("inputs", name): path.read_text()})
    shutil.move("x", "away")
    machine("worker")
    cli("worker", "--plan", project.out / "plan.json", "--shard", "1/1", "--inputs", "inputs")
    shutil.move("away", "x")
    machine("home")
    assert "1 of 1 topics done" in cli("bundle", "collect", "run.yaml").out
    run = (project.out / "r_output_trec_rag_2026.tsv").read_text()
    assert "moon.txt" in run and "sun.txt" not in run
