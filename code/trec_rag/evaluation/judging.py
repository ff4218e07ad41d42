"""The one loop that gets judgments, from a local judge or a chat model."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from trec_rag.core import usage
from trec_rag.core.cache import Cache, cache_root
from trec_rag.core.chat import Chat, ChatError
from trec_rag.core.config_file import ConfigSource, chat_overrides, load_config
from trec_rag.core.errors import CacheMiss, Halt, InputError
from trec_rag.core.hashing import key_of
from trec_rag.evaluation.result import Receipt
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient

Item = TypeVar("Item")
Label = TypeVar("Label")


@dataclass(frozen=True)
class Judge:
    """Who judges. With no model here or in the config's `evaluation` block, a local judge."""

    model: str | None = None
    base_url: str | None = None
    # Without this, a chat model's judgments come from the cache alone.
    run: bool = False
    # The most calls to make, and how many at once.
    limit: int | None = None
    workers: int | None = None
    config: ConfigSource = None
    overrides: Mapping[str, Any] | None = None
    offline_cache_only: bool = False


class LocalJudge(NamedTuple, Generic[Item, Label]):
    name: str
    identity: Mapping[str, str]
    # Items and labels must be plain JSON.
    label: Callable[[list[Item]], Sequence[Label]]


class Judging:
    """One evaluation's use of a judge. Use it in a `with` block."""

    def __init__(self, judge: Judge | None) -> None:
        judge = judge or Judge()
        named = chat_overrides("evaluation", judge.model, judge.base_url)
        named |= {"evaluation.concurrency": judge.workers} if judge.workers else {}
        self.config = load_config(judge.config, named | dict(judge.overrides or {}))
        self.cache = Cache(cache_root(self.config.execution.cache_dir), judge.offline_cache_only)
        self._settings = settings = self.config.evaluation
        self.is_local = not settings.model
        if self.is_local and (judge.run or judge.base_url):
            raise InputError(
                "--run-judge and --base-url are for a chat model. Name one with --judge-model."
            )
        self._may_call, self._calls_left = judge.run and not judge.offline_cache_only, judge.limit
        self._budget = Budget(self.config.execution.max_cost_usd)
        self._replies = Cache(self.cache.root, offline=True)
        self._counts: Counter[str] = Counter()
        self._name = settings.model_name
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cache.close()
        self._replies.close()

    @property
    def notes(self) -> list[str]:
        remedy = "a higher --judge-limit" if self._may_call else "--run-judge"
        left = self._counts["calls not made"]
        calls = [f"{left:,} judge calls are still to make; pass {remedy}."] * (left > 0)
        return [*dict.fromkeys(self._notes), *calls]

    @property
    def complete(self) -> bool:
        return not (self._counts["missing"] or self._counts["failed"])

    def receipt(self, repaired: bool | None = None) -> Receipt:
        counts = {name: self._counts[name] for name in ("completed", "reused", "missing", "failed")}
        return Receipt(
            judge=self._name, judge_repaired_answers=repaired, cost_usd=self._budget.spent, **counts
        )

    def cannot_judge(self, count: int, reason: str) -> None:
        """For judgments that are needed and lack their input."""
        if count:
            self._counts["missing"] += count
            self._notes.append(reason)

    def judge(
        self,
        batches: Sequence[Sequence[Item]],
        ask: Callable[[Chat, Sequence[Item]], Sequence[Label]],
        local: Callable[[], LocalJudge[Item, Label]] | None = None,
    ) -> list[Label | None]:
        """A label for every item of every batch, or None. A batch is what one chat call judges."""
        if not self.is_local:
            return self._by_chat(batches, ask)
        if not local:
            raise InputError("This has no local judge. Name a chat model with --judge-model.")
        return [*self._locally([item for batch in batches for item in batch], local())]

    def _locally(self, items: list[Item], judge: LocalJudge[Item, Label]) -> list[Label]:
        self._name, who = judge.name, key_of(judge.name, dict(judge.identity))
        keys = [key_of(who, item) for item in items]
        made = 0

        def compute(some: list[Item]) -> list[bytes]:
            nonlocal made
            made += len(some)
            return [json.dumps(label).encode() for label in judge.label(some)]

        found = self.cache.fetch_many("judgments", dict(zip(keys, items, strict=True)), compute)
        self._counts.update(completed=made, reused=len(items) - made)
        return [json.loads(found[key]) for key in keys]

    def _by_chat(
        self,
        batches: Sequence[Sequence[Item]],
        ask: Callable[[Chat, Sequence[Item]], Sequence[Label]],
    ) -> list[Label | None]:
        live = ChatClient(self._settings, "evaluation", self.cache, self._budget)
        if self._may_call:
            live.check()
        cached = ChatClient(
            self._settings, "evaluation", self._replies, self._budget, may_list=False
        )
        halted: list[Halt] = []

        def attempt(chat: Chat, batch: Sequence[Item]) -> tuple[str, Sequence[Label]]:
            try:
                if not halted:
                    return "completed" if chat is live else "reused", ask(chat, batch)
            except CacheMiss:
                pass
            except (ChatError, Halt) as error:
                self._notes.append(f"The judge failed: {error}")
                if isinstance(error, ChatError):
                    return "failed", ()
                halted.append(error)
            return "missing", ()

        with usage.counting() as used:
            results = [attempt(cached, batch) for batch in batches]
            wanted = [n for n, (state, _) in enumerate(results) if state == "missing"]
            chosen = wanted[: self._calls_left] if self._may_call else []
            made = live.each(lambda n: attempt(live, batches[n]), chosen)
        for number, result in zip(chosen, made, strict=True):
            results[number] = result
        self._notes += used.notes
        self._counts["calls not made"] += len(wanted) - len(chosen)
        if self._calls_left is not None:
            self._calls_left -= len(chosen)
        labels: list[Label | None] = []
        for batch, (state, given) in zip(batches, results, strict=True):
            self._counts[state] += len(batch)
            labels += given or [None] * len(batch)
        return labels
