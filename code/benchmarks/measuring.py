"""What the speed and quality benchmarks share."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trec_rag.core.formats.tables import json_rows
from trec_rag.core.formats.topics import read_topics
from trec_rag.models.engines.runtime import cpu_precisions, openvino

ROOT = Path(__file__).parents[2]
LASTING = ROOT / "cache/bench"
VERDICTS = {True: "yes", False: "**no**", None: ""}


class Setting(NamedTuple):
    data: Path
    # Emptied for each run.
    scratch: Path
    # Kept between runs, for quality figures, which are not timed.
    lasting: Path
    peers_python: Path | None = None

    def texts(self, collection: str) -> list[str]:
        return [row["text"] for _, row in json_rows(self.corpus(collection))]

    def corpus(self, collection: str) -> Path:
        return self.data / collection / "corpus.jsonl.gz"

    def topics(self, collection: str) -> list:
        return read_topics(self.data / collection / "topics.tsv")

    def config(self, collection: str, name: str, topics: Sequence, **blocks: dict) -> dict:
        path = self.scratch / f"{name}.tsv"
        path.write_text("".join(f"{each.id}\t{each.narrative}\n" for each in topics))
        blocks["retrieval"] = {
            "corpus": str(self.corpus(collection)),
            **blocks.get("retrieval", {}),
        }
        own = {
            "experiment": {"id": "bench", "output_dir": str(self.scratch / name)},
            "topics": {"path": str(path)},
        }
        return {"execution": {"cache_dir": str(self.lasting)}} | blocks | own


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool | None


class Section(NamedTuple):
    rows: list[Row]
    method: str


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def report(title: str, parts: Mapping[str, Callable[[Setting], Section]]) -> None:
    """Measure the parts that the command line names, or all, and write reports/TITLE.md."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers-python", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", help="print these, and write no report")
    arguments = parser.parse_args()
    # One would move the caches, and the other would make every process compile its imports.
    for name in ("TREC_RAG_CACHE_ROOT", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    table, methods = ["| Work | trec-rag | Peer | Result | Target | Met |", "|---" * 6 + "|"], []
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(arguments.data.absolute(), Path(scratch), LASTING, arguments.peers_python)
        for name in arguments.only or parts:
            rows, method = parts[name](setting)
            lines = [f"| {' | '.join([*row[:-1], VERDICTS[row.met]])} |" for row in rows]
            print(*lines, sep="\n", flush=True)
            table, methods = table + lines, [*methods, method]
    if not arguments.only:
        head = f"Written by `make bench`, on {machine()}."
        text = "\n\n".join([f"# {title}", head, "\n".join(table), "## Method", *methods])
        (ROOT / f"reports/{title.lower()}.md").write_text(text + "\n", encoding="utf-8")


def machine() -> str:
    processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    return f"{processor}, {os.cpu_count()} cores, with {', '.join(cpu_precisions())}"


def interleaved(contenders: Mapping[str, Callable], rounds: Sequence) -> tuple[dict, dict]:
    """Each contender's seconds and results, over all rounds but the first, which warms up."""
    seconds, results = dict.fromkeys(contenders, 0.0), {name: [] for name in contenders}
    for number, work in enumerate(rounds):
        for name, contender in contenders.items():
            began = time.perf_counter()
            result = contender(work)
            if number:
                seconds[name] += time.perf_counter() - began
                results[name].append(np.array(result))
    return seconds, results


# A child starts with its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import argparse
import json, resource, subprocess, sys, time
began = time.perf_counter()
out = subprocess.run(sys.argv[1:], check=True, capture_output=True, text=True).stdout
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps([time.perf_counter() - began, peak, out]))
"""


def python(*arguments: object, **environment: object) -> Process:
    """A whole process, with its wall time and its peak memory as Linux counts it."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return Process(*json.loads(subprocess.check_output(command, env=variables)))
