"""Publishing files whole or not at all, under a manifest that seals them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from trec_rag.core.errors import InputError, listing
from trec_rag.core.storage.files import move_into_place, scratch_folder
from trec_rag.core.storage.hashing import file_sha256, has_digest
from trec_rag.experiment.folder import Manifest, read_manifest

_REMEDY = "Pass --overwrite to replace them, or choose a new experiment.id."


@dataclass(frozen=True)
class Publication:
    manifest_name: str
    settings: dict[str, JsonValue]
    topics: dict[str, dict[str, str]]
    # Writes the files into the empty folder that it is given.
    write: Callable[[Path], None]
    provisional: bool = False


def publish(folder: Path, publications: list[Publication], overwrite: bool) -> list[Path]:
    """Write everything to a scratch folder first, then move in only the files that differ."""
    seals = [read_manifest(folder / each.manifest_name) for each in publications]
    if any(seal and seal.provisional for seal in seals):
        overwrite = overwrite or all(_is_intact(folder, seal) for seal in seals if seal)
    if not overwrite:
        for each in publications:
            refuse_changed_settings(folder / each.manifest_name, each.settings)
    with scratch_folder(folder) as scratch:
        staged = [_write_to_scratch(scratch / str(n), each) for n, each in enumerate(publications)]
        changes = [
            [name for name, digest in files.items() if not has_digest(folder / name, digest)]
            for files in staged
        ]
        replaced = [name for names in changes for name in names if (folder / name).exists()]
        if replaced and not overwrite:
            raise InputError(
                f"{folder} holds files that differ from what this run makes, so they were edited, "
                f"damaged or made otherwise, as by another version of trec-rag: "
                f"{listing(replaced)}. {_REMEDY}"
            )
        for number, (files, changed) in enumerate(zip(staged, changes, strict=True)):
            if changed:
                _swap_in(scratch / str(number), folder, list(files), changed)
    return [folder / name for files in staged for name in files]


def refuse_changed_settings(manifest_path: Path, settings: Mapping[str, JsonValue]) -> None:
    if not (published := read_manifest(manifest_path)):
        return
    before = published.settings
    if changed := [key for key in sorted(settings) if before.get(key) != settings[key]]:
        changes = [_describe_change(key, before.get(key), settings[key]) for key in changed]
        raise InputError(
            f"{manifest_path.parent} holds results from other settings, or another version. "
            f"Changed: {listing(changes, most=12)}. {_REMEDY}"
        )


def _describe_change(key: str, before: JsonValue, after: JsonValue) -> str:
    if f"{before}".startswith("sha256:") and f"{after}".startswith("sha256:"):
        return f"{key} (its content)"
    return f"{key} ({before} → {after})"


def _write_to_scratch(scratch: Path, publication: Publication) -> dict[str, str]:
    """Write the files and their manifest. Return each file's hash by name, the manifest last."""
    scratch.mkdir()
    publication.write(scratch)
    paths = sorted(filter(Path.is_file, scratch.rglob("*")))
    files = {path.relative_to(scratch).as_posix(): file_sha256(path) for path in paths}
    manifest = Manifest(
        settings=publication.settings,
        topics=publication.topics,
        files=files,
        provisional=publication.provisional,
    )
    path = scratch / publication.manifest_name
    path.write_bytes(manifest.model_dump_json(indent=1).encode() + b"\n")
    return files | {path.name: file_sha256(path)}


def _swap_in(scratch: Path, folder: Path, names: list[str], changed: list[str]) -> None:
    seal = names[-1]
    if earlier := read_manifest(folder / seal):
        for name, digest in earlier.files.items():
            path = folder / name
            ours = path.resolve().is_relative_to(folder.resolve()) and has_digest(path, digest)
            if ours and name not in names:
                path.unlink()
    (folder / seal).unlink(missing_ok=True)
    for name in dict.fromkeys([*changed, seal]):
        move_into_place(scratch / name, folder / name)


def _is_intact(folder: Path, seal: Manifest) -> bool:
    return all(has_digest(folder / name, digest) for name, digest in seal.files.items())
