"""Files as people save them give the clean file's result, or a message that names the cause."""

import json
import os
import zipfile
from pathlib import Path

import pytest
import zstandard

from trec_rag.claims.evaluation import read_examples
from trec_rag.core.config.loading import load_config, load_environment
from trec_rag.core.errors import InputError
from trec_rag.core.formats.runs import rankings, read_run
from trec_rag.core.formats.text import read_bytes
from trec_rag.core.formats.topics import read_subset, read_topics
from trec_rag.corpus.readers import markdown, rows
from trec_rag.evaluation.formats.answers import read_answers
from trec_rag.evaluation.formats.nuggets import read_nuggets
from trec_rag.evaluation.formats.qrels import read_nugget_qrels, read_qrels
from trec_rag.evaluation.rubrics import read_rubrics
from trec_rag.experiment.folder import HANDOFF_FILE
from trec_rag.handoff.stage import read_handoff_file


def saved(text, name="file.txt", encoding="utf-8"):
    path = Path("mes données") / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def ranked(path):
    return rankings(read_run(path))


def documents(path):
    return [document for _, document in rows.read(path, "", "", in_folder=False)]


CLEAN = [
    (read_topics, "a.tsv", "1\tWhy is café bitter?\n"),
    (read_subset, "a.csv", "topic_id,note\n1,café\n"),
    (read_qrels, "a.txt", "1 0 café 2\n"),
    (read_nugget_qrels, "a.txt", "1 n1 café 2\n"),
    (ranked, "a.txt", "1 Q0 café 1 0.5 run\n"),
    (documents, "a.csv", 'id,text\n1,"Café is\nbitter."\n'),
    (documents, "a.jsonl", '{"id": 1, "text": "Café is bitter."}\n'),
    (load_config, "a.yaml", "topics:\n  path: café.tsv\n"),
    (read_answers, "a.jsonl", '{"qid": 1, "answer": [{"text": "Café is bitter."}]}\n'),
    (read_nuggets, "a.jsonl", '{"qid": 1, "nuggets": [{"text": "Café", "importance": "okay"}]}\n'),
    (read_rubrics, "a.jsonl", '{"qid": 1, "rubrics": [{"criterion": "Café", "weight": 1}]}\n'),
    (read_examples, "a.json", '[{"id": 1, "query": "café", "relevant_ids": [2]}]\n'),
]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("read", "name", "text"), CLEAN, ids=range(len(CLEAN)))
def test_every_reader_takes_what_windows_saves(read, name, text, encoding):
    clean = read(saved(text, name))
    assert read(saved(f"\n{text}\n".replace("\n", "\r\n"), name, encoding)) == clean


def test_an_env_file_from_powershell(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    Path(".env").write_bytes('PHOENIX_PROJECT_NAME="café noir"\r\n'.encode("utf-16"))
    load_environment()
    assert os.environ == {"PHOENIX_PROJECT_NAME": "café noir"}


@pytest.mark.parametrize(
    "text",
    [
        "1,Q0,a,1,2.5,run\n1,Q0,b,2,-1,run\n",
        "1;Q0;a;1;2,5;run\n1;Q0;b;2;-1;run\n",
        '"1"\t"Q0"\t"a"\t"1"\t"2.5"\t"run"\n"1"\t"Q0"\t"b"\t"2"\t"-1"\t"run"\n',
        "My best run\n\n1 Q0 a 1 2.5 run\n1 Q0 b 2 -1 run\n",
        "TREC 2026\nqid Q0 docid rank score run_id\n1 Q0 a 1 2.5 run\n1 Q0 b 2 -1 run\n",
    ],
)
def test_runs_from_a_spreadsheet(text):
    assert ranked(saved(text)) == {"1": {"a": 2.5, "b": -1}}


@pytest.mark.parametrize(
    "text",
    [
        "Judgments for 2026\n\n1 0 a 2\n1 0 b 0\n",
        "Judgments\nTopic ID,Doc ID,Grade\n1,a,2\n1,b,0\n",
        "score\tcorpus-id\tquery-id\n2\ta\t1\n0\tb\t1\n",
        "docid,qid,label\na,1,2\nb,1,0\n",
        "query-id\tcorpus-id\tscore\tjudge\n1\ta\t2\t7\n1\tb\t0\t8\n",
    ],
)
def test_qrels_from_a_spreadsheet(text):
    assert read_qrels(saved(text)).grades == {"1": {"a": 2, "b": 0}}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (ranked, "1 Q0 a 1 1,200 run\n", "line 1: .*found '1 Q0 a 1 1,200 run'"),
        (ranked, "1 Q0 a 1 1\xa0200,5 run\n", "line 1: expected"),
        (ranked, "1 Q0 page 7 1 0.5 run\n", "line 1: expected"),
        (ranked, "q1 Q0 a 1 n/a run\n\nq1 Q0 b 2 1 run\n", "line 1: expected"),
        (read_qrels, "q1 0 a n/a\n\nq1 0 b 1\n", "line 1: expected"),
        (read_qrels, "1 0 a 1\n#N/A 0 b 1\n", "line 2: a spreadsheet's error"),
        (read_topics, "Why ask?\t\n\n1\tWhy?\n", "line 1: .*If this is a title"),
        (read_examples, '{\n"examples": [\n{"id": 1},\n]\n}', "line [34]: not valid JSON"),
        (load_config, "topics:\n\tpath: a.tsv\n", "line 2: .*Indent with spaces"),
    ],
)
def test_what_is_in_doubt_is_named_and_not_dropped(read, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text))


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (read_topics, "Draft\n\n1\tWhy?\n", "skipped 1 line as a title: line 1 ('Draft')."),
        (read_topics, "1\tWhy?\tx\n2\tHow so?\ty\n", "read columns 1 and 2 as id and narrative."),
        (
            read_topics,
            "1\tWhy?\nid\ttext\n2\tHow?\n",
            "skipped 1 line above the header: line 1 ('1\\tWhy?').",
        ),
        (
            read_subset,
            "topic_id,note\n1,a\n,b\n,\n,c\n",
            "skipped 2 lines with no topic_id: line 3 ('b'), line 5 ('c').",
        ),
        (read_qrels, "1 0 a 1\n#2 0 b 1\n", "skipped 1 line as a comment: line 2 ('#2 0 b 1')."),
        (ranked, "q Q0 a\n\nq Q0 b 1 1 r\n", "skipped 1 line as a title: line 1 ('q Q0 a')."),
    ],
)
def test_what_is_skipped_is_counted_and_named(read, text, said, caplog):
    read(path := saved(text))
    assert caplog.messages == [f"{path}: {said}"]


@pytest.mark.parametrize(("read", "name", "text"), CLEAN, ids=range(len(CLEAN)))
def test_a_clean_file_is_read_without_a_word(read, name, text, caplog):
    read(saved(f"\n{text}\n", name))
    assert not caplog.messages


def test_a_config_pasted_from_a_page():
    config = load_config(saved("topics:\xa0\n\xa0\xa0path:\xa0a\xa0b.tsv\n"))
    assert config.topics.path == Path("a\xa0b.tsv")


@pytest.mark.parametrize(("references", "cited"), [(["a", "b"], "b"), (["1", "0"], "1")])
def test_a_quoted_citation_is_a_place_unless_it_is_an_id(references, cited):
    row = {"qid": 1, "references": references, "answer": [{"text": "So.", "citations": ["1"]}]}
    assert read_answers(saved(json.dumps(row)))["1"].sentences[0].citations == (cited,)


def test_spaces_after_a_front_matter_title():
    assert markdown.read(saved('--- \ntitle: "Café" \n--- \nText.\n')).title == "Café"


def test_a_zstd_file_is_read_whole_or_refused():
    text = "".join(f"{n} 0 a 1\n" for n in range(50_000)).encode()
    path = Path("qrels.txt.zst")
    path.write_bytes(zstandard.compress(text) * 2)
    assert read_bytes(path, 10**7) == text * 2
    path.write_bytes(zstandard.compress(text)[:-100])
    with pytest.raises(InputError, match="cannot be read"):
        read_qrels(path)


def values(key, item):
    if isinstance(item, dict):
        yield from [item] if key in item else []
        item = list(item.values())
    for inner in item if isinstance(item, list) else []:
        yield from values(key, inner)


def test_narratives_and_offsets_in_every_published_file(cli, project, write_corpus):
    narrative = ' "Tides"  👩‍🔬 潮汐, cafe\u0301\xa0<b> \\n &amp;\u2028what causes the tides? '
    lead = "👩‍🔬 Cafe\u0301 𠮷 notes on the sea. 潮汐由月球引起。 "
    texts = {id: lead + text for id, text in project.documents.items()}
    write_corpus(texts)
    Path("topics.tsv").write_bytes(f"sea\t{narrative}\r\n".encode("utf-16"))
    cli("run", "run.yaml")

    with zipfile.ZipFile(next(project.out.rglob("retrieval_with_text.jsonl.zip"))) as archive:
        lines = archive.read(archive.namelist()[0]).splitlines()
    archived = {row["docid"]: row["text"] for row in map(json.loads, lines)}
    assert archived["tides"] == texts["tides"]
    with_narrative, quotes = set(), 0
    for path in [*project.out.rglob("*.json"), *project.out.rglob("*.jsonl")]:
        data = path.read_bytes()
        content = list(map(json.loads, data.splitlines() if path.suffix == ".jsonl" else [data]))
        for topic in values("narrative", content):
            if isinstance(topic["narrative"], str):
                assert topic["narrative"] == narrative, path
                with_narrative.add(path.name)
        for span in values("quote", content):
            assert texts[span["document_id"]][span["start"] : span["end"]] == span["quote"], path
            quotes += 1
    assert quotes
    assert {
        HANDOFF_FILE,
        "rag_output_trec_rag_2026.jsonl",
        "answers_with_spans.jsonl",
    } <= with_narrative
    [handoff] = read_handoff_file(next(project.out.rglob(HANDOFF_FILE))).handoffs.values()
    assert handoff.topic.narrative == narrative
