"""A change to packaged weights, examples or prompts redoes the stages that read them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trec_rag

VERSIONS = """
import gc, json
from trec_rag.runner.stage import Stage
from trec_rag.workflows import stages

found = [each for each in gc.get_objects() if type(each) is Stage]
print(json.dumps({f"{s.function.__module__}.{s.name}": s.version for s in found}))
"""


def versions(folder):
    run = subprocess.run([sys.executable, "-Bc", VERSIONS], cwd=folder, capture_output=True)
    assert not run.returncode, run.stderr
    return json.loads(run.stdout)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    shutil.copytree(Path(trec_rag.__file__).parent, folder / "trec_rag")
    return folder, versions(folder)


@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("usefulness_weights.json", {"submission"}),
        ("quality_weights.json", {"submission", "evidence_bundle"}),
        ("weights.json", {"evidence_bundle"}),
        ("form.txt", {"planning"}),
        ("plan.md", {"planning"}),
        ("claims.md", {"canonicalization"}),
        ("repair.md", {"rag", "agentic"}),
        ("material.md", {"agentic"}),
    ],
)
def test_an_edited_file_changes_the_version_of_its_stages(copy, name, packages):
    folder, before = copy
    (path,) = folder.rglob(name)
    text = path.read_text(encoding="utf-8")
    path.write_text(text.replace("0.", "1.", 1) if path.suffix == ".json" else f"{text}More.\n")
    try:
        after = versions(folder)
    finally:
        path.write_text(text, encoding="utf-8")
    assert {stage.split(".")[1] for stage in after if after[stage] != before[stage]} == packages
