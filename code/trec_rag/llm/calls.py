"""One chat call with its retries. Each attempt is paid for out of the budget, and traced."""

import random
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

from tenacity import RetryCallState, Retrying, retry_if_exception_type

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
    served_info,
)

if TYPE_CHECKING:
    from trec_rag.llm.endpoint import ChatEndpoint

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 120.0
# The smallest usable sizes of a prompt and a reply.
_MIN_PROMPT_TOKENS, _MIN_REPLY_TOKENS = 1700, 256


class Completion(NamedTuple):
    """A model's message, finished and not empty."""

    message: Message
    # The server read only a part of the prompt.
    prompt_was_cut: bool


class Caller:
    def __init__(
        self, config: ChatConfig, block: str, cache: Cache, budget: Budget, may_list: bool
    ) -> None:
        self._config, self._block, self._cache, self._budget = config, block, cache, budget
        self._may_list = may_list
        self._slots = threading.Semaphore(config.concurrency)
        self._dialect = Dialect()
        self._endpoint = lazy_endpoint(config, block)

    @cached_property
    def model_info(self) -> ModelInfo:
        """The model's context size and prices. They are fetched anew, and cached for replays."""
        config, store = self._config, self._cache.store("models")
        key = key_of(config.base_url, config.model_name)
        unknown = None in dict(ModelInfo().under(config)).values()
        if unknown and self._may_list and (listed := served_info(self._endpoint(), config)):
            if not self._cache.offline:
                store.put({key: listed.model_dump_json().encode()})
            return listed.under(config)
        return ModelInfo.model_validate_json(store.get([key]).get(key, b"{}")).under(config)

    @property
    def reply_tokens(self) -> int:
        """The reply limit: `max_tokens`, or up to a third of a context too small for that."""
        context, limit = self.model_info.context_tokens, self._config.max_tokens
        if not context or context - limit >= _MIN_PROMPT_TOKENS:
            return limit
        if context < _MIN_PROMPT_TOKENS + _MIN_REPLY_TOKENS:
            raise InputError(
                f"{self._block}.model has {context:,} tokens of context, too few for a prompt and "
                f"a reply. Give it 2,048 or more, on its server or in {self._block}.context_tokens."
            )
        return min(context // 3, context - _MIN_PROMPT_TOKENS)

    def call(self, request: Request, span: tracing.TraceSpan) -> Completion:
        limit = first_limit = self.reply_tokens
        with self._counted(span):
            for attempt in retrying(self._config, self._block):
                with attempt, self._slots:
                    choice, was_cut = self._exchange(request, limit)
                    if reason := choice.get("finish_reason"):
                        span.set({"llm.finish_reason": str(reason)})
                    if reason != "length":
                        return Completion(choice["message"], was_cut)
                    # The same request would be cut off again, so the limit is raised, once.
                    larger = 2 * first_limit
                    if context := self.model_info.context_tokens:
                        larger = min(larger, context - size_of(request) // 4)
                    number = attempt.retry_state.attempt_number
                    if larger > limit and number < self._config.transport_max_attempts:
                        limit = larger
                        raise Transient("the reply was cut off", wait=0)
        cause = f"the reply was cut off at {limit:,} tokens"
        if was_cut or first_limit < self._config.max_tokens:
            usage.current().provisional = True
            raise ContextTooSmall(f"{cause}; give {self._block}.model a larger context")
        raise Declined(f"{cause}; raise {self._block}.max_tokens")

    @contextmanager
    def _counted(self, span: tracing.TraceSpan) -> Iterator[None]:
        """Count one call's usage separately, set it on the trace span, and add it to the stage."""
        stage = usage.current()
        try:
            with usage.counting(stage.label) as call:
                yield
        finally:
            for name, amount in call.counts.items():
                usage.count(name, amount)
            usage.note(*call.notes)
            if call.provisional:
                stage.provisional = True
            if call.counts["network_calls"]:
                span.set(self._attributes(Counter(call.counts)))

    def _attributes(self, counts: Mapping[str, float]) -> tracing.Attributes:
        attributes = {"llm.attempts": counts["network_calls"]}
        if counts["chat_calls"]:
            read, written = counts["input_tokens"], counts["output_tokens"]
            tokens = {"prompt": read, "completion": written, "total": read + written}
            attributes |= {f"llm.token_count.{name}": count for name, count in tokens.items()}
        # If no price is known, the cost is left out and not reported as zero.
        if counts["cost_usd"] or self.model_info.cost(0, 0) is not None:
            attributes["llm.cost.total"] = float(counts["cost_usd"])
        return attributes

    def _exchange(self, request: Request, limit: int) -> tuple[dict[str, Any], bool]:
        """Return the choice and whether the prompt was cut. Adapting to a refusal is no retry."""
        asked = request | {"max_tokens": limit}
        if self.model_info.ignores_tools:
            asked = tools_as_json(asked)
        while True:
            sent = self._dialect.adapt(asked)
            try:
                body = self._send_within_budget(sent, limit)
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
        """Guess from the reported prompt tokens whether the server truncated the prompt."""
        used = body.get("usage")
        if not (isinstance(used, dict) and (read := used.get("prompt_tokens"))):
            return False
        read += used.get("cache_read_input_tokens") or 0
        text = " ".join(str(each.get("content") or "") for each in sent["messages"])
        # A run of one character, such as a table's rule, may be a single token.
        characters = len(re.sub(r"(.)\1{3,}", r"\1", text))
        # No tokenizer packs ordinary text more tightly than this.
        too_few = read + 100 < max(len(text.split()) * 0.9, characters / 8)
        # A truncated prompt has about the context size or half of it: a power of two. That can be
        # chance, so it counts only if asking again is free and the context size is assumed.
        at_a_limit = any(-2 <= read - 2**power <= 4 for power in range(11, 18))
        is_free = self.model_info.cuts_prompts or is_loopback(self._config.host)
        is_assumed = self._config.context_tokens or not self.model_info.context_tokens
        if not (too_few or (at_a_limit and is_free and is_assumed and characters > 4 * read)):
            return False
        usage.note(
            f"The server read only {read:,} tokens of a longer prompt, so it may have cut "
            "evidence, and its reply is not cached. Raise its context size, or set "
            f"{self._block}.context_tokens."
        )
        usage.current().provisional = True
        return True

    def _send_within_budget(self, request: Request, limit: int) -> dict[str, Any]:
        # A token is at least a byte, so this is the worst case whatever the tokenizer.
        cost = reserved = self.model_info.cost(size_of(request), limit) or 0.0
        call = self._budget.reserve(reserved, self._config.model_name)
        try:
            body = self._endpoint().complete(request)
            if isinstance(used := body.get("usage"), dict):
                cost = self._account(used, reserved)
            return body
        except Exception as error:
            cost = reserved if isinstance(error, Lost) else 0.0
            raise
        finally:
            self._budget.settle(call, cost)
            usage.count("cost_usd", cost)

    def _account(self, used: dict[str, Any], reserved: float) -> float:
        """Count the tokens that the server reports, and return their cost."""
        read = used.get("prompt_tokens") or 0
        # Gemini counts its thinking in the total alone, and bills it as output.
        written = max(used.get("completion_tokens") or 0, (used.get("total_tokens") or 0) - read)
        usage.count("chat_calls")
        usage.count("input_tokens", read)
        usage.count("output_tokens", written)
        if isinstance(used.get("cost"), int | float):
            # With one's own provider key, OpenRouter's charge leaves out the provider's.
            upstream = used.get("is_byok") and (used.get("cost_details") or {}).get(
                "upstream_inference_cost"
            )
            return float(used["cost"] + (upstream or 0))
        return (self.model_info.cost(read, written) or 0.0) if read else reserved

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


def lazy_endpoint(config: ChatConfig, block: str) -> Callable[[], "ChatEndpoint"]:
    """Create the endpoint on first use: the SDK is slow to import, and replays do not need it."""

    @lru_cache
    def endpoint() -> "ChatEndpoint":
        from trec_rag.llm.endpoint import ChatEndpoint

        return ChatEndpoint(config, block)

    return endpoint


def retrying(config: ChatConfig, block: str) -> Retrying:
    """Exponential backoff with jitter, unless the server says how long to wait."""

    def pause(state: RetryCallState) -> float:
        if (asked := failure(state).wait) is not None:
            return asked
        return _FIRST_PAUSE * 2.0 ** (state.attempt_number - 1) * random.uniform(0.5, 1)

    def is_last(state: RetryCallState) -> bool:
        is_used_up = state.attempt_number >= config.transport_max_attempts
        return is_used_up or state.upcoming_sleep > _LONGEST_PAUSE

    def give_up(state: RetryCallState) -> NoReturn:
        raise ChatError(f"{block}.model failed on attempt {state.attempt_number}: {failure(state)}")

    def failure(state: RetryCallState) -> Transient:
        return cast(Transient, state.outcome and state.outcome.exception())

    return Retrying(
        retry=retry_if_exception_type(Transient),
        wait=pause,
        stop=is_last,
        retry_error_callback=give_up,
    )
