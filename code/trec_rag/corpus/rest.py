"""Requests to a Pyserini REST server: paced, recorded, and tried again while that may help."""

import json
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import requests
from pydantic import BaseModel

from trec_rag.core import usage
from trec_rag.core.errors import InputError, TrecRagError, Unavailable
from trec_rag.core.tables import well_formed
from trec_rag.corpus.attempts import Ledger
from trec_rag.corpus.endpoint import Endpoint
from trec_rag.corpus.pacing import turn

Reply = TypeVar("Reply", bound=BaseModel)

TIMEOUT = 30
# After each failed attempt. A server that sheds load asks for one second, but judges by the
# last minute, so together these outlast a minute.
PAUSES = (3.0, 8.0, 20.0, 40.0, 3.0)
_LONGEST_RETRY_AFTER = 7 * 24 * 3600


class _TryAgain(Exception):
    def __init__(self, reason: str, after: float = 0) -> None:
        self.reason, self.after = reason, after


class RestClient:
    def __init__(self, endpoint: Endpoint, ledger: Ledger) -> None:
        self._endpoint, self._ledger = endpoint, ledger

    def get(self, route: str, shape: type[Reply], **parameters: str | int) -> Reply:
        url = f"{self._endpoint.url}/{route}"
        for pause in PAUSES:
            with turn(self._endpoint, self._ledger):
                usage.count("network_calls")
                attempt = self._ledger.begin(url, str(parameters.get("query", "")))
                try:
                    reply = self._read(self._send(url, parameters), shape)
                except _TryAgain as failure:
                    reason = failure.reason
                    self._ledger.hold(self._endpoint.origin, max(pause, failure.after), reason)
                    self._ledger.finish(attempt, reason)
                except TrecRagError as error:
                    self._ledger.finish(attempt, str(error))
                    raise
                else:
                    self._ledger.finish(attempt, "ok")
                    return reply
        raise Unavailable(
            f"{self._endpoint.origin} failed {len(PAUSES)} times ({reason}). Run this again later."
        )

    def _send(self, url: str, parameters: dict[str, str | int]) -> requests.Response:
        with requests.Session() as session:
            # A proxy has no business with this machine's own servers.
            session.trust_env = not self._endpoint.is_loopback
            try:
                return session.get(
                    url, params=parameters, auth=self._sign, timeout=TIMEOUT, allow_redirects=False
                )
            except requests.RequestException as error:
                # Its message quotes the request, or whatever the server sent.
                raise _TryAgain(type(error).__name__) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """A plain header would be replaced by a login from .netrc."""
        if self._endpoint.token:
            request.headers["Authorization"] = f"Bearer {self._endpoint.token}"
        return request

    def _read(self, response: requests.Response, shape: type[Reply]) -> Reply:
        status = response.status_code
        if status == 200:
            try:
                # Pydantic's own parser refuses the halves of emoji that web text holds.
                return shape.model_validate(json.loads(response.content))
            except (ValueError, RecursionError):
                raise _TryAgain("HTTP 200, but not a Pyserini reply") from None
        said = self._complaint(response)
        if status in (408, 429) or status >= 500:
            raise _TryAgain(said, min(_retry_after(response), _LONGEST_RETRY_AFTER))
        message = f"{self._endpoint.url} answered {said}."
        if status in (401, 403):
            raise InputError(f"{message} Set PYSERINI_API_TOKEN to a token that it accepts.")
        if response.is_redirect:
            raise InputError(f"{message} Redirects are not followed: correct INDEX_URL.")
        if "Document not found" in said:
            raise TrecRagError(f"{message} If the index has changed, raise retrieval.corpus_epoch.")
        raise InputError(f"{message} Check INDEX_URL and the config's retrieval block.")

    def _complaint(self, response: requests.Response) -> str:
        said = f"HTTP {response.status_code}"
        with suppress(ValueError, KeyError, TypeError):
            said += f": {response.json()['error']}"
        if token := self._endpoint.token:
            said = said.replace(token, "[token]")
        return well_formed(" ".join(said.split())[:200].rstrip("."))


def _retry_after(response: requests.Response) -> float:
    """The header holds seconds or a date."""
    given = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(given)
        return max(0.0, mktime_tz(date) - time.time() if date else float(given))
    return 0.0
