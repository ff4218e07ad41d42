"""Commands that take a config. They differ only in the stages that they run."""

import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, Json, Offline, overrides
from trec_rag.core.errors import listing

if TYPE_CHECKING:
    from trec_rag.core.config.schema import Config
    from trec_rag.workflows.experiment import Options
    from trec_rag.workflows.outcome import Outcome

app = Typer()

ConfigPath = Annotated[Path, Argument(metavar="config", help="A YAML config.")]
Topics = Annotated[list[str] | None, Option(metavar="ID", help="Only this topic; repeatable.")]
Subset = Annotated[Path | None, Option(help="Only the topics in this CSV's topic_id column.")]

_HELP = {
    "run": "Run every stage: the run files, the handoff and the answers.",
    "retrieve": "Run planning through to the handoff and the run files.",
    "agentic": "Let a chat model steer the search; with agent.mode=writer it answers too.",
    "rag": "Write answers from the sealed handoff.",
    "plan": "Split each narrative into lanes.",
    "search": "Find and score passages for each lane.",
    "evidence": "Choose exact spans from the best passages.",
    "canonicalize": "Make claims from the spans.",
    "handoff": "Seal the input of answer writing.",
    "export": "Write the run files and the full-text archive.",
}


def _add_command(name: str) -> None:
    panel = (
        "Run an experiment"
        if name in ("run", "retrieve", "agentic", "rag")
        else "Run up to one stage"
    )

    @app.command(name, help=_HELP[name], rich_help_panel=panel)
    def command(
        path: ConfigPath,
        topic: Topics = None,
        topic_subset: Subset = None,
        retry: Annotated[
            list[str] | None,
            Option(metavar="ID", help="Ask the chat models afresh for this topic; repeatable."),
        ] = None,
        assignments: Assignments = None,
        offline: Offline = False,
        rescore: Annotated[
            bool,
            Option(
                "--cached-upstream-rescore",
                help="Fail if a plan, a search or a passage score is not cached.",
            ),
        ] = False,
        dry_run: Annotated[
            bool, Option("--dry-run", help="Check, and say what is left to do.")
        ] = False,
        overwrite: Annotated[
            bool, Option("--overwrite", help="Replace published files that differ.")
        ] = False,
        allow_partial: Annotated[
            bool, Option("--allow-partial", help="If topics fail, publish the rest under subsets/.")
        ] = False,
        initialize_only: Annotated[
            bool, Option("--initialize-only", help="Write plan.json, for workers, and stop.")
        ] = False,
        show: Annotated[
            bool, Option("--show", help="Print each topic's record as a JSON line.")
        ] = False,
        json: Json = False,
    ) -> None:
        from trec_rag.api import run_command
        from trec_rag.core.config.loading import load_config
        from trec_rag.workflows.experiment import Options
        from trec_rag.workflows.stages import made_by

        options = Options(
            topics=topic or (),
            retry=retry or (),
            topic_subset=topic_subset,
            offline_cache_only=offline,
            cached_upstream_rescore=rescore,
            dry_run=dry_run,
            overwrite=overwrite,
            allow_partial=allow_partial,
            progress=True,
        )
        config = load_config(path, overrides(assignments))
        if initialize_only:
            _initialize(name, config, options, json)
            return
        outcome = run_command(name, config, options)
        display.warn(outcome.notes)
        display.warn(f"{id}: {note}" for id, each in outcome.topics.items() for note in each.notes)
        if show:
            for record in outcome.results(made_by(name, config)).values():
                print(record.model_dump_json(ensure_ascii=True))
        elif json:
            print(outcome.model_dump_json(indent=1, ensure_ascii=True))
        else:
            report(outcome, dry_run)
        if outcome.unfinished:
            _report_unfinished(outcome)
            raise Exit(1)


for _name in _HELP:
    _add_command(_name)


def _initialize(name: str, config: "Config", options: "Options", json: bool) -> None:
    from trec_rag.distributed.plan import initialize

    plan, path = initialize(name, config, options)
    state = "would be planned" if options.dry_run else "are planned"
    line = f"{len(plan.topics)} topics {state} in {path}; {len(plan.to_do)} are left to do"
    display.say(plan.model_dump_json(indent=1, ensure_ascii=True) if json else line)


def report(outcome: "Outcome", dry_run: bool) -> None:
    done = sum(topic.status == "done" for topic in outcome.topics.values())
    state = "already done" if dry_run else "done"
    display.say(f"{done} of {len(outcome.topics)} topics {state} in {outcome.output_dir}")
    to_do = {id: ", ".join(topic.stages_to_do) for id, topic in outcome.topics.items()}
    for stages, ids in _grouped(to_do).items():
        display.say(f"To do for {listing(ids)}: {stages}")
    if str(outcome.estimate or ""):
        display.say(str(outcome.estimate))
    if calls := outcome.totals.get("chat_calls"):
        cost = f", for ${outcome.totals['cost_usd']:.4f}" if "cost_usd" in outcome.totals else ""
        display.say(
            f"{calls:,} chat calls{cost}; ${outcome.spent_usd:.4f} in all is in the spending log"
        )
    for path in outcome.files:
        display.say(f"  {path}")
    for evaluation in outcome.evaluations.values():
        display.say(f"\n{evaluation}")
    if outcome.report:
        display.say(f"Report: {outcome.report}")
    if done and not (dry_run or outcome.files or outcome.unfinished):
        display.warn(["Add --show to print what was made."])


def _report_unfinished(outcome: "Outcome") -> None:
    display.warn(
        f"Unfinished: {listing(ids, 20)}: {why}"
        for why, ids in _grouped(outcome.unfinished).items()
    )
    again = [
        word for word in sys.orig_argv if not word.startswith(("--offline-cache", "--cached-up"))
    ]
    again = again if "-m" in again[:2] else again[1:]
    published = "Only the finished topics were" if outcome.files else "Nothing was"
    display.warn([f"{published} published. Finished work is kept. To go on: {shlex.join(again)}"])


def _grouped(values: dict[str, str]) -> dict[str, list[str]]:
    ids = defaultdict(list)
    for id, value in values.items():
        if value:
            ids[value].append(id)
    return ids
