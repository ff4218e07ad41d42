"""Getting judgments from a local judge or a chat model, through the cache."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import create_model

from trec_rag.core import usage
from trec_rag.core.chat import Chat, ChatError, Prompts
from trec_rag.core.config.loading import ConfigSource, chat_overrides, load_config
from trec_rag.core.errors import CacheMiss, Halt, InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.hashing import key_of
from trec_rag.evaluation.formats.answers import AnswersFile
from trec_rag.evaluation.result import JudgeUsage
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient

PROMPTS = Prompts(__file__)

Key = TypeVar("Key")
Item = TypeVar("Item")
Label = TypeVar("Label")


@dataclass(frozen=True)
class Judge:
    """Which judge to use: a local one, unless this or the config's `evaluation` names a model.

    >>> judge = Judge(model="openrouter:NAME", run=True, limit=200)
    >>> evaluate_support("outputs/my-run", judge=judge)

    Args:
        model: A chat model, as NAME or openrouter:NAME.
        base_url: The model's OpenAI-compatible server.
        run: Call the model. Without this, its judgments come from the cache alone.
        limit: The most calls to make.
        workers: How many calls to make at once.
        config, overrides, offline_cache_only: As in `trec_rag.ask`.
    """

    model: str | None = None
    base_url: str | None = None
    run: bool = False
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


# A factory, since a local judge may load a model that a chat judge does not need.
MakeLocalJudge = Callable[[Cache], LocalJudge[Item, Label]]


class Judging:
    """One evaluation's use of a judge. Use it in a `with` block."""

    def __init__(self, judge: Judge | None) -> None:
        judge = judge or Judge()
        overrides = chat_overrides("evaluation", judge.model, judge.base_url)
        if judge.workers:
            overrides["evaluation.concurrency"] = judge.workers
        config = load_config(judge.config, overrides | dict(judge.overrides or {}))
        self.cache = Cache(cache_root(config.execution.cache_dir), judge.offline_cache_only)
        self._config = config.evaluation
        self.is_local = not self._config.model
        if self.is_local and (judge.run or judge.base_url):
            raise InputError(
                "--run-judge and --base-url are for a chat model. Name one with --judge-model."
            )
        self._may_call, self._calls_left = judge.run and not judge.offline_cache_only, judge.limit
        self._budget = Budget(config.execution.max_cost_usd)
        self._offline_cache = Cache(self.cache.root, offline=True)
        self._counts: Counter[str] = Counter()
        self.name = self._config.model_name
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cache.close()
        self._offline_cache.close()

    @property
    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._notes))
        if left := self._counts["calls not made"]:
            remedy = "a higher --judge-limit" if self._may_call else "--run-judge"
            notes.append(f"{left:,} judge calls are still to make; pass {remedy}.")
        return notes

    @property
    def complete(self) -> bool:
        return not (self._counts["missing"] or self._counts["failed"])

    @property
    def judged_nothing(self) -> bool:
        return not (self.complete or self._counts["completed"] or self._counts["reused"])

    def repaired(self, answers: AnswersFile) -> bool | None:
        """Whether the local verifier, or this chat model, also repaired the answers."""
        if not answers.seal:
            return None
        settings = answers.seal.settings
        agent = settings.get("agent.model")
        quoted = settings.get("generation.strategy") == "extractive" and not agent
        if quoted or not settings.get("generation.verify"):
            return False
        return self.is_local or self.name == (agent or settings.get("generation.model"))

    def receipt(self, repaired: bool | None = None) -> JudgeUsage:
        counts = {name: self._counts[name] for name in ("completed", "reused", "missing", "failed")}
        return JudgeUsage(
            judge=self.name, judge_repaired_answers=repaired, cost_usd=self._budget.spent, **counts
        )

    def cannot_judge(self, count: int, reason: str) -> None:
        """Count judgments as missing because their input is unavailable, and note the reason."""
        if count:
            self._counts["missing"] += count
            self._notes.append(reason)

    def label_each(
        self,
        items: Mapping[Key, Item],
        ask: Callable[[Chat, Item], Label],
        local: MakeLocalJudge[Item, Label] | None = None,
    ) -> dict[Key, Label | None]:
        """Return each item's label, or None if it was not judged. Each item is one chat call."""
        groups = {key: [item] for key, item in items.items()}
        labels = self.label_groups(groups, lambda chat, batch: [ask(chat, batch[0])], local)
        return {key: label for key, [label] in labels.items()}

    def label_groups(
        self,
        groups: Mapping[Key, Sequence[Item]],
        ask: Callable[[Chat, Sequence[Item]], Sequence[Label]],
        local: MakeLocalJudge[Item, Label] | None = None,
        items_per_call: int = sys.maxsize,
    ) -> dict[Key, list[Label | None]]:
        """Return each item's label, or None if it was not judged. No chat call mixes groups."""
        labels: Iterator[Label | None]
        if not self.is_local:
            batches = [
                items[start : start + items_per_call]
                for items in groups.values()
                for start in range(0, len(items), items_per_call)
            ]
            labels = iter(self._by_chat(batches, ask))
        elif local:
            labels = iter(self._locally(list(chain(*groups.values())), local(self.cache)))
        else:
            raise InputError("This has no local judge. Name a chat model with --judge-model.")
        return {key: list(islice(labels, len(items))) for key, items in groups.items()}

    def _locally(self, items: list[Item], judge: LocalJudge[Item, Label]) -> list[Label]:
        self.name, judge_key = judge.name, key_of(judge.name, dict(judge.identity))
        keys = [key_of(judge_key, item) for item in items]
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
        """The cache is tried for every batch first, so that the limit counts only real calls."""
        live = ChatClient(self._config, "evaluation", self.cache, self._budget)
        if self._may_call:
            live.check()
        cached = ChatClient(
            self._config, "evaluation", self._offline_cache, self._budget, may_list=False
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


def ask_labels(
    chat: Chat,
    prompt: str,
    context: Mapping[str, object],
    items: Sequence[object],
    labels: Sequence[str],
) -> list[str]:
    """Label the items in one call. Each has a required key, so a skipped item is an error."""
    keys = [f"item_{number}" for number in range(1, len(items) + 1)]
    fields: dict[str, Any] = dict.fromkeys(keys, (Literal[tuple(labels)], ...))
    data = {**context, **dict(zip(keys, items, strict=True))}
    reply = chat.ask(PROMPTS(prompt), data, create_model("Labels", **fields))
    return [getattr(reply, key) for key in keys]
