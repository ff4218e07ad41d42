"""A model's context size and prices, from its config or else from its server."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat, ValidationError

from trec_rag.core.chat_config import ChatModel
from trec_rag.core.documents import Record
from trec_rag.core.errors import TrecRagError
from trec_rag.llm.failures import Transient

if TYPE_CHECKING:
    from trec_rag.llm.endpoint import Endpoint

_OLLAMA_PORT = 11434


class Facts(Record):
    context_tokens: int | None = None
    input_usd_per_million: NonNegativeFloat | None = None
    output_usd_per_million: NonNegativeFloat | None = None
    # The server shortens a prompt that does not fit, where others refuse it.
    cuts_prompts: bool = False
    # The server takes tools, but does not show them to this model.
    ignores_tools: bool = False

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


def served_facts(endpoint: "Endpoint", settings: ChatModel) -> Facts | None:
    """What the server says of the model. Ollama and llama.cpp say more outside the standard API."""
    models, name = _rows(endpoint.get("models"), "data"), settings.model_name
    owners = [entry.get("owned_by") for entry in models]
    root = settings.base_url.removesuffix("/v1")
    if "library" in owners or (models and urlsplit(root).port == _OLLAMA_PORT):
        # It gives the context size only of a loaded model, and an empty prompt loads one.
        with suppress(Transient, TrecRagError):
            endpoint.complete({"model": name, "stream": False}, f"{root}/api/generate")
        running = _rows(endpoint.get(f"{root}/api/ps"), "models")
        sizes = {str(entry.get("name")).lower(): entry.get("context_length") for entry in running}
        context = sizes.get(name.lower()) or sizes.get(f"{name.lower()}:latest")
        return Facts(
            context_tokens=context if isinstance(context, int) else None, cuts_prompts=True
        )
    facts = _listed_facts(models, name)
    if facts and "llamacpp" in owners:
        template = endpoint.get(f"{root}/props").get("chat_template_caps")
        if isinstance(template, dict) and template.get("supports_tools") is False:
            return facts.model_copy(update={"ignores_tools": True})
    return facts


def _rows(page: dict[str, Any], field: str) -> list[dict[str, Any]]:
    rows = page.get(field)
    return [each for each in rows if isinstance(each, dict)] if isinstance(rows, list) else []


def _listed_facts(models: list[dict[str, Any]], name: str) -> Facts | None:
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
