import json
import shutil
from pathlib import Path

import pytest
from scripted_agent import ScriptedAgent

import trec_rag
from trec_rag.core.config.loading import load_config
from trec_rag.core.text import lexical
from trec_rag.corpus.local import index
from trec_rag.workflows.services import Services

FILES = ["ADOBE_2022.txt", "a.md", "my notes [v2].md", "sub/a.md", "sub/deep/B.TXT"]
ROWS = ["q1", "q2", "https://x.org/wiki/Otter"]
ADOBE, TOP, NOTES, SUB, DEEP = (name.replace(" ", "%20") for name in FILES)


@pytest.fixture
def docs(write_corpus):
    for name in FILES:
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_text("Otters swim.")
    Path("docs/scan.png").touch()
    write_corpus(dict.fromkeys(ROWS, "Otters dive."), "docs/rows.jsonl")


@pytest.fixture
def found(cli):
    def query(*globs, corpus="docs", options=()):
        only = [word for glob in globs for word in ("--only", glob)]
        said = cli("query", "otters", "--corpus", corpus, *only, *options, "--json")
        return {each["document_id"] for each in said.json()["passages"]}

    return query


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.txt", [ADOBE, DEEP]),
        ("*.{txt,jsonl}", [ADOBE, DEEP, *ROWS]),
        ("adobe*", [ADOBE]),
        ("ADOBE_2022", [ADOBE]),
        ("a.md", [TOP, SUB]),
        ("sub", [SUB, DEEP]),
        ("sub/", [SUB, DEEP]),
        ("d*", [DEEP]),
        ("sub/*.md", [SUB]),
        ("sub/**/*.txt", [DEEP]),
        ("docs/a.md", [TOP]),
        ("./docs/sub/", [SUB, DEEP]),
        ("docs/*.md", [TOP, NOTES]),
        ("docs", [ADOBE, TOP, NOTES, SUB, DEEP, *ROWS]),
        ("my notes [v2].md", [NOTES]),
        ("docs/my notes [v2].md", [NOTES]),
        (NOTES, [NOTES]),
        ("rows.jsonl", ROWS),
        ("q2", ["q2"]),
        ("q[!2]", ["q1"]),
        ("*wiki*", ROWS[2:]),
        (ROWS[2], ROWS[2:]),
    ],
)
def test_what_a_glob_selects(docs, found, glob, expected):
    assert found(glob) == set(expected)


def test_globs_add_up_and_paths_follow_the_working_directory(docs, found, monkeypatch):
    corpus = Path("docs").absolute()
    assert found(corpus / "a.md", "q1") == {TOP, "q1"}
    for folder, expected in {corpus: TOP, corpus / "sub": SUB}.items():
        monkeypatch.chdir(folder)
        assert found("./a.md", corpus=corpus) == {expected}
    assert found("../a.md", corpus=corpus) == {TOP}


@pytest.mark.parametrize("mode", ["sparse", "dense", "hybrid"])
def test_the_filter_comes_before_the_depth(found, write_corpus, mode):
    rows = {f"c{n}": "Otters." for n in range(120)} | {"last": "Cats nap, and so do some otters."}
    options = ["--set", f"retrieval.mode={mode}", "--set", "retrieval.documents_per_query=1"]
    assert found("last", corpus=write_corpus(rows), options=options) == {"last"}
    # The file's name fits too, but the ids are meant.
    assert found("*l*", corpus="corpus.jsonl", options=options) == {"last"}


def test_scores_are_those_of_the_whole_corpus(project):
    def hits(**keys):
        config = load_config({"retrieval": {"corpus": "corpus.jsonl", **keys}})
        return Services(config, offline=False).corpus.search("tides", 5)

    assert hits(only="t*s") == hits()
    assert hits(only="turbines") == hits()[1:]


@pytest.mark.parametrize(
    ("glob", "message"),
    [
        ("ADOEB*", "The nearest names are ADOBE_2022.txt."),
        ("*.pdf", "such as ADOBE_2022.txt, a.md"),
        ("scan.png", "Skipped: scan.png (not a supported kind of file)"),
        ("([z-a]\\{", "matches no file or id"),
        ("*a?????????????????b*", "matches no file or id"),
    ],
)
def test_a_glob_that_matches_nothing_is_refused(cli, docs, glob, message):
    said = cli("ask", "otters", "--corpus", "docs", "--only", "a.md", "--only", glob, code=2).err
    assert f"'{glob}'" in said and message in said


def test_other_indexes_refuse_it(cli):
    Path("lucene").mkdir()
    Path("lucene/segments_1").write_bytes(b"\x3f\xd7\x6c\x17\x08segments")
    for option, name in {"--corpus": "lucene", "--index": "web"}.items():
        assert "cannot narrow" in cli("query", "otters", option, name, "--only", "a", code=2).err


def test_it_is_a_setting_of_an_experiment(cli, project):
    cli("retrieve", "run.yaml")
    only = ["--set", "retrieval.only=[turbines, bread]"]
    assert "retrieval.only" in cli("retrieve", "run.yaml", *only, code=2).err
    cli("retrieve", "run.yaml", *only, "--overwrite")
    rows = (project.out / "r_output_trec_rag_2026.tsv").read_text().splitlines()
    assert {row.split()[2] for row in rows} == {"turbines", "bread"}


def test_an_agent_sees_no_other_document(project, server, write_corpus):
    agent = ScriptedAgent(server)
    write_corpus(project.documents | {"myth": "A sea serpent causes the tides and harms fish."})
    question, chat = project.topics["sea"], {"model": "m", "base_url": server.url}
    trec_rag.research(question, "corpus.jsonl", only=["t*"], **chat)
    sent = json.dumps([turn.request for turn in agent.turns])
    assert "close to its blades" in sent and "serpent" not in sent


def test_an_index_without_a_file_field_is_filtered_and_updated(cli, docs, found, monkeypatch):
    def first_schema():
        builder = lexical.schema_builder()
        builder.add_text_field("id", stored=True, tokenizer_name="raw", index_option="basic")
        return builder.add_bytes_field("body", stored=True).build()

    with monkeypatch.context() as patch:
        patch.setattr(index, "schema", first_schema)
        cli("index", "docs", "--output", "old")
    assert not index.Index(next(Path("old").glob("generation-*"))).knows_files
    assert found("rows.jsonl", "my *", corpus="old") == {*ROWS, NOTES}
    shutil.copy("docs/a.md", "docs/new.md")
    cli("index", "docs", "--output", "old")
    assert found("docs/new.md", corpus="old") == {"new.md"}


@pytest.mark.parametrize("mode", ["sparse", "dense", "hybrid"])
def test_the_empty_query_lists_the_documents(project, mode):
    def listed(query, depth, **keys):
        config = load_config({"retrieval": {"corpus": "corpus.jsonl", "mode": mode, **keys}})
        hits = Services(config, offline=False).corpus.search(query, depth)
        return [(hit.document_id, hit.score) for hit in hits]

    assert listed("", 3) == [("bread", 1), ("chess", 1), ("tides", 1)]
    assert listed("", 9, only="t*") == [("tides", 1), ("turbines", 1)]
    assert listed("", 1, only="t*") == [("tides", 1)]
    assert listed(" ", 3) != listed("", 3)
