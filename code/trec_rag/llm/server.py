"""What a chat server says: a model's context size and prices, and what its errors mean."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat

from trec_rag.core.chat import AccountBlocked, ChatError, Declined
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.records.documents import Record

if TYPE_CHECKING:
    from trec_rag.llm.endpoint import ChatEndpoint

_UNKNOWN_MODEL = re.compile(
    r"(?i)not a valid model|(?:unknown|invalid) model|model\b.{0,80}(?:not found|not exist)"
)
# Providers send these errors under several statuses, including 400, so the text decides.
_BAD_KEY = re.compile(
    r"(?i)(?:valid|incorrect|missing) (?:x-)?api.?key"
    r"|api.?key.{0,12}(?:invalid|not valid|expired|not found)"
)
_NO_CREDIT = re.compile(
    r"(?i)insufficient.(?:quota|balance|credit|funds)|balance is too low|credits are depleted"
    r"|billing.(?:hard.limit|not.active)"
)
_BLOCKED = re.compile(
    r"(?i)api usage limit|spend(?:ing)? (?:cap|limit)|enable billing|location is not supported"
    r"|(?:organization|account) has been (?:disabled|suspended|deactivated)"
)

_OLLAMA_PORT = 11434


class ModelInfo(Record):
    context_tokens: int | None = None
    input_usd_per_million: NonNegativeFloat | None = None
    output_usd_per_million: NonNegativeFloat | None = None
    # The server silently truncates a prompt that does not fit.
    cuts_prompts: bool = False
    # The server takes tools, but does not show them to this model.
    ignores_tools: bool = False

    def under(self, config: ChatConfig) -> "ModelInfo":
        """Return a copy in which the config's values override the server's."""
        return self.model_copy(
            update=config.model_dump(include=set(ModelInfo.model_fields), exclude_none=True)
        )

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        if self.input_usd_per_million is None or self.output_usd_per_million is None:
            return None
        return (
            input_tokens * self.input_usd_per_million + output_tokens * self.output_usd_per_million
        ) / 1e6


def served_info(endpoint: "ChatEndpoint", config: ChatConfig) -> ModelInfo | None:
    """Ask the server about the model. Ollama and llama.cpp say more on non-standard routes."""
    models, name = _rows(endpoint.get("models"), "data"), config.model_name
    owners = [entry.get("owned_by") for entry in models]
    root = config.base_url.removesuffix("/v1")
    if "library" in owners or (models and urlsplit(root).port == _OLLAMA_PORT):
        # Ollama reports the context size only of a loaded model, and an empty prompt loads it.
        with suppress(Transient, TrecRagError):
            endpoint.complete({"model": name, "stream": False}, f"{root}/api/generate")
        running = _rows(endpoint.get(f"{root}/api/ps"), "models")
        sizes = {str(entry.get("name")).lower(): entry.get("context_length") for entry in running}
        context = sizes.get(name.lower()) or sizes.get(f"{name.lower()}:latest")
        return ModelInfo(
            context_tokens=context if isinstance(context, int) else None, cuts_prompts=True
        )
    info = _listed_info(models, name)
    if info and "llamacpp" in owners:
        template = _mapping(endpoint.get(f"{root}/props").get("chat_template_caps"))
        if template.get("supports_tools") is False:
            return info.model_copy(update={"ignores_tools": True})
    return info


def _listed_info(models: list[dict[str, Any]], name: str) -> ModelInfo | None:
    """Read an OpenRouter, vLLM or llama.cpp model list. A one-model server takes any name."""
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
        return ModelInfo(
            context_tokens=context,
            input_usd_per_million=prices[0],
            output_usd_per_million=prices[1],
        )
    except (KeyError, TypeError, ValueError):
        # Prices may be missing, or negative for a router whose price depends on the model it picks.
        return ModelInfo(context_tokens=context if isinstance(context, int) else None)


class Transient(Exception):
    """A failure that is worth retrying, after `wait` seconds if the server gave a delay."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Lost(Transient):
    """The request may have been served and billed, but no reply came back."""


class ContextTooSmall(Declined):
    """A small context cut the reply off. The same request may succeed with a larger context."""

    transient = True


class RequestRefused(ChatError):
    """The server will not take the request as it is. `said` may name the part at fault."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def classify(
    status: int, error: Any, retry_after: str | None, block: str
) -> Transient | TrecRagError:
    """Map a server error, whose fields are all optional, to an exception. In a 200 reply, the
    error's own code is used as the status."""
    fields = _mapping(error)
    metadata, availability = _mapping(fields.get("metadata")), _mapping(fields.get("availability"))
    if status == 200:
        status = int(_number(fields.get("code")) or _number(fields.get("http_status")) or 502)
    said = " ".join(
        str(part) for part in [fields.get("message", error), metadata.get("raw")] if part
    )
    message = f"HTTP {status}: {' '.join(said.split())[:400]}".rstrip(".: ")
    wait = _number(retry_after or availability.get("retry_after") or _retry_delay(fields))
    codes_and_words = f"{fields.get('code')} {fields.get('type')} {said}"
    if metadata.get("limit_source") == "openrouter_in_flight_budget" and wait is not None:
        return Transient(message, wait)
    if status == 402 or _NO_CREDIT.search(codes_and_words):
        return AccountBlocked(
            f"The balance for {block}.model is empty ({message}). Add credit to go on."
        )
    if fields.get("code") == "content_filter" or (
        status == 403 and (metadata.get("reasons") or re.search(r"(?i)moderat|flagged", said))
    ):
        return Declined(f"moderation refused the request ({message})")
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(codes_and_words)):
        return InputError(f"The server refused the key ({message}). Check {block}.api_key_env.")
    if (wait is None and _BLOCKED.search(said)) or (
        status == 403 and re.search(r"(?i)\bkey\b|limit|region|permission|access to", said)
    ):
        return AccountBlocked(f"The key may not use {block}.model ({message}). Check its limits.")
    if status == 404 or 300 <= status < 400 or (status == 400 and _UNKNOWN_MODEL.search(said)):
        return InputError(
            f"No endpoint serves {block}.model ({message}). Check it and {block}.api_base. On "
            "OpenRouter, a provider must keep no data and support structured replies, and "
            f"{block}.temperature and {block}.reasoning_effort if they are set."
        )
    if status in (408, 504):
        return Lost(message, wait)
    # llama.cpp sends a 500 for a parameter that it was not started to serve.
    if status in (409, 429) or (status >= 500 and "requires --" not in said):
        if availability.get("retryable") is False:
            return ChatError(message)
        return Transient(message, wait)
    advice = f". Set {block}.context_tokens" if "context" in said.lower() else ""
    return RequestRefused(
        f"the server refused the request ({message}){advice}", f"{said} {fields.get('param') or ''}"
    )


def _retry_delay(fields: dict[str, Any]) -> str | None:
    """Return the retry delay that Google gives in an error's details, such as "41s"."""
    for detail in _rows(fields, "details"):
        if delay := detail.get("retryDelay"):
            return str(delay).removesuffix("s")
    return None


def _rows(page: dict[str, Any], field: str) -> list[dict[str, Any]]:
    rows = page.get(field)
    return [each for each in rows if isinstance(each, dict)] if isinstance(rows, list) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", str(value)) else None
