import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

from trec_rag.core.errors import CacheMiss, InputError
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.store import Store

KEY = key_of("a")


def test_keys_ignore_the_order_of_a_mapping_but_not_where_parts_split():
    assert key_of({"a": 1, "b": 2}) == key_of({"b": 2, "a": 1})
    assert key_of("ab", "c") != key_of("a", "bc")


def test_only_what_is_missing_is_computed(tmp_path):
    cache = Cache(tmp_path)
    cache.fetch("things", KEY, lambda: b"old")
    found = cache.fetch_many("things", {KEY: b"a", key_of("b"): b"b"}, lambda wanted: wanted)
    assert found == {KEY: b"old", key_of("b"): b"b"}


def test_a_failure_is_not_cached(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Cache(tmp_path).fetch("things", KEY, lambda: 1 / 0)
    assert Cache(tmp_path).fetch("things", KEY, lambda: b"fine") == b"fine"


def test_a_damaged_entry_is_named_offline_and_else_made_again(tmp_path):
    Cache(tmp_path).fetch("things", KEY, lambda: b"right")
    with closing(sqlite3.connect(tmp_path / "things.sqlite3")) as database, database:
        database.execute("UPDATE entries SET value = ?", (b"wrong",))
    with pytest.raises(CacheMiss, match=r"things\.sqlite3"):
        Cache(tmp_path, offline=True).fetch("things", KEY, lambda: b"unused")
    assert Cache(tmp_path).fetch("things", KEY, lambda: b"again") == b"again"


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.sqlite3")) as database:
        database.execute("PRAGMA user_version=99")
    with pytest.raises(InputError, match="newer"):
        Store(tmp_path / "new.sqlite3").get([KEY])


def test_processes_share_a_new_store(tmp_path):
    path, keys = tmp_path / "shared.sqlite3", [key_of(n) for n in range(40)]
    code = "from trec_rag.core.storage.store import Store; Store(path).put({key: b'x'})"
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        list(pool.map(exec, [code] * 40, [{"path": path, "key": key} for key in keys]))
    assert Store(path).missing(keys) == set()
