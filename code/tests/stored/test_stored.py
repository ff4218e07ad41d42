"""Files that earlier versions stored. Add an archive for each new format, and never remake one."""

import json
import shutil
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from trec_rag.core.config.loading import load_config
from trec_rag.core.storage.store import Store
from trec_rag.distributed import plan
from trec_rag.experiment.folder import (
    ANSWERS_MANIFEST,
    RETRIEVAL_MANIFEST,
    ExperimentFolder,
    read_manifest,
)
from trec_rag.reports.results import FinishedExperiment
from trec_rag.workflows.stages import stages_for

OUT = Path("outputs/tiny")
CHECKPOINTS = OUT / "topics/sea/records.sqlite3"
HANDOFF = OUT / "generation_handoff_manifest.json"
FACT = "Tides are caused by the gravity of the Moon and the Sun."


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda p: p.name
)
def unpacked(request, isolated):
    shutil.unpack_archive(request.param)


def stages():
    return stages_for("run", load_config(Path("run.yaml")))


@pytest.fixture(params=["today's", "raised"])
def versions(request, unpacked, monkeypatch):
    if request.param == "raised":
        for stage in stages():
            monkeypatch.setitem(vars(stage), "version", f"after {stage.version}")
    return request.param


@pytest.mark.parametrize("kind", ["bodies", "embeddings", "scores", "searches"])
def test_the_cache_is_whole(kind):
    with closing(Store(Path(f"cache/{kind}.sqlite3"), rebuild=False)) as store:
        values = dict(store.scan()).values()
    assert values and all(values)


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_the_index_is_searched(cli, mode):
    Path("corpus.jsonl").unlink()
    options = ["--corpus", "index", "--set", f"retrieval.mode={mode}", "--json"]
    assert (
        cli("query", "What causes tides?", *options).json()["passages"][0]["quote"].startswith(FACT)
    )


def stored(path):
    with closing(Store(path, rebuild=False)) as store:
        return dict(store.scan())


def holds(now, then):
    """Whether nothing is lost or changed. Fields may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def page():
    return (OUT / "report/topics/sea.html").read_text(encoding="utf-8")


def test_every_record_is_read_whole():
    entries, kinds = stored(CHECKPOINTS), {stage.name: stage.output for stage in stages()}
    for manifest in (RETRIEVAL_MANIFEST, ANSWERS_MANIFEST):
        for stage, fingerprint in read_manifest(OUT / manifest).topics["sea"].items():
            text = zlib.decompress(entries[fingerprint])
            record = kinds[stage].model_validate_json(text)
            assert holds(record.model_dump(mode="json"), json.loads(text)), stage


def test_the_report_is_whole(cli, versions):
    cli("report", OUT)
    assert FACT in page() and 'id="funnel"' in page()
    experiment = FinishedExperiment(ExperimentFolder.find(OUT))
    (records,) = experiment.topics()
    assert records.traced and records.citing and records.search and records.submission
    assert not experiment.warnings and all(note.stage != "report" for note in records.notes)
    assert all(records.costs.values())


def test_the_answers_are_judged_against_their_handoff(cli, versions):
    Path("corpus.jsonl").unlink()
    result = cli("eval", "support", OUT / "rag_output_trec_rag_2026.jsonl", "--json").json()
    assert result["complete"] and max(result["metrics"].values()) > 0.5


def test_the_handoffs_coverage_is_judged(cli, versions):
    assert cli("eval", "coverage", HANDOFF, "--json").json()["complete"]


def test_the_handoff_is_answered_from(cli, versions):
    Path("again.yaml").write_text(f"inputs: {{handoff_manifest: {HANDOFF}}}")
    assert FACT in cli("rag", "again.yaml", "--show").out


def test_new_answers_in_the_folder_are_bound_to_its_handoff(cli, versions):
    before = HANDOFF.read_bytes()
    assert "another handoff" not in cli("rag", "run.yaml", "--overwrite").err
    assert HANDOFF.read_bytes() == before
    assert all(
        records.traced for records in FinishedExperiment(ExperimentFolder.find(OUT)).topics()
    )


def test_the_plan_keeps_its_seal_when_plans_gain_a_field(monkeypatch):
    class Later(plan.RunPlan):
        added: int = 0

    monkeypatch.setattr(plan, "RunPlan", Later)
    assert plan.read_plan(OUT / "plan.json").command == "run"


def test_the_bundle_is_verified(cli, versions):
    found = cli("bundle", "verify", "shelf", "--json").json()
    assert found["replayed"] + found["outdated"] == [stage.name for stage in stages()]
    # A stage that no longer replays needed a new version.
    assert not found["sealed_only"]
    if versions == "raised":
        assert "redoes the stages from plan on" in cli("bundle", "verify", "shelf").out


def test_the_bundle_is_merged_whole_and_run_on_from(cli, machine, versions):
    checkpoints, cache = stored(CHECKPOINTS), machine("new")
    shutil.rmtree(OUT)
    merged = cli("bundle", "merge", "run.yaml", "shelf", "--json").json()
    assert stored(CHECKPOINTS) == checkpoints
    assert merged["added"] == sum(len(stored(path)) for path in cache.glob("*.sqlite3")) > 0
    done = cli("run", "run.yaml", "--json").json()["topics"]["sea"]["stages"]
    redone = [name for name, receipt in done.items() if not receipt["reused"]]
    assert redone[:1] == merged["outdated"][:1]
    assert FACT in page()
    assert not cli("bundle", "merge", "run.yaml", "shelf", "--json").json()["outdated"]


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_a_part_of_the_index_is_searched(cli, mode):
    options = ["--corpus", "index", "--set", f"retrieval.mode={mode}", "--only", "turb*", "--json"]
    passages = cli("query", "What causes tides?", *options).json()["passages"]
    assert {each["document_id"] for each in passages} == {"turbines"}
