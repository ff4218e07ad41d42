"""Counting cache hits, network calls and model batches for whichever stage is running."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[Counter[str] | None] = ContextVar("usage", default=None)


def count(name: str, amount: int = 1) -> None:
    if amount and (usage := _current.get()) is not None:
        usage[name] += amount


@contextmanager
def counting() -> Iterator[Counter[str]]:
    usage = Counter(cache_hits=0, cache_misses=0, network_calls=0, model_batches=0)
    token = _current.set(usage)
    try:
        yield usage
    finally:
        _current.reset(token)
