"""What can be wrong with a submitted file, and the rules that runs and answers share."""

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from trec_rag.core import limits
from trec_rag.core.errors import listing

Severity = Literal["error", "warning"]
# A line's number, and its text.
Line = tuple[int, str]


class Fault(NamedTuple):
    # None for a fault of the whole file.
    line: int | None
    severity: Severity
    message: str


def docid_faults(line: int, docid: str, any_docid: bool) -> Iterator[Fault]:
    if not docid.strip():
        yield Fault(line, "error", "a document id is empty")
    elif not any_docid and not re.fullmatch(r"shard_\d+_\d+", docid, re.ASCII):
        remedy = "for another corpus, give --any-docid"
        yield Fault(line, "error", f"{docid!r} is not like shard_00459_61697; {remedy}")


def run_id_faults(first_lines: dict[str, int], too_long: Severity) -> Iterator[Fault]:
    """`first_lines` has the line on which each run id first stands."""
    first, most = next(iter(first_lines), None), limits.RUN_ID_CHARACTERS
    for run_id, line in first_lines.items():
        if run_id != first:
            yield Fault(line, "error", f"the run id {run_id!r} is not {first!r}; a file has one")
        if len(run_id) > most:
            yield Fault(line, too_long, f"the run id {run_id!r} is over {most} characters")
        if not re.fullmatch(r"[\w-][\w.-]*", run_id, re.ASCII):
            allowed = "A-Z, a-z, digits, '_', '-' and, after the first character, '.'"
            yield Fault(line, "warning", f"the run id {run_id!r} should hold only {allowed}")


def coverage_faults(first_lines: dict[str, int], topic_ids: Collection[str]) -> Iterator[Fault]:
    """`first_lines` has the line on which each topic first stands."""
    for id, line in first_lines.items():
        if id not in topic_ids:
            yield Fault(line, "error", f"the topic {id!r} is not in the topics file")
    if missing := [id for id in topic_ids if id not in first_lines]:
        names = listing(missing, most=len(missing))
        yield Fault(None, "warning", f"missing topics, which score 0: {names}")
