"""Reading a config from YAML, with overrides, and saying what is wrong with it."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from dotenv import dotenv_values
from pydantic import BaseModel, ValidationError

from trec_rag.core import limits
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, listing, suggest
from trec_rag.core.formats.text import read_text
from trec_rag.core.tracing import secret_variables

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Settings = TypeVar("Settings", bound=BaseModel)

# The variables that .env.example lists.
VARIABLES = {
    "HF_TOKEN",
    "INDEX_URL",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "PHOENIX_API_KEY",
    "PHOENIX_COLLECTOR_ENDPOINT",
    "PHOENIX_PROJECT_NAME",
    "PYSERINI_API_TOKEN",
    "PYSERINI_MIN_INTERVAL_SECONDS",
    "TREC_RAG_CACHE_ROOT",
}


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for pydantic to convert, so that `id: 007` stays '007'."""

    def construct_document(self, node: Any) -> Any:
        waiting, count = [node], 1
        while waiting:
            each = waiting.pop()
            if isinstance(each, yaml.CollectionNode):
                is_mapping = isinstance(each, yaml.MappingNode)
                inner = [part for pair in each.value for part in pair] if is_mapping else each.value
                waiting += inner
                if (count := count + len(inner)) > limits.CONFIG_VALUES:
                    problem = f"over {limits.CONFIG_VALUES:,} values, with its aliases written out"
                    raise yaml.MarkedYAMLError(problem=problem)
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> Any:
        unset = node.style is None and node.value in ("", "~", "null")
        return None if unset else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_config(source: ConfigSource = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a config and check it.

    >>> config = trec_rag.load_config("my-run.yaml", {"passage.device": "cpu"})

    Args:
        source: A YAML file, a mapping of blocks, or a `Config`. With none, the defaults hold.
        overrides: Settings by dotted key, which win over the source's.
    """
    name, blocks = "config", {}
    if isinstance(source, Config):
        blocks = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        blocks = dict(source)
    elif source is not None:
        name = os.fspath(source)
        blocks = read_blocks(name, "retrieval: {corpus: …}")
    return checked(Config, name, blocks, overrides)


def read_blocks(name: str, example: str) -> dict[str, Any]:
    text = read_text(Path(name), limits.CONFIG_CHARACTERS)
    # YAML that is pasted from a page is laid out with no-break spaces.
    text = re.sub(r"(?m)^[\w \xa0-]*:?[ \xa0]*", lambda found: found[0].replace("\xa0", " "), text)
    blocks = _parse(text, name) or {}
    if not isinstance(blocks, dict):
        raise InputError(f"{name}: a config is YAML with blocks such as '{example}'.")
    return blocks


def checked(
    shape: type[Settings], name: str, blocks: Mapping[str, Any], overrides: Mapping[str, Any] | None
) -> Settings:
    blocks = {key: block for key, block in blocks.items() if block is not None}
    for key, value in (overrides or {}).items():
        blocks = _with(blocks, key.split("."), value)
    try:
        settings = shape.model_validate(blocks)
    except ValidationError as error:
        raise InputError(f"{name}: {_explain(error, shape)}") from None
    # Only now do we know which environment variables the config names for its API keys.
    load_environment()
    return settings


def chat_overrides(block: str, model: str | None, base_url: str | None) -> dict[str, object]:
    """Overrides for --model and --base-url. A new endpoint never gets the config's API key."""
    named: dict[str, object] = {f"{block}.model": model} if model else {}
    if base_url or (model or "").startswith("openrouter:"):
        named |= {f"{block}.api_base": base_url, f"{block}.api_key_env": None}
    return named


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Overrides from the command line's `key.path=value`."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as key.path=value.")
        # Only lists, mappings and null are YAML, so that '#' and ': ' stay text.
        structured = value.startswith(("[", "{")) or value == "null"
        overrides[key.strip()] = _parse(value, f"--set {key}") if structured else value
    return overrides


def load_environment() -> None:
    """Take our own variables, and the keys that configs have named, from .env.local and .env.

    What is already set wins. The files may have come with a download, so they set no proxy or other
    library's address, and `${NAME}` does not copy another variable into ours.
    """
    for path in filter(Path.is_file, [Path(".env.local"), Path(".env")]):
        text = io.StringIO(read_text(path, limits.CONFIG_CHARACTERS))
        for name, value in dotenv_values(stream=text, interpolate=False).items():
            if value is not None and (name in VARIABLES or name in secret_variables):
                os.environ.setdefault(name, value)


def _parse(text: str, name: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}.{remedy}") from None
    except RecursionError:
        raise InputError(f"{name}: not valid YAML: nested too deeply.") from None
    except yaml.YAMLError:
        raise InputError(f"{name}: not valid YAML.") from None


def _with(block: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    block = block if isinstance(block, Mapping) else {}
    return {**block, path[0]: _with(block.get(path[0]), path[1:], value)}


def _explain(error: ValidationError, shape: type[BaseModel]) -> str:
    faults, keys = error.errors(include_url=False), all_keys(shape)
    fault = faults[0]
    path = [str(part) for part in fault["loc"]]
    if fault["type"] == "extra_forbidden":
        key = ".".join(path)
        moved = [known for known in keys if known.endswith(f".{path[-1]}")]
        siblings = [known for known in keys if known.split(".")[:-1] == path[:-1]]
        return f"unknown key '{key}'. {suggest(moved[0] if moved else key, moved or siblings)}"
    # The rest of the path names a list's item, or one of a key's allowed forms.
    depth = max(n for n in range(len(path) + 1) if n == 0 or ".".join(path[:n]) in keys)
    key = ".".join(path[:depth])
    if fault["type"] == "model_type":
        inside = (known for known in keys if known.startswith(f"{key}."))
        return f"'{key}' must be a block of keys: {listing(inside)}."
    same_key = [each["msg"] for each in faults if each["loc"][:depth] == fault["loc"][:depth]]
    message = ", or ".join(dict.fromkeys(same_key)).replace("Value error, ", "")
    message = message.replace("Input should", "should")
    if key.endswith("api_key_env"):
        return f"{key}: give the name of an environment variable, in capitals, and not the key."
    # An address may hold a secret.
    if isinstance(fault["input"], dict) or key.endswith(("api_base", "url")):
        return f"{key}: {message}." if key else f"{message}."
    return f"{key} is {fault['input']!r}: {message}."


def all_keys(block: Any = Config, prefix: str = "") -> list[str]:
    """Every block and key, as a dotted path."""
    keys = []
    for name, field in getattr(block, "model_fields", {}).items():
        keys += [prefix + name, *all_keys(field.annotation, f"{prefix}{name}.")]
    return keys
