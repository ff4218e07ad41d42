"""`trec-rag cache`."""

from contextlib import closing
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import ConfigFile, Json
from trec_rag.core.errors import listing

app = Typer(help="Show, verify, prune, export and import the cache, or make it forget a file.")


def _root(config: Path | None) -> Path:
    from trec_rag.core.config.loading import load_config
    from trec_rag.core.storage.cache import cache_root

    return cache_root(load_config(config).execution.cache_dir)


@app.callback(invoke_without_command=True)
def _alone(context: Context, config: ConfigFile = None, json: Json = False) -> None:
    if not context.invoked_subcommand:
        show(config, json)
    elif config or json:
        context.fail(f"Put the options after `{context.invoked_subcommand}`.")


@app.command()
def show(config: ConfigFile = None, json: Json = False) -> None:
    """Show where the cache is, and the size of each part."""
    from trec_rag.workflows import cache as caches

    sizes = caches.sizes(root := _root(config))
    if json:
        print(dumps({"root": str(root), "bytes": sizes}))
        return
    for name, size in {**sizes, f"in all, in {root}": sum(sizes.values())}.items():
        display.say(f"{size / 1e6:12,.1f} MB  {name}")


@app.command()
def verify(config: ConfigFile = None, json: Json = False) -> None:
    """Check every entry against its checksum."""
    from trec_rag.workflows import cache as caches

    report = caches.verify(_root(config))
    if json:
        print(dumps({kind: health.model_dump() for kind, health in report.items()}))
    for kind, health in {} if json else report.items():
        counts = f"{health.entries:,} entries, {health.damaged:,} damaged"
        display.say(f"{kind}: {'the file is unreadable' if health.unreadable else counts}")
    if any(health.damaged or health.unreadable for health in report.values()):
        display.warn(["To remove what is damaged: trec-rag cache prune --damaged"])
        raise Exit(1)


@app.command()
def prune(
    kind: Annotated[
        list[str] | None, Option(metavar="NAME", help="Remove all of this part; repeatable.")
    ] = None,
    damaged: Annotated[bool, Option("--damaged", help="Remove damaged entries and files.")] = False,
    config: ConfigFile = None,
) -> None:
    """Remove the parts that are named, and nothing else."""
    from trec_rag.workflows import cache as caches

    display.say(f"{caches.prune(_root(config), kind or [], damaged) / 1e6:,.1f} MB freed")


@app.command()
def forget(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Files or folders. They need not still exist.")
    ],
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Erase what the cache holds from a file or folder. The file itself is not touched."""
    from trec_rag.core.storage.cache import Cache
    from trec_rag.corpus.local import eviction

    with closing(Cache(_root(config))) as cache:
        forgotten = eviction.forget(cache, paths)
    if json:
        print(dumps(vars(forgotten)))
    elif forgotten.removed:
        counts = (f"{kind}: {count:,}" for kind, count in sorted(forgotten.removed.items()))
        display.say(f"Removed from {cache.root}\n  " + "\n  ".join(counts))
    else:
        display.say(f"Nothing in {cache.root} is known to come from {listing(map(str, paths))}.")
    if forgotten.copies:
        display.warn([f"The same text stays for its copies: {listing(forgotten.copies)}."])
    if count := forgotten.untraced_replies:
        remedy = "To remove every reply: trec-rag cache prune --kind replies"
        display.warn([f"Chat replies whose sources are unknown were kept: {count:,}. {remedy}"])


@app.command()
def export(
    to: Annotated[str, Argument(metavar="URL", help="A folder, or an fsspec URL.")],
    config: ConfigFile = None,
) -> None:
    """Write every entry as one bundle."""
    from trec_rag.distributed.bundles import merge as caches

    address, count = caches.export(_root(config), to)
    display.say(f"{address}: {count:,} entries")


@app.command("import")
def import_(
    urls: Annotated[list[str], Argument(metavar="URL...", help="Bundles, or folders of them.")],
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Add bundles' entries to the cache."""
    from trec_rag.distributed.bundles.merge import import_bundles

    for merged in import_bundles(_root(config), urls):
        display.say(merged.model_dump_json(ensure_ascii=True) if json else str(merged))
