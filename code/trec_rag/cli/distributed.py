"""Commands for many machines: worker, bundle, ray and cloud."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, Json, overrides
from trec_rag.cli.experiments import ConfigPath, Subset, Topics, report
from trec_rag.core.errors import InputError, needs_extra

if TYPE_CHECKING:
    from trec_rag.core.config.schema import Config

Urls = Annotated[list[str], Argument(metavar="URL...", help="Bundles, or folders of them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that differ.")]
Command = Annotated[
    Literal["run", "retrieve", "agentic"] | None,
    Option(help="The command that the topics are run with. Default: plan.json's, or else run."),
]
HeadAddress = Annotated[str, Argument(metavar="HOST:PORT", help="Where the head listens.")]

_PANEL = "Many machines"
app = Typer()
bundle_app = Typer(no_args_is_help=True, help="Carry topics' results between machines.")
ray_app = Typer(no_args_is_help=True, help="Start the nodes of a Ray cluster.")
cloud_app = Typer(no_args_is_help=True, help="Run an experiment on rented hosts.")
app.add_typer(bundle_app, name="bundle", rich_help_panel=_PANEL)
app.add_typer(ray_app, name="ray", rich_help_panel=_PANEL)
app.add_typer(cloud_app, name="cloud", rich_help_panel=_PANEL)


@bundle_app.command()
def pack(
    path: ConfigPath,
    to: Annotated[
        str | None, Option(metavar="URL", help="A folder or an fsspec URL; else OUTPUT/bundles.")
    ] = None,
    topic: Topics = None,
    topic_subset: Subset = None,
    command: Command = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Instead, the unfinished topics that have chat calls.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Write each finished topic's checkpoints, and the cache entries that it needs."""
    from trec_rag.distributed.bundles.collect import pack_topics
    from trec_rag.workflows.experiment import Options

    config, command_name = _load(path, assignments, command)
    options, url = Options(topic or (), topic_subset), to or str(config.output_dir / "bundles")
    for address, contents in pack_topics(command_name, config, options, url, unfinished):
        display.say(address)
        _warn_of_sealed_only(address, contents.sealed_only)


@bundle_app.command()
def verify(urls: Urls, json: Json = False) -> None:
    """Check the hashes, and replay each topic offline in an empty cache."""
    from trec_rag.distributed.bundles import bundle
    from trec_rag.distributed.bundles.store import each_bundle

    for found in map(bundle.verify, each_bundle(urls)):
        display.say(found.model_dump_json(ensure_ascii=True) if json else str(found))
        _warn_of_sealed_only(found.bundle, found.sealed_only)


@bundle_app.command()
def merge(
    path: ConfigPath, urls: Urls, assignments: Assignments = None, json: Json = False
) -> None:
    """Add bundles to the experiment and the cache. It is safe to repeat."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.distributed.bundles.collect import merge_bundles

    for merged in merge_bundles(load_config(path, overrides(assignments)), urls):
        display.say(merged.model_dump_json(ensure_ascii=True) if json else str(merged))


@bundle_app.command()
def collect(
    path: ConfigPath,
    url: Annotated[
        str | None, Argument(help="Where the bundles arrive; else OUTPUT/bundles.")
    ] = None,
    topic: Topics = None,
    topic_subset: Subset = None,
    command: Command = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Publish what has arrived under subsets/.")
    ] = False,
    json: Json = False,
) -> None:
    """Merge what has arrived, name the topics still missing, and publish once all are there."""
    from trec_rag.distributed.bundles import collect as collecting
    from trec_rag.workflows.experiment import Options

    config, command_name = _load(path, assignments, command)
    options = Options(
        topic or (), topic_subset, overwrite=overwrite, allow_partial=allow_partial, progress=True
    )
    url = url or str(config.output_dir / "bundles")
    outcome, refused = collecting.collect(command_name, config, options, url)
    display.warn(outcome.notes)
    if json:
        print(outcome.model_dump_json(indent=1, ensure_ascii=True))
    else:
        report(outcome, dry_run=False)
    if outcome.unfinished:
        missing = ", ".join(outcome.unfinished)
        display.warn([f"Still missing: {missing}. Collect again later, or run them here."])
    if refused or outcome.unfinished:
        raise Exit(2 if refused else 1)


@app.command(rich_help_panel=_PANEL, context_settings={"allow_extra_args": True})
def worker(
    context: Context,
    plan: Annotated[Path, Option(help="The plan.json that --initialize-only wrote.")],
    topic: Annotated[list[str] | None, Option(metavar="ID...", help="The topics to do.")] = None,
    shard: Annotated[
        str | None, Option(metavar="K/N", help="Or the Kth of N shares of the plan.")
    ] = None,
    workers: Annotated[
        int, Option(min=1, help="With --topic: how many workers share the search rate.")
    ] = 1,
    to: Annotated[
        str | None, Option(metavar="URL", help="Where bundles go; else OUTPUT/bundles.")
    ] = None,
    work_dir: Annotated[Path | None, Option(help="Else a folder in OUTPUT/workers.")] = None,
    cache_dir: Annotated[Path | None, Option(help="This worker's own cache.")] = None,
    inputs: Annotated[
        Path | None, Option(help="A folder with the local corpus, as corpus/NAME.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Run some topics of plan.json, and save each as a bundle: an archive of its results."""
    from trec_rag.distributed.plan import read_plan
    from trec_rag.distributed.worker import Assignment, work

    assignment = Assignment(
        topics=[*(topic or ()), *context.args],
        shard=_shard(shard) if shard else None,
        workers=workers,
        to=to,
        work_dir=work_dir,
        cache_dir=cache_dir,
        inputs=inputs,
        overrides=overrides(assignments),
    )
    receipt = work(read_plan(plan), assignment, show_progress=True)
    print(receipt.model_dump_json(indent=1, ensure_ascii=True))
    display.warn(receipt.notes)
    display.warn(f"Unfinished: {id}: {t.reason}" for id, t in receipt.topics.items() if t.reason)
    raise Exit(0 if receipt.finished else 1)


@ray_app.command()
def head(
    address: HeadAddress,
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="It finds the cluster in RAY_ADDRESS.")
    ],
) -> None:
    """Be the cluster's head for as long as a command runs."""
    with needs_extra("ray"):
        from trec_rag.distributed.ray.nodes import run_head

    raise Exit(run_head(*_host_and_port(address), command))


@ray_app.command()
def join(address: HeadAddress) -> None:
    """Wait for the head, and work for its cluster until it ends."""
    with needs_extra("ray"):
        from trec_rag.distributed.ray.nodes import join_head

    host, port = _host_and_port(address)
    display.warn([f"This machine joins the cluster once its head answers at {address}."])
    join_head(host, port)


@cloud_app.command()
def dstack(
    path: ConfigPath,
    shards: Annotated[int, Option(min=1, help="How many hosts.")],
    to: Annotated[
        str | None, Option(metavar="URL", help="Where bundles go: hf://buckets/OWNER/NAME/RUN.")
    ] = None,
    ray: Annotated[bool, Option("--ray", help="One Ray cluster of that many hosts.")] = False,
    gpu: Annotated[str, Option(help="As dstack writes it, or none.")] = "24GB..",
    max_price: Annotated[float, Option(help="Dollars an hour, for each host.")] = 1.0,
    max_hours: Annotated[float, Option(help="Each host is stopped after this long.")] = 4.0,
    secret: Annotated[
        list[str] | None, Option(metavar="NAME", help="One more dstack secret; repeatable.")
    ] = None,
    launch: Annotated[bool, Option("--launch", help="Rent the hosts.")] = False,
    topic: Topics = None,
    topic_subset: Subset = None,
    command: Command = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Render dstack's tasks with the plan, and show the worst-case cost."""
    from trec_rag.distributed.bundles.collect import pack_topics
    from trec_rag.distributed.cloud import dstack as tasks
    from trec_rag.workflows.experiment import Options

    if launch and not to:
        raise InputError("--launch needs --to URL, or the results would end with the hosts.")
    config, command_name = _load(path, assignments, command)
    rental = tasks.Rental(shards, to, max_price, max_hours, gpu, ray, tuple(secret or ()))
    options = Options(topic or (), topic_subset, overwrite=overwrite)
    rendered = tasks.render(command_name, config, options, rental)
    lines = [
        *map(str, rendered.tasks),
        f"Secrets to set with `dstack secret set`: {', '.join(rendered.secrets) or 'none'}",
        f"Worst case: ${rendered.worst_case_usd:,.2f}, of which ${rendered.hosts_usd:,.2f} is "
        f"hosts ({rendered.hosts} for {max_hours:g} h at ${max_price:,.2f}), and "
        f"${rendered.chat_usd:,.2f} is chat. Start-up time, disks and traffic are extra.",
    ]
    display.say(rendered.model_dump_json(indent=1) if json else "\n".join(lines))
    display.warn(rendered.notes)
    if launch and to:
        for address, _ in pack_topics(command_name, config, options, to, unfinished=True):
            display.warn([f"Sent what was begun here: {address}"])
        tasks.launch(rendered, to)
        display.warn([f"Launched. Fetch the results with `trec-rag bundle collect`, from {to}"])
    else:
        display.warn(["Nothing was launched. Add --launch to rent the hosts."])


def _load(path: Path, assignments: list[str] | None, command: str | None) -> tuple["Config", str]:
    """The config, and the command whose stages apply: as given, or the run plan's, or `run`."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.distributed.plan import planned_command

    config = load_config(path, overrides(assignments))
    return config, command or planned_command(config)


def _warn_of_sealed_only(address: str, sealed_only: dict[str, str]) -> None:
    display.warn(
        f"{address}: the saved result of {stage} can be used, but cannot be recomputed: {why}"
        for stage, why in sealed_only.items()
    )


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text}: write K/N with K from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


def _host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w-]{1,63}(?:\.[\w-]{1,63})*):([0-9]{1,5})", text, re.ASCII)
    if not match or not 1 <= int(match[2]) <= 65535:
        raise InputError(f"{text}: write the head's address as HOST:PORT, such as 10.0.0.1:6379.")
    return match[1], int(match[2])
