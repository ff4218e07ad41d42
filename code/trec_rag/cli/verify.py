"""The verify command."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from trec_rag.cli.options import Assignments, ConfigFile, Offline, overrides
from trec_rag.cli.tools import PANEL, print_judged_rows

app = Typer()


@app.command(rich_help_panel=PANEL)
def verify(
    pairs: Annotated[Path, Argument(help="JSON Lines with sentence and passage.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
) -> None:
    """Print each row with its `support`: FS (full), PS (partial) or NS (none)."""
    from trec_rag.core.cache import Cache, cache_root
    from trec_rag.core.config_file import load_config
    from trec_rag.core.origins import origin_of
    from trec_rag.models.verifier import LocalVerifier

    root = cache_root(load_config(config, overrides(assignments)).execution.cache_dir)
    with closing(Cache(root, offline)) as cache:
        cache.set_origin(origin_of([pairs]))
        verifier = LocalVerifier(cache)
        print_judged_rows(
            pairs, "sentence", "support", lambda some: [s.label for s in verifier.verify(some)]
        )
