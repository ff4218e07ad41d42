"""Asking a chat model for one label on each of several items."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import create_model

from trec_rag.core.chat import Chat, Prompts

PROMPTS = Prompts(__file__)


def ask_labels(
    chat: Chat,
    prompt: str,
    context: Mapping[str, object],
    items: Sequence[object],
    labels: Sequence[str],
) -> list[str]:
    """Each item has a required key in the reply, so a short reply fails and shifts no label."""
    keys = [f"item_{number}" for number in range(1, len(items) + 1)]
    fields: dict[str, Any] = dict.fromkeys(keys, (Literal[tuple(labels)], ...))
    data = {**context, **dict(zip(keys, items, strict=True))}
    reply = chat.ask(PROMPTS(prompt), data, create_model("Labels", **fields))
    return [getattr(reply, key) for key in keys]
