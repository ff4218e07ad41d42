"""Run the three models and `ask` on an emulated ARM processor, and compare with this machine.

It needs Debian or Ubuntu on x86-64, with the package qemu-user-static. Debian's ARM Python and the
aarch64 wheels are unpacked into a temporary folder, and nothing is installed.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import trec_rag
from trec_rag.core.config.schema import PassageConfig
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.models import hub
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.engines.cpu import CpuEncoder
from trec_rag.models.reader import CachedReader
from trec_rag.models.scorer import CachedScorer, JudgeScorer, pin_scorer
from trec_rag.workflows.doctor import model_checks

PROJECT = Path(__file__).parents[2]
QEMU = "qemu-aarch64-static"
QUESTION = "How do cool roofs work?"
TEXTS = [
    "Cool roofs work by reflecting sunlight away from the building.",
    "Street trees shade the pavement and cool the air.",
    "The queen moves any number of squares in a straight line.",
]
# The largest difference from this machine: in a logit, or in one component of a unit vector.
LIMITS = {"scores": 0.4, "scores, int8 asked for": 0.4, "judges' scores": 0.4, "vectors": 0.04}


def measure() -> dict:
    cache, pairs = Cache(cache_root()), [(QUESTION, text) for text in TEXTS]

    def scores(precision):
        settings = PassageConfig(device="cpu", precision=precision)
        return CachedScorer(pin_scorer(settings, cache), settings, cache).score(pairs).tolist()

    lefts, rights, logits = CachedReader(cache).read(pairs[:1])[0]
    best = logits.argmax()
    corpus = Path("corpus.jsonl")
    rows = [json.dumps({"id": str(number), "text": text}) for number, text in enumerate(TEXTS)]
    corpus.write_text("\n".join(rows))
    return {
        "machine": platform.machine(),
        "unproven int8": CpuEncoder(hub.SCORER, "int8", "scoring", cache.root)
        .score(pairs)
        .tolist(),
        "scores": scores("auto"),
        "scores, int8 asked for": scores("int8"),
        "judges' scores": JudgeScorer(cache).score(pairs).tolist(),
        "vectors": CachedEmbedder(cache).embed(TEXTS).tolist(),
        "extract": TEXTS[0][int(lefts[best]) : int(rights[best])],
        "answer": [span.quote for span in trec_rag.ask(QUESTION, corpus).sources],
        "proofs": [
            f"{check.name}: {check.detail}"
            for check in model_checks(PassageConfig(device="cpu"), cache)
            if check.name.endswith("proof")
        ],
    }


def unpack_python(folder: Path) -> Path:
    """With apt's state in `folder`, so that the system's own stays as it is."""
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    (folder / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    wanted = ["--download-only", "--no-install-recommends", "python3", "libstdc++6"]
    subprocess.run([*apt, "install", *wanted], check=True)
    for package in folder.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    return folder / "root"


def measured(python: list, folder: Path, libraries: list[Path]) -> dict:
    folder.mkdir()
    path = os.pathsep.join(map(str, [PROJECT / "code", *libraries]))
    environment = os.environ | {"PYTHONPATH": path, "TREC_RAG_CACHE_ROOT": str(folder / "cache")}
    subprocess.run([*python, __file__, "--measure"], cwd=folder, env=environment, check=True)
    return json.loads((folder / "measured.json").read_bytes())


def check(uv: str, folder: Path) -> bool:
    root, wheels = unpack_python(folder / "apt"), folder / "wheels"
    python = (root / "usr/bin/python3").resolve()
    target = ["--python-platform", "aarch64-manylinux_2_35", "--python-version", python.name[6:]]
    install = [uv, "pip", "install", "--quiet", "--only-binary", ":all:", "--target", wheels]
    subprocess.run([*install, *target, "-r", PROJECT / "pyproject.toml"], check=True)
    here = measured([sys.executable], folder / "here", [])
    arm = measured([QEMU, "-cpu", "neoverse-n1", "-L", root, python], folder / "arm", [wheels])
    for each in (here, arm):
        print(each["machine"], *each["proofs"], sep="\n  ")
        print("  int8 scores without the proof:", np.round(each["unproven int8"], 2))
    agreed = []
    for name, limit in LIMITS.items():
        difference = np.abs(np.subtract(here[name], arm[name])).max()
        agreed.append(difference <= limit)
        print(f"{name}: off by {difference:.3f}, limit {limit}")
    for name in ("extract", "answer"):
        agreed.append(bool(here[name]) and here[name] == arm[name])
        print(f"{name}: {here[name]!r} here, {arm[name]!r} on ARM")
    return all(agreed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uv", default="uv")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        Path("measured.json").write_text(json.dumps(measure()))
    elif not shutil.which(QEMU):
        sys.exit(f"{QEMU} is missing. Run: sudo apt-get install qemu-user-static")
    else:
        with TemporaryDirectory() as scratch:
            if not check(arguments.uv, Path(scratch)):
                sys.exit("ARM does not agree with this machine.")
        print("ARM agrees with this machine.")
