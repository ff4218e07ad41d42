"""What a command on a config did, or would do."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, SerializeAsAny

from trec_rag.core import usage
from trec_rag.core.protocols import Corpus
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Result
from trec_rag.evaluation.result import Evaluation
from trec_rag.runner.stage import Stage
from trec_rag.runner.topic import TopicRun
from trec_rag.traces.recording import TraceReceipt
from trec_rag.workflows.services import CHAT_BLOCKS, Services

R = TypeVar("R", bound=Result)


class Estimate(Record):
    searches: int
    search_seconds: float
    # By config block. Retries after a transport error are not counted.
    chat_calls: dict[str, int]
    # None if a model's prices are unknown.
    usd: float | None
    spent_usd: float
    max_cost_usd: float | None

    def __str__(self) -> str:
        lines = []
        if self.search_seconds:
            lines.append(
                f"At most {self.searches:,} searches, in {self.search_seconds / 60:,.0f} minutes."
            )
        if self.chat_calls:
            calls = ", ".join(f"{count:,} for {block}" for block, count in self.chat_calls.items())
            cost = (
                "The prices are unknown"
                if self.usd is None
                else f"They cost at most ${self.usd:,.2f}"
            )
            cap = "no cap" if self.max_cost_usd is None else f"a cap of ${self.max_cost_usd:,.2f}"
            lines.append(f"At most {sum(self.chat_calls.values()):,} chat calls ({calls}).")
            lines.append(
                f"{cost}, unless calls fail and are sent again. "
                f"${self.spent_usd:,.2f} is spent, with {cap}."
            )
        return "\n".join(lines)


class TopicOutcome(Record):
    status: Literal["done", "unfinished", "to do"]
    reason: str = ""
    notes: tuple[str, ...] = ()
    # Only in a dry run.
    stages_to_do: tuple[str, ...] = ()
    # By stage: whether it was reused, its seconds, cache hits and misses, and model batches.
    stages: dict[str, dict[str, bool | int | float]]


class Outcome(Record):
    version: Literal[1] = 1
    output_dir: Path
    topics: dict[str, TopicOutcome]
    totals: dict[str, int | float]
    files: tuple[Path, ...] = ()
    report: Path | None = None
    trace: TraceReceipt | None = None
    notes: tuple[str, ...] = ()
    # The experiment's total spending on chat calls, in this invocation and earlier ones.
    spent_usd: float = 0.0
    evaluations: dict[str, SerializeAsAny[Evaluation]] = {}
    # Only in a dry run.
    estimate: Estimate | None = None
    runs: tuple[object, ...] = Field((), exclude=True, repr=False)

    @property
    def unfinished(self) -> dict[str, str]:
        return {id: t.reason for id, t in self.topics.items() if t.status == "unfinished"}

    def receipt(self) -> str:
        """What the command cost, for the receipt file."""
        others = {"output_dir", "files", "report", "estimate", "evaluations"}
        return self.model_dump_json(exclude=others, indent=1)

    def results(self, kind: type[R]) -> dict[str, R]:
        """The result of this type, such as `Answer`, for each topic that has one."""
        runs = [run for run in self.runs if isinstance(run, TopicRun) and run.has(kind)]
        return {run.topic.id: run.load(kind) for run in runs}


def summarize(runs: Sequence[TopicRun], services: Services) -> Outcome:
    totals: Counter[str] = Counter()
    for receipt in (receipt for run in runs for receipt in run.receipts.values()):
        totals.update({name: value for name, value in receipt.items() if name != "seconds"})
    topics = {
        run.topic.id: TopicOutcome(
            status="unfinished" if run.failure else "to do" if run.to_do else "done",
            reason=str(run.failure or ""),
            notes=tuple(run.notes),
            stages_to_do=tuple(run.to_do),
            stages=run.receipts,
        )
        for run in runs
    }
    return Outcome(
        output_dir=services.config.output_dir,
        topics=topics,
        totals={name: round(value, 6) for name, value in totals.items()},
        notes=tuple(usage.current().notes),
        spent_usd=services.spending().spent,
        runs=tuple(runs),
    )


def estimate(runs: Sequence[TopicRun], stages: Sequence[Stage], services: Services) -> Estimate:
    """An upper bound on the searches, chat calls and cost of the remaining stages."""
    config, max_calls = services.config, Counter[type]()
    for stage in (stage for run in runs for stage in stages if stage.name in run.to_do):
        max_calls.update(stage.most_calls(config))
    searches = max_calls[Corpus]
    calls = {block: max_calls[kind] for kind, block in CHAT_BLOCKS.items() if max_calls[kind]}
    prices = {block: services.chat(block).most_usd_a_call for block in calls}
    usd = sum(calls[block] * (price or 0) for block, price in prices.items())
    return Estimate(
        searches=searches,
        search_seconds=searches and searches * services.backend.seconds_per_search,
        chat_calls=calls,
        usd=None if None in prices.values() else round(usd, 4),
        spent_usd=services.spending().spent,
        max_cost_usd=config.execution.max_cost_usd,
    )
