"""The keys and the endpoints. No finding holds a key, a URL's credentials or its query."""

import os
import socket
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from trec_rag.core.config import Config
from trec_rag.core.errors import InputError
from trec_rag.corpus.endpoint import read_endpoint
from trec_rag.workflows.doctor.finding import Finding

_KEYS = ("HF_TOKEN", "OPENROUTER_API_KEY", "PYSERINI_API_TOKEN")
_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 5


class _Address(NamedTuple):
    shown: str
    host: str
    port: int


def key_findings(config: Config) -> Iterator[Finding]:
    users = {chat.key_name: block for block, chat in config.chat_models.items() if chat.key_name}
    for key in dict.fromkeys([*_KEYS, *users]):
        if os.environ.get(key, "").strip():
            yield Finding(key, "ok", "set")
        elif key in users:
            yield Finding(key, "problem", f"{users[key]} needs it. Set it in .env or a shell.")
        else:
            yield Finding(key, "note", "not set")


def endpoint_findings(config: Config, connect: bool) -> Iterator[Finding]:
    yield _index(config, connect)
    for block, chat in config.chat_models.items():
        found = _endpoint(block, chat.base_url, connect)
        yield found._replace(detail=f"{chat.model_name} at {found.detail}")


def _index(config: Config, connect: bool) -> Finding:
    notes = []
    if config.retrieval.index:
        try:
            notes = read_endpoint(config.retrieval.index).notes
        except InputError as error:
            return Finding("INDEX_URL", "problem", str(error))
    if not (url := os.environ.get("INDEX_URL", "").strip()):
        return Finding("INDEX_URL", "note", "not set")
    found = _endpoint("INDEX_URL", url, connect)
    found = found._replace(detail=" ".join([found.detail, *notes]))
    unused = config.retrieval.corpus or config.inputs.handoff_manifest
    return found._replace(status="note") if unused and found.status == "problem" else found


def _endpoint(name: str, url: str, connect: bool) -> Finding:
    if not (address := _parse(url)):
        return Finding(name, "problem", "not a URL. Write it as https://HOST/PATH.")
    if not connect:
        return Finding(name, "ok", f"{address.shown} (not contacted)")
    try:
        socket.create_connection((address.host, address.port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        remedy = "Start the server, or correct the URL."
        return Finding(name, "problem", f"{address.shown} takes no connection ({error}). {remedy}")
    return Finding(name, "ok", f"{address.shown} takes connections")


def _parse(url: str) -> _Address | None:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    # A password that holds '/', '?' or '#' ends the host early, and would be shown as one.
    if not host or parts.scheme not in _PORTS or url.count("@") > parts.netloc.count("@"):
        return None
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return _Address(shown, host, port or _PORTS[parts.scheme])
