"""The manual's tables of config keys, made from the configs' models."""

import json
from collections.abc import Collection, Iterator

from pydantic import BaseModel

from trec_rag.claims.config import ClaimsConfig
from trec_rag.core.config.schema import ChatConfig, Config, TelemetryConfig

_HEAD = "| Key | Default | Meaning |\n|---|---|---|"
_ALSO_CHAT = "This block also takes the keys of [a chat model](#chat-models)."
_CHAT = (
    "## Chat models\n\nEach of {} and `generation.helper` can name a "
    "[chat model](chat-models.md) with these keys, as in `generation.model`. If you name a model "
    "and no strategy, the strategy becomes `llm`, or `single_pass` for `generation`."
)


def experiment_keys() -> str:
    """A table for each block, and one for the keys that all blocks with a chat model share."""
    parts, chat_blocks = [], []
    for name, block in Config():
        parts.append(f"## {name}")
        shared = []
        if isinstance(block, ChatConfig):
            parts.append(_ALSO_CHAT)
            chat_blocks.append(f"`{name}`")
            shared = [f"{name}.{key}" for key in ChatConfig.model_fields]
        parts.append(_table(block, f"{name}.", shared))
    return "\n\n".join([*parts, _CHAT.format(", ".join(chat_blocks)), _table(ChatConfig())])


def claims_keys() -> str:
    """One table, without the keys of tracing that an experiment has too."""
    shared = [f"telemetry.{key}" for key in TelemetryConfig.model_fields]
    return _table(ClaimsConfig(), skipped=shared)


def _table(block: BaseModel, prefix: str = "", skipped: Collection[str] = ()) -> str:
    return "\n".join([_HEAD, *_rows(block, prefix, skipped)])


def _rows(block: BaseModel, prefix: str, skipped: Collection[str]) -> Iterator[str]:
    for name, field in type(block).model_fields.items():
        key, value = prefix + name, getattr(block, name)
        if isinstance(value, BaseModel) and not field.description:
            yield from _rows(value, f"{key}.", skipped)
        elif key not in skipped:
            yield f"| `{key}` | {_default(value)} | {field.description or ''} |"


def _default(value: object) -> str:
    if value in (None, (), "") or isinstance(value, BaseModel):
        return ""
    return "`" + json.dumps(value, default=str).replace('"', "") + "`"
