"""The spending log, the cap on it, and the paid replies that were rejected."""

import json
import os
import threading
import uuid
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from trec_rag.core import usage
from trec_rag.core.chat import BadReply, Declined
from trec_rag.core.errors import Halt
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.store import Store

SPENDING_FILE = "spending.jsonl"
REJECTIONS_FILE = "rejected-replies.sqlite3"


class Call(Record):
    """One call, merged from its lines in the spending log."""

    version: Literal[1] = 1
    call: str
    usd: float = Field(allow_inf_nan=False)
    state: str = ""
    model: str = ""
    work: str = ""

    @property
    def topic(self) -> str:
        return self.work.partition(": ")[0]


class Budget:
    """A call reserves its maximum cost on disk before it is sent, then records its actual cost.

    A reservation that a killed process left counts as spent: the provider may have billed it.
    """

    def __init__(self, cap: float | None, path: Path | None = None) -> None:
        self.cap, self._path = cap, path
        self._open: set[str] = set()
        self._changed = threading.Condition()

    @cached_property
    def _amounts(self) -> dict[str, float]:
        """Each call's cost. It is read on first use, when the experiment's lock is held."""
        return {call.call: call.usd for call in self.calls()}

    def calls(self) -> list[Call]:
        rows: dict[str, dict[str, Any]] = {}
        if self._path and self._path.exists():
            lines = self._path.read_text(encoding="utf-8").splitlines()
            for row in (json.loads(line) for line in lines if line.endswith("}")):
                rows.setdefault(row["call"], {}).update(row)
        return [Call.model_validate(row) for row in rows.values()]

    def absorb(self, calls: Iterable[Call]) -> None:
        """Add another machine's calls. Each counts once, however often it is added."""
        with self._changed:
            known = {call.call: call.state for call in self.calls()}
            for call in calls:
                if known.get(call.call) not in (call.state, "settled"):
                    self._write(
                        call.call, call.usd, state=call.state, model=call.model, work=call.work
                    )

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
                # Wait for calls in flight, which seldom cost all that they reserved.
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
        """Record an unusable reply. It is not cached, but this experiment will not pay again."""
        if self._path:
            with closing(Store(self._path.with_name(REJECTIONS_FILE))) as store:
                store.put({key: json.dumps([isinstance(error, Declined), str(error)]).encode()})

    def rejection(self, key: str) -> BadReply | None:
        if self._path:
            with closing(Store(self._path.with_name(REJECTIONS_FILE))) as store:
                for declined, message in map(json.loads, store.get([key]).values()):
                    return (Declined if declined else BadReply)(message)
        return None

    def _write(self, call: str, usd: float, **details: str) -> None:
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                # The line break comes first, so that a truncated line cannot corrupt the next.
                file.write("\n" + json.dumps({"version": 1, "call": call, "usd": usd, **details}))
                file.flush()
                os.fsync(file.fileno())
        self._amounts[call] = usd
