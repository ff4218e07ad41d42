"""The errors that users see. Anything else that is raised is a bug."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.metadata import requires
from importlib.util import find_spec


class TrecRagError(Exception):
    """Work that could not be finished. The message says why."""

    exit_code = 1

    def __reduce__(self) -> tuple[object, ...]:
        """Copy or pickle it with its type and message, whatever its constructor takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class InputError(TrecRagError):
    """Bad input. The message names the file, the line or key, and the remedy."""

    exit_code = 2


class Unreadable(InputError):
    """A source file that gives no text. In a folder it is skipped, with `reason`."""

    def __init__(self, reason: str, where: object = None) -> None:
        super().__init__(f"{where}: {reason}" if where else reason)
        self.reason = reason


class Unavailable(TrecRagError):
    """A service did not answer. Trying again later may work."""


class Halt(TrecRagError):
    """No topic can go on: the money has run out."""


class CacheMiss(TrecRagError):
    """Something is not in the cache, and only the cache may be used."""


@contextmanager
def needs_extra(extra: str, purpose: str = "This") -> Iterator[None]:
    """Wrap optional imports, so that a missing module tells the user which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose) from error


def missing_extra(extra: str, purpose: str = "This") -> InputError:
    return InputError(f"{purpose} needs the {extra} extra. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """The command names this Python and the extra's packages, so it needs no checkout or PATH."""
    rows = [row.partition(";") for row in requires("trec-rag") or []]
    wanted = {
        package.strip(): marker
        for package, _, marker in rows
        if re.search(rf"extra == .{extra}\b", marker)
    }
    for least in re.findall(r"python_version >= .3\.(\d+)", " ".join(wanted.values())):
        if sys.version_info < (3, int(least)):
            return f"Install trec-rag with that extra under Python 3.{least} or later."
    python, packages = shlex.quote(sys.executable), shlex.join(wanted)
    if find_spec("pip"):
        return f"Run: {python} -m pip install {packages}"
    if shutil.which("uv"):
        return f"Run: uv pip install --python {python} {packages}"
    return f"Run: {python} -m ensurepip && {python} -m pip install {packages}"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known word, or else the first few."""
    options = list(known)
    if nearest := get_close_matches(word, options, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {listing(options, most=12)}."


def counted(count: int, noun: str) -> str:
    """'1 file', '2,000 files'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
