import gzip
import json
from pathlib import Path

import pyarrow
import pytest
import zstandard
from pyarrow import parquet

from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.local import lifecycle
from trec_rag.corpus.local.corpus import LocalCorpus


def hits(path, query, depth=10):
    cache = Cache(cache_root())
    return [
        (hit.document_id, hit.score)
        for hit in CachedCorpus(LocalCorpus(Path(path), cache), cache).search(query, depth)
    ]


def ids(path, query, depth=10):
    return [id for id, _ in hits(path, query, depth)]


def folder(files):
    for name, text in files.items():
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_text(text)
    return Path("docs")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("beir.jsonl", b'{"_id": "7", "title": "Otters", "text": "They swim."}'),
        ("pyserini.json", b'{"id": 7, "contents": "Otters swim."}\n'),
        ("array.json", b'[\n{"id": 7, "text": "Otters swim \\ud83d."}\n]'),
        ("marco.jsonl.gz", gzip.compress(b'{"docid": "7", "segment": "Otters swim."}')),
        (
            "marco.jsonl.zst",
            zstandard.compress(b'{"pid": "7", "docid": "x", "passage": "Otters."}'),
        ),
        ("excel.CSV", 'Export\r\nID;Text\r\n7;"Otters; they\r\nswim"\r\n'.encode("utf-16")),
        ("collection.tsv", b'6\t"Unclosed quote\n7\tOtters swim.\n'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_of_rows(name, content):
    Path(name).write_bytes(content)
    assert ids(name, "otter") == ["7"]


def test_parquet_rows_without_ids_are_named_by_file_and_row():
    parquet.write_table(
        pyarrow.table({"text": ["Cats nap.", None, "Otters swim."]}), "shard_00459.parquet"
    )
    assert ids("shard_00459.parquet", "otters") == ["shard_00459_2"]


def test_what_a_folder_leaves_out(cli):
    docs = folder(
        {
            "my notes/été 1.txt": "otter",
            ".hidden.txt": "otter",
            "a.png": "",
            "empty.md": " ",
            "bad.pdf": "x",
            "settings.json": "{}",
        }
    )
    Path("outside.txt").write_text("otter")
    (docs / "link.txt").symlink_to(Path("outside.txt").absolute())
    cli("index", docs, "--output", docs / "index")
    skipped = cli("index", docs, "--output", docs / "index", "--json").json()["skipped"]
    assert sorted(skipped) == ["a.png", "bad.pdf", "empty.md", "link.txt", "settings.json"]
    assert skipped["link.txt"] == "a link out of the folder"
    assert ids(docs, "otter") == ids(docs / "index", "otter") == ["my%20notes/été%201.txt"]


def test_an_updated_index_scores_like_a_fresh_one(cli):
    docs = folder({"a.txt": "otter river", "b.txt": "otter sea otter", "c.txt": "river bank"})
    changes = [
        (lambda: folder({"d.txt": "an otter holt"}), {"a.txt", "b.txt", "d.txt"}),
        (lambda: folder({"a.txt": "badge river"}), {"b.txt", "d.txt"}),
        ((docs / "b.txt").unlink, {"d.txt"}),
    ]
    assert set(ids(docs, "otter")) == {"a.txt", "b.txt"}
    for number, (change, expected) in enumerate(changes):
        change()
        cli("index", docs, "--output", f"fresh{number}")
        updated, fresh = (
            LocalCorpus(path, Cache(cache_root())) for path in (docs, Path(f"fresh{number}"))
        )
        assert updated.search("otter river", 9) == fresh.search("otter river", 9)
        assert set(ids(docs, "otter")) == expected


def test_ties_go_to_the_lower_id_and_non_matches_are_no_hits(write_corpus):
    corpus = write_corpus({f"d{n:02d}": "otter" for n in reversed(range(60))} | {"cat": "cat"})
    assert ids(corpus, "otter", 3) == ["d00", "d01", "d02"]
    assert len(ids(corpus, "otter", 1000)) == 60


@pytest.mark.parametrize(
    "query",
    ['text:"otter AND (', "-otter*^~[", "otter " + " ".join(f"w{n}" for n in range(3000))],
    ids=range(3),
)
def test_a_query_is_plain_text(write_corpus, query):
    assert ids(write_corpus({"a": "otter", "b": "cat"}), query) == ["a"]


def test_accents_match_however_they_were_typed(write_corpus):
    assert ids(write_corpus({"a": "re\u0301sume\u0301", "b": "sum"}), "résumé") == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": "a", "text": "x"}\n{"id": "b", "te\n', "line 2: not valid JSON"),
        (
            '{"id": "a", "text": "x"}\n\n{"id": "a", "text": "y"}',
            "line 3: the document id 'a' is used twice",
        ),
        ('{"id": "a", "words": "x"}', "line 1: no text field"),
        ('{"id": "a", "text": " "}', "no documents with text"),
    ],
)
def test_bad_input_leaves_the_index_as_it_was(cli, write_corpus, content, message):
    corpus = write_corpus({"kept": "otter"})
    cli("index", corpus, "--output", "index")
    corpus.write_text(content)
    assert message in cli("index", corpus, "--output", "index", code=2).err
    assert ids("index", "otter") == ["kept"]


def test_an_interrupted_update_changes_nothing(cli, write_corpus, monkeypatch):
    cli("index", write_corpus({"old": "otter"}), "--output", "index")
    corpus = write_corpus({"new": "otter"})

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(lifecycle.files, "write_atomically", interrupt)
        cli("index", corpus, "--output", "index", code=130)
    assert ids("index", "otter") == ["old"]
    cli("index", corpus, "--output", "index")
    assert ids("index", "otter") == ["new"]
    kept = json.loads(Path("index/index.json").read_text())["generation"]
    assert [path.name for path in Path("index").glob("generation-*")] == [kept]


def test_a_folder_of_other_files_is_not_made_an_index(cli):
    docs = folder({"a.txt": "otter"})
    assert "holds other files" in cli("index", docs, "--output", docs, code=2).err
    assert [path.name for path in docs.iterdir()] == ["a.txt"]


def test_a_text_that_is_a_columns_name_makes_no_header():
    Path("plain.tsv").write_text("d1\tOtters swim.\nd2\tAbstract\nd3\tOtters dive.\n")
    assert ids("plain.tsv", "otter abstract") == ["d2", "d1", "d3"]


def test_a_page_with_no_declared_encoding():
    Path("page.html").write_bytes("<p>The café is <del>shut</del> open.</p>".encode("cp1252"))
    assert (ids("page.html", "café"), ids("page.html", "shut")) == (["page.html"], [])


def test_a_file_that_breaks_midway_is_named_and_stops_no_folder(cli):
    Path("notes").mkdir()
    Path("notes/a.jsonl").write_text('{"id": "a", "text": "Tides rise."}\n{"id": "b", "te')
    Path("notes/b.txt").write_text("Bread rises.")
    done = cli("index", "notes", "-o", "index")
    assert "2 documents" in done.out and "only its first 1 documents were read" in done.err
    assert "line 2" in cli("index", "notes/a.jsonl", "-o", "alone", code=2).err
