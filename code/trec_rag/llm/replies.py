"""Reading a model's message: its text, its JSON, its tool calls and the provider's own fields."""

import json
import re
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from trec_rag.core.chat import BadReply, M, Message, Reply, ToolCall, as_json
from trec_rag.core.tables import well_formed

_THINKING = re.compile(r"\A\s*<(think|thought)>.*?</\1>", re.DOTALL)
_FENCED = re.compile(r"^```(?:json)?\s*(\{.*\})\s*```", re.DOTALL | re.MULTILINE)
# The standard fields. Any other is the provider's, and goes back to it.
_OF_A_MESSAGE = (
    "role",
    "content",
    "tool_calls",
    "refusal",
    "annotations",
    "audio",
    "function_call",
)
_OF_A_CALL = ("id", "type", "function", "index")


def text_of(message: Message) -> str:
    """Some servers give the content in parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return well_formed(str(content))


def _unwrapped(text: str) -> str:
    """Where the server does not enforce a schema, models put words around their JSON."""
    text = _THINKING.sub("", text)
    if fenced := _FENCED.search(text):
        return fenced[1]
    return text[max(text.find("{"), 0) : text.rfind("}") + 1 or None]


def json_in(text: str) -> dict[str, Any]:
    """Empty if the text holds no JSON object."""
    try:
        found = json.loads(_unwrapped(text))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def structured(shape: type[M], message: Message) -> M:
    try:
        return shape.model_validate_json(_unwrapped(text_of(message)))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "the reply"
        raise BadReply(f"the reply broke its schema ({where}: {fault['msg']})") from None


def turn(message: Message) -> Reply:
    try:
        calls = [
            ToolCall(
                well_formed(str(call.get("id") or "")),
                well_formed(str(call["function"]["name"])),
                call["function"].get("arguments") or "{}",
                _state(call, _OF_A_CALL),
            )
            for call in message.get("tool_calls") or []
        ]
    except (KeyError, TypeError, AttributeError):
        raise BadReply("a tool call has no name") from None
    return Reply(text_of(message), tuple(calls), _state(message, _OF_A_MESSAGE))


def stored(message: Message) -> bytes:
    said = {name: message.get(name) for name in ("content", "tool_calls")}
    return json.dumps(said | _state(message, _OF_A_MESSAGE)).encode()


def _state(fields: Message, standard: Collection[str]) -> dict[str, Any]:
    own = {
        name: value for name, value in fields.items() if name not in standard and value is not None
    }
    return dict(json.loads(well_formed(as_json(own))))
