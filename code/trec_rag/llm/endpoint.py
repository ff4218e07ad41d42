"""One request to an OpenAI-compatible server, through the openai SDK."""

import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

import httpx2
import openai

from trec_rag.core import usage
from trec_rag.core.config.schema import ChatConfig
from trec_rag.core.network import is_loopback
from trec_rag.llm.server import Lost, Transient, classify

_SENT_HEADERS = {
    "accept",
    "accept-encoding",
    "content-length",
    "content-type",
    "host",
    "user-agent",
}


class _Deadline(httpx2.SyncByteStream):
    """Servers keep a slow reply alive with white space, which would put off any read timeout."""

    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def __iter__(self) -> Iterator[bytes]:
        for part in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply took too long")
            yield part

    def close(self) -> None:
        self._stream.close()


class ChatEndpoint:
    def __init__(self, settings: ChatConfig, block: str) -> None:
        self._block, self._seconds = block, settings.timeout_seconds
        self._key = os.environ.get(settings.key_name or "", "").strip()
        url, _, query = settings.base_url.partition("?")
        # Azure's dated versions want a key in a header of their own, but not an Entra token.
        is_azure_key = query and not self._key.startswith("eyJ")
        self._credentials = (
            {"api-key": self._key} if is_azure_key else {"authorization": f"Bearer {self._key}"}
        )
        http = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not is_loopback(settings.host),
            event_hooks={"request": [self._set_headers], "response": [self._set_deadline]},
        )
        self._client = openai.OpenAI(
            api_key="set by the hook",
            base_url=url,
            default_query=dict(parse_qsl(query)),
            max_retries=0,
            timeout=openai.Timeout(settings.timeout_seconds, connect=10),
            http_client=http,
        )

    def _set_headers(self, request: Any) -> None:
        # The SDK adds headers from OPENAI_* variables, which were not meant for this server.
        for name in set(request.headers) - _SENT_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers.update(self._credentials)

    def _set_deadline(self, response: Any) -> None:
        response.stream = _Deadline(response.stream, time.monotonic() + self._seconds)

    def complete(self, request: dict[str, Any], route: str = "chat/completions") -> dict[str, Any]:
        """The body of a 200 reply, which may still hold an error."""
        usage.count("network_calls")
        try:
            text = self._client.post(route, body=request, cast_to=str)
        except openai.APIStatusError as error:
            body = self._parse(error.response.text)
            wait = error.response.headers.get("retry-after")
            problem = body.get("error") or body or self._redact(error.response.text)
            raise classify(error.status_code, problem, wait, self._block) from None
        except openai.APIConnectionError as error:
            cause = type(error.__cause__ or error).__name__
            never_sent = cause in ("ConnectError", "ConnectTimeout", "ProxyError")
            raise (Transient if never_sent else Lost)(
                f"{cause} at {self._client.base_url}"
            ) from None
        if not (body := self._parse(text)):
            raise Lost("the reply is not JSON")
        return body

    def get(self, route: str) -> dict[str, Any]:
        """Empty if the server has no such page."""
        usage.count("network_calls")
        try:
            return self._parse(self._client.get(route, cast_to=str, options={"timeout": 20}))
        except openai.APIError:
            return {}

    def _parse(self, text: str) -> dict[str, Any]:
        try:
            # Written out again first, since a server may escape characters of the key.
            body = json.loads(self._redact(json.dumps(json.loads(text))))
        except ValueError:
            return {}
        # Gemini wraps an error in a list.
        if isinstance(body, list) and body:
            body = body[0]
        return body if isinstance(body, dict) else {}

    def _redact(self, text: str) -> str:
        # Servers echo keys in errors. A local server's key may be a plain word, and no secret.
        if len(self._key) < 8:
            return text
        return re.sub("".join(map(_however_escaped, self._key)), "[key]", text)


def _however_escaped(character: str) -> str:
    """A pattern for it as it stands, or as a URL, HTML or JSON within JSON would write it."""
    if character.isalnum():
        return character
    code = f"(?i:{ord(character):02x})"
    return rf"(?:%{code}|&#?\w{{1,6}};|\\{{1,8}}u00{code}|\\{{0,7}}{re.escape(character)})"
