"""The JSON schema that a reply is asked for in, and reading the reply that comes back."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from trec_rag.core.chat import BadReply, M, Message, Reply, ToolCall, as_json
from trec_rag.core.formats.tables import well_formed

# Bounds and defaults are refused by one server or another, so pydantic checks them instead.
_PORTABLE = ("type", "enum", "description")
_MOST_CHOICES = 500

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


def portable_schema(
    model: type[BaseModel], choices: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """Inlined, with every property required and no other allowed."""
    whole = model.model_json_schema()

    def convert(node: dict[str, Any], name: str) -> dict[str, Any]:
        if "$ref" in node:
            node = whole["$defs"][node["$ref"].rpartition("/")[2]] | node
        portable = {key: node[key] for key in _PORTABLE if key in node}
        if "const" in node:
            portable["enum"] = [node["const"]]
        if "anyOf" in node:
            portable["anyOf"] = [convert(option, name) for option in node["anyOf"]]
        if "items" in node:
            portable["items"] = convert(node["items"], name)
            if 0 < len(allowed := (choices or {}).get(name, ())) <= _MOST_CHOICES:
                portable["items"]["enum"] = list(allowed)
        if "properties" in node:
            properties = {key: convert(value, key) for key, value in node["properties"].items()}
            portable |= closed_object(**properties)
        return portable

    return convert(whole, "")


def closed_object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def response_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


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


def text_of(message: Message) -> str:
    """Some servers give the content in parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return well_formed(str(content))


def json_in(text: str) -> dict[str, Any]:
    """Empty if the text holds no JSON object."""
    try:
        found = json.loads(_unwrapped(text))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _unwrapped(text: str) -> str:
    """Where the server does not enforce a schema, models put words around their JSON."""
    text = _THINKING.sub("", text)
    if fenced := _FENCED.search(text):
        return fenced[1]
    return text[max(text.find("{"), 0) : text.rfind("}") + 1 or None]


def _state(fields: Message, standard: Collection[str]) -> dict[str, Any]:
    own = {
        name: value for name, value in fields.items() if name not in standard and value is not None
    }
    return dict(json.loads(well_formed(as_json(own))))
