"""The files that are sent to a rented host: the code, the run plan, and a small local corpus."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, listing
from trec_rag.core.storage.hashing import file_sha256, key_of
from trec_rag.corpus.local.index import read_index_manifest
from trec_rag.corpus.local.sources import distinct, list_corpus
from trec_rag.corpus.pyserini.lucene import lucene_commits

ROOT = Path(__file__).parents[2]
# Source, prompts and fitted weights.
_CODE_SUFFIXES = (".py", ".md", ".json")

_MAX_BYTES = 100_000_000
_REMEDY = "Use a hosted index, or execution.backend: ray, whose workers need no corpus."


def write_payload(folder: Path, plan: Path, code: list[Path], inputs: dict[Path, Path]) -> Path:
    """Copy the files to `folder`. Return the code's folder, a project that the host installs."""
    files = {Path(plan.name): plan} | {"inputs" / name: path for name, path in inputs.items()}
    files |= {"code" / path.relative_to(ROOT.parent): path for path in code}
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    (folder / "code" / "pyproject.toml").write_text(_pyproject(), encoding="utf-8")
    return folder / "code"


def code_files() -> list[Path]:
    files = _package_files()
    ignored = _ignored(files)
    # Git ignores the whole package if it is installed in a virtual environment inside a checkout.
    if ROOT / "__init__.py" in ignored:
        return files
    if code := sorted(str(path) for path in ignored if path.suffix in _CODE_SUFFIXES):
        raise InputError(f"Git ignores {listing(code)}, and no ignored file travels. Move it away.")
    return [path for path in files if path not in ignored]


def corpus_files(config: Config) -> dict[Path, Path]:
    """The corpus files to send, by their path in the inputs folder: only those that are indexed."""
    retrieval = config.retrieval
    if not (sources := distinct(retrieval.sources)):
        return {}
    corpus = sources[0]
    if retrieval.run:
        files = {
            Path("corpus", corpus.name): corpus,
            Path("run", retrieval.run.name): retrieval.run,
        }
    elif indexes := [path for path in sources if read_index_manifest(path) or lucene_commits(path)]:
        raise InputError(f"{indexes[0]} is a built index, which does not travel. {_REMEDY}")
    else:
        found = list_corpus(sources, [config.topics.path] if config.topics.path else [])
        # With several sources, each file's name already starts with its source's name.
        (name, path), *others = found.sources.items()
        if len(retrieval.sources) == 1:
            name = corpus.name
        folder = Path("corpus", name if path.is_dir() and not others else "")
        files = {folder / file.name: file.path for file in found.files}
    paths = list(files.values())
    if private := _ignored(paths) | {path for path in paths if path.name.startswith(".env")}:
        names = listing(sorted(map(str, private)))
        raise InputError(f"Git ignores {names}, and no ignored file travels. {_REMEDY}")
    if sum(path.stat().st_size for path in paths) > _MAX_BYTES:
        raise InputError(f"{listing(map(str, sources))} is over {_MAX_BYTES:,} bytes. {_REMEDY}")
    return files


@cache
def code_version() -> str:
    """A hash of the package's code, the same for a checkout and for a wheel built from it."""
    code = [path for path in _package_files() if path.suffix in _CODE_SUFFIXES]
    return key_of({path.relative_to(ROOT).as_posix(): file_sha256(path) for path in code})[:16]


def _package_files() -> list[Path]:
    def is_ours(path: Path) -> bool:
        parts = path.relative_to(ROOT).parts
        return path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts)

    return sorted(filter(is_ours, ROOT.rglob("*")))


def _pyproject() -> str:
    """A pyproject.toml made from the installed package's metadata, so no checkout is needed."""
    installed = distribution("trec-rag")
    requirements = installed.requires or []
    extras = {
        extra: [each for each in requirements if re.search(rf"extra == .{extra}\b", each)]
        for extra in installed.metadata.get_all("Provides-Extra", [])
    }
    # JSON strings and lists are also valid TOML.
    lines = [
        'build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}',
        "tool.hatch.build.ignore-vcs = true",
        "[project]",
        'name = "trec-rag"',
        f'version = "{installed.version}"',
        f'requires-python = "{installed.metadata["Requires-Python"]}"',
        f"dependencies = {json.dumps([each for each in requirements if 'extra ==' not in each])}",
        *(f"optional-dependencies.{name} = {json.dumps(own)}" for name, own in extras.items()),
        *(f'scripts.{script.name} = "{script.value}"' for script in installed.entry_points),
    ]
    return "\n".join(lines)


def _ignored(paths: Sequence[Path]) -> set[Path]:
    """The paths that git ignores. A link also counts if its target is ignored."""
    by_repository: dict[Path, dict[bytes, Path]] = {}
    for path in paths:
        for real in {path.parent.resolve() / path.name, path.resolve()}:
            if root := next((each for each in real.parents if (each / ".git").exists()), None):
                by_repository.setdefault(root, {})[os.fsencode(real)] = path
    ignored = set()
    for root, names in by_repository.items():
        if not shutil.which("git"):
            raise InputError(f"Install git, which says what is ignored in {root}.")
        command = ["git", "-C", str(root), "check-ignore", "-z", "--stdin"]
        done = subprocess.run(command, input=b"\0".join(names), capture_output=True)
        if done.returncode > 1:
            reason = done.stderr.decode(errors="replace").strip()
            raise InputError(f"Git cannot say what is ignored in {root}: {reason}")
        ignored |= {names[name] for name in done.stdout.split(b"\0") if name}
    return ignored
