import json
import pickle
import shutil
import socket
from pathlib import Path

import pytest
from chat_server import completion, error, quoting_draft
from scripted_agent import ScriptedAgent

from trec_rag.core.errors import Unavailable
from trec_rag.distributed.bundles.archive import BundleRefused
from trec_rag.distributed.bundles.store import BundleStore
from trec_rag.llm.budget import Budget
from trec_rag.models.engines.cpu import CpuEncoder
from trec_rag.runner.executor import LocalExecutor
from trec_rag.runner.stage import Stage

PLAN = "outputs/tiny/plan.json"
PRICES = {"generation__input_usd_per_million": 0, "generation__output_usd_per_million": 1}


def test_two_workers_with_separate_caches_give_one_machines_files(
    cli, project, machine, published, server, chatting
):
    chat = chatting("generation")
    cli("run", "run.yaml", *chat, "--set", "experiment.output_dir=alone")
    machine("home")
    cli("run", "run.yaml", *chat, "--initialize-only")

    machine("first")
    receipt = cli("worker", "--plan", PLAN, "--topic", "sea", "--to", "shelf").json()
    assert list(receipt["topics"]) == ["sea"] and receipt["spent_usd"] == 0.001
    machine("home")
    early = cli("bundle", "collect", "run.yaml", "shelf", *chat, code=1)
    assert "Still missing: loaf" in early.err and not list(project.out.glob("*.tsv"))

    machine("second")
    cli("worker", "--plan", PLAN, "--shard", "2/2", "--to", "shelf")
    machine("home")
    assert (
        cli("bundle", "collect", "run.yaml", "shelf", *chat, "--json").json()["spent_usd"] == 0.002
    )
    assert published(project.out) == published("alone")

    # With no checkpoints either, every stage is computed again from the merged cache.
    server.requests.clear()
    replay = ["--set", "experiment.output_dir=replay", "--offline-cache-only", "--json"]
    totals = cli("run", "run.yaml", *chat, *replay).json()["totals"]
    assert totals["cache_misses"] == totals["reused"] == 0 < totals["cache_hits"]
    assert published("replay") == published("alone") and not server.requests


def test_an_agents_topic_with_hybrid_search_travels(
    cli, project, machine, published, server, chatting
):
    ScriptedAgent(server)
    Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")
    chat = chatting("agent", retrieval__mode="hybrid")
    alone = cli("run", "run.yaml", *chat, "--set", "experiment.output_dir=alone", "--json").json()
    cli("run", "run.yaml", *chat, "--initialize-only")
    machine("worker")
    cli("worker", "--plan", PLAN, "--shard", "1/1", "--to", "shelf")
    machine("home")
    assert not cli("bundle", "verify", "shelf", "--json").json()["sealed_only"]
    collected = cli("bundle", "collect", "run.yaml", "shelf", *chat, "--json").json()
    assert collected["spent_usd"] == alone["spent_usd"] > 0
    assert published(project.out) == published("alone")


def test_a_plan_takes_no_network_and_no_model(cli, project, machine, chatting, monkeypatch):
    machine("home")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection"))
    monkeypatch.setattr(CpuEncoder, "__init__", lambda *_, **__: pytest.fail("a model"))
    options = [*chatting("planning"), "--set", "passage.model=not/downloaded"]
    plan = cli("run", "run.yaml", *options, "--initialize-only", "--json").json()
    assert {topic["id"]: topic["narrative"] for topic in plan["topics"]} == project.topics
    assert "Changed: config" in cli("run", "run.yaml", "--initialize-only", code=2).err
    cli("run", "run.yaml", "--initialize-only", "--overwrite")


def test_a_worker_refuses_what_was_not_planned_before_it_spends(
    cli, project, server, chatting, write_corpus, monkeypatch
):
    def refusal(*options, plan=PLAN):
        return cli("worker", "--plan", plan, "--topic", "sea", *options, code=2).err

    cli("run", "run.yaml", *chatting("planning"), "--initialize-only")
    assert "no topic 'moon'" in refusal("moon")
    assert "fixes passage.ranking" in refusal("--set", "passage.ranking=bm25")
    Path("edited.json").write_text(Path(PLAN).read_text().replace("tides", "waves"))
    assert "was edited" in refusal(plan="edited.json")
    write_corpus({"other": "Another text."})
    assert "not the corpus that was planned" in refusal()
    monkeypatch.setattr("trec_rag.distributed.plan.code_version", lambda: "older")
    assert "same trec-rag" in refusal()
    assert not server.requests


def test_shards_share_out_the_cost_cap(cli, project, machine, server, chatting):
    # A call reserves $0.004, which fits the whole cap but not half of it.
    capped = chatting("generation", execution__max_cost_usd=0.006, **PRICES)
    cli("run", "run.yaml", *capped, "--initialize-only")
    assert "($0.003)" in cli("worker", "--plan", PLAN, "--shard", "1/2", code=1).err
    assert not server.requests


def test_what_was_spent_at_home_is_in_no_workers_share(cli, project, machine, server, chatting):
    capped = chatting("planning", "generation", execution__max_cost_usd=0.0045, **PRICES)
    capped += ["--topic", "sea", "--set", "planning.input_usd_per_million=0"]
    capped += ["--set", "planning.output_usd_per_million=0"]
    assert cli("run", "run.yaml", *capped, "--json", code=1).json()["spent_usd"] == 0.001
    cli("run", "run.yaml", *capped, "--initialize-only")
    machine("worker")
    assert "($0.0035)" in cli("worker", "--plan", PLAN, "--topic", "sea", code=1).err


def test_shards_share_out_the_search_rate(cli, project, monkeypatch):
    monkeypatch.setenv("INDEX_URL", "http://127.0.0.1:9/v1/web/search")
    monkeypatch.setenv("PYSERINI_MIN_INTERVAL_SECONDS", "6")
    hosted = ["--set", "retrieval.corpus=null", "--set", "retrieval.index=web"]
    cli("run", "run.yaml", *hosted, "--initialize-only")
    monkeypatch.delenv("PYSERINI_MIN_INTERVAL_SECONDS")
    seen = []
    monkeypatch.setattr(LocalExecutor, "run", lambda _, runs, pipeline, __: seen.append(pipeline))
    cli("worker", "--plan", PLAN, "--shard", "1/2")
    assert seen[0].services.backend.seconds_per_search == 12


def test_a_new_worker_goes_on_from_an_unfinished_bundle(cli, project, machine, server, chatting):
    chat = chatting("planning", "generation")
    server.script["Written"] = [error(402), quoting_draft]
    cli("run", "run.yaml", *chat, "--initialize-only")
    machine("first")
    cli("worker", "--plan", PLAN, "--topic", "sea", code=1)
    shutil.rmtree(project.out / "workers")
    machine("second")
    cli("worker", "--plan", PLAN, "--topic", "sea")
    assert len(server.asked("Subnarratives")) == 1
    machine("home")
    cli("bundle", "collect", "run.yaml", "--topic", "sea", *chat)
    assert Budget(None, project.out / "spending.jsonl").spent == 0.002


def test_a_worker_goes_on_from_what_was_begun_at_home(cli, project, machine, server, chatting):
    chat = chatting("planning", "generation")
    server.script["Written"] = [error(402), quoting_draft]
    machine("home")
    cli("run", "run.yaml", "--topic", "sea", *chat, code=1)
    cli("run", "run.yaml", *chat, "--initialize-only")
    assert len(cli("bundle", "pack", "run.yaml", "--unfinished", *chat).out.split()) == 1
    machine("worker")
    cli("worker", "--plan", PLAN, "--topic", "sea")
    machine("home")
    cli("bundle", "collect", "run.yaml", "--topic", "sea", *chat)
    assert len(server.asked("Subnarratives")) == 1


def test_a_crash_in_one_topic_loses_no_bundle(cli, project, monkeypatch):
    def crashing(stage, records, *rest, call=Stage.call):
        if stage.name == "search" and "'sea'" in repr(records):
            raise ValueError("a bug")
        return call(stage, records, *rest)

    cli("run", "run.yaml", "--initialize-only")
    monkeypatch.setattr(Stage, "call", crashing)
    receipt = cli("worker", "--plan", PLAN, "--shard", "1/1", code=1).json()
    assert receipt["bundles"].keys() == {"sea", "loaf"}
    assert receipt["topics"]["loaf"]["status"] == "done"


def test_a_bundle_that_could_not_be_sent_is_sent_at_the_end(cli, project, monkeypatch):
    def down(*_, put=BundleStore.put):
        monkeypatch.setattr(BundleStore, "put", put)
        raise Unavailable("The store is down.")

    cli("run", "run.yaml", "--initialize-only")
    monkeypatch.setattr(BundleStore, "put", down)
    assert list(cli("worker", "--plan", PLAN, "--topic", "loaf").json()["bundles"]) == ["loaf"]


@pytest.mark.parametrize(
    ("failure", "sealed_only"), [(completion("{}"), []), (error(503), ["plan"])]
)
def test_a_workers_fallback_is_verified_and_published(
    cli, project, machine, server, chatting, failure, sealed_only
):
    server.script["Subnarratives"], chat = [failure], chatting("planning")
    cli("run", "run.yaml", *chat, "--initialize-only")
    cli("worker", "--plan", PLAN, "--topic", "sea", "loaf", "--to", "shelf")
    machine("home")
    assert list(cli("bundle", "verify", "shelf/sea", "--json").json()["sealed_only"]) == sealed_only
    server.requests.clear()
    cli("bundle", "collect", "run.yaml", "shelf", *chat)
    manifest = json.loads((project.out / "retrieval_export_manifest.json").read_text())
    assert manifest["provisional"] == bool(sealed_only) and not server.requests


def test_an_error_keeps_its_type_and_message_between_processes():
    sent = BundleRefused("a bundle", "it is cut short")
    received = pickle.loads(pickle.dumps(sent))
    assert type(received) is BundleRefused and str(received) == str(sent)
