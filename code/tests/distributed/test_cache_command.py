import sqlite3
from contextlib import closing

from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.store import Store

REPLAY = ["run", "run.yaml", "--offline-cache-only", "--set", "experiment.output_dir=replay"]


def test_an_exported_cache_replays_on_another_machine(cli, project, machine, published):
    machine("here")
    cli("run", "run.yaml")
    assert cli("cache", "--json").json()["bytes"]["scores"] > 0
    cli("cache", "export", "carried")
    cli("bundle", "verify", "carried")
    machine("there")
    assert cli("cache", "import", "carried", "--json").json()["added"] > 0
    assert cli("cache", "import", "carried", "--json").json()["added"] == 0
    cli(*REPLAY)
    assert published("replay") == published(project.out)


def test_damage_is_found_and_only_what_is_named_is_pruned(cli, machine):
    root, keys = machine("here"), [key_of(n) for n in range(3)]
    for kind in ("scores", "replies"):
        Store(root / f"{kind}.sqlite3").put(dict.fromkeys(keys, b"right"))
    with closing(sqlite3.connect(root / "scores.sqlite3")) as database, database:
        database.execute("UPDATE entries SET value = x'00' WHERE key = ?", [bytes.fromhex(keys[0])])
    assert Store(root / "scores.sqlite3").missing(keys) == {keys[0]}
    assert "scores: 3 entries, 1 damaged" in cli("cache", "verify", code=1).out
    cli("cache", "prune", code=2)
    cli("cache", "prune", "--kind", "..", code=2)
    cli("cache", "prune", "--damaged")
    assert "scores: 2 entries" in cli("cache", "verify").out
    cli("cache", "prune", "--kind", "scores")
    report = cli("cache", "verify", "--json").json()
    assert (report["scores"]["entries"], report["replies"]["entries"]) == (0, 3)


def test_a_corrupt_file_is_named_offline_and_else_set_aside(cli, project, machine, published):
    root = machine("here")
    cli("run", "run.yaml")
    before = published(project.out)
    for path in (root / "scores.sqlite3", project.out / "topics/sea/records.sqlite3"):
        path.write_bytes(b"not a database" * 100)
    assert "scores.sqlite3 is damaged" in cli(*REPLAY, code=1).err
    assert (
        "records.sqlite3 is damaged" in cli("run", "run.yaml", "--offline-cache-only", code=1).err
    )
    assert not list(root.glob("*.damaged-*"))
    assert cli("run", "run.yaml").err.count("was set aside") == 2
    assert published(project.out) == before and list(root.glob("scores.sqlite3.damaged-*"))
