"""A real Ray cluster of two nodes, on loopback."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from chat_server import quoting_draft
from ray.cluster_utils import Cluster
from scripted_agent import ScriptedAgent

from trec_rag.distributed.ray.nodes import starting_privately
from trec_rag.llm.budget import Budget

PRICES = {"generation__input_usd_per_million": 0, "generation__output_usd_per_million": 1}
ALONE = ["--set", "experiment.output_dir=alone"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, shared_cache):
    (shared_cache / "converted").mkdir(exist_ok=True)

    def add_node(**options):
        """With a working directory and a cache of its own."""
        folder = tmp_path_factory.mktemp("node")
        (folder / "converted").symlink_to(shared_cache / "converted")
        with pytest.MonkeyPatch.context() as node:
            node.chdir(folder)
            node.setenv("TREC_RAG_CACHE_ROOT", str(folder))
            return nodes.add_node(num_cpus=1, include_dashboard=False, **options)

    with ExitStack() as stack:
        stack.enter_context(starting_privately())
        stack.callback((nodes := Cluster()).shutdown)
        add_node(_system_config={"health_check_period_ms": 500})
        second = add_node()
        on_ray = [
            "--set",
            "execution.backend=ray",
            "--set",
            f"execution.ray_address={nodes.address}",
        ]

        def lose_node():
            nodes.remove_node(second, allow_graceful=False)

        yield SimpleNamespace(on_ray=on_ray, lose_node=lose_node)


def test_the_cost_cap_holds_for_the_whole_cluster(cli, project, machine, cluster, server, chatting):
    # A call reserves $0.004 and costs $0.001, so the cap allows one call, on either node.
    machine("driver")
    run = ["run", "run.yaml", *cluster.on_ray, *chatting("planning", "generation", **PRICES)]
    free = [
        "--set",
        "planning.input_usd_per_million=0",
        "--set",
        "planning.output_usd_per_million=0",
    ]
    stopped = cli(*run, *free, "--set", "execution.max_cost_usd=0.0065", code=1)
    assert "max_cost_usd" in stopped.err and len(server.asked("Written")) == 1
    # The unfinished topic's plan came back in its bundle, and is not bought again.
    assert cli(*run, *free, "--json").json()["spent_usd"] == 0.004
    assert len(server.requests) == 4


def test_the_search_rate_holds_for_the_whole_cluster(cli, project, machine, cluster, monkeypatch):
    times, rows = [], [{"docid": id, "score": 1, "doc": t} for id, t in project.documents.items()]

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            times.append(time.monotonic())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"candidates": rows}).encode())

    machine("driver")
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as index:
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("INDEX_URL", f"http://127.0.0.1:{index.server_port}/v1/web/search")
        monkeypatch.setenv("PYSERINI_MIN_INTERVAL_SECONDS", "0.5")
        hosted = ["--set", "retrieval.corpus=null", "--set", "retrieval.index=web"]
        outcome = cli("retrieve", "run.yaml", *cluster.on_ray, *hosted, "--json").json()
        index.shutdown()
    assert outcome["totals"]["network_calls"] == len(times) > 2
    assert all(later - earlier > 0.25 for earlier, later in pairwise(times))


def test_an_agents_topic_runs_on_ray(cli, project, machine, published, cluster, server, chatting):
    ScriptedAgent(server)
    Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")
    cli("run", "run.yaml", *chatting("agent"), *ALONE)
    machine("driver")
    cli("run", "run.yaml", *chatting("agent"), *cluster.on_ray)
    assert published(project.out) == published("alone")


def test_a_worker_spreads_its_topics_over_ray(cli, project, machine, cluster):
    machine("head")
    cli("run", "run.yaml", "--initialize-only")
    cli("worker", "--plan", project.out / "plan.json", "--shard", "1/1", *cluster.on_ray)
    machine("home")
    assert "2 of 2 topics done" in cli("bundle", "collect", "run.yaml").out


def test_a_node_killed_in_mid_topic_changes_no_file(
    cli, project, machine, published, cluster, server, chatting
):
    chat = chatting("generation", execution__max_cost_usd=1, **PRICES)
    cli("run", "run.yaml", *chat, *ALONE)
    # Once each node is waiting for its topic's answer, one of them is killed.
    both_waiting = threading.Barrier(2, cluster.lose_node, timeout=120)

    def fatal(data):
        both_waiting.wait()
        time.sleep(2)
        return quoting_draft(data)

    server.script["Written"] = [fatal, fatal, quoting_draft]
    machine("driver")
    assert "its worker was lost" in cli("run", "run.yaml", *chat, *cluster.on_ray).err
    assert published(project.out) == published("alone")
    # The lost call may have been billed, so it counts at what it reserved.
    calls = Budget(None, project.out / "spending.jsonl").calls()
    assert sorted(call.usd for call in calls) == [0.001, 0.001, 0.004]


def test_a_node_that_ray_address_asks_for_is_private_too(cli, project, monkeypatch):
    def init(address, **options):
        raise ConnectionError(f"{address}, with the dashboard {options['include_dashboard']}")

    monkeypatch.setattr("ray.init", init)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    on_ray = ["--set", "execution.backend=ray", "--set", "execution.ray_address=auto"]
    assert "local, with the dashboard False" in cli("run", "run.yaml", *on_ray, code=1).err


def test_a_local_run_imports_no_ray(project):
    code = "import sys, trec_rag; trec_rag.run('run.yaml', dry_run=True); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "trec_rag.runner.executor" in modules
    assert not {"ray", "trec_rag.distributed"} & set(modules)
