"""The track's repositories, copied into the working directory at pinned commits."""

import filecmp
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from trec_rag.core.errors import InputError, TrecRagError, suggest
from trec_rag.core.storage import files


class Repository(NamedTuple):
    url: str
    commit: str


# Keyed by the folder that each is copied into.
REPOSITORIES = {
    "trec-rag-data": Repository(
        "https://github.com/TREC-RAG/trec-rag-data", "1de1b22ac7f9936be7e42c9e70d576cc9cb83770"
    ),
    "ragdoll": Repository(
        "https://github.com/castorini/RAGDoll", "1f0671908ab6dc581a61648463e3566ba413b480"
    ),
}

# trec-rag supplies its own versions of these files, so a difference is not reported.
_OWN_FILES = {"README.md", ".gitignore"}

# Git sets these for its hooks, where they point at the user's own repository.
_REPOSITORY_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"}


class Fetched(NamedTuple):
    added: int
    # Files that differ from the commit's, and were left alone.
    differing: list[str]


def choose(names: list[str], source: str | None) -> dict[str, Repository]:
    for name in names:
        if name not in REPOSITORIES:
            raise InputError(f"There is no data named '{name}'. {suggest(name, REPOSITORIES)}")
    chosen = {name: REPOSITORIES[name] for name in names or REPOSITORIES}
    if source and len(chosen) > 1:
        raise InputError(f"--source mirrors one repository. Name it: {' or '.join(REPOSITORIES)}.")
    return {name: found._replace(url=source or found.url) for name, found in chosen.items()}


def fetch(repository: Repository, folder: Path) -> Fetched:
    """Add the commit's files that the folder lacks. Each is added atomically; none is replaced."""
    if not shutil.which("git"):
        raise InputError("Fetching data needs git. Install it from https://git-scm.com.")
    # The git objects are kept, so that fetching again needs no network.
    git_folder = folder / ".fetched"
    files.make_own_folder(git_folder)
    with FileLock(git_folder / ".lock"):
        files.remove_scratch_folders(git_folder)
        if not (folder / ".gitignore").exists():
            files.write_atomically(folder / ".gitignore", "*\n")
        objects = git_folder / repository.commit
        if not objects.exists():
            _download(repository, objects)
        with files.scratch_folder(git_folder) as scratch:
            _check_out(objects, repository.commit, scratch / "tree")
            return _add_missing(scratch / "tree", folder)


def _download(repository: Repository, objects: Path) -> None:
    url, commit = repository
    failure = f"The commit {commit} could not be fetched. Check the connection, or --source."
    with files.scratch_folder(objects.parent) as scratch:
        _git(scratch, ["init", "--bare", "--template="], failure)
        _git(scratch, ["fetch", "--quiet", "--depth=1", "--", url, commit], failure)
        # Git objects are content-addressed, so if fsck passes, this is the pinned commit's tree.
        _git(scratch, ["fsck", "--no-dangling", f"{commit}^{{commit}}"], failure)
        files.move_into_place(scratch, objects)


def _check_out(objects: Path, commit: str, tree: Path) -> None:
    tree.mkdir()
    _git(
        objects,
        ["-c", "core.autocrlf=false", "read-tree", "--reset", "-u", commit],
        f"{objects} cannot be unpacked. Delete it, and fetch again.",
        GIT_WORK_TREE=str(tree.absolute()),
        GIT_INDEX_FILE=str(tree.absolute().with_name("index")),
    )


def _add_missing(tree: Path, folder: Path) -> Fetched:
    added, differing = 0, []
    for source in [path for path in sorted(tree.rglob("*")) if path.is_symlink() or path.is_file()]:
        name = source.relative_to(tree).as_posix()
        if not os.path.lexists(folder / name):
            files.move_into_place(source, folder / name)
            added += 1
        elif name not in _OWN_FILES and not _same(source, folder / name):
            differing.append(name)
    return Fetched(added, differing)


def _same(source: Path, target: Path) -> bool:
    if source.is_symlink():
        return target.is_symlink() and source.readlink() == target.readlink()
    return target.is_file() and filecmp.cmp(source, target, shallow=False)


def _git(objects: Path, arguments: list[str], failure: str, **variables: str) -> None:
    inherited = {key: os.environ[key] for key in os.environ.keys() - _REPOSITORY_VARIABLES}
    done = subprocess.run(
        ["git", f"--git-dir={objects.absolute()}", *arguments],
        env=inherited | variables,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise TrecRagError(f"{failure} Git says: {done.stderr.strip()}")
