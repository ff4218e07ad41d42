import json
from itertools import pairwise

import pytest
from chat_server import error
from hypothesis import given
from hypothesis import strategies as st
from scripted_agent import ScriptedAgent

from trec_rag import TrecRagError
from trec_rag.agentic.tools import Snippet, Snippets
from trec_rag.core.errors import Unavailable
from trec_rag.core.records.documents import Document
from trec_rag.core.records.retrieval import Passage
from trec_rag.corpus.cached import CachedCorpus

ANSWERS = "rag_output_trec_rag_2026.jsonl"


def reading_on(query):
    def move(turn):
        if turn.told or not turn.number:
            return ScriptedAgent.writer(ScriptedAgent.__new__(ScriptedAgent), turn)
        return "search", {"query": query(turn.number)}

    return move


@pytest.mark.parametrize("tools", ["native", "json"])
def test_its_answer_is_sealed_verified_and_valid(agentic, cli, project, tools):
    found = agentic("--show", agent__mode="writer", agent__tools=tools).json()
    assert (found["reason"], [need["status"] for need in found["needs"]]) == (
        "complete",
        ["answerable"] * 2,
    )
    answer = json.loads((project.out / "answers_with_spans.jsonl").read_text())["sentences"]
    assert [(each["kind"], each["support"]) for each in answer] == [
        *(("heading", None), ("statement", "FS"), ("statement", "FS"), ("gap", None))
    ]
    assert answer[2]["citations"][0]["quote"] == answer[2]["text"]
    assert (project.out / "generation_handoff_manifest.json").exists()
    assert "also repaired these answers" in cli("eval", "support", "run.yaml").out
    assert "the agent answers" in agentic(command="rag", code=2, agent__mode="writer").err
    cli("validate", project.out / ANSWERS, "--topics", "topics.tsv", "--any-docid")


def test_in_json_the_schema_lists_what_may_be_cited(research, model):
    research("writer", {"agent.tools": "json"})
    assert '"enum": ["S1", "S1.1", "S1.2"' in json.dumps(model.turns[-1].request["response_format"])


def test_the_conversation_only_grows_at_its_end(research, model):
    research("writer")
    requests = [turn.request for turn in model.turns]
    assert len(requests) == 4
    for earlier, later in pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]


def test_ask_runs_it_and_an_invented_handle_cites_nothing(cli, project, model, server):
    def reviewing(turn, write=model.writer):
        if "Review" not in turn.told:
            return write(turn)
        items = [turn.cite("Salt water"), {"text": "Zebras enjoy opera [S7].", "evidence": ["S7"]}]
        return "review", {"met": [], "items": [*items, {"text": "S1", "evidence": ["S1"]}]}

    model.writer = reviewing
    options = ["--corpus", "corpus.jsonl", "--model", "m", "--base-url", server.url, "--json"]
    answer = cli("ask", project.topics["sea"], "--agent", *options).json()
    assert [each["text"] for each in answer["sentences"]] == [
        "Salt water corrodes the turbines within years."
    ]
    assert "Give --model" in cli("ask", "Why?", "--agent", "--corpus", "corpus.jsonl", code=2).err


@pytest.mark.parametrize(
    ("budget", "reason", "searches"),
    [
        ({"idle_calls": 2}, "no progress", 3),
        ({"retrieval_calls": 2}, "budget spent", 2),
        ({"coordinator_calls": 4}, "budget spent", 2),
    ],
)
def test_a_writer_that_reads_on_is_made_to_write(research, model, budget, reason, searches):
    model.writer = reading_on(lambda number: "tides")
    found = research("writer", **budget)
    assert (found.reason, found.used["searches"], len(found.nuggets)) == (reason, searches, 2)
    assert found.steps[-1].tool == "review"


def test_it_stays_within_the_models_context(research, model, project, write_corpus):
    notes = {f"n{n}": f"Note word{n} is about word{n} alone. " * 25 for n in range(40)}
    write_corpus(project.documents | notes)
    model.writer = reading_on(lambda number: f"word{number}")
    found = research("writer", {"agent.context_tokens": 4500, "agent.max_tokens": 500})
    assert (found.reason, "context" in found.detail, len(found.nuggets)) == (
        "budget spent",
        True,
        2,
    )
    assert max(len(json.dumps(turn.request)) for turn in model.turns) < 4000 * 3


def test_a_failed_review_keeps_the_answer(research, model):
    write = model.writer
    model.writer = lambda turn: error(503) if "Review" in turn.told else write(turn)
    found = research("writer")
    assert (found.reason, len(found.draft), found.provisional) == ("provider failure", 4, True)


def test_what_was_read_before_an_outage_is_written_up(research, model, monkeypatch):
    def search(self, query, *rest, real=CachedCorpus.search):
        if query == "turbine blades":
            raise Unavailable("the index is down")
        return real(self, query, *rest)

    monkeypatch.setattr(CachedCorpus, "search", search)
    found = research("writer")
    assert (found.reason, len(found.nuggets)) == ("retrieval unavailable", 2)
    assert model.turns[-1].results[1] == {"errors": ["the corpus cannot be reached"]}


def test_prose_with_no_tool_call_is_no_answer(research, model):
    write = model.writer
    model.writer = lambda turn: "The Moon causes the tides." if turn.number else write(turn)
    with pytest.raises(TrecRagError, match=r"no grounded evidence was found \(no progress"):
        research("writer")


@given(st.text(min_size=1), st.lists(st.from_regex(r"S[0-2](\.\d(-\d)?)?|.{0,6}", fullmatch=True)))
def test_a_citation_is_the_documents_own_text_or_an_error(text, citations):
    document = Document(id="d", text=f"Lead 😀. {text}. Another é sentence. A third one.")
    snippets, errors = Snippets(), []
    snippets.add(Snippet(Passage("d:1", "d", 8, len(document.text), 0, 0), document))
    quotes = snippets.quotes(["S1", "S1.1", *citations], errors)
    assert quotes
    assert len(errors) >= sum(not each.strip(" []").startswith("S1") for each in citations)
    for quote in quotes:
        assert snippets.passages["d:1"].holds(quote.span)
        assert document.text[quote.span.start : quote.span.end] == quote.span.quote
