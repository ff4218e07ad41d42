"""Taking turns at a server with every thread and process that shares the cache."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from requests_ratelimiter import Limiter, Rate, SQLiteBucket

from trec_rag.core.errors import Unavailable
from trec_rag.core.files import safe_name
from trec_rag.corpus.attempts import Ledger
from trec_rag.corpus.endpoint import Endpoint

LONGEST_WAIT = 120


@contextmanager
def turn(endpoint: Endpoint, ledger: Ledger) -> Iterator[None]:
    """One request at a time, so that none slips out between a refusal and its record."""
    stem = ledger.path.with_name(safe_name(endpoint.origin))
    stem.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{stem}.lock"):
        _sit_out_wait(endpoint.origin, ledger)
        if endpoint.interval:
            rate = Rate(1, math.ceil(1000 * endpoint.interval))
            with Limiter(SQLiteBucket.init_from_file([rate], db_path=f"{stem}.pace")) as limiter:
                limiter.try_acquire()
        yield


def _sit_out_wait(origin: str, ledger: Ledger) -> None:
    while wait := ledger.waits().get(origin):
        left = wait.not_before - time.time()
        if left > LONGEST_WAIT:
            raise Unavailable(
                f"{origin} asked for a pause ({wait.reason}), of which {left:,.0f} s are left. "
                "Run this again then, or see `trec-rag pending`."
            )
        # In short steps, because the user may clear it.
        time.sleep(min(max(left, 0), 1))
