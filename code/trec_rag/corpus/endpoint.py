"""Where a hosted index is and how to approach it, as the environment says."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from trec_rag.core.errors import InputError
from trec_rag.core.network import is_loopback

_DEFAULT_INTERVAL = 6.0
_LONGEST_INTERVAL = 3600
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ROUTE = re.compile(r"(?P<base>.*/v1/(?P<index>[^/]+))/search/?")


@dataclass(frozen=True)
class Endpoint:
    origin: str
    # The path up to the index's name, which every route starts with.
    base: str
    is_loopback: bool
    # The least time between two requests, in seconds.
    interval: float
    token: str = field(repr=False)

    @property
    def url(self) -> str:
        return self.origin + self.base

    @property
    def notes(self) -> list[str]:
        if self.is_loopback or self.origin.startswith("https:"):
            return []
        sent = "Your queries and PYSERINI_API_TOKEN" if self.token else "Your queries"
        return [f"{sent} travel unencrypted, because INDEX_URL starts with http://."]


def read_endpoint(index: str) -> Endpoint:
    """No message repeats a variable's value, which may hold a secret by mistake."""
    form = f"https://HOST/v1/{quote(index, safe='')}/search"
    if not (given := os.environ.get("INDEX_URL", "").strip()):
        raise InputError(f"retrieval.index needs INDEX_URL. Set it to {form}, in .env or a shell.")
    malformed = InputError(f"INDEX_URL must have the form {form}, with no password and no query.")
    try:
        url = urlsplit(given)
        host, port = url.hostname, url.port
    except ValueError:
        raise malformed from None
    route = _ROUTE.fullmatch(url.path)
    if not (host and route and url.scheme in _DEFAULT_PORTS) or url.query or "@" in url.netloc:
        raise malformed
    if (named := unquote(route["index"])) != index:
        raise InputError(
            f"INDEX_URL names the index '{named}', but retrieval.index is '{index}'. Change one."
        )
    origin = f"{url.scheme}://{f'[{host}]' if ':' in host else host}"
    origin += "" if port in (None, _DEFAULT_PORTS[url.scheme]) else f":{port}"
    local = is_loopback(host)
    return Endpoint(origin, route["base"], local, _interval(local), _token())


def _interval(local: bool) -> float:
    if not (given := os.environ.get("PYSERINI_MIN_INTERVAL_SECONDS", "").strip()):
        return 0.0 if local else _DEFAULT_INTERVAL
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", given) or float(given) > _LONGEST_INTERVAL:
        raise InputError(
            f"PYSERINI_MIN_INTERVAL_SECONDS must be a number from 0 to {_LONGEST_INTERVAL}."
        )
    return float(given)


def _token() -> str:
    token = os.environ.get("PYSERINI_API_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("PYSERINI_API_TOKEN holds a space or a non-ASCII character. Copy it anew.")
    return token
