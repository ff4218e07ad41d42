"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Offline = Annotated[
    bool, Option("--offline-cache-only", help="Use no network and no model; a cache miss fails.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config key.")
]
ConfigFile = Annotated[Path | None, Option("--config", help="Take settings from this config.")]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from trec_rag.core.config_file import parse_assignments

    return parse_assignments(assignments or [])
