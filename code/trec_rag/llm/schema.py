"""JSON schemas that every server's strict mode accepts."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

# Bounds and defaults are refused by one server or another, so pydantic checks them instead.
_PORTABLE = ("type", "enum", "description")
_MOST_CHOICES = 500


def portable_schema(
    model: type[BaseModel], choices: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """Inlined, with every property required and no other allowed."""
    whole = model.model_json_schema()

    def convert(node: dict[str, Any], name: str) -> dict[str, Any]:
        if "$ref" in node:
            node = whole["$defs"][node["$ref"].rpartition("/")[2]] | node
        kept = {key: node[key] for key in _PORTABLE if key in node}
        if "const" in node:
            kept["enum"] = [node["const"]]
        if "anyOf" in node:
            kept["anyOf"] = [convert(option, name) for option in node["anyOf"]]
        if "items" in node:
            kept["items"] = convert(node["items"], name)
            if 0 < len(allowed := (choices or {}).get(name, ())) <= _MOST_CHOICES:
                kept["items"]["enum"] = list(allowed)
        if "properties" in node:
            properties = {key: convert(value, key) for key, value in node["properties"].items()}
            kept |= closed_object(**properties)
        return kept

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
