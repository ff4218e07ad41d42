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
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class ChatEndpoint:
    def __init__(self, config: ChatConfig, block: str) -> None:
        self._block, self._seconds = block, config.timeout_seconds
        self._key = os.environ.get(config.key_name or "", "").strip()
        url, _, query = config.base_url.partition("?")
        # Azure's dated versions want a key in a header of their own, but not an Entra token.
        is_azure_key = query and not self._key.startswith("eyJ")
        self._credentials = (
            {"api-key": self._key} if is_azure_key else {"authorization": f"Bearer {self._key}"}
        )
        http = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not is_loopback(config.host),
            event_hooks={"request": [self._set_headers], "response": [self._set_deadline]},
        )
        self._client = openai.OpenAI(
            api_key="set by the hook",
            base_url=url,
            default_query=dict(parse_qsl(query)),
            max_retries=0,
            timeout=openai.Timeout(config.timeout_seconds, connect=10),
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
        """Return the body of a 200 reply, which may still hold an error."""
        usage.count("network_calls")
        try:
            text = self._client.post(route, body=request, cast_to=str)
        except openai.APIStatusError as error:
            body = self._parse(error.response.text)
            wait = error.response.headers.get("retry-after")
            problem = body.get("error") or body or self._redact(error.response.text)
            raise classify(error.status_code, problem, wait, self._block) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            failure = Transient if isinstance(cause, _NEVER_SENT) else Lost
            raise failure(f"{type(cause).__name__} at {self._client.base_url}") from None
        if not (body := self._parse(text)):
            raise Lost("the reply is not JSON")
        return body

    def get(self, route: str) -> dict[str, Any]:
        """Return a route's JSON object, or an empty dict if the request fails."""
        usage.count("network_calls")
        try:
            return self._parse(self._client.get(route, cast_to=str, options={"timeout": 20}))
        except openai.APIError:
            return {}

    def _parse(self, text: str) -> dict[str, Any]:
        try:
            # Re-serialize before redacting, since a server may escape characters of the key.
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
        return re.sub("".join(map(_any_escaping, self._key)), "[key]", text)


class _Deadline(httpx2.SyncByteStream):
    """A stream with a total time limit. Keep-alive white space would defeat a read timeout."""

    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def __iter__(self) -> Iterator[bytes]:
        for part in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply took too long")
            yield part

    def close(self) -> None:
        self._stream.close()


def _any_escaping(character: str) -> str:
    """Return a regex for a character, literal or escaped as in a URL, HTML or nested JSON."""
    if character.isalnum():
        return character
    code = f"(?i:{ord(character):02x})"
    return rf"(?:%{code}|&#?\w{{1,6}};|\\{{1,8}}u00{code}|\\{{0,7}}{re.escape(character)})"
