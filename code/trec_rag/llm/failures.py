"""What a chat server's error means for the call, and for the run."""

import re
from typing import Any

from trec_rag.core.chat import AccountBlocked, ChatError, Declined
from trec_rag.core.errors import InputError, TrecRagError

_UNKNOWN_MODEL = re.compile(
    r"(?i)not a valid model|(?:unknown|invalid) model|model\b.{0,80}(?:not found|not exist)"
)
# Providers send these under several statuses, 400 among them, so their words decide.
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


class Transient(Exception):
    """Worth sending again, after `wait` seconds if the server said how long."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Lost(Transient):
    """The request may have been served and billed, but no reply came back."""


class ContextTooSmall(Declined):
    """It says nothing of what the model would reply once its server gives it more."""

    passing = True


class RequestRefused(ChatError):
    """The server will not take the request as it is. `said` may name the part at fault."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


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
        return (
            ChatError(message)
            if availability.get("retryable") is False
            else Transient(message, wait)
        )
    advice = f". Set {block}.context_tokens" if "context" in said.lower() else ""
    return RequestRefused(
        f"the server refused the request ({message}){advice}", f"{said} {fields.get('param') or ''}"
    )


def _retry_delay(fields: dict[str, Any]) -> str | None:
    """Google gives it among the error's details, as "41s"."""
    details = fields.get("details")
    for detail in details if isinstance(details, list) else ():
        if delay := _mapping(detail).get("retryDelay"):
            return str(delay).removesuffix("s")
    return None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", str(value)) else None
