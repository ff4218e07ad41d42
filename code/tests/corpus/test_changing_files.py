"""An index holds what its files hold, whatever happens to them or to it."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.corpus.local import lifecycle
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.corpus.readers import markdown, rows, text


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def texts(path):
    index, _ = LocalCorpus(Path(path), Cache(cache_root())).open()
    return {each["id"]: each["text"] for each in map(json.loads, index.bodies())}


def meddle(monkeypatch, reader, before, after=lambda: None, times=1):
    """Runs `before` and `after` around the reading of a file."""
    real, left = reader.read, [times]

    def read(*arguments):
        left[0] -= 1
        if left[0] < 0:
            return real(*arguments)
        before()
        try:
            found = real(*arguments)
            return list(found) if reader is rows else found
        finally:
            after()

    monkeypatch.setattr(reader, "read", read)


@pytest.mark.parametrize(
    ("reader", "name", "form"),
    [(markdown, "a.md", "{}"), (text, "a.txt", "{}"), (rows, "a.csv", "id,text\na,{}")],
)
@pytest.mark.parametrize("undone", ["at once", "later"])
def test_a_file_saved_while_it_is_read_is_never_misquoted(
    monkeypatch, empty_cache, reader, name, form, undone
):
    def save(dose):
        write({f"docs/{name}": form.format(f"Take {dose} mg.")})

    save(5)
    meddle(monkeypatch, reader, lambda: save(500), lambda: undone == "at once" and save(5))
    assert [*texts("docs").values()] == ["Take 5 mg." if undone == "at once" else "Take 500 mg."]
    save(5)
    shutil.copytree("docs", "copy")
    assert [*texts("docs").values()] == [*texts("copy").values()] == ["Take 5 mg."]


def test_a_save_that_leaves_the_size_and_times_alike_is_seen():
    write({"a.txt": "Take 5 mg."})
    before = lifecycle.file_state(Path("a.txt"))
    write({"a.txt": "Take 9 mg."})
    now = lifecycle.file_state(Path("a.txt"))
    assert lifecycle.file_state(Path("a.txt"), before.model_copy(update={"stat": now.stat})) == now


def test_a_file_that_keeps_changing_stops_no_folder(cli, monkeypatch, empty_cache):
    write({"docs/a.md": "Otters swim.", "docs/log.txt": "Started."})

    def append():
        with Path("docs/log.txt").open("a") as log:
            log.write(" More.")

    meddle(monkeypatch, text, append, times=99)
    built = cli("index", "docs", "-o", "ix", "--json").json()
    assert built["documents"] == 1 and "kept changing" in built["skipped"]["log.txt"]
    assert "keeps changing" in cli("index", "docs/log.txt", "-o", "alone", code=2).err


@pytest.mark.parametrize("gone", ["a.md", "b.txt"])
def test_a_file_that_vanishes_stops_no_folder(cli, monkeypatch, empty_cache, gone):
    write({"docs/a.md": "Otters swim.", "docs/b.txt": "Otters dive.", "docs/c.txt": "Otters eat."})
    meddle(monkeypatch, markdown, Path("docs", gone).unlink)
    found = cli("query", "otters", "--corpus", "docs", "--json")
    ids = {each["document_id"] for each in found.json()["passages"]}
    assert ids == {"a.md", "b.txt", "c.txt"} - {gone}
    assert f"removed while the corpus was being read ({gone})" in found.err


def test_tables_that_share_ids_stop_no_folder_whichever_came_first():
    write({"docs/b.csv": "id,text\n1,Bees\n2,Wasps\n2,Ants\n"})
    assert texts("docs") == {"1": "Bees", "2": "Wasps", "b.csv:2:4": "Ants"}
    write({"docs/a.csv": "id,text\n1,Otters\n"})
    assert texts("docs") == {"1": "Otters", "b.csv:1": "Bees", "2": "Wasps", "b.csv:2:4": "Ants"}


def test_rows_with_no_text_are_counted_and_named(cli):
    lines = [{"text": "Otters swim."}, {"story": "Bees."}, {"title": "Ants", "story": "They dig."}]
    lines += [{"title": "Wasps"}]
    write({"a.jsonl": "\n".join(map(json.dumps, lines))})
    built = cli("index", "a.jsonl", "-o", "ix", "--json").json()
    assert (built["documents"], built["skipped_rows"]) == (2, {"a.jsonl": 2})
    said = cli("query", "otters", "--corpus", "a.jsonl").err
    assert "Skipped 2 rows of a.jsonl with no text (line 2, line 3)" in said


@pytest.mark.parametrize(
    ("documents", "queries"),
    [("corpus.jsonl", "queries.jsonl"), ("collection.jsonl", "topics.dev.jsonl")],
)
def test_a_test_collections_queries_are_no_documents(documents, queries):
    write({f"beir/{documents}": '{"_id": "d", "text": "Otters eat fish."}'})
    for folder in ("beir", "support"):
        write({f"{folder}/{queries}": '{"_id": "q", "text": "Otters eat only plants."}'})
    assert texts("beir").keys() == {"d"}
    assert texts("support").keys() == texts(f"beir/{queries}").keys() == {"q"}


def test_our_own_page_is_never_indexed_and_replaces_no_document(cli):
    mine = "<p>Otters eat fish every day.</p>"
    write({"docs/mine.html": mine, "docs/den.txt": "Otters sleep in a holt by the river."})
    ask = ["ask", "Where do otters sleep?", "--corpus", "docs", "--html"]
    assert "did not write it" in cli(*ask, "docs/mine.html", code=2).err
    assert Path("docs/mine.html").read_text() == mine
    cli(*ask, "docs/answer.html")
    assert "holt" in Path("docs/answer.html").read_text()
    Path("docs/den.txt").unlink()
    said = cli(*ask, "docs/answer.html")
    assert "holt" not in said.out and "a page that trec-rag wrote (answer.html)" in said.err


def test_what_an_update_removes_is_counted_and_named(cli):
    write({"docs/a.txt": "Otters.", "docs/b.txt": "Bees.", "other.csv": "text\nAnts\n"})
    cli("index", "docs", "-o", "ix")
    done = cli("index", "other.csv", "-o", "ix", "--json")
    assert done.json()["removed"] == ["a.txt", "b.txt"]
    assert "held 2 documents, and now holds 1. Removed 2 of its files: a.txt, b.txt" in done.err


def test_an_index_that_is_the_only_copy_is_not_replaced_unasked(cli):
    write({"docs/a.txt": "Otters.", "other.csv": "text\nAnts\n"})
    cli("index", "docs", "-o", "ix")
    Path("docs").rename("moved")
    assert cli("index", "moved", "-o", "ix", "--json").json()["removed"] == []
    shutil.rmtree("moved")
    assert "--overwrite" in cli("index", "other.csv", "-o", "ix", code=2).err
    assert texts("ix") == {"a.txt": "Otters."}
    cli("index", "other.csv", "-o", "ix", "--overwrite")
    assert texts("ix") == {"other_0": "Ants"}


def test_a_read_only_index_is_searched(cli):
    write({"docs/a.txt": "Otters swim."})
    cli("index", "docs", "-o", "ix")
    paths = [Path("ix"), *Path("ix").rglob("*")]
    (meta,) = Path("ix").glob("*/meta.json")
    assert meta.stat().st_mode == Path("ix/index.json").stat().st_mode
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        assert "Otters swim." in cli("query", "otters", "--corpus", "ix").out
    finally:
        for path in paths:
            path.chmod(0o755)


def zero_a_block(path):
    times = path.stat()
    with path.open("r+b") as file:
        file.seek(times.st_size // 4)
        file.write(bytes(times.st_size // 2))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize("part", ["*.store", "*.idx", "*.term", "meta.json", "../index.json"])
def test_a_damaged_index_in_the_cache_is_built_again(cli, project, machine, part):
    root = machine("own")
    cli("query", "tides", "--corpus", "corpus.jsonl")
    zero_a_block(next(root.glob(f"indexes/*/generation-*/{part}")))
    if part != "../index.json":
        assert "indexes/: 1 entries, 1 damaged" in cli("cache", "verify", code=1).out
    assert "wild yeast" in cli("query", "sourdough", "--corpus", "corpus.jsonl").out
    cli("cache", "verify")


def test_a_damaged_built_index_is_named_and_mended_by_indexing(cli, project):
    cli("index", "corpus.jsonl", "-o", "ix")
    zero_a_block(next(Path("ix").glob("*/*.idx")))
    assert "ix is damaged" in cli("query", "sourdough", "--corpus", "ix", code=2).err
    cli("index", "corpus.jsonl", "-o", "ix")
    assert "wild yeast" in cli("query", "sourdough", "--corpus", "ix").out


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf_8_is_indexed():
    folder = os.fsdecode(b"caf\xe9")
    write({f"{folder}/a.txt": "Otters."})
    assert texts(folder) == texts(folder) == {"a.txt": "Otters."}


def test_damaged_vectors_in_the_cache_are_made_again(cli, project, machine):
    root = machine("own")
    dense = ["--corpus", "corpus.jsonl", "--set", "retrieval.mode=dense"]
    cli("query", "tides", *dense)
    (vectors,) = root.glob("indexes/*/vectors-*/vectors.f32")
    whole = vectors.read_bytes()
    zero_a_block(vectors)
    assert "wild yeast" in cli("query", "sourdough", *dense).out
    assert vectors.read_bytes() == whole
