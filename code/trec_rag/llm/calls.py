"""A chat call with its retries. Each attempt is paid for out of the budget, and traced."""

import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from trec_rag.core import tracing, usage
from trec_rag.core.chat import ChatError, Declined, Message, size_of
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import InputError
from trec_rag.core.network import is_loopback
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.llm.budget import Budget
from trec_rag.llm.dialect import Dialect, Request, as_asked, tools_as_json
from trec_rag.llm.server import (
    ContextTooSmall,
    Lost,
    ModelInfo,
    RequestRefused,
    Transient,
    classify,
    served_facts,
)

if TYPE_CHECKING:
    from trec_rag.llm.endpoint import ChatEndpoint

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 120.0
# The least that a prompt and a reply can do with.
_LEAST_PROMPT_TOKENS, _LEAST_REPLY_TOKENS = 1700, 256


class Tally:
    def __init__(self, span: tracing.TraceSpan) -> None:
        self.span = span
        self.sums: dict[str, float] = {}

    def add(self, name: str, amount: float) -> None:
        self.sums[name] = self.sums.get(name, 0) + amount
        self.span.set({name: self.sums[name]})


_current: ContextVar[Tally | None] = ContextVar("tally", default=None)


def current_tally() -> Tally:
    return _current.get() or Tally(tracing.TraceSpan())


@contextmanager
def tallied_call(block: str, model: str) -> Iterator[Tally]:
    with tracing.span(
        f"chat {block}", "LLM", {"llm.model_name": model, "cache.hit": False}
    ) as span:
        token = _current.set(tally := Tally(span))
        try:
            yield tally
        finally:
            _current.reset(token)


class Completion(NamedTuple):
    """A model's message, finished and not empty."""

    message: Message
    # The server read only a part of the prompt.
    prompt_was_cut: bool = False


class Caller:
    def __init__(
        self, settings: ChatConfig, block: str, cache: Cache, budget: Budget, may_list: bool
    ) -> None:
        self._settings, self._block, self._cache, self._budget = settings, block, cache, budget
        self._may_list = may_list
        self._slots = threading.Semaphore(settings.concurrency)
        self._dialect = Dialect()

    @cached_property
    def _endpoint(self) -> "ChatEndpoint":
        # The SDK is slow to import, and a replay does not need it.
        from trec_rag.llm.endpoint import ChatEndpoint

        return ChatEndpoint(self._settings, self._block)

    @cached_property
    def facts(self) -> ModelInfo:
        """Asked afresh, since prices change, and remembered for replays."""
        settings, store = self._settings, self._cache.store("models")
        key = key_of(settings.base_url, settings.model_name)
        unknown = None in dict(ModelInfo().under(settings)).values()
        if unknown and self._may_list and (listed := served_facts(self._endpoint, settings)):
            if not self._cache.offline:
                store.put({key: listed.model_dump_json().encode()})
            return listed.under(settings)
        return ModelInfo.model_validate_json(store.get([key]).get(key, b"{}")).under(settings)

    @property
    def reply_tokens(self) -> int:
        """`max_tokens`, or a third of a context in which that would leave no room for a prompt."""
        context, most = self.facts.context_tokens, self._settings.max_tokens
        if not context or context - most >= _LEAST_PROMPT_TOKENS:
            return most
        if context < _LEAST_PROMPT_TOKENS + _LEAST_REPLY_TOKENS:
            raise InputError(
                f"{self._block}.model has {context:,} tokens of context, too few for a prompt and "
                f"a reply. Give it 2,048 or more, on its server or in {self._block}.context_tokens."
            )
        return min(context // 3, context - _LEAST_PROMPT_TOKENS)

    def call(self, request: Request) -> Completion:
        most = first = self.reply_tokens
        for attempt in range(1, self._settings.transport_max_attempts + 1):
            is_last = attempt == self._settings.transport_max_attempts
            try:
                with self._slots:
                    choice, was_cut = self._exchange(request, most)
            except Transient as error:
                pause = (
                    error.wait
                    if error.wait is not None
                    else _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                )
                if is_last or pause > _LONGEST_PAUSE:
                    raise ChatError(
                        f"{self._block}.model failed on attempt {attempt}: {error}"
                    ) from None
                time.sleep(pause)
                continue
            if reason := choice.get("finish_reason"):
                current_tally().span.set({"llm.finish_reason": str(reason)})
            if reason != "length":
                return Completion(choice["message"], was_cut)
            # The same request would stop at the same place, so it gets more room, once.
            larger = 2 * first
            if context := self.facts.context_tokens:
                larger = min(larger, context - size_of(request) // 4)
            if larger <= most or is_last:
                break
            most = larger
        cause = f"the reply was cut off at {most:,} tokens"
        if was_cut or first < self._settings.max_tokens:
            usage.current().provisional = True
            raise ContextTooSmall(f"{cause}; give {self._block}.model a larger context")
        raise Declined(f"{cause}; raise {self._block}.max_tokens")

    def _exchange(self, request: Request, most: int) -> tuple[dict[str, Any], bool]:
        """The server's choice, and whether it cut the prompt. A refusal uses up no attempt."""
        asked = request | {"max_tokens": most}
        if self.facts.ignores_tools:
            asked = tools_as_json(asked)
        while True:
            sent = self._dialect.adapt(asked)
            try:
                body = self._paid(sent, most)
                choice = self._choice(body)
                break
            except RequestRefused as refusal:
                if not self._dialect.learn(refusal.said, asked, sent):
                    raise
        for name in ("temperature", "reasoning_effort", "reasoning"):
            if name in request and sent.get(name) != request[name]:
                key = "temperature" if name == "temperature" else "reasoning_effort"
                usage.note(f"The server refused {self._block}.{key}, so it was not used.")
        message = as_asked(choice.get("message") or {}, request, sent)
        return choice | {"message": message}, self._was_cut(sent, body)

    def _was_cut(self, sent: Request, body: dict[str, Any]) -> bool:
        """By the count of prompt tokens, which is all that a server shows of it."""
        used = body.get("usage")
        if not (isinstance(used, dict) and (read := used.get("prompt_tokens"))):
            return False
        read += used.get("cache_read_input_tokens") or 0
        text = " ".join(str(each.get("content") or "") for each in sent["messages"])
        # A run of one character, such as a table's rule, may be a single token.
        characters = len(re.sub(r"(.)\1{3,}", r"\1", text))
        # No tokenizer packs ordinary text more tightly than this.
        too_few = read + 100 < max(len(text.split()) * 0.9, characters / 8)
        # A cut prompt fills the context or half of it, give or take a few kept tokens. That can be
        # chance, so it counts only where asking again is free and the context size is assumed.
        at_a_limit = any(-2 <= read - 2**power <= 4 for power in range(11, 18))
        is_free = self.facts.cuts_prompts or is_loopback(self._settings.host)
        is_assumed = self._settings.context_tokens or not self.facts.context_tokens
        if not (too_few or (at_a_limit and is_free and is_assumed and characters > 4 * read)):
            return False
        usage.note(
            f"The server read only {read:,} tokens of a longer prompt, so it may have cut "
            "evidence, and its reply is not cached. Raise its context size, or set "
            f"{self._block}.context_tokens."
        )
        usage.current().provisional = True
        return True

    def _paid(self, request: Request, most: int) -> dict[str, Any]:
        # A token is at least a byte, so this is the worst case whatever the tokenizer.
        cost = reserved = self.facts.cost(size_of(request), most) or 0.0
        call = self._budget.reserve(reserved, self._settings.model_name)
        current_tally().add("llm.attempts", 1)
        try:
            body = self._endpoint.complete(request)
            if isinstance(used := body.get("usage"), dict):
                cost = self._account(used, reserved)
            return body
        except Exception as error:
            cost = reserved if isinstance(error, Lost) else 0.0
            raise
        finally:
            self._budget.settle(call, cost)
            usage.count("cost_usd", cost)
            # With no price known, a cost of nothing would be a guess.
            if cost or self.facts.cost(0, 0) is not None:
                current_tally().add("llm.cost.total", cost)

    def _account(self, used: dict[str, Any], reserved: float) -> float:
        read = used.get("prompt_tokens") or 0
        # Gemini counts its thinking in the total alone, and bills it as output.
        written = max(used.get("completion_tokens") or 0, (used.get("total_tokens") or 0) - read)
        usage.count("chat_calls")
        usage.count("input_tokens", read)
        usage.count("output_tokens", written)
        counts = {"prompt": read, "completion": written, "total": read + written}
        for name, tokens in counts.items():
            current_tally().add(f"llm.token_count.{name}", tokens)
        if isinstance(used.get("cost"), int | float):
            # With one's own provider key, OpenRouter's charge leaves out the provider's.
            upstream = used.get("is_byok") and (used.get("cost_details") or {}).get(
                "upstream_inference_cost"
            )
            return float(used["cost"] + (upstream or 0))
        return (self.facts.cost(read, written) or 0.0) if read else reserved

    def _choice(self, body: dict[str, Any]) -> dict[str, Any]:
        choice: dict[str, Any] = (body.get("choices") or [{}])[0]
        reason = str(choice.get("finish_reason"))
        error = body.get("error") or choice.get("error")
        if error or reason in ("error", "insufficient_system_resource"):
            raise classify(200, error, None, self._block)
        message = choice.get("message") or {}
        if reason.startswith("content_filter") or message.get("refusal"):
            raise Declined("the model declined to answer")
        said = str(message.get("content") or "").strip() or message.get("tool_calls")
        if not said and reason != "length":
            raise Transient("the reply was empty")
        return choice
