"""Escapes untrusted text, so that terminals and spreadsheets do not execute it."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Cell = str | float | None


def printable(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text)


def inert(cell: Cell) -> Cell:
    """The cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
