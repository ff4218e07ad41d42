import io
import itertools
import json
import os
import shutil
import signal
import struct
import tarfile
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
import zstandard
from fsspec.implementations.memory import MemoryFileSystem

from trec_rag.cli.main import invoke
from trec_rag.core.config.loading import load_config
from trec_rag.core.storage.files import temporary_folder
from trec_rag.core.storage.hashing import sha256
from trec_rag.core.storage.store import Store
from trec_rag.distributed.bundles import archive
from trec_rag.llm.budget import Budget
from trec_rag.workflows.stages import stages_for

ARCHIVE, MARKER = "bundle.tar.zst", "bundle-complete.json"


def members(bundle):
    with zstandard.open(bundle / ARCHIVE) as file, tarfile.open(fileobj=file, mode="r|") as tar:
        return {each.name: tar.extractfile(each).read() for each in tar}


def rewrite(bundle, files, listed=None):
    """Another archive, under a marker that vouches for it."""
    with (
        zstandard.open(bundle / ARCHIVE, "wb") as file,
        tarfile.open(fileobj=file, mode="w|") as tar,
    ):
        for name, data in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    marker = json.loads((bundle / MARKER).read_text())
    marker["archive"] = measured((bundle / ARCHIVE).read_bytes())
    marker["members"] = {name: measured(data) for name, data in (listed or files).items()}
    (bundle / MARKER).write_text(json.dumps(marker))


def measured(data):
    return {"bytes": len(data), "sha256": sha256(data)}


def stored():
    paths = [*Path("outputs").rglob("*.sqlite3"), *Path("caches/home").glob("*.sqlite3")]
    return {path: dict(Store(path).scan()) for path in paths}


def first_entry(bundle, kind):
    data = members(bundle)[f"cache/{kind}.entries"]
    return data[:32].hex(), data[40 : 40 + int.from_bytes(data[32:40])]


def test_a_bundle_holds_its_own_topic_alone_and_replays_with_no_corpus(cli, packed):
    sea, loaf = packed
    names = "searches", "bodies", "scores", "embeddings", "extracts"
    kinds = {f"cache/{kind}.entries" for kind in names}
    assert members(sea).keys() - {"cache/models.entries"} == {
        "topic.json",
        "ledger.entries",
        *kinds,
    }
    assert b"ourdough" not in b"".join(members(sea).values())
    Path("corpus.jsonl").unlink()
    assert len(cli("bundle", "verify", loaf, "--json").json()["replayed"]) == 9
    rewrite(sea, {name: data for name, data in members(sea).items() if "scores" not in name})
    assert "does not replay" in cli("bundle", "verify", sea, code=2).err


def test_no_key_or_label_travels(cli, project, server, chatting, monkeypatch):
    monkeypatch.setenv("MY_KEY", "s3cret-s3cret")
    Path("gold.txt").write_text("sea 0 tides 1\n")
    options = chatting("generation", generation__api_key_env="MY_KEY", evaluation__qrels="gold.txt")
    cli("run", "run.yaml", *options)
    bundle = Path(cli("bundle", "pack", "run.yaml", "--topic", "sea", *options).out.strip())
    everything = b"".join(members(bundle).values())
    assert b"s3cret" not in everything and b"gold.txt" not in everything


def cut_short(bundle):
    (bundle / ARCHIVE).write_bytes((bundle / ARCHIVE).read_bytes()[:-20])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_short, "cut short"),
        (lambda b: (b / MARKER).unlink(), "no finished bundle"),
        (lambda b: (b / MARKER).write_text("{"), "is damaged"),
        (lambda b: rewrite(b, members(b) | {"../outside": b"x"}), "names the path"),
        (lambda b: rewrite(b, members(b) | {"../outside": b"x"}, members(b)), "names the path"),
        (lambda b: rewrite(b, members(b) | {"topic.json": bytes(10**7)}, members(b)), "size"),
        (lambda b: rewrite(b, members(b) | {"cache/scores.entries": b"half"}), "malformed"),
    ],
)
def test_a_spoiled_bundle_is_refused_with_nothing_changed(cli, packed, spoil, message):
    spoil(packed[0])
    assert message in cli("bundle", "merge", "run.yaml", packed[0], code=2).err
    assert not stored() and not list(Path("outputs").rglob("*.json*"))


def test_an_oversized_or_foreign_bundle_is_refused(cli, packed, monkeypatch):
    merge = ["bundle", "merge", "run.yaml", packed[0]]
    assert "passage.ranking" in cli(*merge, "--set", "passage.ranking=bm25", code=2).err
    assert "passage.model" in cli(*merge, "--set", "passage.model=some/other", code=2).err
    Path("topics.tsv").write_text("sea\tAnother question?\n")
    assert "no topic of this config" in cli(*merge, code=2).err
    monkeypatch.setattr(archive, "_MAX_TOPIC_BYTES", 1000)
    assert "over 1,000 bytes" in cli(*merge, code=2).err
    assert not stored()


def mark_as_from_other_code(bundle):
    files = members(bundle)
    contents = json.loads(files["topic.json"]) | {"code": "earlier"}
    rewrite(bundle, files | {"topic.json": json.dumps(contents).encode()})


def test_nothing_paid_for_is_lost_when_the_stages_have_changed(
    cli, project, machine, server, chatting, monkeypatch
):
    sea = ["--topic", "sea", *chatting("generation")]
    cli("run", "run.yaml", *sea)
    bundle = Path(cli("bundle", "pack", "run.yaml", "--to", "shelf", *sea).out.strip())
    calls = len(server.requests)
    shutil.rmtree(project.out)
    machine("home")
    for stage in stages_for("run", load_config(Path("run.yaml"))):
        monkeypatch.setitem(vars(stage), "version", f"after {stage.version}")
    assert "does not hold the results" in cli("bundle", "verify", bundle, code=2).err

    mark_as_from_other_code(bundle)
    collected = cli("bundle", "collect", "run.yaml", "shelf", *sea, code=1)
    assert "the next run redoes the stages from plan on" in collected.err
    cli("run", "run.yaml", *sea)
    assert len(server.requests) == calls > 0
    assert Budget(None, project.out / "spending.jsonl").spent == 0.001


@pytest.mark.parametrize("setting", ["passage.ranking=bm25", "passage.model=some/other"])
def test_other_code_may_have_had_other_defaults(cli, project, packed, setting):
    mark_as_from_other_code(packed[0])
    merged = cli("bundle", "merge", "run.yaml", packed[0], "--set", setting, "--json").json()
    assert merged["added"] and "search" in merged["outdated"]
    if "model" in setting:
        assert not (project.out / "experiment.json").exists()


def test_a_bundle_of_other_code_must_hold_the_results_that_it_lists(cli, packed):
    sea = packed[0]
    mark_as_from_other_code(sea)
    assert len(cli("bundle", "verify", sea, "--json").json()["replayed"]) == 9
    rewrite(sea, {name: data for name, data in members(sea).items() if "ledger" not in name})
    assert "result of plan is missing" in cli("bundle", "verify", sea, code=2).err
    assert "result of plan is missing" in cli("bundle", "merge", "run.yaml", sea, code=2).err
    assert not stored()


def test_different_bytes_under_one_key_are_refused(cli, packed):
    key, _ = first_entry(packed[0], "scores")
    Store(Path("caches/home/scores.sqlite3")).put({key: struct.pack("<f", 99)})
    before = stored()
    assert "different bytes" in cli("bundle", "merge", "run.yaml", packed[0], code=2).err
    assert stored() == before


def test_another_devices_score_stays_and_is_counted(cli, project, packed, published):
    key, score = first_entry(packed[0], "scores")
    ours = struct.pack("<f", struct.unpack("<f", score)[0] + 0.05)
    scores = Store(Path("caches/home/scores.sqlite3"))
    scores.put({key: ours})
    # This machine has begun the topic too, with its own scores.
    cli("search", "run.yaml", "--topic", "sea")
    assert cli("bundle", "merge", "run.yaml", packed[0], "--json").json()["near"] == 1
    cli("bundle", "collect", "run.yaml", "shelf")
    assert scores.get([key]) == {key: ours}
    assert published(project.out) == published("original")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_merge_killed_at_any_step_completes_when_repeated(
    cli, project, machine, published, server, chatting
):
    chat = chatting("generation")
    cli("run", "run.yaml", "--topic", "sea", "--retry", "sea", *chat)
    cli("bundle", "pack", "run.yaml", "--topic", "sea", "--to", "shelf", *chat)
    expected = published(project.out / "subsets/sea")
    for step in itertools.count():
        shutil.rmtree(project.out)
        machine(f"home-{step}")
        if not killed_at(step, ["bundle", "merge", "run.yaml", "shelf", *chat]):
            break
        cli("bundle", "collect", "run.yaml", "shelf", "--topic", "sea", *chat)
        assert published(project.out / "subsets/sea") == expected
        assert Budget(None, project.out / "spending.jsonl").spent == 0.001
    assert step >= 10


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_merges_folders_are_private_and_vanish(packed, tmp_path, monkeypatch):
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp))

    def die(*_):
        Path("modes").write_text(json.dumps([p.stat().st_mode & 0o777 for p in temp.iterdir()]))
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr("trec_rag.distributed.bundles.merge._check_entries", die)
    with temporary_folder() as in_use:
        assert killed_at(None, ["bundle", "merge", "run.yaml", "shelf"])
        assert json.loads(Path("modes").read_text()) == [0o700] * 3
        for _ in range(600):
            if list(temp.iterdir()) == [in_use]:
                break
            time.sleep(0.1)
        assert list(temp.iterdir()) == [in_use]


def killed_at(step, arguments):
    """Runs a command in a process that is killed before its nth write or sync."""
    if not (child := os.fork()):
        steps = itertools.count()

        def fatal(function):
            def call(*args):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args)

            return call

        try:
            Store.put, os.fsync = fatal(Store.put), fatal(os.fsync)
            invoke(arguments)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.fixture
def bucket(monkeypatch):
    """A stand-in for the Hub's buckets, which notes what is written."""
    state = SimpleNamespace(private=True, written=[], spoils=False)

    class Buckets(MemoryFileSystem):
        protocol, store, pseudo_dirs, cachable = "hf", {}, [""], False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("hf://"))

        def _open(self, path, mode="rb", **options):
            state.written += [Path(path).name] * ("w" in mode)
            return super()._open(path, mode, **options)

        def open(self, path, mode="rb", **options):
            file = super().open(path, mode, **options)
            return io.BytesIO(b"other") if state.spoils and mode == "rb" else file

    monkeypatch.setattr(
        fsspec.core, "url_to_fs", lambda url: (Buckets(), Buckets._strip_protocol(url))
    )
    monkeypatch.setattr("huggingface_hub.HfApi.bucket_info", lambda _, name: state)
    return state


def test_a_bucket_must_be_private_and_is_written_once_with_the_marker_last(cli, project, bucket):
    cli("run", "run.yaml", "--topic", "sea")
    pack = ["bundle", "pack", "run.yaml", "--topic", "sea", "--to", "hf://buckets/us/runs/one"]
    bucket.private = False
    assert "us/runs is public" in cli(*pack, code=2).err and not bucket.written
    bucket.private = bucket.spoils = True
    assert "reads back otherwise" in cli(*pack, code=1).err and bucket.written == [ARCHIVE]
    bucket.spoils, bucket.written = False, []
    cli(*pack)
    cli(*pack)
    assert bucket.written == [MARKER]
    assert "9 stages replayed" in cli("bundle", "verify", "hf://buckets/us/runs/one").out
