"""Keeping users' text from acting on a terminal or in a spreadsheet."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Cell = str | float | None


def printable(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text)


def inert(cell: Cell) -> Cell:
    """Text comes from other people's files, and a spreadsheet would run it if it is a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
