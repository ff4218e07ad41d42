"""Writes the parts of the manual that are made from the code. `make docs` runs it."""

import re
from pathlib import Path

import commands_page
import configuration_page

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = {
    "commands.md": commands_page.commands,
    "configuration.md": configuration_page.experiment_keys,
    "claims.md": configuration_page.claims_keys,
}
_BETWEEN_COMMENTS = re.compile(r"(?s)(.*<!-- Written by `make docs`.*?-->).*(<!-- End.*)")


def renewed(name: str) -> str:
    """The page, with its generated part made afresh."""
    page = (DOCS / name).read_text(encoding="utf-8")
    before, after = _BETWEEN_COMMENTS.fullmatch(page).groups()
    return f"{before}\n\n{GENERATED[name]()}\n\n{after}"


if __name__ == "__main__":
    for name in GENERATED:
        (DOCS / name).write_text(renewed(name), encoding="utf-8")
