"""Commands for many machines: worker, bundle, ray and cloud; and the cache."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from trec_rag.cli import bundles, cache, display
from trec_rag.cli.options import Assignments, Json, overrides
from trec_rag.core.errors import InputError, needs_extra

PANEL = "Many machines"
app = Typer()
cloud_app = Typer(no_args_is_help=True, help="Run a plan on rented hosts.")
ray_app = Typer(no_args_is_help=True, help="Start the nodes of a Ray cluster.")
app.add_typer(bundles.app, name="bundle", rich_help_panel=PANEL)
app.add_typer(ray_app, name="ray", rich_help_panel=PANEL)
app.add_typer(cloud_app, name="cloud", rich_help_panel=PANEL)
app.add_typer(cache.app, name="cache", rich_help_panel="Upkeep")


@app.command(rich_help_panel=PANEL, context_settings={"allow_extra_args": True})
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
    """Do some topics of a plan, send each as a bundle, and print a receipt."""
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


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text}: write K/N with K from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


HeadAddress = Annotated[str, Argument(metavar="HOST:PORT", help="Where the head listens.")]


@ray_app.command()
def head(
    address: HeadAddress,
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="It finds the cluster in RAY_ADDRESS.")
    ],
) -> None:
    """Be the cluster's head for as long as a command runs."""
    with needs_extra("ray"):
        from trec_rag.distributed.ray_nodes import run_head

    raise Exit(run_head(*_host_and_port(address), command))


@ray_app.command()
def join(address: HeadAddress) -> None:
    """Wait for the head, and work for its cluster until it ends."""
    with needs_extra("ray"):
        from trec_rag.distributed.ray_nodes import join_head

    host, port = _host_and_port(address)
    display.warn([f"This machine joins the cluster once its head answers at {address}."])
    join_head(host, port)


def _host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w-]{1,63}(?:\.[\w-]{1,63})*):([0-9]{1,5})", text, re.ASCII)
    if not match or not 1 <= int(match[2]) <= 65535:
        raise InputError(f"{text}: write the head's address as HOST:PORT, such as 10.0.0.1:6379.")
    return match[1], int(match[2])


@cloud_app.command()
def dstack(
    config: bundles.ConfigPath,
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
    topic: bundles.Topics = None,
    topic_subset: bundles.Subset = None,
    command: bundles.Command = None,
    assignments: Assignments = None,
    overwrite: bundles.Overwrite = False,
    json: Json = False,
) -> None:
    """Render dstack's tasks with the plan, and show the worst-case cost."""
    from trec_rag.core.config_file import load_config
    from trec_rag.distributed import dstack as tasks
    from trec_rag.distributed.collect import pack_topics
    from trec_rag.distributed.plan import planned_command
    from trec_rag.workflows.selecting import Options

    if launch and not to:
        raise InputError("--launch needs --to URL, or the results would end with the hosts.")
    settings = load_config(config, overrides(assignments))
    rental = tasks.Rental(shards, to, max_price, max_hours, gpu, ray, tuple(secret or ()))
    options = Options(topic or (), topic_subset, overwrite=overwrite)
    stages = command or planned_command(settings)
    rendered = tasks.render(stages, settings, options, rental)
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
        for address, _ in pack_topics(stages, settings, options, to, unfinished=True):
            display.warn([f"Sent what was begun here: {address}"])
        tasks.launch(rendered, to)
        display.warn([f"Launched. Fetch the results with `trec-rag bundle collect`, from {to}"])
    else:
        display.warn(["Nothing was launched. Add --launch to rent the hosts."])
