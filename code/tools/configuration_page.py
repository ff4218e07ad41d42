"""Writes the tables of docs/configuration.md from the config's models."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from trec_rag.core.config.schema import ChatConfig, Config

PAGE = Path(__file__).parents[2] / "docs/configuration.md"
HEAD = "| Key | Default | Meaning |\n|---|---|---|"
CHAT = (
    "## Chat models\n\n{} and `generation.helper` also take these keys. Naming a model and no "
    "strategy chooses `llm`, or `single_pass` for `generation`."
)


def rows(block: BaseModel, prefix: str, skipped: Collection[str] = ()) -> Iterator[str]:
    for name, field in type(block).model_fields.items():
        value = getattr(block, name)
        if isinstance(value, BaseModel) and not field.description:
            yield from rows(value, f"{prefix}{name}.")
        elif name not in skipped:
            unset = value in (None, ()) or isinstance(value, BaseModel)
            shown = "" if unset else "`" + json.dumps(value, default=str).replace('"', "") + "`"
            yield f"| `{prefix}{name}` | {shown} | {field.description or ''} |"


def renewed(page: str) -> str:
    parts, chatting = [], []
    for name, block in Config():
        chats = isinstance(block, ChatConfig)
        chatting += [f"`{name}`"] * chats
        own = rows(block, f"{name}.", ChatConfig.model_fields if chats else ())
        parts += [f"## {name}", "\n".join([HEAD, *own])]
    parts += [CHAT.format(", ".join(chatting)), "\n".join([HEAD, *rows(ChatConfig(), "")])]
    tables = "\n\n".join(["", *parts, ""])
    return re.sub(r"(?s)(?<=models\. -->).*(?=<!-- End)", lambda _: tables, page)


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
