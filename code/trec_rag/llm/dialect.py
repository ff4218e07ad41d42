"""Adapting requests to the features that a chat server supports, as learned from its errors.

Every request is made, and keyed in the cache, in one standard form. Only what is sent differs.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trec_rag.core.chat import REPLY_IN_JSON, Message, as_json, without_state
from trec_rag.llm.replies import closed_object, json_in, response_format, text_of

Request = dict[str, Any]


def _without(mapping: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def _completion_tokens(request: Request) -> Request:
    return _without(request, "max_tokens") | {"max_completion_tokens": request["max_tokens"]}


def _no_reasoning_with_tools(request: Request) -> Request:
    return request | {"reasoning_effort": "none"} if "tools" in request else request


def _any_json(request: Request) -> Request:
    """Ask for any JSON object. The prompt shows the schema, and the client validates the reply."""
    if "response_format" not in request:
        return request
    return request | {"response_format": {"type": "json_object"}}


def _no_empty_text(request: Request) -> Request:
    messages = [
        each if each.get("content") else _without(each, "content")
        for each in request["messages"]
        if each.get("content") or each.get("tool_calls")
    ]
    return request | {"messages": messages}


def _no_system_role(request: Request) -> Request:
    messages = [
        each | {"role": "user"} if each["role"] == "system" else each
        for each in request["messages"]
    ]
    return request | {"messages": _alternating(messages)}


def tools_as_json(request: Request) -> Request:
    """Emulate tools: the model replies with one call as JSON, and results become user messages."""
    if "tools" not in request:
        return request
    options = [
        closed_object(tool={"type": "string", "enum": [tool["name"]]}, arguments=tool["parameters"])
        | {"description": tool["description"]}
        for tool in (each["function"] for each in request["tools"])
    ]
    schema = closed_object(call={"anyOf": options})
    messages = [{"role": "system", "content": f"{REPLY_IN_JSON}\n{as_json(schema)}"}]
    for each in request["messages"]:
        calls = [
            f'{{"call": {{"tool": {as_json(call["name"])}, "arguments": {call["arguments"]}}}}}'
            for call in (call["function"] for call in each.get("tool_calls", ()))
        ]
        role = "user" if each["role"] == "tool" else each["role"]
        messages.append({"role": role, "content": "\n".join(calls) or each["content"]})
    shape = {"messages": _alternating(messages), "response_format": response_format("Call", schema)}
    return _without(request, "tools") | shape


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Merge consecutive system or user messages, which some chat templates refuse."""
    joined: list[Message] = []
    for each in messages:
        if joined and joined[-1]["role"] == each["role"] in ("system", "user"):
            each = each | {"content": f"{joined.pop()['content']}\n\n{each['content']}"}
        joined.append(each)
    return joined


class _Adaptation(NamedTuple):
    # A regex for the server errors that this change fixes.
    pattern: str
    change: Callable[[Request], Request]


_FORMAT = r"response.?(format|schema|mime)|json.(schema|object|mode)|structured output|grammar"

# They are tried, and applied, in this order.
_ADAPTATIONS = (
    _Adaptation(
        r"(unsupported|unknown|unrecognized).{0,40}max_tokens|max_tokens.{0,20}(not |un)supported"
        r"|use .?max_completion_tokens",
        _completion_tokens,
    ),
    _Adaptation(r"temperature", lambda request: _without(request, "temperature")),
    _Adaptation(r"tools.*reasoning_effort|reasoning_effort.*tools", _no_reasoning_with_tools),
    _Adaptation(
        r"reasoning.effort|reasoning is mandatory|support thinking|thinking (level|budget)",
        lambda request: _without(request, "reasoning_effort", "reasoning"),
    ),
    _Adaptation(
        r"\b(tools?|tool.choice|function.calling)\b.{0,60}(support|require|enable)|support tool"
        # A turn that was cached without its reasoning cannot be continued with native tools.
        r"|must be (passed back|preserved)|missing.{0,20}signature",
        tools_as_json,
    ),
    # Reasoning that is sent back may be refused by name, or may overflow a small context.
    _Adaptation(
        r"reasoning|extra_content|extra (inputs|fields)|context (size|length)",
        lambda request: request | {"messages": without_state(request["messages"])},
    ),
    _Adaptation(r"non-empty|not be empty", _no_empty_text),
    _Adaptation(r"system (role|message)|support 'system'|developer instruction", _no_system_role),
    _Adaptation(_FORMAT, _any_json),
    _Adaptation(_FORMAT, lambda request: _without(request, "response_format")),
)


class Dialect:
    """The adaptations that a model's server needs. They are not saved, since servers change."""

    def __init__(self) -> None:
        self.learned: frozenset[_Adaptation] = frozenset()

    def adapt(self, request: Request) -> Request:
        return _adapted(request, self.learned)

    def learn(self, refusal: str, request: Request, sent: Request) -> bool:
        """Learn from a refusal, and return whether there is another form of the request to try."""
        # Another thread may have met the same refusal first.
        if _adapted(request, learned := self.learned) != sent:
            return True
        for each in _ADAPTATIONS:
            named = re.search(each.pattern, refusal, re.IGNORECASE | re.DOTALL)
            if named and _adapted(request, learned | {each}) != sent:
                self.learned |= {each}
                return True
        return False


def _adapted(request: Request, learned: frozenset[_Adaptation]) -> Request:
    for each in _ADAPTATIONS:
        if each in learned:
            request = each.change(request)
    return request


def as_asked(message: Message, request: Request, sent: Request) -> Message:
    """Convert an emulated tool call in a reply back to a native one."""
    if "tools" in request and "tools" not in sent:
        call = json_in(text_of(message)).get("call")
        if isinstance(call, dict):
            function = {"name": call.get("tool"), "arguments": as_json(call.get("arguments"))}
            return message | {"content": None, "tool_calls": [{"function": function}]}
    return message
