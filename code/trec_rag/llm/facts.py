"""A model's context size and prices, from its config or else its server's list."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat, ValidationError

from trec_rag.core.chat_config import ChatModel
from trec_rag.core.documents import Record


class Facts(Record):
    context_tokens: int | None = None
    input_usd_per_million: NonNegativeFloat | None = None
    output_usd_per_million: NonNegativeFloat | None = None
    # The server shortens a prompt that does not fit, where others refuse it.
    cuts_prompts: bool = False

    def under(self, settings: ChatModel) -> "Facts":
        return self.model_copy(
            update=settings.model_dump(include=set(Facts.model_fields), exclude_none=True)
        )

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        if self.input_usd_per_million is None or self.output_usd_per_million is None:
            return None
        return (
            input_tokens * self.input_usd_per_million + output_tokens * self.output_usd_per_million
        ) / 1e6


def is_ollama(models: list[dict[str, Any]], settings: ChatModel) -> bool:
    """By the owner that it lists for its own models, or else by its port."""
    owners = [entry.get("owned_by") for entry in models]
    return "library" in owners or (bool(models) and urlsplit(settings.base_url).port == 11434)


def ollama_facts(running: list[dict[str, Any]], name: str) -> Facts:
    sizes = {str(entry.get("name")).lower(): entry.get("context_length") for entry in running}
    context = sizes.get(name.lower()) or sizes.get(f"{name.lower()}:latest")
    return Facts(context_tokens=context if isinstance(context, int) else None, cuts_prompts=True)


def listed_facts(models: list[dict[str, Any]], name: str) -> Facts | None:
    """As OpenRouter, vLLM and llama.cpp list them. A server with one model takes any name."""
    by_id = {entry.get("id"): entry for entry in models}
    entry = by_id.get(name) or by_id.get(name.partition(":")[0])
    if not entry and len(models) == 1 and "pricing" not in models[0]:
        entry = models[0]
    if not entry:
        return None
    context = entry.get("context_length") or entry.get("max_model_len")
    context = context or (entry.get("meta") or {}).get("n_ctx")
    try:
        prices = [float(entry["pricing"][kind]) * 1e6 for kind in ("prompt", "completion")]
        return Facts(
            context_tokens=context,
            input_usd_per_million=prices[0],
            output_usd_per_million=prices[1],
        )
    except (KeyError, TypeError, ValueError, ValidationError):
        # Routers, whose price depends on the model that they pick, list a negative one.
        return Facts(context_tokens=context if isinstance(context, int) else None)
