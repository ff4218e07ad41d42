"""Each long command, broken at seeded moments. TREC_RAG_FAULTS=17 makes it 102 of each kind."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_agent import ScriptedAgent

from trec_rag.core.storage.hashing import file_sha256
from trec_rag.experiment.folder import read_manifest

MOMENTS = int(os.environ.get("TREC_RAG_FAULTS", 0))
COMMANDS = ["index", "run", "rag", "agentic", "merge", "report"]
QUICK = [
    *((name, "kill") for name in COMMANDS),
    ("index", "full"),
    ("run", "full"),
    ("run", "interrupt"),
]
ALL = [(name, fault) for fault in ("kill", "full", "interrupt") for name in COMMANDS]
OUT = Path("outputs/tiny")


@pytest.fixture
def prepare(cli, project, machine, server, chatting):
    """Does what must come before a command, and gives its arguments."""

    def arguments(name):
        if name in ("rag", "report", "merge"):
            cli("retrieve" if name == "rag" else "run", "run.yaml")
            shutil.rmtree(OUT / "report")
        if name == "merge":
            bundles = cli("bundle", "pack", "run.yaml", "--to", "shelf").out.split()
            shutil.rmtree(OUT)
            return ["bundle", "merge", "run.yaml", *bundles]
        if name == "agentic":
            ScriptedAgent(server)
            Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")
            return ["agentic", "run.yaml", *chatting("agent", agent__mode="writer")]
        return ["index", "corpus.jsonl", "-o", "index"] if name == "index" else [name, "run.yaml"]

    return arguments


def broken(fault, moment, arguments):
    script = Path(__file__).parents[1] / "faulty.py"
    command = [sys.executable, script, fault, str(moment), *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)


def result(cli, name):
    if name == "index":
        return cli("query", "tides and bread", "--corpus", "index", "--json").out
    if name == "merge":
        cli("run", "run.yaml", "--offline-cache-only")
    # These hold timings, or are the ledgers behind the results.
    unsealed = ("cache-operation", "spending", "topics", ".") + ("report",) * (name != "report")
    paths = (path.relative_to(OUT) for path in OUT.rglob("*") if path.is_file())
    return {p: file_sha256(OUT / p) for p in paths if not str(p).startswith(unsealed)}


def assert_seals_hold():
    for seal in filter(None, map(read_manifest, OUT.glob("*_export_manifest.json"))):
        assert {name: file_sha256(OUT / name) for name in seal.files} == seal.files


@pytest.mark.parametrize(("name", "fault"), ALL if MOMENTS else QUICK)
def test_the_same_command_again_gives_the_same_bytes(cli, prepare, machine, name, fault):
    arguments = prepare(name)
    Path("outputs").mkdir(exist_ok=True)
    shutil.copytree("outputs", "before")
    machine("unbroken")
    writes = int(broken(fault, 0, arguments).stderr.split()[-1])
    expected = result(cli, name)
    assert expected
    seeded = random.Random(f"{name} {fault}")
    for number in range(MOMENTS or 1):
        shutil.rmtree("index", ignore_errors=True)
        shutil.rmtree("outputs")
        shutil.copytree("before", "outputs")
        machine(str(number))
        ended = broken(fault, moment := seeded.randint(1, writes * 9 // 10), arguments)
        print(
            f"FAULT {name} {fault} at {moment} of {writes}: {ended.returncode}", file=sys.__stdout__
        )
        assert "Traceback" not in ended.stderr and "bug" not in ended.stderr, ended.stderr
        # A fault that comes late may find nothing left to break.
        assert (
            ended.returncode in {"kill": (-9, 0), "full": (0, 1, 2), "interrupt": (130, 0)}[fault]
        )
        assert (ended.returncode == 130) == ("run the same command" in ended.stderr)
        assert_seals_hold()
        cli(*arguments)
        assert result(cli, name) == expected


def test_eight_processes_share_one_cache(project, machine):
    machine("shared")
    command = [sys.executable, "-m", "trec_rag", "run", "run.yaml", "--set", "submission.run_id=r"]
    processes = [
        subprocess.Popen([*command, "--set", f"experiment.id=e{n}"], stderr=subprocess.PIPE)
        for n in range(8)
    ]
    assert [(each.communicate()[1].count(b"Error"), each.wait()) for each in processes] == [
        (0, 0)
    ] * 8
    seals = {file_sha256(path) for path in Path("outputs").glob("*/rag_export_manifest.json")}
    assert len(seals) == 1


@pytest.mark.parametrize("module", ["typer", "trec_rag.cli.tools", "trec_rag.api"])
def test_an_interrupt_while_a_module_loads_shows_no_traceback(module):
    program = f"""
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if name == "trec_rag.api":
                    raise ImportError("as a compiled library reports it") from None
                raise

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
from trec_rag.cli.main import main
main("demo")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode in (130, -2)
    assert ended.stderr.startswith("Interrupted.") and ended.stderr.count("\n") == 1
