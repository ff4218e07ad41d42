import json
import subprocess
import sys
from pathlib import Path

import pytest

import trec_rag

WATCHED = """
import sys
from trec_rag.cli.main import invoke

def refuse_sockets(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event

sys.addaudithook(refuse_sockets)
assert invoke(sys.argv[1:]) == 0
print(*sys.modules, file=sys.stderr)
"""


def modules_loaded_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_loads_no_model_library():
    assert not modules_loaded_by("--help") & {"numpy", "openvino", "torch", "tantivy"}


def test_a_warm_ask_needs_no_torch_no_telemetry_and_no_socket(project):
    trec_rag.ask("What causes tides?", "corpus.jsonl")
    loaded = modules_loaded_by(
        "ask", "How often is high tide?", "--corpus", "corpus.jsonl", "--set", "passage.device=cpu"
    )
    assert "openvino" in loaded
    assert not loaded & {"torch", "openvino_telemetry", "huggingface_hub"}


def test_the_api_returns_what_the_commands_print(cli, project):
    question, corpus = project.topics["sea"], "corpus.jsonl"
    printed = cli("ask", question, "--corpus", corpus, "--json").out
    assert trec_rag.Answer.model_validate_json(printed) == trec_rag.ask(question, corpus)
    (best,) = cli("query", "harm to fish", "--corpus", corpus, "-k", "1", "--json").json()[
        "passages"
    ]
    assert (
        best["passage_id"]
        == trec_rag.search("harm to fish", corpus).passages[0].passage_id
        == "turbines:0000"
    )
    outcome = trec_rag.run("run.yaml", topics=["loaf"])
    assert outcome.results(trec_rag.Answer)["loaf"].references == ["bread"]


@pytest.mark.parametrize(("module", "key"), [("planning", "lanes"), ("canonicalization", "claims")])
def test_a_stage_runs_alone_and_prints_what_it_made(project, module, key):
    command = [sys.executable, "-m", f"trec_rag.{module}", "run.yaml", "--topic", "sea", "--show"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[key]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", " ", "--corpus", "corpus.jsonl"], "is empty"),
        (["ask", "Why?"], "No corpus is named"),
    ],
)
def test_a_bad_question(cli, project, arguments, message):
    assert message in cli(*arguments, code=2).err


def test_demo(cli):
    shown = cli("demo").out
    assert "How heat pumps work" in shown
    assert "rag_output_trec_rag_2026.jsonl" in shown


def test_ask_writes_a_page_with_the_span_in_its_passage(cli, project):
    question = ["ask", "What causes the tides?", "--corpus", "corpus.jsonl", "--html"]
    cli(*question, "answer.html")
    page = Path("answer.html").read_text(encoding="utf-8")
    assert (
        "Tides are caused by the gravity of the Moon and the Sun.</mark><span> Most coasts" in page
    )
    assert "ends in .html" in cli(*question, "corpus.jsonl", code=2).err


@pytest.mark.parametrize("package", ["agentic", "claims", "distributed", "evaluation", "reports"])
def test_a_package_runs_as_a_module(package):
    command = [sys.executable, "-m", f"trec_rag.{package}", "--help"]
    assert b"Usage" in subprocess.run(command, capture_output=True, check=True).stdout


def test_a_table_in_memory_is_refused_as_a_corpus_with_the_remedy():
    class DataFrame:
        def __eq__(self, other):
            raise ValueError("The truth value of a DataFrame is ambiguous.")

    for corpus in (DataFrame(), [DataFrame()], [{"text": "Otters swim."}]):
        with pytest.raises(trec_rag.InputError, match=r"was given (DataFrame|dict)\. Save rows"):
            trec_rag.ask("Do otters swim?", corpus)
