"""Input past a limit is refused, by a process that may not use over 2 GB."""

import gzip
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow
import pytest
import zstandard
from pyarrow import parquet

from trec_rag.core import limits
from trec_rag.core.errors import InputError
from trec_rag.core.formats.runs import read_run
from trec_rag.core.formats.text import read_lines
from trec_rag.core.formats.topics import read_topics
from trec_rag.corpus.published import read_archive
from trec_rag.corpus.readers import html, rows
from trec_rag.evaluation.formats.answers import read_answers
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.traces.otlp import logged_rows

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from trec_rag.cli.main import main
main()
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def capped(*arguments):
    # Each thread reserves address space, so the cap would otherwise depend on the cores.
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    environment = os.environ | one_thread | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", CAPPED, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def repeated(head, unit, megabytes, compress=zstandard.compress):
    return compress(head) + compress(unit * (1_000_000 // len(unit))) * megabytes


BLANK_LINES = repeated(b"", b"\n", 96, gzip.compress)


def zipped(path, member, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, content)
    return path


@linux_only
def test_a_folder_is_indexed_in_spite_of_files_past_each_limit():
    files = {
        "long.txt.gz": (repeated(b"", b"word ", 3000, gzip.compress), "50,000,000 characters"),
        "line.jsonl.zst": (repeated(b'{"text": "', b"word ", 3000), "200 times its size"),
        "cell.tsv.zst": (repeated(b'id\ttext\n1\t"', b"w" * 9999 + b"\n", 3000), "200 times"),
        "wide.jsonl.zst": (repeated(b'{"text": [', b"{},", 90), "10,000,000 JSON values"),
        "deep.jsonl": (b'{"text": ' + b"[" * 1_000_000, "nested too deeply"),
        "deep.html": (b"<div>" * 300_000, "nested over 10,000 deep"),
        "wide.html.zst": (repeated(b"", b"<p>a", 40), "1,000,000 tags"),
        "wide.md.zst": (repeated(b"", b"- a\n", 40), "20 lines for each of its bytes"),
        "wide.md": (b"- a\n" * 300_001, "300,000 lines"),
        "blank.jsonl.gz": (BLANK_LINES, "20 lines for each of its bytes"),
        "broken.pdf": (b"%PDF-1.7 and no more", "damaged PDF"),
    }
    folder = Path("notes")
    folder.mkdir()
    (folder / "tides.txt").write_text("The Moon causes the tides.")
    for name, (content, _) in files.items():
        (folder / name).write_bytes(content)
    zipped(folder / "large.docx", "word/document.xml", b" " * 51_000_000)
    zipped(folder / "wide.docx", "word/document.xml", b"<p/>" * 2_000_000)
    zipped(folder / "paragraphs.docx", "word/document.xml", b"<p><r><t>a</t></r></p>" * 160_000)
    # One text, stored once, that each of many rows repeats.
    texts = pyarrow.DictionaryArray.from_arrays([0] * 1024, ["w" * 51_000_000])
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    table = pyarrow.table({"text": texts})
    parquet.write_table(
        table, folder / "same.parquet", dictionary_pagesize_limit=1 << 30, **options
    )
    parquet.write_table(
        pyarrow.table({"text": ["w" * 101_000_000]}), folder / "page.parquet", **options
    )
    reasons = {name: reason for name, (_, reason) in files.items()} | {
        "large.docx": "too large when unpacked",
        "wide.docx": "1,000,000 tags",
        "paragraphs.docx": "20 tags for each of its bytes",
        "same.parquet": "50,000,000 characters",
        "page.parquet": "200 times its size",
    }

    done = capped("index", "notes", "--output", "index", "--json")

    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["documents"] == 1
    for name, reason in reasons.items():
        assert reason in result["skipped"][name]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@linux_only
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.yaml", ALIASES + "experiment: {id: *a40}", "over 100,000 values"),
        ("run.yaml", "a: " + "[" * 2000, "nested too deeply"),
        ("run.yaml", "#" * 1_000_001, "1,000,000 characters"),
        ("topics.tsv", "1\t" + "why " * 25_001, "line 1: over 100,000 characters"),
    ],
    ids=["aliases", "nesting", "config", "narrative"],
)
def test_a_run_refuses(project, name, text, message):
    Path(name).write_text(text)
    done = capped("run", "run.yaml")
    assert done.returncode == 2
    assert message in done.stderr


def test_a_long_line_and_a_cell_that_never_closes(monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100)
    Path("a.tsv").write_text("w" * 101)
    with pytest.raises(InputError, match="a line is over 100 characters"):
        list(read_lines(Path("a.tsv")))
    Path("a.tsv").write_text('1\t"Why' + "\nand why" * 20)
    with pytest.raises(InputError, match="line 1: a row is over 100 characters"):
        read_topics(Path("a.tsv"))


def test_a_zip_that_unpacks_too_far(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(InputError, match="200 times its size"):
        list(read_archive(zipped(Path("a.zip"), "a.jsonl", " " * 1_000_000)))


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (read_topics, "a.tsv.gz"),
        (read_topics, "a.jsonl.gz"),
        (read_run, "a.gz"),
        (read_qrels, "a.gz"),
        (read_answers, "a.gz"),
        (lambda path: logged_rows(path, []), "a.gz"),
        (lambda path: rows.read(path, "", "", in_folder=False), "a.csv.gz"),
    ],
)
@pytest.mark.parametrize("line", [b"\n", b"\r", b" \r\n"])
def test_a_small_file_of_countless_blank_lines(read, name, line):
    Path(name).write_bytes(repeated(b"", line, 96, gzip.compress))
    with pytest.raises(InputError, match="20 lines for each of its bytes"):
        list(read(Path(name)))


def test_a_zip_of_blank_lines():
    with pytest.raises(InputError, match="20 lines for each of its bytes"):
        list(read_archive(zipped(Path("a.zip"), "a.jsonl", "\n" * 20_000_000)))


def test_many_short_rows_may_be_compressed():
    text = "".join(f"{n // 1000} 0 d{n} 1\n" for n in range(500_000))
    Path("qrels.zst").write_bytes(zstandard.compress(text.encode(), 9))
    assert sum(1 for _ in read_lines(Path("qrels.zst"))) == 500_000


@linux_only
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("validate huge --topics topics.tsv", "larger than 100,000,000 bytes"),
        ("validate topics.tsv --topics huge", "not a text file"),
        ("ledger check --ledger huge", "larger than 100,000,000 bytes"),
        ("rag run.yaml --set inputs.handoff_manifest=huge", "1,000,000,000 bytes"),
        ("eval coverage huge", "1,000,000,000 bytes"),
        ("eval ragdoll import huge huge", "not a text file"),
        ("eval run huge --qrels huge", "not a text file"),
    ],
)
def test_gigabytes_that_are_not_text(project, command, message):
    with Path("huge").open("wb") as file:
        file.truncate(3 << 30)
    done = capped(*command.split())
    assert done.returncode == 2
    assert message in done.stderr


def test_files_that_are_held_whole_have_a_most_of_lines_and_values(cli, project):
    Path("blank").write_text("\n" * 1_000_001)
    for run, topics in [("blank", "topics.tsv"), ("topics.tsv", "blank")]:
        assert "blank: over 1,000,000 lines" in cli("validate", run, "--topics", topics, code=2).err
    Path("wide").write_text('{"answer": [' + "0," * 10_000_000 + "0]}")
    assert "10,000,000 JSON values" in cli("validate", "wide", "--topics", "topics.tsv", code=1).out


def test_the_ledger_records_a_file_of_any_size(cli, monkeypatch):
    monkeypatch.setattr(limits, "SUBMITTED_BYTES", 1000)
    Path("run.tsv").write_text("1 Q0 a 1 1 mine\n" * 100_000)
    assert "  mine  run.tsv" in cli("ledger", "record", "run.tsv").out


def test_a_long_page_with_unclosed_tags_is_not_deep():
    Path("a.html").write_text("<table>" + "<tr><td><font>Tide<br></td>" * 11_000)
    assert html.read(Path("a.html")).text.count("Tide") == 11_000


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[3] / "docs/formats-and-limits.md").read_text(encoding="utf-8")
    stated = set(re.findall(r"\d[\d,]*\d|\d", manual))
    assert {f"{value:,}" for name, value in vars(limits).items() if name.isupper()} <= stated
