"""The command line. Commands import what they need when called, so that --help is quick."""

import sys
from types import TracebackType

INTERRUPTED = "Interrupted. Finished work is kept: run the same command to go on."


def _report(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
    if kind is KeyboardInterrupt:
        print(INTERRUPTED, file=sys.stderr)
    else:
        _usual_report(kind, error, at)


# Ctrl-C may come while the commands are still being imported, before `main` handles it.
_usual_report, sys.excepthook = sys.excepthook, _report
