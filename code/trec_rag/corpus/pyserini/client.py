"""An index behind a Pyserini REST server. Requests are paced, logged and retried."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import quote

import requests
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, FiniteFloat
from requests_ratelimiter import Limiter, Rate, SQLiteBucket
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from trec_rag.core import usage
from trec_rag.core.errors import InputError, TrecRagError, Unavailable
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import safe_name
from trec_rag.corpus.pyserini.endpoint import RequestLog, read_endpoint
from trec_rag.corpus.pyserini.formats import body_of, capped, with_bodies

TIMEOUT = 30
# Seconds to wait after each failed attempt. An overloaded server asks for one second, but measures
# its load over the last minute, so the pauses add up to more than a minute.
PAUSES = (3.0, 8.0, 20.0, 40.0, 3.0)
_LONGEST_WAIT = 120
_LONGEST_RETRY_AFTER = 7 * 24 * 3600

_Reply = TypeVar("_Reply", bound=BaseModel)


class _Stored(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    docid: str
    doc: Any = None


class _Candidate(_Stored):
    score: FiniteFloat


class _Found(BaseModel):
    candidates: list[_Candidate]


class _TryAgain(Exception):
    def __init__(self, reason: str, after: float = 0) -> None:
        self.reason, self.after = reason, after


class HostedIndex:
    def __init__(self, index: str, epoch: str, cache: Cache, least_interval: float = 0) -> None:
        endpoint = read_endpoint(index)
        self._endpoint, self._log = endpoint, RequestLog(cache.root)
        self.seconds_per_search = max(endpoint.interval, least_interval)
        self.identity = {"retrieval.index": endpoint.url, "retrieval.corpus_epoch": epoch}

    def prepare(self, on_progress: Callable[[int], None]) -> list[str]:
        # No test request is sent, since an experiment whose searches are cached needs no server.
        return self._endpoint.notes

    def restate(self, query: str, topic: Topic | None) -> tuple[str, None]:
        return capped(query), None

    def search(
        self, query: str, depth: int, topic: Topic | None = None
    ) -> list[tuple[str, float, bytes]]:
        if not query.strip():
            return []
        found = self._get("search", _Found, query=query, hits=depth).candidates
        return with_bodies(
            ((each.docid, each.score, each.doc) for each in found), self._endpoint.url
        )

    def suggestions(self, text: str) -> dict[str, str]:
        return {}

    def body(self, id: str) -> bytes:
        if body := body_of(id, self._get(f"doc/{quote(id, safe='')}", _Stored).doc):
            return body
        raise TrecRagError(f"{self._endpoint.url} no longer holds the text of '{id}'.")

    def _get(self, route: str, reply_type: type[_Reply], **parameters: str | int) -> _Reply:
        # Pauses are recorded in the request log, so that every process observes them.
        pauses = iter(PAUSES)
        retrying = Retrying(
            retry=retry_if_exception_type(_TryAgain),
            stop=stop_after_attempt(len(PAUSES)),
            reraise=True,
        )
        try:
            return retrying(lambda: self._attempt(route, parameters, reply_type, next(pauses)))
        except _TryAgain as failure:
            raise Unavailable(
                f"{self._endpoint.origin} failed {len(PAUSES)} times ({failure.reason}). "
                "Run this again later."
            ) from None

    def _attempt(
        self, route: str, parameters: dict[str, str | int], reply_type: type[_Reply], pause: float
    ) -> _Reply:
        url = f"{self._endpoint.url}/{route}"
        with self._request_slot():
            usage.count("network_calls")
            attempt = self._log.begin(url, str(parameters.get("query", "")))
            try:
                reply = self._read(self._send(url, parameters), reply_type)
            except _TryAgain as failure:
                self._log.hold(self._endpoint.origin, max(pause, failure.after), failure.reason)
                self._log.finish(attempt, failure.reason)
                raise
            except TrecRagError as error:
                self._log.finish(attempt, str(error))
                raise
            self._log.finish(attempt, "ok")
            return reply

    @contextmanager
    def _request_slot(self) -> Iterator[None]:
        """Allow one request at a time, so that none is sent before a refusal has been logged."""
        stem = self._log.path.with_name(safe_name(self._endpoint.origin))
        stem.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{stem}.lock"):
            self._wait_out_backoff()
            if self.seconds_per_search:
                rate = Rate(1, math.ceil(1000 * self.seconds_per_search))
                with Limiter(SQLiteBucket.init_from_file([rate], db_path=f"{stem}.pace")) as pace:
                    pace.try_acquire()
            yield

    def _wait_out_backoff(self) -> None:
        while wait := self._log.waits().get(self._endpoint.origin):
            left = wait.not_before - time.time()
            if left > _LONGEST_WAIT:
                raise Unavailable(
                    f"{wait.origin} asked for a pause ({wait.reason}), of which {left:,.0f} s are "
                    "left. Run this again then, or see `trec-rag pending`."
                )
            # Sleep in short steps, because the user may clear the wait.
            time.sleep(min(max(left, 0), 1))

    def _send(self, url: str, parameters: dict[str, str | int]) -> requests.Response:
        with requests.Session() as session:
            # Requests to this machine do not go through a proxy.
            session.trust_env = not self._endpoint.is_loopback
            try:
                return session.get(
                    url, params=parameters, auth=self._sign, timeout=TIMEOUT, allow_redirects=False
                )
            except requests.RequestException as error:
                # Give only the type: the message quotes the request, or whatever the server sent.
                raise _TryAgain(type(error).__name__) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the token as an auth hook, since a .netrc login would replace a plain header."""
        if self._endpoint.token:
            request.headers["Authorization"] = f"Bearer {self._endpoint.token}"
        return request

    def _read(self, response: requests.Response, reply_type: type[_Reply]) -> _Reply:
        status = response.status_code
        if status == 200:
            try:
                # Pydantic's own parser refuses lone surrogates, which occur in web text.
                return reply_type.model_validate(json.loads(response.content))
            except (ValueError, RecursionError):
                raise _TryAgain("HTTP 200, but not a Pyserini reply") from None
        error_text = self._error_text(response)
        if status in (408, 429) or status >= 500:
            raise _TryAgain(error_text, min(_retry_after(response), _LONGEST_RETRY_AFTER))
        message = f"{self._endpoint.url} answered {error_text}."
        if status in (401, 403):
            raise InputError(f"{message} Set PYSERINI_API_TOKEN to a token that it accepts.")
        if response.is_redirect:
            raise InputError(f"{message} Redirects are not followed: correct INDEX_URL.")
        if "Document not found" in error_text:
            raise TrecRagError(f"{message} If the index has changed, raise retrieval.corpus_epoch.")
        raise InputError(f"{message} Check INDEX_URL and the config's retrieval block.")

    def _error_text(self, response: requests.Response) -> str:
        error_text = f"HTTP {response.status_code}"
        with suppress(ValueError, KeyError, TypeError):
            error_text += f": {response.json()['error']}"
        if token := self._endpoint.token:
            error_text = error_text.replace(token, "[token]")
        return well_formed(" ".join(error_text.split())[:200].rstrip("."))


def _retry_after(response: requests.Response) -> float:
    """Return the Retry-After delay in seconds. The header holds seconds or a date."""
    given = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(given)
        return max(0.0, mktime_tz(date) - time.time() if date else float(given))
    return 0.0
