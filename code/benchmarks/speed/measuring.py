"""What the speed benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trec_rag.core.tables import json_rows
from trec_rag.core.topics import read_topics

ROOT = Path(__file__).parents[3]


class Setting(NamedTuple):
    data: Path
    # Emptied for each run.
    scratch: Path
    # Kept between runs, for quality figures, which are not timed.
    lasting: Path
    peers_python: Path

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
