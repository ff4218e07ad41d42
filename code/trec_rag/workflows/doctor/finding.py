"""One line of the doctor's report."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    name: str
    # A note is something absent that stops nothing.
    status: Literal["ok", "note", "problem"]
    detail: str
