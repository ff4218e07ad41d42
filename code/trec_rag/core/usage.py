"""The current work's cost counters and notes for the user, held in a context variable."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from trec_rag.core.text.escaping import printable

_log = logging.getLogger(__name__)

_ALWAYS_SHOWN = ("cache_hits", "cache_misses", "network_calls", "model_batches")


@dataclass
class Usage:
    # The name of the work in the spending log.
    label: str = ""
    # Above 0 after --retry. It is in the cache keys of chat replies, so old ones are not reused.
    attempt: int = 0
    # A cache miss is an error in this stage.
    cache_only: bool = False
    counts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_ALWAYS_SHOWN, 0))
    notes: list[str] = field(default_factory=list)
    # A service gave less than it should have, so the stage is to be tried again on resume.
    provisional: bool = False


_current: ContextVar[Usage | None] = ContextVar("usage", default=None)

_lock = threading.Lock()


def current() -> Usage:
    return _current.get() or Usage()


def count(name: str, amount: float = 1) -> None:
    if amount:
        with _lock:
            counts = current().counts
            counts[name] = round(counts.get(name, 0) + amount, 8)


def note(*texts: str) -> None:
    """Add notes for the user to the current `Usage`, or log them as warnings if there is none."""
    usage = _current.get()
    for text in texts:
        if usage is None:
            _log.warning("%s", printable(text))
        elif text not in usage.notes:
            usage.notes.append(text)


@contextmanager
def counting(label: str = "", attempt: int = 0, cache_only: bool = False) -> Iterator[Usage]:
    token = _current.set(usage := Usage(label, attempt, cache_only))
    try:
        yield usage
    finally:
        _current.reset(token)
