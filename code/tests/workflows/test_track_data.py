import shutil
import subprocess
from pathlib import Path

import pytest

from trec_rag.core.storage import files
from trec_rag.workflows import track_data

FOLDER = Path("ragdoll")


def git(folder, *arguments):
    author = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *author, *arguments], text=True).strip()


@pytest.fixture(autouse=True)
def upstream(isolated, tmp_path_factory, monkeypatch):
    """A repository that has moved on since its pin, in the place of both real ones."""
    folder = tmp_path_factory.mktemp("upstream")
    (folder / "data").mkdir()
    for name, text in {"README.md": "theirs", ".gitignore": "!*.txt", "a.txt": "pinned"}.items():
        (folder / name).write_text(text)
    (folder / "data/b.txt").write_text("pinned")
    (folder / "link").symlink_to("a.txt")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Pin")
    pinned = track_data.Repository(str(folder), git(folder, "rev-parse", "HEAD"))
    (folder / "a.txt").write_text("later")
    git(folder, "commit", "-qam", "Move on")
    monkeypatch.setattr(track_data, "REPOSITORIES", dict.fromkeys(track_data.REPOSITORIES, pinned))
    return folder


def test_the_pin_is_fetched_and_git_sees_no_change(cli):
    FOLDER.mkdir()
    (FOLDER / "README.md").write_text("ours")
    git(".", "init", "-q")
    git(".", "add", ".")
    git(".", "commit", "-qm", "Start")
    assert "kept" not in cli("data", "fetch").err
    assert (FOLDER / "link").read_text() == Path("trec-rag-data/a.txt").read_text() == "pinned"
    assert (FOLDER / "README.md").read_text() == "ours"
    assert git(".", "status", "--porcelain") == ""


def test_a_repeat_keeps_changes_and_needs_no_source(cli, upstream):
    cli("data", "fetch", "ragdoll")
    shutil.rmtree(upstream)
    (FOLDER / "a.txt").write_text("edited")
    (FOLDER / "data/b.txt").unlink()
    done = cli("data", "fetch", "ragdoll")
    assert "1 file added" in done.out and "commit: a.txt." in done.err
    assert (FOLDER / "a.txt").read_text() == "edited"


@pytest.mark.parametrize("stop_at", [".fetched", "data"])
def test_an_interrupted_fetch_goes_on(cli, monkeypatch, stop_at):
    def move(source, target, move=files.move_into_place):
        if target.parent.name == stop_at:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(files, "move_into_place", move)
        cli("data", "fetch", "ragdoll", code=130)
    assert "kept" not in cli("data", "fetch", "ragdoll").err
    assert (FOLDER / "data/b.txt").read_text() == "pinned"


def test_a_mirror_must_hold_the_pin(cli, upstream):
    git(".", "init", "-q", "other")
    git("other", "commit", "-qm", "Unrelated", "--allow-empty")
    assert "--source" in cli("data", "fetch", "ragdoll", "--source", "other", code=1).err
    assert not (FOLDER / "a.txt").exists()
    shutil.move(upstream, "mirror")
    cli("data", "fetch", "ragdoll", "--source", "mirror")
    assert (FOLDER / "a.txt").read_text() == "pinned"


def test_bad_input(cli):
    assert "Did you mean 'ragdoll'" in cli("data", "fetch", "ragdol", code=2).err
    assert "one repository" in cli("data", "fetch", "--source", "mirror", code=2).err
