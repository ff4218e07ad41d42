"""An experiment's folder: finding it, locking it, and the manifests that seal its files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import JsonValue, ValidationError

from trec_rag.core.config.loading import load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import make_own_folder, remove_scratch_folders, safe_name
from trec_rag.core.storage.hashing import file_sha256, key_of

RUN_FILE = "r_output_trec_rag_2026.tsv"
ARCHIVE_FILE = "retrieval_with_text.jsonl.zip"
HANDOFF_FILE = "generation_handoff_manifest.json"
# This manifest holds the hashes of the three files above.
RETRIEVAL_MANIFEST = "retrieval_export_manifest.json"

ANSWERS_FILE = "rag_output_trec_rag_2026.jsonl"
DETAILS_FILE = "answers_with_spans.jsonl"
# This manifest holds the hashes of the two files above.
ANSWERS_MANIFEST = "rag_export_manifest.json"

# The receipt records costs, which differ each time, so no manifest lists it.
RECEIPT_FILE = "cache-operation-manifest.json"


class Manifest(Record):
    version: Literal[1] = 1
    # Every setting that the files depend on, by config key.
    settings: dict[str, JsonValue]
    # For each topic, each stage's fingerprint: its key in the topic's checkpoints.
    topics: dict[str, dict[str, str]]
    files: dict[str, str]
    # An outage forced a fallback, so running again with the same settings may give better files.
    provisional: bool = False


@dataclass(frozen=True)
class ExperimentFolder:
    """Where an experiment, or a subset of its topics, is published. Reads are never cached."""

    # Holds the published files.
    path: Path
    # Holds the checkpoints, the receipt and the lock. It differs from `path` only for a subset.
    root: Path
    # None if the experiment was found by its folder.
    config: Config | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.output_dir, config.output_dir, config)

    @classmethod
    def find(cls, source: Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Find the folder from a config file, an experiment's folder or a subset's folder."""
        if not source.is_dir():
            return cls.of(load_config(source, overrides))
        if overrides:
            raise InputError(f"--set changes a config, and {source} is a folder. Give the config.")
        resolved = source.resolve()
        if resolved.parent.name != "subsets":
            return cls(source, source)
        # A subset is identified by its folder's name, which "." or a symbolic link would hide.
        return cls(source if source.name == resolved.name else resolved, resolved.parents[1])

    def subset(self, topic_ids: Iterable[str] = (), subset_file: Path | None = None) -> Self:
        """The folder for --topic or --topic-subset; `self` with neither, or if it is a subset."""
        name = subset_file.stem if subset_file else "_".join(sorted(set(topic_ids)))
        if self.is_subset or not name:
            return self
        return replace(self, path=self.root / "subsets" / safe_name(name))

    def partial(self, finished_ids: Sequence[str]) -> Self:
        """The folder for the topics that finished, when others did not."""
        name = f"partial-{key_of(finished_ids)[:8]}"
        return replace(self, path=self.root / "subsets" / name)

    @property
    def is_subset(self) -> bool:
        return self.path != self.root

    @property
    def is_partial(self) -> bool:
        return self.is_subset and self.path.name.startswith("partial-")

    @property
    def subset_paths(self) -> list[Path]:
        return sorted(self.root.glob("subsets/[!.]*"))

    @property
    def receipt_path(self) -> Path:
        return self.root / RECEIPT_FILE

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the whole experiment, and remove scratch folders that killed processes left."""
        make_own_folder(self.root)
        try:
            with FileLock(self.root / ".lock", timeout=0):
                for folder in [self.root, *self.subset_paths]:
                    remove_scratch_folders(folder)
                yield
        except Timeout:
            raise InputError(
                f"Another process is working on {self.root}. Wait for it to end."
            ) from None

    def manifest(self, name: str) -> Manifest | None:
        return read_manifest(self.path / name)

    def newest_handoff(self) -> Path:
        """The handoff of this folder or of the whole experiment, whichever was sealed later."""
        paths = [folder / RETRIEVAL_MANIFEST for folder in (self.path, self.root)]
        if sealed := [path for path in paths if read_manifest(path)]:
            return max(sealed, key=lambda path: path.stat().st_mtime_ns).with_name(HANDOFF_FILE)
        raise InputError(
            f"{self.path} holds no sealed handoff. Run `trec-rag retrieve` on this config first, "
            "or set inputs.handoff_manifest."
        )

    def has_stale_answers(self) -> bool:
        """Whether this folder's answers were written from a handoff other than its current one."""
        retrieval, answers = self.manifest(RETRIEVAL_MANIFEST), self.manifest(ANSWERS_MANIFEST)
        if not (retrieval and answers):
            return False
        return retrieval.settings.get("handoff") != answers.settings.get("handoff")


def names_experiment(source: Path) -> bool:
    """Whether a path is a folder or a config, as opposed to a run file or an answers file."""
    return source.is_dir() or source.suffix.lower() in (".yaml", ".yml")


def read_manifest(path: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


def seal_of(path: Path, manifest_name: str) -> Manifest | None:
    """The manifest (beside the file, or above orderings/NAME), if it lists the file's hash."""
    above = path.absolute().parent.parent
    folder = above.parent if above.name == "orderings" else path.parent
    manifest = read_manifest(folder / manifest_name)
    is_sealed = manifest and path.is_file() and file_sha256(path) in manifest.files.values()
    return manifest if is_sealed else None


def handoff_digest(topic_digests: Iterable[str]) -> str:
    """A manifest's `handoff` setting: a hash of the topics' handoff digests, in order."""
    return f"sha256:{key_of(list(topic_digests))}"
