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
from trec_rag.llm.calls import Caller, tallied_call
from trec_rag.llm.dialect import Request
from trec_rag.llm.replies import portable_schema, response_format

_INSTRUCTION_TOKENS = 1200
# For a server that does not say how much it can read.
_UNKNOWN_PROMPT_TOKENS = 12_000
_SHAPES_REPLIES = (
    "reasoning_effort",
    "temperature",
    "max_tokens",
    "max_prompt_tokens",
    "context_tokens",
)
# A prompt of fewer bytes fits in the 4,096 tokens that Ollama reads by default.
_NEVER_CUT_BYTES = 4096 * BYTES_PER_TOKEN


class _NotToBeCached(Exception):
    def __init__(self, reply: bytes) -> None:
        self.reply = reply


class ChatClient:
    def __init__(
        self, settings: ChatConfig, block: str, cache: Cache, budget: Budget, may_list: bool = True
    ) -> None:
        self._settings, self._block, self._cache, self._budget = settings, block, cache, budget
        self._caller = Caller(settings, block, cache, budget, may_list)
        self._under_way: dict[str, threading.Lock] = {}
        if settings.key_name:
            tracing.secret_variables.add(settings.key_name)

    @property
    def identity(self) -> dict[str, str]:
        settings = self._settings
        values = {"model": settings.model_name, "api_base": settings.base_url}
        values |= {key: str(getattr(settings, key)) for key in _SHAPES_REPLIES}
        return {f"{self._block}.{key}": value for key, value in values.items()}

    def check(self) -> None:
        """Refuse, before any work, what would fail or could not be capped."""
        block = self._block
        read_key(self._settings.key_name, f"{block}.model")
        if self._budget.cap is not None and self.most_usd_a_call is None:
            raise InputError(
                f"execution.max_cost_usd cannot hold, since no price is listed for "
                f"{block}.model. "
                f"Set {block}.input_usd_per_million and {block}.output_usd_per_million."
            )

    @property
    def most_usd_a_call(self) -> float | None:
        prompt_bytes = self.room + _INSTRUCTION_TOKENS * BYTES_PER_TOKEN
        return self._caller.facts.cost(prompt_bytes, self._caller.reply_tokens)

    @property
    def room(self) -> int:
        settings, context = self._settings, self._caller.facts.context_tokens
        tokens = context - self._caller.reply_tokens if context else _UNKNOWN_PROMPT_TOKENS
        return (min(tokens, settings.max_prompt_tokens) - _INSTRUCTION_TOKENS) * BYTES_PER_TOKEN

    def ask(
        self,
        instructions: str,
        data: Mapping[str, object],
        reply: type[M],
        choices: Mapping[str, Sequence[str]] | None = None,
    ) -> M:
        # Some servers enforce the schema without showing it to the model.
        system = f"{instructions}\n{REPLY_IN_JSON}\n{as_json(portable_schema(reply))}"
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": as_json(data)},
        ]
        shape = response_format(reply.__name__, portable_schema(reply, choices))
        return self._cached(
            messages, {"response_format": shape}, partial(replies.structured, reply)
        )

    def converse(self, messages: Sequence[Message], tools: Mapping[str, type[BaseModel]]) -> Reply:
        functions = [
            {"name": name, "description": tool.__doc__ or "", "parameters": portable_schema(tool)}
            for name, tool in tools.items()
        ]
        shape = {"tools": [{"type": "function", "function": each} for each in functions]}
        return self._cached(messages, shape if tools else {}, replies.turn)

    def each(self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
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
        settings = self._settings
        request = {"model": settings.model_name, "messages": list(messages), **shape}
        if settings.temperature is not None:
            request["temperature"] = settings.temperature
        if settings.reasoning_effort:
            request["reasoning_effort"] = settings.reasoning_effort

        def compute() -> bytes:
            was_cut = False
            try:
                message, was_cut = self._caller.call(
                    _for_openrouter(request) if settings.is_openrouter else request
                )
                parse(message)
            except BadReply as error:
                if not (was_cut or error.passing):
                    self._budget.reject(key, error)
                raise
            if was_cut:
                raise _NotToBeCached(replies.stored(message))
            return replies.stored(message)

        key = self._key(request)
        # The same call from two threads is paid for once.
        with (
            self._under_way.setdefault(key, threading.Lock()),
            tallied_call(self._block, settings.model_name) as tally,
        ):
            tally.span.text(lambda: tracing.messages("input", messages))
            if rejected := self._budget.rejection(key):
                raise rejected
            try:
                message = json.loads(self._cache.fetch("replies", key, compute))
            except _NotToBeCached as once:
                message = json.loads(once.reply)
            if not tally.sums:
                # With no tokens, nothing that sums or prices them counts this reply again.
                tally.span.set({"cache.hit": True, "llm.cost.total": 0.0})
            parsed = parse(message)
            tally.span.text(lambda: tracing.messages("output", [{"role": "assistant", **message}]))
            return parsed

    def _key(self, request: Request) -> str:
        """Paid replies are found by it, so it must stay the same for the same call."""
        settings = self._settings
        request = request | {"messages": without_state(request["messages"])}
        if settings.names_openrouter or settings.host == "openrouter.ai":
            request = _for_openrouter(request)
        key = key_of(settings.base_url, request, settings.max_tokens, usage.current().attempt)
        # Under the plain key, such a server's reply may date from before cuts were looked for.
        if size_of(request["messages"]) > _NEVER_CUT_BYTES and self._caller.facts.cuts_prompts:
            return key_of(key, "whole prompt")
        return key


def _for_openrouter(request: Request) -> Request:
    routed = request | {"provider": {"require_parameters": True, "data_collection": "deny"}}
    if effort := routed.pop("reasoning_effort", None):
        routed["reasoning"] = {"effort": effort}
    return routed
