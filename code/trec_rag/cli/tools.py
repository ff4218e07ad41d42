"""Commands that use one service directly: index, score and verify."""

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, Offline, overrides
from trec_rag.core.errors import InputError, counted, listing

app = Typer()
PANEL = "Tools"
_PAIRS_AT_ONCE = 4096


@app.command(rich_help_panel=PANEL)
def index(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Files and folders.")],
    output: Annotated[Path, Option("--output", "-o", help="The index's folder.")],
    dense: Annotated[
        bool, Option("--dense", help="Add vectors, for retrieval.mode dense and hybrid.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an index whose own sources are gone.")
    ] = False,
    json: Json = False,
) -> None:
    """Build an index, or bring one in step with its sources."""
    from trec_rag.core.storage.cache import Cache, cache_root
    from trec_rag.core.storage.origins import origin_of
    from trec_rag.corpus.local import indexing, lifecycle
    from trec_rag.corpus.local.dense import has_vectors, update_vectors
    from trec_rag.corpus.local.index import read_index_manifest, readable_manifest
    from trec_rag.corpus.local.sources import list_sources
    from trec_rag.runner.progress import Progress

    found, progress = list_sources(sources), Progress(show=True)

    def show(count: int) -> None:
        progress.status(f"{count:,} documents")

    with closing(Cache(cache_root())) as cache, lifecycle.locked(output):
        cache.set_origin(origin_of(sources))
        old = readable_manifest(output) if overwrite else read_index_manifest(output)
        if old and not overwrite:
            indexing.refuse_losing_only_copy(old, found, output)
        with progress.task("Indexing"):
            built = indexing.update_index(found, output, cache, show)
        if dense or has_vectors(output):
            from trec_rag.models.embedder import CachedEmbedder

            with progress.task("Embedding"):
                update_vectors(output, built, CachedEmbedder(cache), cache, show)
    files = len(built.files) - len(built.unreadable)
    removed = indexing.removed_files(old, built) if old else []
    display.warn(indexing.notes_on(built))
    if old and (removed or old.documents > built.documents):
        gone = f" Removed {len(removed):,} of its files: {listing(removed)}." if removed else ""
        display.warn(
            [f"{output} held {old.documents:,} documents, and now holds {built.documents:,}.{gone}"]
        )
    if json:
        rows = {name: each.count for name, each in built.skipped_rows.items()}
        left_out = {"skipped": built.skipped, "skipped_rows": rows, "removed": removed}
        print(dumps({"documents": built.documents, "files": files, **left_out}))
    else:
        display.say(f"{output}: {built.documents:,} documents from {counted(files, 'file')}")


@app.command(rich_help_panel=PANEL)
def score(
    pairs: Annotated[Path, Argument(help="JSON Lines with query and passage.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
) -> None:
    """Print each row with its `score`, the cross-encoder's raw logit."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.core.storage.origins import origin_of
    from trec_rag.workflows.services import Services

    services = Services(load_config(config, overrides(assignments)), offline)
    with closing(services.cache):
        services.cache.set_origin(origin_of([pairs]))
        print_judged_rows(
            pairs, "query", "score", lambda batch: services.scorer.score(batch).tolist()
        )


def print_judged_rows(
    path: Path, field: str, added: str, judge: Callable[[list[tuple[str, str]]], Sequence[object]]
) -> None:
    """Print each row with a new key, `added`: the judgment of the row's `field` and passage."""
    from trec_rag.core.formats.tables import json_rows, well_formed

    rows = json_rows(path, lower_names=False)
    while batch := list(islice(rows, _PAIRS_AT_ONCE)):
        for number, row in batch:
            if not all(isinstance(row.get(key), str) for key in (field, "passage")):
                raise InputError(f"{path}, line {number}: give '{field}' and 'passage' as text.")
        texts = [(well_formed(row[field]), well_formed(row["passage"])) for _, row in batch]
        for (_, row), result in zip(batch, judge(texts), strict=True):
            print(dumps(row | {added: result}))


@app.command(rich_help_panel=PANEL)
def verify(
    pairs: Annotated[Path, Argument(help="JSON Lines with sentence and passage.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
) -> None:
    """Print each row with its `support`: FS (full), PS (partial) or NS (none)."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.core.storage.cache import Cache, cache_root
    from trec_rag.core.storage.origins import origin_of
    from trec_rag.judges.support import LocalVerifier

    root = cache_root(load_config(config, overrides(assignments)).execution.cache_dir)
    with closing(Cache(root, offline)) as cache:
        cache.set_origin(origin_of([pairs]))
        verifier = LocalVerifier(cache)
        print_judged_rows(
            pairs, "sentence", "support", lambda batch: [s.label for s in verifier.verify(batch)]
        )
