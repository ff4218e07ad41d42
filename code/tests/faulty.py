"""Runs a command, and breaks it at its Nth write: `faulty.py kill|full|interrupt N ARGUMENT...`.

With N at 0 nothing breaks, and the last line on stderr is how many writes there were.
"""

import atexit
import os
import resource
import signal
import sys
import threading

from trec_rag.cli.main import main
from trec_rag.core.storage.store import Store

fault, moment, writes = sys.argv.pop(1), int(sys.argv.pop(1)), 0


def strike():
    if fault == "full":
        # From now on no file can take a byte, whichever library writes it.
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    else:
        os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)


def count():
    global writes
    writes += 1
    if writes == moment:
        # Every other time it comes a little later, so as to land inside the write itself.
        threading.Timer(0.0002 * (moment % 10), strike).start() if moment % 2 else strike()


def on_event(event, arguments):
    is_write = event == "open" and (arguments[2] or 0) & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.rename", "os.remove", "os.mkdir", "sqlite3.connect"):
        count()


def put(store, entries, real=Store.put):
    count()
    real(store, entries)


Store.put = put
sys.dont_write_bytecode = True
sys.addaudithook(on_event)
if not moment:
    atexit.register(lambda: print(writes, file=sys.stderr))
main()
