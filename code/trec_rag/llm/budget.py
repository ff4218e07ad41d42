"""The spending ledger, and the cap on it."""

import json
import os
import threading
import uuid
from contextlib import closing
from functools import cached_property
from pathlib import Path

from trec_rag.core import usage
from trec_rag.core.chat import BadReply, Declined
from trec_rag.core.errors import Halt
from trec_rag.core.store import Store

LEDGER_FILE = "spending.jsonl"
_REJECTIONS_FILE = "rejected-replies.sqlite3"


class Budget:
    """A call reserves its worst case on disk before it is sent, and then settles at its cost.

    A reservation that a killed process left counts as spent: the provider may have billed it.
    """

    def __init__(self, cap: float | None, path: Path | None = None) -> None:
        self.cap, self._path = cap, path
        self._open: set[str] = set()
        self._changed = threading.Condition()

    @cached_property
    def _amounts(self) -> dict[str, float]:
        """Read on first use, when the experiment is locked and no other process adds to it."""
        return _read(self._path) if self._path and self._path.exists() else {}

    @property
    def spent(self) -> float:
        with self._changed:
            return round(sum(self._amounts.values()), 8)

    def reserve(self, usd: float, model: str) -> str:
        with self._changed:
            while self.cap is not None and self.spent + usd > self.cap:
                if not self._open:
                    raise Halt(
                        f"The next call could cost ${usd:.4f}, and ${self.spent:.4f} of "
                        f"execution.max_cost_usd (${self.cap:g}) is spent. Raise it to go on."
                    )
                # Calls under way seldom use all that they reserved.
                self._changed.wait()
            call = uuid.uuid4().hex[:16]
            self._write(call, usd, state="reserved", model=model, work=usage.current().label)
            self._open.add(call)
            return call

    def settle(self, call: str, usd: float) -> None:
        with self._changed:
            self._open.discard(call)
            self._changed.notify_all()
            self._write(call, usd, state="settled")

    def reject(self, key: str, error: BadReply) -> None:
        """An unusable reply is not cached, but this experiment will not buy it again."""
        if self._path:
            with closing(Store(self._path.with_name(_REJECTIONS_FILE))) as store:
                store.put({key: json.dumps([isinstance(error, Declined), str(error)]).encode()})

    def rejection(self, key: str) -> BadReply | None:
        if self._path:
            with closing(Store(self._path.with_name(_REJECTIONS_FILE))) as store:
                for declined, message in map(json.loads, store.get([key]).values()):
                    return (Declined if declined else BadReply)(message)
        return None

    def _write(self, call: str, usd: float, **details: str) -> None:
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                # The line break comes first, so that a line cut short spoils no other.
                file.write("\n" + json.dumps({"version": 1, "call": call, "usd": usd, **details}))
                file.flush()
                os.fsync(file.fileno())
        self._amounts[call] = usd


def _read(path: Path) -> dict[str, float]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return {row["call"]: row["usd"] for row in (json.loads(n) for n in lines if n.endswith("}"))}
