import io
import os
import shlex
import signal
import socket
import subprocess
import sys
import tarfile
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from dstack._internal.core.models.configurations import parse_apply_configuration
from dstack._internal.utils.files import create_file_archive

from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.distributed.cloud.payload import ROOT, code_files

BUCKET = "hf://buckets/us/runs/one"
RENDER = ["cloud", "dstack", "run.yaml", "--shards", "2", "--to", BUCKET]


def parsed(path):
    return parse_apply_configuration(yaml.safe_load(Path(path).read_text()))


@pytest.fixture(autouse=True)
def launches(tmp_path, monkeypatch):
    """A stand-in for dstack's command line, which writes down its arguments."""
    (program := tmp_path / "bin" / "dstack").parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(tmp_path))}/launched\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "launched"


def test_the_checkouts_tasks_are_valid():
    tasks = list((Path(__file__).parents[3] / ".dstack").glob("*.dstack.yml"))
    assert [parsed(task).type for task in tasks] == ["task", "task"]


@pytest.mark.parametrize(("flags", "count"), [((), 2), (("--ray",), 1)])
def test_rendered_tasks_are_valid_bounded_and_hold_no_secret(
    cli, project, launches, monkeypatch, flags, count
):
    monkeypatch.setenv("OPENROUTER_API_KEY", "s3cret-s3cret")
    Path(".env").write_text("OPENROUTER_API_KEY=s3cret-s3cret\n")
    render = [*RENDER, *flags, "--set", "generation.model=openrouter:some/model"]
    assert "needs a cap" in cli(*render, code=2).err
    limits = ["--max-price", "0.5", "--max-hours", "3", "--set", "execution.max_cost_usd=10"]
    rendered = cli(*render, *limits, "--json").json()
    assert rendered["worst_case_usd"] == 2 * 0.5 * 3 + 10 and len(rendered["tasks"]) == count
    for task in map(parsed, rendered["tasks"]):
        assert (task.max_price, task.max_duration) == (0.5, 3 * 3600)
        assert [event.value for event in task.retry.on_events] == ["no-capacity"]
        assert task.env["OPENROUTER_API_KEY"] == "${{ secrets.OPENROUTER_API_KEY }}"
        subprocess.run(["sh", "-n", "-c", " && ".join(task.commands)], check=True)
    files = [path for path in (project.out / "dstack").rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() or path.name == ".env" for path in files)
    assert not launches.exists()


def test_only_launch_launches(cli, project, launches, monkeypatch):
    monkeypatch.setattr(BundleStore, "check_writable", lambda _: None)
    assert "--to" in cli(*RENDER[:-2], "--launch", code=2).err
    assert "outlast the hosts" in cli(*RENDER[:-1], "folder", "--launch", code=2).err
    cli(*RENDER, "--launch")
    assert [line.split()[2] for line in launches.read_text().splitlines()] == [
        "shard-1.dstack.yml",
        "shard-2.dstack.yml",
    ]


def test_an_ignored_corpus_does_not_travel(cli, project):
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path(".gitignore").write_text("corpus.*\n")
    assert "Git ignores" in cli(*RENDER, code=2).err
    assert not (project.out / "dstack").exists()


@pytest.mark.parametrize("name", [".gitignore", ".dstackignore", ".ignore"])
@pytest.mark.parametrize("pattern", ["outputs/**", "*.py", "*.json", "inputs/"])
def test_dstack_packs_the_whole_payload_whatever_is_ignored_above_it(cli, project, name, pattern):
    Path(name).write_text(f"{pattern}\n")
    task = parsed(cli(*RENDER, "--gpu", "none", "--json").json()["tasks"][0])
    payload, packed = project.out.absolute() / "dstack" / task.files[0].local_path, io.BytesIO()
    create_file_archive(payload, packed)
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        names = {member.name.removeprefix("payload/") for member in archive if member.isfile()}
    code = {f"code/{path.relative_to(ROOT.parent).as_posix()}" for path in code_files()}
    others = {"code/pyproject.toml", "plan.json", "inputs/corpus/corpus.jsonl"}
    assert names - {".dstackignore"} == code | others


# Every Python process notes, and refuses, each address that is not this machine's.
WATCH = """
import os, socket, sys
def watch(event, details):
    if event == "socket.connect" and isinstance(details[1], tuple):
        host = details[1][0]
    elif event == "socket.getaddrinfo":
        host = details[0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", socket.gethostname()):
        with open(os.environ["ASKED"], "a") as file:
            print(host, file=file)
        raise OSError("not this machine")
sys.addaudithook(watch)
"""
BOTH_NODES = """
import ray, time
ray.init()
while len(ray.nodes()) < 2:
    time.sleep(0.1)
"""


def test_the_ray_tasks_nodes_do_the_plan_and_ask_no_other_host(cli, project, published, tmp_path):
    # This also downloads the models, which the nodes may not.
    cli("run", "run.yaml", "--set", "experiment.output_dir=alone")
    task = parsed(cli(*RENDER, "--ray", "--gpu", "none", "--json").json()["tasks"][0])
    assert "ray start" not in task.commands[1]
    python = shlex.quote(sys.executable)
    Path("bin/sitecustomize.py").write_text(WATCH)
    Path("bin/trec-rag").write_text(
        f'#!/bin/sh -e\nif [ "$1" = worker ]; then {python} -c "{BOTH_NODES}"; fi\n'
        f'exec {python} -m trec_rag "$@"\n'
    )
    Path("bin/trec-rag").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = task.commands[1].replace(":6379", f":{free.getsockname()[1]}")
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "bin"), str(ROOT.parent)]),
        "ASKED": str(tmp_path / "asked"),
        "BUNDLES": str(tmp_path / "shelf"),
        "HF_HUB_OFFLINE": "1",
        "DSTACK_MASTER_NODE_IP": "127.0.0.1",
        "DSTACK_NODES_NUM": "2",
        "RAY_AUTH_TOKEN": "a-long-secret",
        # How long a node outlives its head.
        "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
    }
    nodes = [
        subprocess.Popen(
            ["sh", "-c", command],
            cwd=project.out / "dstack/payload",
            env=variables | {"DSTACK_NODE_RANK": rank},
            start_new_session=True,
        )
        for rank in "01"
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            with suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)
    assert not Path("asked").exists(), Path("asked").read_text()
    cli("bundle", "collect", "run.yaml", "shelf")
    assert published(project.out) == published("alone")


def test_a_node_needs_a_token_and_a_usable_address(cli, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "Set RAY_AUTH_TOKEN" in cli("ray", "head", address, "--", "true", code=2).err
        assert "Set RAY_AUTH_TOKEN" in cli("ray", "join", address, code=2).err
        monkeypatch.setenv("RAY_AUTH_TOKEN", "a-long-secret")
        assert "a free port" in cli("ray", "head", address, "--", "true", code=2).err
    assert "HOST:PORT" in cli("ray", "join", "127.0.0.1", code=2).err


def test_a_tasks_own_command_makes_a_bundle_from_the_payload_alone(cli, project, tmp_path):
    task = parsed(cli(*RENDER, "--gpu", "none", "--json").json()["tasks"][0])
    payload = project.out / "dstack" / task.files[0].local_path
    code = (payload / task.env["PACKAGE"]).absolute()
    assert (code / "trec_rag" / "api.py").read_bytes() == (ROOT / "api.py").read_bytes()
    declared = tomllib.loads((code / "pyproject.toml").read_text())["project"]
    assert declared["scripts"]["trec-rag"] == "trec_rag.cli.main:main"
    assert "numpy>=2" in declared["dependencies"]
    assert [each[:3] for each in declared["optional-dependencies"]["ray"]] == ["ray"]
    command = task.commands[1].replace("trec-rag", f"{shlex.quote(sys.executable)} -m trec_rag")
    variables = {"SHARD": task.env["SHARD"], "BUNDLES": str(tmp_path / "shelf")}
    variables["PYTHONPATH"] = str(code)
    subprocess.run(["sh", "-c", command], cwd=payload, env=os.environ | variables, check=True)
    assert cli("bundle", "merge", "run.yaml", "shelf", "--json").json()["topic"] == "sea"


@pytest.mark.filterwarnings("ignore:.*executing locally")
def test_the_modal_function_makes_a_valid_bundle(cli, project):
    from trec_rag.distributed.modal_app import work_shard

    cli("run", "run.yaml", "--initialize-only")
    Path("volume/tiny/inputs/corpus").mkdir(parents=True)
    Path("volume/tiny/inputs/corpus/corpus.jsonl").write_bytes(Path("corpus.jsonl").read_bytes())
    work_shard.local((project.out / "plan.json").read_text(), 1, 1, "volume")
    assert cli("bundle", "verify", "volume/tiny/bundles").out.count("9 stages replayed") == 2
    cli("bundle", "collect", "run.yaml", "volume/tiny/bundles")
