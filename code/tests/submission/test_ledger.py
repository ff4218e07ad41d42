import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from trec_rag.submission import ledger

LEDGER = Path("submission-ledger.json")


@pytest.fixture(autouse=True)
def submitted(isolated):
    Path("run.tsv").write_text("1 Q0 a 1 1 first\n")
    Path("answers.jsonl").write_text('{"metadata": {"run_id": "second"}}\n')


def test_record_list_and_check(cli):
    assert "Nothing is recorded" in cli("ledger").err
    cli("ledger", "record", "run.tsv", "answers.jsonl", "--note", "final")
    first, second = cli("ledger").out.splitlines()
    digest = hashlib.sha256(Path("run.tsv").read_bytes()).hexdigest()
    assert first.split()[1:] == [digest, "first", "run.tsv", "final"]
    assert "second" in second
    cli("ledger", "check")

    Path("run.tsv").write_text("1 Q0 b 1 1 first\n")
    Path("answers.jsonl").unlink()
    out = cli("ledger", "check", code=1).out
    assert out.split() == ["changed", "run.tsv", "missing", "answers.jsonl"]


def test_recording_again_keeps_the_earlier_entry(cli):
    cli("ledger", "record", "run.tsv")
    Path("run.tsv").write_text("1 Q0 b 1 1 later\n")
    cli("ledger", "record", Path("run.tsv").absolute())
    assert [entry.run_id for entry in ledger.read_entries(LEDGER)] == ["first", "later"]
    cli("ledger", "check")


def test_a_ledger_can_be_checked_from_anywhere(cli, monkeypatch):
    cli("ledger", "--ledger", "notes/sent.json", "record", "run.tsv")
    monkeypatch.chdir("notes")
    assert "../run.tsv" in cli("ledger", "check", "--ledger", "sent.json").out


def test_bad_input_changes_nothing(cli):
    cli("ledger", "record", "run.tsv", "nowhere", code=2)
    cli("ledger", "check", code=2)
    LEDGER.write_text(later := json.dumps({"version": 2, "entries": []}))
    assert "version 1" in cli("ledger", "record", "run.tsv", code=2).err
    assert LEDGER.read_text() == later


def test_writers_at_the_same_time_lose_nothing():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ledger.record(LEDGER, [Path("run.tsv")], str(n)), range(8)))
    assert sorted(entry.note for entry in ledger.read_entries(LEDGER)) == list("01234567")
