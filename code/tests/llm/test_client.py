import json
import threading
import time
from typing import Literal

import pytest
from chat_server import Raw, completion, error
from pydantic import BaseModel, Field

from trec_rag.core import usage
from trec_rag.core.chat import BadReply, ChatError, ToolCall
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import CacheMiss, Halt, InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient
from trec_rag.llm.embeddings import EndpointEmbedder
from trec_rag.llm.endpoint import ChatEndpoint
from trec_rag.llm.replies import portable_schema

PRICES = {"input_usd_per_million": 0, "output_usd_per_million": 1, "max_tokens": 2000}
GOOD = {"word": "yes"}


class Word(BaseModel):
    """Say a word."""

    word: str


@pytest.fixture
def client(server):
    def make(*replies, budget=None, offline=False, **settings):
        server.script["Word"] = list(replies or [GOOD])
        chat = ChatConfig(**{"model": "m", "api_base": server.url} | settings)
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
        completion('{"word": "n', "insufficient_system_resource"),
        Raw(None),
    ],
)
def test_passing_failures_are_retried_a_bounded_number_of_times(client, server, failure):
    with pytest.raises(ChatError, match="attempt 2") as raised:
        ask(client(failure, transport_max_attempts=2))
    assert (raised.value.transient, len(server.requests)) == (True, 2)
    assert ask(client(failure, GOOD)) == "yes"


@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (error(400, "maximum context length is 8192"), ChatError, "Set generation.context_tokens"),
        (error(400, "x/y is not a valid model ID"), InputError, "generation.model"),
        (error(400, "filtered", code="content_filter"), BadReply, "moderation"),
        (error(400, "API key expired. Please renew the API key."), InputError, "refused the key"),
        (error(400, "You have reached your specified API usage limits."), Halt, "limits"),
        (error(400, "User location is not supported for the API use."), Halt, "may not use"),
        (error(429, "Over quota", type="insufficient_quota"), Halt, "balance"),
        (error(429, "Your prepayment credits are depleted."), Halt, "balance"),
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
    monkeypatch.setattr("time.sleep", pauses.append)
    ask(client(error(429, headers=[("Retry-After", "7")]), GOOD))
    assert pauses == [7]


def test_a_wait_among_the_details_of_a_listed_error_is_obeyed(client, monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    said = "You exceeded your current quota, please check your plan and billing details."
    limit = error(429, said, details=[{"violations": []}, {"retryDelay": "41s"}])
    assert (ask(client(Raw(429, [limit.body]), GOOD)), pauses) == ("yes", [41])


def test_a_cut_off_reply_is_asked_for_once_more_with_more_room(client, server):
    with pytest.raises(BadReply, match="max_tokens"):
        ask(client(completion('{"word": ' + " " * 99, "length"), max_tokens=100))
    assert [request["max_tokens"] for request in server.requests] == [100, 200]


def read(tokens, content='{"word": "yes"}', finish="stop"):
    return completion(content, finish, {"prompt_tokens": tokens, "completion_tokens": 5})


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("long " * 8000, 2000), ("tidal turbines " * 1600, 4096), ("tidal turbines " * 700, 2050)],
    ids=["far fewer than sent", "the context's size", "half the context's size"],
)
def test_a_reply_to_a_cut_prompt_is_noted_and_not_cached(client, text, tokens):
    with usage.counting() as used:
        assert ask(client(read(tokens, '{"word": "cut"}')), text) == "cut"
    assert "may have cut evidence" in used.notes[0] and used.provisional
    with usage.counting() as used:
        assert ask(client(read(9000)), text) == "yes"
    assert not (used.notes or used.provisional)
    assert ask(client(offline=True), text) == "yes"


@pytest.mark.parametrize("reply", [read(2000, "I see no question."), read(2000, "{", "length")])
def test_an_unusable_reply_to_a_cut_prompt_is_asked_for_again(client, tmp_path, reply):
    budget = Budget(None, tmp_path / "spending.jsonl")
    with pytest.raises(BadReply):
        ask(client(reply, budget=budget), "long " * 8000)
    assert ask(client(read(9000), budget=budget), "long " * 8000) == "yes"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("ज्वारभाटा चंद्रमा " * 1000, 4500), (("|" + "-" * 200) * 200, 900), ("a 1 " * 2000, 4096)],
    ids=["Hindi", "table rules", "by chance a power of two"],
)
def test_text_that_packs_tightly_is_not_taken_for_cut(client, text, tokens):
    ask(client(read(tokens)), text)
    assert ask(client(offline=True), text) == "yes"


def test_a_small_context_is_shared_between_prompt_and_reply(client, server):
    chat = client(completion("{", "length"), GOOD, context_tokens=4096)
    assert (chat.max_data_bytes, ask(chat)) == ((4096 - 1365 - 1200) * 3, "yes")
    assert [request["max_tokens"] for request in server.requests] == [1365, 2730]
    with pytest.raises(InputError, match="2,048 or more"):
        ask(client(context_tokens=1024), "other")


def test_thinking_that_is_only_in_the_total_is_paid_for(client):
    tokens = {"prompt_tokens": 400, "completion_tokens": 40, "total_tokens": 3450}
    prices = {"input_usd_per_million": 1.25, "output_usd_per_million": 10}
    budget = Budget(1)
    with usage.counting() as used:
        ask(client(completion(json.dumps(GOOD), usage=tokens), budget=budget, **prices))
    assert (budget.spent, used.counts["output_tokens"]) == (0.031, 3050)


@pytest.mark.parametrize(
    "text",
    [
        'Here it is:\n```json\n{"word": "yes"}\n```\nAsk for {more} if you like.',
        '<think>Perhaps {"word": "no"}.</think>Sure. {"word": "yes"}',
    ],
)
def test_json_is_found_among_other_words(client, text):
    assert ask(client(completion(text))) == "yes"


def test_a_refused_parameter_is_left_out_from_then_on(client, server):
    reply_to, refused = server.reply_to, []

    def picky(request):
        if "temperature" not in request:
            return reply_to(request)
        refused.append(request)
        return error(400, "Only the default (1) value is supported.", param="temperature")

    server.reply_to = picky
    chat = client(temperature=0, transport_max_attempts=1)
    with usage.counting() as used:
        assert chat.each(lambda number: ask(chat, number), range(20)) == ["yes"] * 20
    assert len(server.requests) == 20 and 1 <= len(refused) <= 4
    assert used.notes == ["The server refused generation.temperature, so it was not used."]
    assert ask(client(temperature=0, offline=True), 3) == "yes"


def test_a_refusal_that_no_change_ends_is_an_error(client, server):
    server.script["turn"] = [refusal := error(400, "response_format is wrong")]
    with pytest.raises(ChatError, match="response_format is wrong"):
        ask(client(refusal))
    forms = [request.get("response_format", {}).get("type") for request in server.requests]
    assert forms == ["json_schema", "json_object", None]


@pytest.mark.parametrize(
    ("host", "denies"),
    [
        ("openrouter.ai", True),
        ("eu.openrouter.ai", True),
        ("us.openrouter.ai", True),
        ("notopenrouter.ai", False),
        ("openrouter.ai.example.org", False),
    ],
)
def test_each_of_openrouters_addresses_is_denied_the_data(
    client, monkeypatch, empty_cache, host, denies
):
    sent = []

    def complete(_, request, route=""):
        sent.append(request)
        return completion(json.dumps(GOOD)).body | {"data": [{"embedding": [1.0]}]}

    monkeypatch.setattr(ChatEndpoint, "complete", complete)
    monkeypatch.setattr(ChatEndpoint, "get", lambda *_: {})
    monkeypatch.setenv("OPENROUTER_API_KEY", "a-key")
    settings = ChatConfig(model="m", api_base=f"https://{host}/api/v1")
    ask(client(api_base=settings.api_base))
    EndpointEmbedder(settings, "query_provider", Cache(cache_root())).embed(["text"])
    assert ["provider" in request for request in sent] == [denies, denies]
    assert all(each["provider"]["data_collection"] == "deny" for each in sent if denies)
    assert settings.key_name == ("OPENROUTER_API_KEY" if denies else None)


@pytest.mark.parametrize(
    ("host", "key"),
    [
        ("api.openai.com", "b9da3e7b2441"),
        ("openrouter.ai", "3306419599fc"),
        ("eu.openrouter.ai", "5b1dd3c163ee"),
    ],
)
def test_paid_replies_keep_their_keys(client, empty_cache, host, key):
    """These keys are in users' caches."""
    chat = client(offline=True, api_base=f"https://{host}/v1", reasoning_effort="low")
    call = {"id": "c", "type": "function", "function": {"name": "say", "arguments": "{}"}}
    turn = {"role": "assistant", "content": "", "tool_calls": [call | {"extra_content": {}}]}
    with pytest.raises(CacheMiss, match=key):
        chat.converse([turn], {"say": Word})


@pytest.mark.parametrize(
    "query", ["?key=s3cret", "?api-version=1&key=s3cret", "?key=s?api-version=1"]
)
def test_no_query_but_a_version_is_taken(query):
    with pytest.raises(ValueError, match="leave credentials and queries out"):
        ChatConfig(api_base=f"https://example.org/v1{query}")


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
    log = tmp_path / "spending.jsonl"
    late = client(
        lambda _: time.sleep(0.5),
        budget=Budget(1, log),
        timeout_seconds=0.05,
        transport_max_attempts=1,
        **PRICES,
    )
    with pytest.raises(ChatError, match="Timeout"):
        ask(late)
    assert Budget(1, log).spent == 0.002


def test_a_cap_needs_prices_from_the_server_or_the_config(client, server):
    with pytest.raises(InputError, match="input_usd_per_million"):
        client(budget=Budget(1)).check()
    server.models = [
        {"id": "m", "context_length": 9000, "pricing": {"prompt": "0", "completion": "0.00001"}}
    ]
    chat = client(budget=Budget(1))
    chat.check()
    assert chat.most_usd_a_call == pytest.approx(0.04)
    assert chat.max_data_bytes == client(offline=True).max_data_bytes < 3 * 5000


def test_white_space_does_not_put_off_the_timeout(client):
    slow = completion(json.dumps(GOOD))._replace(padding=40)
    with pytest.raises(ChatError, match="Timeout"):
        ask(client(slow, timeout_seconds=0.3, transport_max_attempts=1))


def test_an_escaped_key_is_hidden_too(client, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret/part")
    with pytest.raises(InputError, match=r"bad \[key\]"):
        ask(client(Raw(401, r'{"error": {"message": "bad secret\/part"}}'), api_key_env="MY_KEY"))
