"""The chat client: structured calls and tool calls, behind the cache."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from pydantic import BaseModel

from trec_rag.core import tracing, usage
from trec_rag.core.chat import (
    BYTES_PER_TOKEN,
    REPLY_IN_JSON,
    BadReply,
    M,
    Message,
    Reply,
    T,
    U,
    as_json,
    size_of,
    without_state,
)
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import InputError
from trec_rag.core.secrets import read_key
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.llm import replies
from trec_rag.llm.budget import Budget
from trec_rag.llm.calls import Caller
from trec_rag.llm.dialect import Request

_INSTRUCTION_TOKENS = 1200
# The prompt limit for a server that does not report its context size.
_UNKNOWN_PROMPT_TOKENS = 12_000
# The keys of a chat block that can change a reply.
_REPLY_KEYS = (
    "reasoning_effort",
    "temperature",
    "max_tokens",
    "max_prompt_tokens",
    "context_tokens",
)
# A prompt of fewer bytes fits in the 4,096 tokens that Ollama reads by default.
_NEVER_CUT_BYTES = 4096 * BYTES_PER_TOKEN


class ChatClient:
    def __init__(
        self, config: ChatConfig, block: str, cache: Cache, budget: Budget, may_list: bool = True
    ) -> None:
        self._config, self._block, self._cache, self._budget = config, block, cache, budget
        self._caller = Caller(config, block, cache, budget, may_list)
        self._in_flight: dict[str, threading.Lock] = {}
        if config.key_name:
            tracing.secret_variables.add(config.key_name)

    @property
    def identity(self) -> dict[str, str]:
        config = self._config
        values = {"model": config.model_name, "api_base": config.base_url}
        values |= {key: str(getattr(config, key)) for key in _REPLY_KEYS}
        return {f"{self._block}.{key}": value for key, value in values.items()}

    def check(self) -> None:
        """Raise before any work if the API key is missing, or a cost cap is set with no price."""
        block = self._block
        read_key(self._config.key_name, f"{block}.model")
        if self._budget.cap is not None and self.most_usd_a_call is None:
            raise InputError(
                f"execution.max_cost_usd cannot hold, since no price is listed for "
                f"{block}.model. "
                f"Set {block}.input_usd_per_million and {block}.output_usd_per_million."
            )

    @property
    def most_usd_a_call(self) -> float | None:
        prompt_bytes = self.max_data_bytes + _INSTRUCTION_TOKENS * BYTES_PER_TOKEN
        return self._caller.model_info.cost(prompt_bytes, self._caller.reply_tokens)

    @property
    def max_data_bytes(self) -> int:
        config, context = self._config, self._caller.model_info.context_tokens
        tokens = context - self._caller.reply_tokens if context else _UNKNOWN_PROMPT_TOKENS
        return (min(tokens, config.max_prompt_tokens) - _INSTRUCTION_TOKENS) * BYTES_PER_TOKEN

    def ask(
        self,
        instructions: str,
        data: Mapping[str, object],
        reply: type[M],
        choices: Mapping[str, Sequence[str]] | None = None,
    ) -> M:
        # Some servers enforce the schema without showing it to the model.
        system = f"{instructions}\n{REPLY_IN_JSON}\n{as_json(replies.portable_schema(reply))}"
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": as_json(data)},
        ]
        shape = replies.response_format(reply.__name__, replies.portable_schema(reply, choices))
        return self._cached(
            messages, {"response_format": shape}, partial(replies.structured, reply)
        )

    def converse(self, messages: Sequence[Message], tools: Mapping[str, type[BaseModel]]) -> Reply:
        functions = [
            {
                "name": name,
                "description": tool.__doc__ or "",
                "parameters": replies.portable_schema(tool),
            }
            for name, tool in tools.items()
        ]
        shape = {"tools": [{"type": "function", "function": each} for each in functions]}
        return self._cached(messages, shape if tools else {}, replies.turn)

    def each(self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        with ThreadPoolExecutor(self._config.concurrency) as pool:
            futures = [pool.submit(copy_context().run, function, item) for item in items]
            try:
                return [future.result() for future in futures]
            finally:
                pool.shutdown(cancel_futures=True)

    def _cached(
        self,
        messages: Sequence[Message],
        shape: Mapping[str, object],
        parse: Callable[[Message], T],
    ) -> T:
        config = self._config
        request = {"model": config.model_name, "messages": list(messages), **shape}
        if config.temperature is not None:
            request["temperature"] = config.temperature
        if config.reasoning_effort:
            request["reasoning_effort"] = config.reasoning_effort
        key, is_hit = self._key(request), True

        def compute() -> bytes:
            nonlocal is_hit
            is_hit = was_cut = False
            sent = _for_openrouter(request) if config.is_openrouter else request
            try:
                message, was_cut = self._caller.call(sent, span)
                parse(message)
            except BadReply as error:
                if not (was_cut or error.transient):
                    self._budget.reject(key, error)
                raise
            if was_cut:
                raise _NotToBeCached(replies.stored(message))
            return replies.stored(message)

        attributes: tracing.Attributes = {"llm.model_name": config.model_name, "cache.hit": False}
        # The same call from two threads is paid for once.
        with (
            self._in_flight.setdefault(key, threading.Lock()),
            tracing.span(f"chat {self._block}", "LLM", attributes) as span,
        ):
            span.text(lambda: tracing.messages("input", messages))
            if rejected := self._budget.rejection(key):
                raise rejected
            try:
                message = json.loads(self._cache.fetch("replies", key, compute))
            except _NotToBeCached as once:
                message = json.loads(once.reply)
            if is_hit:
                # A cache hit reports no tokens, so that trace totals do not count the reply again.
                span.set({"cache.hit": True, "llm.cost.total": 0.0})
            parsed = parse(message)
            span.text(lambda: tracing.messages("output", [{"role": "assistant", **message}]))
            return parsed

    def _key(self, request: Request) -> str:
        """Return the cache key. It must stay stable, or paid replies would no longer be found."""
        config = self._config
        request = request | {"messages": without_state(request["messages"])}
        if config.names_openrouter or config.host == "openrouter.ai":
            request = _for_openrouter(request)
        key = key_of(config.base_url, request, config.max_tokens, usage.current().attempt)
        # Under the plain key, this server's reply may predate the check for truncated prompts.
        if size_of(request["messages"]) > _NEVER_CUT_BYTES and self._caller.model_info.cuts_prompts:
            return key_of(key, "whole prompt")
        return key


class _NotToBeCached(Exception):
    def __init__(self, reply: bytes) -> None:
        self.reply = reply


def _for_openrouter(request: Request) -> Request:
    routed = request | {"provider": {"require_parameters": True, "data_collection": "deny"}}
    if effort := routed.pop("reasoning_effort", None):
        routed["reasoning"] = {"effort": effort}
    return routed
