"""Speed beside each peer, in one run. `make bench DATA=DIR` writes it to reports/speed.md."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

# The tests' causal model serves here too.
sys.path.append(str(Path(__file__).parents[2] / "tests"))

import causal
import indexing
import scoring
import topics
from measuring import ROOT, Setting

from trec_rag.models.cpu import cpu_precisions
from trec_rag.models.runtime import openvino

VERDICTS = {True: "yes", False: "**no**", None: ""}
PARTS = {
    "scoring": scoring.speed,
    "fidelity": scoring.fidelity,
    "causal": causal.speed,
    "cold": topics.cold,
    "quality": topics.quality,
    "ask": topics.warm_ask,
    "index": indexing.million,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers-python", type=Path, required=True)
    parser.add_argument("--only", choices=PARTS, nargs="+", help="print these, and write no report")
    arguments, began = parser.parse_args(), time.perf_counter()
    # One would move the caches, and the other would make every process compile its imports.
    for name in ("TREC_RAG_CACHE_ROOT", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    table, methods = ["| Work | trec-rag | Peer | Result | Target | Met |", "|---" * 6 + "|"], []
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(
            arguments.data.absolute(), Path(scratch), ROOT / "cache/bench", arguments.peers_python
        )
        for name in arguments.only or PARTS:
            rows, method = PARTS[name](setting)
            lines = [f"| {' | '.join([*row[:-1], VERDICTS[row.met]])} |" for row in rows]
            print(*lines, sep="\n", flush=True)
            table, methods = table + lines, [*methods, method]
    processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    machine = f"{processor}, {os.cpu_count()} cores, with {', '.join(cpu_precisions())}"
    minutes = (time.perf_counter() - began) / 60
    head = f"Written by `make bench` in {minutes:.0f} minutes, on {machine}."
    if not arguments.only:
        report = "\n\n".join(["# Speed", head, "\n".join(table), "## Method", *methods])
        (ROOT / "reports/speed.md").write_text(report + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
