"""Each provider's peculiarities, as a scripted server plays them, for writing and for agents."""

import json
from pathlib import Path

import pytest
from chat_server import Raw, completion, error, quoting_draft
from scripted_agent import ScriptedAgent

import trec_rag

CAUSE = "Tides are caused by the gravity of the Moon and the Sun."
HARM = "A tidal turbine can harm fish that swim close to its blades."
KEY = "a-secret-key"


def turns(request):
    return [each for each in request["messages"] if each["role"] == "assistant"]


def form(request):
    return request.get("response_format", {}).get("type")


class Provider:
    """A standard server with a model that writes a draft, or plays the writing agent."""

    # For a draft, and for the agent's whole conversation.
    refusals = (0, 0)

    def __init__(self, server):
        self.server, self.url = server, server.url
        self.refused, self.served = [], []
        server.reply_to = self._reply

    def refusal(self, request, headers):
        return None if headers.get("authorization") == f"Bearer {KEY}" else error(401)

    def dress(self, message, request):
        """Changes the model's message into what this provider sends."""

    def _reply(self, request):
        if refusal := self.refusal(request, self.server.headers[-1]):
            self.refused.append(request)
            return refusal
        self.served.append(request)
        message = self._model(request)
        self.dress(message, request)
        size = len(json.dumps([each.get("content") for each in request["messages"]]))
        return completion(usage=self.usage(size // 4), **message)

    def usage(self, tokens):
        return {"prompt_tokens": tokens, "completion_tokens": 50}

    def _model(self, request):
        text = next(each["content"] for each in request["messages"] if each["role"] == "user")
        data = json.loads(text[text.rfind("\n") + 1 :])
        if "passages" in data:
            reply = {"repairs": []} if "sentences" in data else quoting_draft(data)
            return {"content": json.dumps(reply)}
        tool, arguments = self._move(len(turns(request)), data)
        if form(request):
            return {"content": json.dumps({"call": {"tool": tool, "arguments": arguments}})}
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{tool}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [call]}

    def _move(self, number, task):
        items = [
            {"text": text, "evidence": [f"{snippet['handle']}.{place}"], "need": "R1"}
            for snippet in task["found_for_the_narrative"]["snippets"]
            for place, text in snippet["sentences"].items()
            if text in (CAUSE, HARM)
        ]
        need = {"question": "What causes the tides?", "narrative_words": "What causes the tides"}
        return [
            ("name_needs", {"needs": [need]}),
            ("write", {"items": items}),
            ("review", {"met": ["R1"]}),
        ][number]


class OpenAI(Provider):
    refusals = (1, 2)

    def refusal(self, request, headers):
        return super().refusal(request, headers) or self.reasoning_models_refusal(request)

    def reasoning_models_refusal(self, request):
        if "max_tokens" in request or "max_completion_tokens" not in request:
            said = "Unsupported parameter: 'max_tokens' is not supported with this model."
            return error(400, f"{said} Use 'max_completion_tokens' instead.", param="max_tokens")
        if "tools" in request and request.get("reasoning_effort") != "none":
            said = "Function tools with reasoning_effort are not supported for this model."
            return error(400, said, param="reasoning_effort")
        if any("annotations" in each for each in turns(request)):
            return error(400, "Unknown parameter: 'messages[2].annotations'.")
        return None

    def dress(self, message, request):
        message |= {"role": "assistant", "refusal": None, "annotations": []}


class AzureV1(OpenAI):
    def __init__(self, server):
        super().__init__(server)
        self.url += "/openai/v1/"


class AzureDeployment(OpenAI):
    ROUTE = "/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview"

    def __init__(self, server):
        super().__init__(server)
        self.url += self.ROUTE

    def refusal(self, request, headers):
        if not self.server.paths[-1].endswith(self.ROUTE):
            return error(404, "Resource not found")
        if headers.get("api-key") != KEY:
            return error(401)
        return self.reasoning_models_refusal(request)


class Anthropic(Provider):
    """It ignores `response_format`. The refusal of empty text is that of its own API."""

    refusals = (0, 1)

    def refusal(self, request, headers):
        if any(each.get("content") == "" for each in request["messages"]):
            return error(400, "messages: text content blocks must be non-empty")
        return super().refusal(request, headers)

    def dress(self, message, request):
        if message["content"]:
            message["content"] = f"Here is the JSON:\n\n```json\n{message['content']}\n```\nDone."


class Gemini(Provider):
    def signature(self, call):
        # It is far longer than the tokens that it counts for.
        return {"google": {"thought_signature": call["function"]["name"] + "Ab+/" * 10_000}}

    def refusal(self, request, headers):
        calls = [call for each in turns(request) for call in each["tool_calls"]]
        if any(call.get("extra_content") != self.signature(call) for call in calls):
            return Raw(400, [error(400, "Function call is missing a thought_signature.").body])
        return super().refusal(request, headers)

    def dress(self, message, request):
        for call in message.get("tool_calls", ()):
            call |= {"id": "", "extra_content": self.signature(call)}


class DeepSeek(Provider):
    refusals = (1, 0)

    def refusal(self, request, headers):
        if form(request) == "json_schema":
            return error(400, "This response_format type is unavailable now")
        thoughts = [each.get("reasoning_content") for each in turns(request)]
        if "tools" in request and thoughts != ["Hm. " * n for n in range(len(thoughts))]:
            return error(400, "The reasoning_content must be passed back to the API.")
        return super().refusal(request, headers)

    def dress(self, message, request):
        message["reasoning_content"] = "Hm. " * len(turns(request))


class OpenRouter(Provider):
    DETAILS = ({"type": "reasoning.encrypted", "data": "e30=", "index": 0},)

    def refusal(self, request, headers):
        if any(each.get("reasoning_details") != [*self.DETAILS] for each in turns(request)):
            return error(400, "Provider returned error")
        return super().refusal(request, headers)

    def dress(self, message, request):
        message |= {"reasoning": None, "reasoning_details": self.DETAILS}


class Ollama(Provider):
    """It cuts a prompt that does not fit, and gives its context size for loaded models alone."""

    context = 4096

    def __init__(self, server):
        super().__init__(server)
        self._running = []
        server.models = [{"id": "m:latest", "owned_by": "library"}]
        server.pages = {"/api/generate": self._load, "/api/ps": lambda: {"models": self._running}}

    def refusal(self, request, headers):
        return None

    def _load(self):
        self._running = [{"name": "m:latest", "context_length": self.context}]
        return {"done": True}

    def usage(self, tokens):
        return super().usage(min(tokens, self.context))


class OllamaWithoutTools(Ollama):
    refusals = (0, 1)

    def refusal(self, request, headers):
        return error(400, "library/m:latest does not support tools") if "tools" in request else None


class VLLM(Provider):
    """As it starts by default, with a chat template that wants users and the model to alternate."""

    refusals = (1, 2)

    def __init__(self, server):
        super().__init__(server)
        server.models = [{"id": "m", "max_model_len": 4096}]

    def refusal(self, request, headers):
        roles = [each["role"] for each in request["messages"]]
        if "tools" in request:
            said = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'
        elif "system" in roles:
            said = "System role not supported"
        elif roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            said = "Conversation roles must alternate user/assistant/user/assistant/..."
        elif request["max_tokens"] + len(json.dumps(request["messages"])) // 4 > 4096:
            said = "'max_tokens' or 'max_completion_tokens' is too large."
        else:
            return None
        return Raw(400, {"object": "error", "message": said, "code": 400})


class LlamaCpp(Provider):
    """With a model whose template has no place for tools, which it then drops without a word."""

    def __init__(self, server):
        super().__init__(server)
        server.models = [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 8192}}]
        server.pages = {"/props": lambda: {"chat_template_caps": {"supports_tools": False}}}

    def dress(self, message, request):
        if message.pop("tool_calls", None):
            message["content"] = "Tides are a fine topic."


class LlamaCppWithoutJinja(Provider):
    refusals = (0, 1)

    def refusal(self, request, headers):
        return error(500, "tools param requires --jinja flag") if "tools" in request else None


class RefusesItsOwnReasoning(Provider):
    refusals = (0, 1)

    def refusal(self, request, headers):
        if any("reasoning" in each for each in turns(request)):
            return error(400, "messages.2: property 'reasoning' is unsupported")
        return None

    def dress(self, message, request):
        message["reasoning"] = "Hm."


PROVIDERS = [
    OpenAI,
    AzureV1,
    AzureDeployment,
    Anthropic,
    Gemini,
    DeepSeek,
    OpenRouter,
    Ollama,
    OllamaWithoutTools,
    VLLM,
    LlamaCpp,
    LlamaCppWithoutJinja,
    RefusesItsOwnReasoning,
]


@pytest.fixture
def ask(project, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)

    def call(provider, block="generation", offline=False, **settings):
        settings = {"api_key_env": "MY_KEY", **settings}
        return trec_rag.ask(
            project.topics["sea"],
            "corpus.jsonl",
            model="m",
            base_url=provider.url,
            agent=block == "agent",
            overrides={f"{block}.{key}": value for key, value in settings.items()},
            offline_cache_only=offline,
        )

    return call


def texts(answer):
    return {each.text for each in answer.sentences if each.citations}


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_provider_writes(ask, server, kind):
    answer = ask(provider := kind(server))
    assert CAUSE in texts(answer) and not answer.notes
    assert (len(provider.refused), len(provider.served)) == (kind.refusals[0], 1)


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_provider_runs_an_agent_and_the_cache_replays_it(ask, server, kind):
    answer = ask(provider := kind(server), "agent")
    assert texts(answer) == {CAUSE, HARM} and not answer.notes
    assert ask(provider, "agent", offline=True) == answer
    assert (len(provider.refused), len(provider.served)) == (kind.refusals[1], 3)


def interrupted_after_a_turn(ask, provider, monkeypatch):
    with monkeypatch.context() as outage:
        outage.setattr(provider, "refusal", lambda request, _: turns(request) and error(503))
        with pytest.raises(trec_rag.TrecRagError, match="503"):
            ask(provider, "agent")
    provider.refused, provider.served = [], []


@pytest.mark.parametrize("kind", [Gemini, DeepSeek, OpenRouter])
def test_a_turn_from_the_cache_brings_its_reasoning(ask, server, monkeypatch, kind):
    interrupted_after_a_turn(ask, provider := kind(server), monkeypatch)
    assert texts(ask(provider, "agent")) == {CAUSE, HARM}
    assert (len(provider.refused), len(provider.served)) == (0, 2)


def test_a_turn_that_was_cached_without_its_reasoning_is_gone_on_from(ask, server, monkeypatch):
    provider = DeepSeek(server)
    with monkeypatch.context() as earlier:
        earlier.setattr(provider, "dress", lambda *_: None)
        interrupted_after_a_turn(ask, provider, monkeypatch)
    assert (texts(ask(provider, "agent")), len(provider.served)) == ({CAUSE, HARM}, 2)


@pytest.fixture
def long_corpus(project, write_corpus):
    """More evidence than 4,096 tokens hold."""
    more = {
        f"site{n}": f"Tidal turbines harm fish in estuary {n}, where the Moon causes strong tides. "
        + " ".join(
            f"Survey {n}-{k} counted the injured fish beside the turbines." for k in range(15)
        )
        for n in range(40)
    }
    write_corpus(project.documents | more)


@pytest.mark.parametrize("block", ["generation", "agent"])
def test_a_context_of_4096_tokens_needs_no_other_setting(ask, server, block):
    assert CAUSE in texts(ask(provider := Provider(server), block, context_tokens=4096))
    assert {request["max_tokens"] for request in provider.served} == {1365}


def test_ollama_gets_prompts_that_fit_the_context_that_it_has(ask, server, long_corpus):
    provider = Ollama(server)
    assert not ask(provider, verify=False).notes
    provider.context = 32768
    ask(provider, verify=False)
    small, large = (len(json.dumps(request["messages"])) for request in provider.served)
    assert small < 4096 * 2 and large > 4096 * 4


def test_a_cut_prompts_stage_is_redone_on_resume(cli, chatting, server, project, long_corpus):
    Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")

    def run():
        options = chatting(
            "generation", generation__strategy="single_pass", generation__verify=False
        )
        return cli("run", "run.yaml", *options, "--json").json()["topics"]["sea"]

    provider = Ollama(server)
    # This version does not give its context size.
    server.pages["/api/ps"] = lambda: {"models": []}
    assert "may have cut evidence" in " ".join(run()["notes"])
    provider.context, provider.served = 32768, []
    resumed = run()
    assert not resumed["stages"]["draft"]["reused"] and "cut" not in " ".join(resumed["notes"])
    assert len(provider.served) == 1
    assert run()["stages"]["draft"]["reused"]


def test_ollamas_unchecked_reply_to_a_long_prompt_is_not_replayed(ask, server, long_corpus):
    provider, settings = Ollama(server), {"verify": False, "context_tokens": 16000}
    provider.context, listed = 32768, server.models
    # Cached as any server's reply is, and as Ollama's were before cuts were looked for.
    server.models = []
    ask(provider, **settings)
    server.models = listed
    ask(provider, **settings)
    ask(provider, **settings)
    first, second = provider.served
    assert first == second


BAD_KEY = Raw(400, [error(400, "Please pass a valid API key").body])
NO_CREDIT = error(400, "Your credit balance is too low to access the Anthropic API.")


@pytest.mark.parametrize("block", ["planning", "nuggets"])
@pytest.mark.parametrize(
    ("reply", "code", "remedy"), [(BAD_KEY, 2, "api_key_env"), (NO_CREDIT, 1, "Add credit")]
)
def test_a_bad_key_or_an_empty_balance_stops_the_run(
    cli, chatting, server, project, block, reply, code, remedy
):
    server.reply_to = lambda _: reply
    said = cli("run", "run.yaml", *chatting(block, **{f"{block}__strategy": "llm"}), code=code)
    assert remedy in said.err + said.out
    assert not list(project.out.glob("*output*"))


def test_a_balance_that_ends_during_research_publishes_nothing(cli, chatting, server, project):
    model = ScriptedAgent(server)
    model.merge = lambda _: NO_CREDIT
    Path("topics.tsv").write_text(f"sea\t{project.topics['sea']}\n")
    options = ["run", "run.yaml", *chatting("agent")]
    said = cli(*options, code=1)
    assert "Add credit" in said.err + said.out and not list(project.out.glob("*output*"))
    del model.merge
    model.turns = []
    cli(*options)
    assert model.turns[0].role == "merge" and len(list(project.out.glob("*output*"))) == 2
