import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from chat_server import completion, error, quoting_draft

ANSWERS = "rag_output_trec_rag_2026.jsonl"
PRICES = {"generation__input_usd_per_million": 0, "generation__output_usd_per_million": 1}
PLAN = {
    "subnarratives": [
        {
            "question": "What harms fish?",
            "queries": ["turbine blades", "corrodes", "", "a b", "c", "dams"],
        }
    ]
}


def test_a_models_plan_is_bounded_and_searched_by_its_keywords(cli, project, server, chatting):
    many = [{"question": f"Why {n} tides?", "queries": []} for n in range(12)]
    server.script["Subnarratives"] = [{"subnarratives": PLAN["subnarratives"] + many}]
    result = cli("search", "run.yaml", "--topic", "sea", "--show", *chatting("planning")).json()
    assert len(result["lanes"]) == 9
    queries = [event["query"] for event in result["events"]]
    assert queries[:5] == [
        project.topics["sea"],
        "turbine blades",
        "corrodes",
        "a b",
        "Why 0 tides?",
    ]


@pytest.mark.parametrize(("failure", "calls_on_resume"), [(completion("{}"), 0), (error(503), 2)])
def test_a_failed_plan_falls_back_and_only_an_outage_is_tried_again(
    cli, project, server, chatting, failure, calls_on_resume
):
    server.script["Subnarratives"] = [failure]
    assert "sea: The local planner was used" in cli("run", "run.yaml", *chatting("planning")).err
    server.script["Subnarratives"], server.requests = [PLAN], []
    cli("run", "run.yaml", *chatting("planning"))
    assert len(server.requests) == calls_on_resume
    handoff = (project.out / "generation_handoff_manifest.json").read_text()
    assert ("What harms fish?" in handoff) == bool(calls_on_resume)


@pytest.mark.parametrize(("status", "code"), [(401, 2), (402, 1)])
def test_a_wrong_key_or_an_empty_balance_stops_the_run(
    cli, project, server, chatting, status, code
):
    server.script["Subnarratives"] = [error(status)]
    cli("run", "run.yaml", *chatting("planning", execution__topic_workers=1), code=code)
    assert len(server.requests) == 1
    assert not (project.out / ANSWERS).exists()


def test_a_missing_key_is_named_before_any_work(cli, project, chatting):
    assert (
        "NO_SUCH_KEY"
        in cli(
            "run",
            "run.yaml",
            *chatting("generation", generation__api_key_env="NO_SUCH_KEY"),
            code=2,
        ).err
    )
    assert not project.out.exists()


def test_claims_rest_on_real_spans_or_fall_back(cli, project, server, chatting):
    def claims(data):
        rows = [("Kept.", ["S1", "S99"]), ("Dropped.", ["S99"])]
        reply = {
            "claims": [
                {"text": text, "evidence": cited, "importance": "vital"} for text, cited in rows
            ]
        }
        return (
            completion("?")
            if "fish" in data["question"] and "causes" not in data["question"]
            else reply
        )

    server.script["WrittenClaims"] = [claims]
    result = cli(
        "canonicalize", "run.yaml", "--topic", "sea", "--show", *chatting("nuggets")
    ).json()
    written = [(c["text"], len(c["span_ids"])) for c in result["claims"] if c["importance"]]
    assert written == [("Kept.", 1)] * 2
    assert {c["lane_id"] for c in result["claims"] if not c["importance"]} == {"s2"}
    assert result["notes"][0].startswith("Lane s2 has extractive claims")


def test_a_writers_outage_leaves_the_topic_unfinished(cli, project, server, chatting):
    server.script["Written"] = [error(503)]
    assert "Unfinished: sea, loaf" in cli("run", "run.yaml", *chatting("generation"), code=1).err


def test_the_cap_covers_resumes_and_can_be_raised(cli, project, server, chatting):
    def run(cap, code):
        options = chatting(
            "generation", execution__max_cost_usd=cap, generation__verify=False, **PRICES
        )
        return cli("run", "run.yaml", "--json", *options, code=code)

    # A call reserves $0.004 and costs $0.001.
    for _ in range(2):
        assert "max_cost_usd" in run(0.0045, code=1).err
        assert len(server.requests) == 1
    assert run(0.005, code=0).json()["spent_usd"] == 0.002


def test_a_dry_run_bounds_calls_and_dollars(cli, project, server, chatting):
    options = chatting(
        "planning",
        "generation",
        planning__input_usd_per_million=0,
        planning__output_usd_per_million=0,
        **PRICES,
    )
    estimate = cli("run", "run.yaml", "--dry-run", "--json", *options).json()["estimate"]
    assert (estimate["searches"], estimate["chat_calls"]) == (50, {"planning": 2, "generation": 6})
    assert (estimate["usd"], server.requests) == (0.024, [])


def test_retry_asks_afresh_for_one_topic_and_the_new_answer_stays(cli, project, server, chatting):
    options = chatting("generation", generation__verify=False)
    cli("run", "run.yaml", *options)
    server.script["Written"] = [
        {"items": [{"text": "Fresh.", "evidence": ["P1"]}], "unanswered": []}
    ]
    cli("rag", "run.yaml", "--retry", "loaf", *options)
    cli("run", "run.yaml", *options)
    assert len(server.requests) == 3
    assert ["Fresh." in line for line in (project.out / ANSWERS).read_text().splitlines()] == [
        False,
        True,
    ]


def test_a_kill_in_mid_call_repeats_no_finished_call_and_leaks_no_key(
    cli, project, server, chatting, monkeypatch, shared_cache
):
    monkeypatch.setenv("MY_KEY", "marker-secret")
    options = chatting(
        "planning",
        "nuggets",
        "generation",
        execution__topic_workers=1,
        generation__api_key_env="MY_KEY",
        **PRICES,
    )
    in_call, killed = threading.Event(), threading.Event()

    def hang(_):
        in_call.set()
        killed.wait(60)

    server.script["Written"] = [quoting_draft, hang, quoting_draft]
    with subprocess.Popen(
        [sys.executable, "-m", "trec_rag", "run", "run.yaml", *options]
    ) as process:
        assert in_call.wait(60)
        process.kill()
    killed.set()
    before = len(server.requests)
    outcome = cli("run", "run.yaml", "--json", *options).json()
    assert server.requests[before:] == [server.requests[before - 1]]
    # The killed call stays charged at its reservation.
    assert outcome["spent_usd"] == pytest.approx(0.001 * before + 0.004)
    cli(
        "run", "run.yaml", "--offline-cache-only", "--set", "experiment.output_dir=replay", *options
    )
    assert Path("replay", ANSWERS).read_bytes() == (project.out / ANSWERS).read_bytes()
    stored = [*Path().rglob("*"), *shared_cache.glob("*.sqlite3*")]
    assert not any(b"marker-secret" in path.read_bytes() for path in stored if path.is_file())


@pytest.mark.skipif(
    not {"TREC_RAG_LIVE_INDEX_URL", "TREC_RAG_LIVE_CHAT_URL"} <= set(os.environ),
    reason="needs a Pyserini server over texts about indexing, and a chat server",
)
def test_live_the_five_files_from_real_servers(cli, monkeypatch):
    url = os.environ["TREC_RAG_LIVE_INDEX_URL"]
    monkeypatch.setenv("INDEX_URL", url)
    chat = {
        "model": "live",
        "api_base": os.environ["TREC_RAG_LIVE_CHAT_URL"],
        "max_prompt_tokens": 2000,
        "max_tokens": 300,
    }
    Path("topics.tsv").write_text(
        "1\tHow are documents indexed automatically, and how well does that work?\n"
    )
    first = {
        "experiment": {"id": "live"},
        "topics": {"path": "topics.tsv"},
        "planning": chat | {"maximum_subnarratives": 2},
        "retrieval": {"index": url.split("/")[-2], "documents_per_query": 100},
        "nuggets": chat
        | {"evidence_budget_per_subnarrative": 6, "maximum_claims_per_subnarrative": 3},
        "submission": {"orderings": ["fused", "combo", "breadth"]},
        "generation": chat | {"maximum_words": 120},
    }
    second = {
        "experiment": {"id": "live-multi"},
        "inputs": {"handoff_manifest": "outputs/live/generation_handoff_manifest.json"},
        "generation": first["generation"] | {"strategy": "multi_stage"},
    }
    for config in (first, second):
        Path("run.yaml").write_text(json.dumps(config))
        outcome = cli("run", "run.yaml", "--json").json()
        assert outcome["topics"]["1"]["stages"]["draft"]["chat_calls"] > 0
        # A small model's reply may be unusable, but the server must refuse no request.
        assert not [note for note in outcome["topics"]["1"]["notes"] if "HTTP 4" in note]
    files = [*Path("outputs").rglob("r_output_*"), *Path("outputs").rglob(ANSWERS)]
    assert len(files) == 5
    for path in files:
        cli("validate", path, "--topics", "topics.tsv", "--any-docid")


def test_an_unfinished_retry_goes_on_and_buys_no_bad_reply_twice(cli, project, server, chatting):
    options = ["--topic", "loaf", *chatting("generation", generation__transport_max_attempts=1)]
    cli("run", "run.yaml", *options)
    server.script["Written"] = [completion("?"), error(503), quoting_draft]
    cli("run", "run.yaml", "--retry", "loaf", *options, code=1)
    cli("run", "run.yaml", "--retry", "loaf", *options)
    assert ["fault" in data for data in server.asked("Written")] == [False, False, True, True]
