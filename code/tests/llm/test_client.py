import json
import threading
import time
from typing import Literal

import pytest
from chat_server import Raw, completion, error
from pydantic import BaseModel, Field

from trec_rag.core import usage
from trec_rag.core.cache import Cache, cache_root
from trec_rag.core.chat import BadReply, ChatError, ToolCall
from trec_rag.core.chat_config import ChatModel
from trec_rag.core.errors import CacheMiss, Halt, InputError
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient
from trec_rag.llm.schema import portable_schema

PRICES = {"input_usd_per_million": 0, "output_usd_per_million": 1, "max_tokens": 2000}
GOOD = {"word": "yes"}


class Word(BaseModel):
    """Say a word."""

    word: str


@pytest.fixture
def client(server):
    def make(*replies, budget=None, offline=False, **settings):
        server.script["Word"] = list(replies or [GOOD])
        chat = ChatModel(**{"model": "m", "api_base": server.url} | settings)
        return ChatClient(
            chat, "generation", Cache(cache_root(), offline), budget or Budget(None), not offline
        )

    return make


def ask(chat, data="hello"):
    return chat.ask("Say it.", {"data": data}, Word).word


def test_a_reply_is_paid_for_once_even_by_threads_at_once(client, server):
    chat = client()
    with usage.counting() as used:
        assert chat.each(lambda _: ask(chat), range(8)) == ["yes"] * 8
    assert ask(client(offline=True)) == "yes"
    assert (len(server.requests), used.counts["cost_usd"], used.counts["output_tokens"]) == (
        1,
        0.001,
        50,
    )
    with pytest.raises(CacheMiss):
        ask(client(offline=True), "other")


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status) for status in (408, 429, 500, 502, 503, 504)),
        error(
            402,
            headers=[("Retry-After", "0")],
            metadata={"limit_source": "openrouter_in_flight_budget"},
        ),
        Raw(
            503,
            {"error": {"error_type": "x", "http_status": 503, "availability": {"retry_after": 0}}},
        ),
        Raw(502, "<html>Bad gateway</html>"),
        Raw(200, {"error": {"code": 502, "message": "provider fell over"}}),
        Raw(
            200,
            {
                "choices": [
                    {
                        "finish_reason": "error",
                        "error": {},
                        "message": {"content": '{"word": "no"}'},
                    }
                ]
            },
        ),
        Raw(200, {"choices": None}),
        Raw(200, ": OPENROUTER PROCESSING"),
        completion(""),
        Raw(None),
    ],
)
def test_passing_failures_are_retried_a_bounded_number_of_times(client, server, failure):
    with pytest.raises(ChatError, match="attempt 2") as raised:
        ask(client(failure, transport_max_attempts=2))
    assert (raised.value.passing, len(server.requests)) == (True, 2)
    assert ask(client(failure, GOOD)) == "yes"


@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (error(400, "maximum context length is 8192"), ChatError, "Set generation.context_tokens"),
        (error(400, "x/y is not a valid model ID"), InputError, "generation.model"),
        (error(401), InputError, "refused the key"),
        (error(402), Halt, "balance"),
        (Raw(200, {"error": {"code": 402, "message": "no credit"}}), Halt, "no credit"),
        (error(403, "flagged"), BadReply, "flagged"),
        (error(403, "Key limit exceeded"), Halt, "limits"),
        (error(404, "No endpoints found"), InputError, "generation.temperature"),
        (error(429, headers=[("Retry-After", "3600")]), ChatError, "429"),
        (Raw(307, "", [("Location", "/elsewhere")]), InputError, "generation.api_base"),
        (completion(None, "content_filter"), BadReply, "declined"),
        (completion("Sure! The word is yes."), BadReply, "schema"),
        (completion('{"word": 3}'), BadReply, "word"),
    ],
)
def test_lasting_failures_are_neither_retried_nor_cached(client, server, failure, kind, message):
    with pytest.raises(kind, match=message):
        ask(client(failure))
    assert len(server.requests) == 1
    assert ask(client()) == "yes"


def test_retry_after_is_obeyed(client, monkeypatch):
    pauses = []
    monkeypatch.setattr("trec_rag.llm.calls.time.sleep", pauses.append)
    ask(client(error(429, headers=[("Retry-After", "7")]), GOOD))
    assert pauses == [7]


def test_a_cut_off_reply_is_asked_for_once_more_with_more_room(client, server):
    with pytest.raises(BadReply, match="max_tokens"):
        ask(client(completion('{"word": ' + " " * 99, "length"), max_tokens=100))
    assert [request["max_tokens"] for request in server.requests] == [100, 200]


def test_a_trimmed_prompt_is_noted(client):
    with usage.counting() as used:
        ask(client(), "long " * 8000)
    assert "may have cut evidence" in used.notes[0]


def test_openrouter_gets_its_safeguards_and_no_needless_parameter(client, server):
    ask(client(model="openrouter:a/b", reasoning_effort="low"))
    (request,) = server.requests
    assert request["provider"] == {"require_parameters": True, "data_collection": "deny"}
    assert (request["model"], request["reasoning"]) == ("a/b", {"effort": "low"})
    assert "temperature" not in request


def test_a_key_goes_only_where_it_was_named(client, server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, "other-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: other-secret")
    monkeypatch.setenv("MY_KEY", "named-secret")
    ask(client(model="openrouter:a/b"))
    with pytest.raises(InputError) as raised:
        ask(client(error(401, "named-secret is wrong"), api_key_env="MY_KEY"))
    assert [headers.get("authorization") for headers in server.headers] == [
        None,
        "Bearer named-secret",
    ]
    assert "other-secret" not in json.dumps(server.headers)
    assert "named-secret" not in str(raised.value)


def test_tool_calls(client, server):
    call = {"id": "c1", "type": "function", "function": {"name": "say", "arguments": "{}"}}
    server.script["turn"] = [completion(None, "tool_calls", tool_calls=[call])]
    reply = client().converse([{"role": "user", "content": "Go."}], {"say": Word})
    assert reply.tool_calls == (ToolCall("c1", "say", "{}"),)
    assert server.requests[0]["tools"][0]["function"]["description"] == "Say a word."


def test_schemas_keep_to_what_every_server_accepts():
    class Inner(BaseModel):
        default: int = Field(3, ge=1)
        tags: list[str] = Field(max_length=2)

    class Outer(BaseModel):
        rows: list[Inner]
        kind: Literal["a"] | None = None

    def closed(**properties):
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    tags = {"type": "array", "items": {"type": "string", "enum": ["x"]}}
    assert portable_schema(Outer, {"tags": ["x"]}) == closed(
        rows={"type": "array", "items": closed(default={"type": "integer"}, tags=tags)},
        kind={"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]},
    )


def test_the_cap_holds_under_concurrency(client, server):
    # Each call reserves $0.002 and costs $0.001, so nine fit.
    budget, at_once, peak = Budget(0.01), set(), []

    def slow(data):
        at_once.add(threading.get_ident())
        peak.append(len(at_once))
        time.sleep(0.05)
        at_once.discard(threading.get_ident())
        return GOOD

    chat = client(slow, budget=budget, concurrency=8, **PRICES)
    with pytest.raises(Halt, match="max_cost_usd"):
        chat.each(lambda number: ask(chat, number), range(30))
    assert (len(server.requests), budget.spent) == (9, 0.009)
    assert 1 < max(peak) <= 5


def test_a_call_that_timed_out_stays_charged_across_restarts(client, tmp_path):
    ledger = tmp_path / "spending.jsonl"
    late = client(
        lambda _: time.sleep(0.5),
        budget=Budget(1, ledger),
        timeout_seconds=0.05,
        transport_max_attempts=1,
        **PRICES,
    )
    with pytest.raises(ChatError, match="Timeout"):
        ask(late)
    assert Budget(1, ledger).spent == 0.002


def test_a_cap_needs_prices_from_the_server_or_the_config(client, server):
    with pytest.raises(InputError, match="input_usd_per_million"):
        client(budget=Budget(1)).check()
    server.models = [
        {"id": "m", "context_length": 9000, "pricing": {"prompt": "0", "completion": "0.00001"}}
    ]
    chat = client(budget=Budget(1))
    chat.check()
    assert chat.most_usd_a_call == pytest.approx(0.04)
    assert chat.room == client(offline=True).room < 3 * 5000


def test_white_space_does_not_put_off_the_timeout(client):
    slow = completion(json.dumps(GOOD))._replace(padding=40)
    with pytest.raises(ChatError, match="Timeout"):
        ask(client(slow, timeout_seconds=0.3, transport_max_attempts=1))


def test_an_escaped_key_is_hidden_too(client, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret/part")
    with pytest.raises(InputError, match=r"bad \[key\]"):
        ask(client(Raw(401, r'{"error": {"message": "bad secret\/part"}}'), api_key_env="MY_KEY"))
