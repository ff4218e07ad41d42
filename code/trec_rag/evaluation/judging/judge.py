"""Getting judgments from a local judge or a chat model, through the cache."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import create_model

from trec_rag.core import usage
from trec_rag.core.chat import Chat, ChatError, Prompts
from trec_rag.core.config.loading import ConfigSource, chat_overrides, load_config
from trec_rag.core.errors import CacheMiss, Halt, InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.hashing import key_of
from trec_rag.evaluation.formats.answers import SubmittedAnswer, is_answered, population_note
from trec_rag.evaluation.result import JudgeUsage
from trec_rag.judges.nuggets import VERSION, WEIGHTS_FILE, NuggetWeights, read_features
from trec_rag.llm.budget import Budget
from trec_rag.llm.client import ChatClient
from trec_rag.models.embedder import CachedEmbedder

PROMPTS = Prompts(__file__)

Item = TypeVar("Item")
Label = TypeVar("Label")

_ITEMS_A_CALL = 10


def ask_labels(
    chat: Chat,
    prompt: str,
    context: Mapping[str, object],
    items: Sequence[object],
    labels: Sequence[str],
) -> list[str]:
    """Each item has a required key in the reply, so a short reply fails and shifts no label."""
    keys = [f"item_{number}" for number in range(1, len(items) + 1)]
    fields: dict[str, Any] = dict.fromkeys(keys, (Literal[tuple(labels)], ...))
    data = {**context, **dict(zip(keys, items, strict=True))}
    reply = chat.ask(PROMPTS(prompt), data, create_model("Labels", **fields))
    return [getattr(reply, key) for key in keys]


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

    def receipt(self, repaired: bool | None = None) -> JudgeUsage:
        counts = {name: self._counts[name] for name in ("completed", "reused", "missing", "failed")}
        return JudgeUsage(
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


def judge_checklists(
    judging: Judging,
    answers: Mapping[str, SubmittedAnswer],
    checklists: Mapping[str, Sequence[str]],
    prompt: str,
    labels: Sequence[str],
    local: Callable[[], LocalJudge[tuple[str, str], str]] | None = None,
) -> dict[str, list[str | None]]:
    """`labels` starts with the one for 'not there', which is all that an absent answer gets."""
    asked = {id: checklists[id] for id in checklists if is_answered(id, answers)}
    batches = [
        [(item, answers[id].text) for item in items[start : start + _ITEMS_A_CALL]]
        for id, items in asked.items()
        for start in range(0, len(items), _ITEMS_A_CALL)
    ]
    # A local judge's items hold no question, so it is looked up.
    questions = {
        (item, answers[id].text): answers[id].narrative for id in asked for item in asked[id]
    }

    def ask(chat: Chat, batch: Sequence[tuple[str, str]]) -> list[str]:
        context = {"question": questions[batch[0]], "answer": batch[0][1]}
        return ask_labels(chat, prompt, context, [item for item, _ in batch], labels)

    given = iter(judging.judge(batches, ask, local))
    return {
        id: list(islice(given, len(items))) if id in asked else [labels[0]] * len(items)
        for id, items in checklists.items()
    }


def population_notes(
    answers: Mapping[str, SubmittedAnswer],
    listed: Mapping[str, Sequence[object]],
    scored: Sequence[str],
    kind: str,
) -> list[str]:
    topics = {
        "No answer, so scored 0": [id for id in scored if not is_answered(id, answers)],
        f"No {kind}, so left out": [id for id in {**answers, **listed} if not listed.get(id)],
    }
    notes = population_note(scored, [id for id in listed if listed[id]], f"the {kind}")
    return notes + [f"{what}: {', '.join(ids)}." for what, ids in topics.items() if ids]


def nothing_judged(judging: Judging) -> bool:
    receipt = judging.receipt()
    return not (judging.complete or receipt.completed or receipt.reused)


def local_nugget_judge(cache: Cache) -> LocalJudge[tuple[str, str], str]:
    """Its items are a fact and a text of many sentences or lines."""
    embedder = CachedEmbedder(cache)
    weights = NuggetWeights.model_validate_json(WEIGHTS_FILE.read_bytes())
    return LocalJudge(
        "local nugget judge",
        {"nugget_judge": key_of(VERSION, embedder.identity, weights.model_dump())},
        lambda pairs: [weights.label(reading) for reading in read_features(pairs, embedder)],
    )
