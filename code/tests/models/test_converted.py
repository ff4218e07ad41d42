import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from trec_rag.core.errors import TrecRagError
from trec_rag.models import hub
from trec_rag.models.engines.cpu import CpuEncoder

PAIR = ("What causes the tides?", "The gravity of the Moon causes the tides.")


def score(root):
    return CpuEncoder(hub.SCORER, "int8", "scoring", root).score([PAIR])


def zero_a_block(path):
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


def test_a_damaged_model_is_found_and_converted_again(cli, empty_cache):
    expected = score(empty_cache)
    for name, damage in [
        ("model.bin", lambda path: os.truncate(path, 1000)),
        ("model.bin", zero_a_block),
        ("*.blob", zero_a_block),
        ("tokenizer.json", Path.unlink),
    ]:
        damage(next(empty_cache.glob(f"converted/*/{name}")))
        cli("cache", "verify", code=1)
        assert score(empty_cache) == expected
        cli("cache", "verify")


def test_a_warm_start_hashes_nothing(empty_cache, monkeypatch):
    expected = score(empty_cache)
    score(empty_cache)
    monkeypatch.delattr("trec_rag.core.storage.checksums.file_sha256")
    assert score(empty_cache) == expected


def test_models_of_earlier_engines_are_cleared(empty_cache):
    old = empty_cache / "converted" / ("0" * 24)
    old.mkdir(parents=True)
    (old / "facts.json").write_text("{}")
    score(empty_cache)
    assert not old.exists()


def test_a_conversion_that_finds_no_room_says_so_and_leaves_nothing(cli, empty_cache):
    resource = pytest.importorskip("resource")
    hub.download(hub.SCORER, for_conversion=True)
    Path("pairs.jsonl").write_text('{"query": "tides", "passage": "The Moon causes tides."}')
    done = subprocess.run(
        [sys.executable, "-m", "trec_rag", "score", "pairs.jsonl", "--set", "passage.device=cpu"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, 1 << 22)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "If the disk is full" in done.stderr
    assert not list(empty_cache.rglob("model.*"))
    assert cli("score", "pairs.jsonl").json()["score"] > 0


def test_a_full_disk_in_a_download_is_not_blamed_on_the_network(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", full)
    with pytest.raises(TrecRagError, match="the disk is full"):
        hub.download(hub.SCORER, for_conversion=True)
