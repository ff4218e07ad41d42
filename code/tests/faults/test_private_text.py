"""Documents' text is kept from other users and from other servers, and can be removed."""

import os
import re
import shutil
import stat
from contextlib import closing
from pathlib import Path

import pytest
from chat_server import quoting_draft
from searching_bytes import holders

import trec_rag
from trec_rag.core.config import loading
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.store import Store

SECRET = "The vault in Zanzibar opens with the word xylophone."
BREAD = "Sourdough bread rises because wild yeast ferments the flour."
VAULT, LOAF = "Which word opens the vault?", "Why does sourdough bread rise?"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def keys(root, kind):
    with closing(Store(root / f"{kind}.sqlite3")) as store:
        return {key for key, _ in store.scan()}


@pytest.fixture
def root(machine):
    write({"docs/vault.md": SECRET, "docs/bread.md": BREAD, "other/tea.md": "Tea is a leaf."})
    return machine("own")


@pytest.fixture
def written(cli, server):
    """Asks a chat model, whose reply quotes the evidence."""
    server.script["Written"] = [quoting_draft]
    return lambda question, *options: cli(
        "ask", question, "--corpus", "docs", "--model", "m", "--base-url", server.url, *options
    )


@pytest.mark.parametrize("offline", [False, True])
def test_a_cache_that_we_make_is_its_owners_alone(cli, monkeypatch, offline):
    write({"docs/a.txt": SECRET})
    monkeypatch.setenv("TREC_RAG_CACHE_ROOT", "new/cache")
    if offline:
        with closing(Cache(cache_root(), offline=True)) as cache:
            cache.add("bodies", {"00": b"merged from a bundle"})
    else:
        cli("index", "docs", "-o", "ix")
    assert mode("new/cache") == 0o700


def test_the_default_cache_is_closed_and_a_named_one_is_left_as_it_is(monkeypatch, tmp_path):
    default = tmp_path / "default"
    monkeypatch.setattr("trec_rag.core.storage.cache.user_cache_path", lambda _: default)
    for folder in (default, tmp_path / "team"):
        folder.mkdir()
        folder.chmod(0o775)
        Cache(folder).close()
    assert (mode("default"), mode("team")) == (0o700, 0o775)


def test_a_dotenv_sets_only_our_variables_and_the_keys_that_a_config_names(cli, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PRIVATE": "secret", "PHOENIX_PROJECT_NAME": "mine"})
    lines = ["HTTP_PROXY=http://127.0.0.1:9", "HF_ENDPOINT=http://127.0.0.1:9", "DOTENV_WRITER=k"]
    lines += ["PYSERINI_API_TOKEN=${PRIVATE}", "PHOENIX_PROJECT_NAME=theirs", "UNNAMED_KEY=k"]
    write({".env": "\n".join(lines)})
    trec_rag.load_config({"generation": {"api_key_env": "DOTENV_WRITER"}})
    assert os.environ == {
        "PRIVATE": "secret",
        "PHOENIX_PROJECT_NAME": "mine",
        "PYSERINI_API_TOKEN": "${PRIVATE}",
        "DOTENV_WRITER": "k",
    }


def test_the_example_dotenv_lists_the_variables_that_are_read():
    example = (Path(__file__).parents[3] / ".env.example").read_text()
    assert set(re.findall(r"(?m)^# ([A-Z_]+)=", example)) == loading.VARIABLES


@pytest.mark.parametrize("path", ["docs", "docs/vault.md", "./docs/../docs/", "."])
@pytest.mark.parametrize("deleted", [False, True])
def test_forget_leaves_nothing_of_a_file(cli, root, written, path, deleted):
    written(VAULT, "--set", "retrieval.mode=hybrid")
    found = {each.name for each in holders("xylophone", root)}
    assert found >= {"bodies.sqlite3", "parsed_files.sqlite3", "replies.sqlite3"}
    if deleted:
        shutil.rmtree("docs")
    assert cli("cache", "forget", path, "--json").json()["removed"]["replies"] == 1
    assert not holders("xylophon", root) and not holders("vault.md", root)
    assert not any(keys(root, kind) for kind in ("scores", "extracts", "embeddings", "searches"))
    assert "Nothing in" in cli("cache", "forget", path).out


def test_forget_keeps_what_came_from_elsewhere(cli, root, written, server):
    for question in (VAULT, LOAF):
        written(question)
    tea = ["query", "tea", "--corpus", "other"]
    cli(*tea)
    assert "Nothing in" in cli("cache", "forget", "docs/typo.md").out
    removed = cli("cache", "forget", "docs/vault.md", "--json").json()["removed"]
    assert (removed["replies"], removed["parsed_files"], removed["indexes"]) == (1, 1, 1)
    cli(*tea, "--offline-cache-only")
    paid = len(server.requests)
    assert "wild yeast" in written(LOAF).out and len(server.requests) == paid


def test_forget_follows_a_file_into_a_built_index_and_a_handoff(cli, root, chatting, server):
    cli("index", "docs", "-o", "ix")
    write({"topics.tsv": f"1\t{VAULT}\n"})
    write({"run.yaml": "topics: {path: topics.tsv}\nretrieval: {corpus: ix}\n"})
    cli("retrieve", "run.yaml")
    server.script["Written"] = [quoting_draft]
    cli("rag", "run.yaml", *chatting("generation"))
    assert keys(root, "replies")
    cli("cache", "forget", "docs/vault.md")
    assert not holders("xylophon", root)


def test_forget_clears_a_cache_that_recorded_no_origins(cli, root, written):
    written(VAULT)
    shutil.rmtree(root / "origins")
    done = cli("cache", "forget", "docs")
    assert [each.name for each in holders("xylophon", root)] == ["replies.sqlite3"]
    assert "unknown were kept: 1." in done.err


@pytest.mark.parametrize("change", ["deleted", "edited", "folder deleted"])
def test_superseded_text_goes_by_itself_and_paid_replies_stay(cli, root, written, change):
    written(VAULT)
    if change == "folder deleted":
        shutil.rmtree("docs")
    elif change == "deleted":
        Path("docs/vault.md").unlink()
    else:
        write({"docs/vault.md": "The vault is empty."})
    cli("query", "vault", "--corpus", "other" if change == "folder deleted" else "docs")
    assert [each.name for each in holders("xylophon", root)] == ["replies.sqlite3"]
    cli("cache", "forget", "docs/vault.md")
    assert not holders("xylophon", root)


def test_edits_and_moves_do_not_grow_the_cache(cli, root):
    folder = Path("docs")
    for number in range(4):
        write({folder / "vault.md": f"The vault has {number} doors."})
        cli("query", "vault", "--corpus", folder)
        folder = folder.rename(f"docs-{number}")
        cli("index", folder, "-o", "ix")
        cli("query", "vault", "--corpus", folder)
    assert len(list(root.glob("indexes/*"))) == 1
    assert [len(keys(root, kind)) for kind in ("parsed_files", "bodies", "searches")] == [2, 1, 1]


def test_a_moved_or_copied_corpus_still_replays(cli, root):
    cli("query", "vault", "--corpus", "docs")
    Path("docs").rename("moved")
    cli("query", "bread", "--corpus", "moved")
    cli("query", "vault", "--corpus", "moved", "--offline-cache-only")
    shutil.copytree("moved", "copy")
    cli("query", "vault", "--corpus", "copy")
    Path("moved/vault.md").unlink()
    cli("query", "bread", "--corpus", "moved")
    assert "xylophone" in cli("query", "vault", "--corpus", "copy", "--offline-cache-only").out


@pytest.mark.parametrize("used_since", [False, True])
@pytest.mark.parametrize(("old", "new"), [("docs/vault.md", "docs/safe.md"), ("docs", "moved")])
def test_forget_finds_what_was_moved_by_its_content(cli, root, written, old, new, used_since):
    written(VAULT)
    Path(old).rename(new)
    if used_since:
        folder = Path(new).parts[0]
        write({f"{folder}/more.md": "More."})
        cli("query", "vault", "--corpus", folder)
    cli("cache", "forget", new)
    assert not holders("xylophon", root)


def test_forget_spares_other_sources_and_files_of_the_same_name(cli, root, written):
    written(VAULT, "--corpus", "other")
    cli("cache", "forget", "other", "docs/elsewhere/vault.md")
    assert len(keys(root, "replies")) == 1


def test_forget_follows_links_and_an_index_that_was_rebuilt_since(cli, root, server):
    Path("link").symlink_to("docs")
    cli("index", "link", "-o", "ix")
    server.script["Written"] = [quoting_draft]
    cli("ask", VAULT, "--corpus", "ix", "--model", "m", "--base-url", server.url)
    cli("index", "other", "-o", "ix")
    cli("query", "tea", "--corpus", "ix")
    cli("cache", "forget", "docs/vault.md")
    assert not holders("xylophon", root)


def test_forget_names_a_copy_until_that_is_gone_too(cli, root):
    shutil.copytree("docs", "copy")
    for folder in ("docs", "copy"):
        cli("query", "vault", "--corpus", folder)
    assert "copy/vault.md" in cli("cache", "forget", "docs/vault.md").err
    cli("query", "vault", "--corpus", "copy", "--offline-cache-only")
    Path("copy/vault.md").unlink()
    cli("cache", "forget", "docs/vault.md")
    assert not holders("xylophon", root)


def test_a_built_index_inside_the_cache_is_not_ours_to_remove(cli, root):
    cli("index", "docs", "-o", root / "indexes/mine")
    cli("cache", "forget", "other")
    assert "xylophone" in cli("query", "vault", "--corpus", root / "indexes/mine").out


@pytest.mark.parametrize("emptied", [False, True])
def test_superseded_text_goes_without_an_old_index_or_a_new_one(cli, root, emptied):
    cli("query", "vault", "--corpus", "docs")
    Path("docs/vault.md").unlink()
    if emptied:
        Path("docs/bread.md").unlink()
    else:
        cli("cache", "prune", "--kind", "indexes")
    cli("query", "vault", "--corpus", "docs", code=2 if emptied else 0)
    assert not holders("xylophon", root)
