"""What a chat server's error means for the call, and for the run."""

import re
from typing import Any

from trec_rag.core.chat import ChatError, Declined
from trec_rag.core.errors import Halt, InputError, TrecRagError

_UNKNOWN_MODEL = re.compile(
    r"(?i)not a valid model|(?:unknown|invalid) model|model\b.{0,80}(?:not found|not exist)"
)


class Transient(Exception):
    """Worth sending again, after `wait` seconds if the server said how long."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Lost(Transient):
    """The request may have been served and billed, but no reply came back."""


def classify(
    status: int, error: Any, retry_after: str | None, block: str
) -> Transient | TrecRagError:
    """Every field of `error` is optional. Inside a 200 reply, its own code counts."""
    fields = _mapping(error)
    metadata, availability = _mapping(fields.get("metadata")), _mapping(fields.get("availability"))
    if status == 200:
        status = int(_number(fields.get("code")) or _number(fields.get("http_status")) or 502)
    said = " ".join(
        str(part) for part in [fields.get("message", error), metadata.get("raw")] if part
    )
    message = f"HTTP {status}: {' '.join(said.split())[:400]}".rstrip(".: ")
    wait = _number(retry_after or availability.get("retry_after"))
    in_flight = metadata.get("limit_source") == "openrouter_in_flight_budget" and wait is not None
    if (status == 402 and not in_flight) or fields.get("code") == "insufficient_quota":
        return Halt(f"The balance for {block}.model is empty ({message}). Add credit to go on.")
    if status == 403 and (metadata.get("reasons") or re.search(r"(?i)moderat|flagged", said)):
        return Declined(f"moderation refused the request ({message})")
    if status == 403 and re.search(r"(?i)\bkey\b|limit|region", said):
        return Halt(f"The key may not use {block}.model ({message}). Check its limits.")
    if status == 401:
        return InputError(f"The server refused the key ({message}). Check {block}.api_key_env.")
    if status == 404 or 300 <= status < 400 or (status == 400 and _UNKNOWN_MODEL.search(said)):
        return InputError(
            f"No endpoint serves {block}.model ({message}). Check it and {block}.api_base. On "
            "OpenRouter, a provider must keep no data and support structured replies, and "
            f"{block}.temperature and {block}.reasoning_effort if they are set."
        )
    if status in (408, 504):
        return Lost(message, wait)
    if status in (402, 409, 429) or status >= 500:
        return (
            ChatError(message)
            if availability.get("retryable") is False
            else Transient(message, wait)
        )
    advice = f". Set {block}.context_tokens" * ("context" in said.lower())
    return ChatError(f"the server refused the request ({message}){advice}")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", str(value)) else None
