"""Finding a corpus's files, and reading the documents in each."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import permutations
from pathlib import Path

from trec_rag.core.errors import InputError, Unreadable
from trec_rag.core.formats.runs import escape_id
from trec_rag.core.formats.text import file_kind
from trec_rag.core.records.documents import Document
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.files import OWN_FOLDER_MARK, is_own_page
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.storage.origins import made_from
from trec_rag.corpus.readers import rows

# Raise this when a reader or the analyzer gives different output for the same file.
READING_VERSION = 3

_READERS = {
    **dict.fromkeys([".txt", ".text", ".rst"], "text"),
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    ".docx": "docx",
    ".pdf": "pdf",
}
# Folders that other programs leave among documents.
_CLUTTER = {"__MACOSX", "__pycache__", "node_modules"}
# How BEIR, MS MARCO and TREC name a test collection's parts: 'queries.dev.tsv', 'qrels/'.
_QUERIES = re.compile(r"(?i)(?:queries|topics|qrels)(?:[._-].*)?")
_COLLECTION = re.compile(r"(?i)(?:corpus|collection|qrels)(?:[._-].*)?")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    # The path within the corpus.
    name: str
    in_folder: bool


@dataclass
class SourceFiles:
    files: list[SourceFile]
    # Names of what was left out, with the reason.
    skipped: dict[str, str]
    # The folder that names are relative to, unless they start with a source's name.
    root: Path
    # The files and folders that the user named, by their names in the corpus.
    sources: dict[str, Path]

    def locate(self, name: str) -> str:
        """The absolute path of the file with this name."""
        return self._paths.get(name) or (self.root / name).as_posix()

    def without(self, file: SourceFile, reason: str) -> "SourceFiles":
        files = [each for each in self.files if each != file]
        return replace(self, files=files, skipped=self.skipped | {file.name: reason})

    @cached_property
    def _paths(self) -> dict[str, str]:
        return {file.name: path_text(file.path) for file in self.files}


def distinct(paths: Sequence[Path]) -> list[Path]:
    """Drop paths that resolve to the same file or folder as an earlier path."""
    found: dict[str, Path] = {}
    for path in paths:
        found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def list_corpus(paths: Sequence[Path], exclude: Collection[Path] = ()) -> SourceFiles:
    """List a corpus's files. With several sources, each name is prefixed with its source's."""
    listings = {path: list_sources([path], exclude) for path in paths}
    by_source = _files_by_source(listings) if len(listings) > 1 else {}
    skipped = {
        path_text(path): "holds nothing that can be read"
        for path, each in listings.items()
        if len(listings) > 1 and not each.files
    }
    if len(by_source) < 2:
        path = next(iter(by_source or listings))
        alone = listings[path]
        return replace(alone, skipped=alone.skipped | skipped, sources={_absolute(path).name: path})
    names, files = _source_names(list(by_source)), []
    for path, own in by_source.items():
        source = names[path]
        for file in own:
            name = f"{source}/{file.name}" if file.in_folder else source
            files.append(replace(file, name=name))
        skipped |= {f"{source}/{name}": why for name, why in listings[path].skipped.items()}
    return SourceFiles(
        files=sorted(files, key=lambda file: file.name),
        skipped=dict(sorted(skipped.items())),
        root=Path(os.path.commonpath([listings[path].root for path in by_source])),
        sources={names[path]: path for path in sorted(by_source, key=names.__getitem__)},
    )


def _files_by_source(listings: dict[Path, SourceFiles]) -> dict[Path, list[SourceFile]]:
    """Map each source to the files that it adds. A shared file belongs to the outer source."""
    by_source, seen = {}, set[Path]()
    for path in sorted(listings, key=Path.resolve):
        real = path.resolve()
        found = {real / f.name if f.in_folder else real: f for f in listings[path].files}
        if own := [file for place, file in found.items() if place not in seen]:
            by_source[path] = own
        seen.update(found)
    return by_source


def _source_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each source by the shortest path suffix such that no name is a prefix of another."""
    parts = {path: _absolute(path).parts[1:] for path in paths}
    names = {path: parts[path][-1:] for path in paths}
    while True:
        clashing = {
            path
            for one, other in permutations(paths, 2)
            if names[one][: len(names[other])] == names[other]
            for path in (one, other)
            if names[path] != parts[path]
        }
        if not clashing:
            return {path: path_text(Path(*name)) for path, name in names.items()}
        names |= {path: parts[path][-len(names[path]) - 1 :] for path in clashing}


def _absolute(path: Path) -> Path:
    """Make a path absolute without resolving symlinks, so that they keep their names."""
    return Path(os.path.normpath(path.absolute()))


def path_text(path: Path) -> str:
    """Return the path with non-UTF-8 bytes escaped, so that it can be stored and printed."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def list_sources(sources: Sequence[Path], exclude: Collection[Path] = ()) -> SourceFiles:
    """List the sources' files, named relative to the folder that holds all the sources."""
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: no such file or folder. Check the corpus path.")
        if source.is_file() and not _is_known(source):
            kinds = ", ".join(sorted({*_READERS, *rows.KINDS}))
            raise InputError(f"{source}: not a kind of file that can be indexed. Use {kinds}.")
    paths = [_absolute(source) for source in sources]
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    files, skipped = {}, {}
    for source in paths:
        found = _walk(source, source.resolve(), exclude) if source.is_dir() else [(source, "")]
        for path, reason in found:
            name = path_text(path.relative_to(root))
            if reason:
                skipped[name] = reason
            elif source.is_dir() or name not in files:
                files[name] = SourceFile(path, name, in_folder=source.is_dir())
    return SourceFiles(
        files=[files[name] for name in sorted(files)],
        skipped=dict(sorted(skipped.items())),
        root=root,
        sources={path_text(path.relative_to(root)): path for path in paths},
    )


def _walk(folder: Path, top: Path, exclude: Collection[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each file with the reason to skip it, or with '' if it is to be read."""
    try:
        paths = list(folder.iterdir())
    except OSError as error:
        yield folder, f"cannot be read ({error.strerror})"
        return
    parts = [path for path in paths if _COLLECTION.fullmatch(path.name)]
    for path in paths:
        if path.name.startswith((".", "~$")) or path.name in _CLUTTER:
            continue
        if path.is_symlink():
            inside = Path(os.path.realpath(path)).is_relative_to(top)
            yield path, "a link within the folder" if inside else "a link out of the folder"
        elif path.name == "_sources" and (folder / "_static").is_dir():
            yield path, "a Sphinx site's second copy of its pages"
        elif _is_queries(path, parts):
            yield path, "a test collection's queries or labels, not its documents"
        elif path.is_dir():
            if not os.path.exists(path / OWN_FOLDER_MARK):  # noqa: PTH110 - pathlib's can raise
                yield from _walk(path, top, exclude)
        elif not _is_known(path) or not path.is_file():
            yield path, "not a supported kind of file"
        elif not os.access(path, os.R_OK):
            yield path, "cannot be read (Permission denied)"
        elif _READERS.get(path.suffix.lower()) == "html" and is_own_page(path):
            yield path, "a page that trec-rag wrote"
        elif not any(path.name == other.name and path.samefile(other) for other in exclude):
            yield path, ""


def _is_queries(path: Path, collection_parts: Collection[Path]) -> bool:
    if not (_QUERIES.fullmatch(path.name) and any(part != path for part in collection_parts)):
        return False
    return holds_rows(path.name) or path.name.lower().startswith("qrels")


def _is_known(path: Path) -> bool:
    return file_kind(path) in _READERS or file_kind(path) in rows.KINDS


def holds_rows(name: str) -> bool:
    return file_kind(Path(name)) in rows.KINDS


def file_id(name: str) -> str:
    """Return the document id of a file that holds a single document."""
    return escape_id(name, r"[\s%]")


def row_stems(files: Sequence[SourceFile]) -> dict[str, str]:
    """Return each row file's prefix for default ids: its stem, or its name if stems collide."""
    stems = {
        file.name: re.sub(r"(?i)\.\w+(\.(gz|zstd?))?$", "", file.name.rpartition("/")[2])
        for file in files
        if file_kind(file.path) in rows.KINDS
    }
    uses = Counter(stems.values())
    return {name: stem if uses[stem] == 1 else name for name, stem in stems.items()}


def read_documents(
    file: SourceFile, sha256: str, stem: str, cache: Cache, check_unchanged: Callable[[], None]
) -> Iterator[tuple[str, Document]]:
    """Yield the location and the document for each in a file. Ids are valid in a run file.

    `check_unchanged` raises if the file no longer has this hash, so a stale parse is not cached.
    """
    if file_kind(file.path) in rows.KINDS:
        for where, document in rows.read(file.path, file.name, stem, file.in_folder):
            id = escape_id(document.id)
            yield where, document if id == document.id else document.model_copy(update={"id": id})
    else:
        document = _read_whole(file, sha256, cache, check_unchanged)
        update = {"id": file_id(file.name), "file": file.name}
        yield str(file.path), document.model_copy(update=update)


def parse_key(file: SourceFile, sha256: str) -> str:
    return key_of(_READERS.get(file_kind(file.path)), READING_VERSION, sha256)


def _read_whole(
    file: SourceFile, sha256: str, cache: Cache, check_unchanged: Callable[[], None]
) -> Document:
    path, reader = file.path, _READERS[file_kind(file.path)]

    def read() -> Document:
        try:
            document: Document = import_module(f"trec_rag.corpus.readers.{reader}").read(path)
        except (MemoryError, RecursionError):
            raise Unreadable("too large or too deeply nested to parse; split it", path) from None
        return document

    def parse() -> bytes:
        document = read()
        check_unchanged()
        return document.model_dump_json().encode()

    if reader == "text":
        return read()
    # Parsing is the slow part of indexing, so it is cached across updates and interruptions.
    with made_from([file.name]):
        parsed = cache.fetch("parsed_files", parse_key(file, sha256), parse)
    return Document.model_validate_json(parsed)
