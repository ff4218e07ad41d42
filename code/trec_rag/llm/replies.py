"""Building the JSON schema for a reply, and parsing the reply."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from trec_rag.core.chat import BadReply, M, Message, Reply, ToolCall, as_json
from trec_rag.core.formats.tables import well_formed

# Bounds and defaults are refused by one server or another, so pydantic checks them instead.
_PORTABLE = ("type", "enum", "description")
_MAX_CHOICES = 500

_THINKING = re.compile(r"\A\s*<(think|thought)>.*?</\1>", re.DOTALL)
_FENCED = re.compile(r"^```(?:json)?\s*(\{.*\})\s*```", re.DOTALL | re.MULTILINE)
# The standard fields. Any other is provider state, which is sent back in later turns.
_MESSAGE_FIELDS = (
    "role",
    "content",
    "tool_calls",
    "refusal",
    "annotations",
    "audio",
    "function_call",
)
_TOOL_CALL_FIELDS = ("id", "type", "function", "index")


def portable_schema(
    model: type[BaseModel], choices: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """Return a model's schema with $refs inlined, all properties required and no others allowed."""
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
            if 0 < len(allowed := (choices or {}).get(name, ())) <= _MAX_CHOICES:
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
                _provider_state(call, _TOOL_CALL_FIELDS),
            )
            for call in message.get("tool_calls") or []
        ]
    except (KeyError, TypeError, AttributeError):
        raise BadReply("a tool call has no name") from None
    return Reply(text_of(message), tuple(calls), _provider_state(message, _MESSAGE_FIELDS))


def stored(message: Message) -> bytes:
    fields = {name: message.get(name) for name in ("content", "tool_calls")}
    return json.dumps(fields | _provider_state(message, _MESSAGE_FIELDS)).encode()


def text_of(message: Message) -> str:
    """Return a message's text. Some servers give the content as a list of parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return well_formed(str(content))


def json_in(text: str) -> dict[str, Any]:
    """Return the JSON object in a text, or an empty dict if there is none."""
    try:
        found = json.loads(_unwrapped(text))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _unwrapped(text: str) -> str:
    """Strip the reasoning, code fences or prose that models put around their JSON."""
    text = _THINKING.sub("", text)
    if fenced := _FENCED.search(text):
        return fenced[1]
    return text[max(text.find("{"), 0) : text.rfind("}") + 1 or None]


def _provider_state(fields: Message, standard: Collection[str]) -> dict[str, Any]:
    own = {
        name: value for name, value in fields.items() if name not in standard and value is not None
    }
    return dict(json.loads(well_formed(as_json(own))))
