"""The part of a local corpus that `retrieval.only` selects.

A glob is a path if, from the working directory, it matches files of the corpus. Otherwise it is a
name pattern, and matches consecutive whole components of a file's name or an id, as in .gitignore.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tantivy

from trec_rag.core.errors import InputError, listing
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.corpus.local.index import Index, IndexManifest
from trec_rag.corpus.local.sources import file_id, holds_rows

# The prefix of an exact file name in the corpus, as in git's pathspecs. Such a name is portable.
_EXACT = ":/"
_TOKEN = re.compile(r"\*\*/|\*+|\[[!^]?[^\]!^][^\]]*\]|\{[^{},]*(?:,[^{},]*)+\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "?": "[^/]", " ": "(?: |%20)"}
# This limits the time spent finding similar names for an error message.
_NAMES_COMPARED = 10_000


class _Match(NamedTuple):
    glob: str
    files: frozenset[str]
    # Whether the glob matched as a path. If so, it is not matched against document ids.
    is_path: bool


class GlobFilter:
    """A filter that is built from file names alone, so that a cache replay needs no index."""

    def __init__(
        self, globs: Sequence[str], names: Iterable[str], locate: Callable[[str], str]
    ) -> None:
        self._names, self._locate = frozenset(names), locate
        self._has_rows = any(map(holds_rows, self._names))
        self._matches = [self._match(glob) for glob in dict.fromkeys(globs)]

    @property
    def portable_globs(self) -> list[str]:
        """Globs that select the same documents wherever the corpus and working directory are."""
        globs = {match.glob for match in self._matches if not match.is_path}
        exact = {_EXACT + name for match in self._matches if match.is_path for name in match.files}
        return sorted(globs | exact)

    def query(self, index: Index, manifest: IndexManifest, cache: Cache) -> tantivy.Query:
        """Return a query for the selected documents. A glob that selects none is an error."""
        queries = []
        for match in self._matches:
            found = []
            if self._has_rows and not match.is_path:
                by_id = index.with_ids_like(_name_pattern(match.glob))
                if index.has_any(by_id):
                    found.append(by_id)
            # In a one-file corpus, a glob that matches both the file and some ids selects the ids.
            if match.files and not (found and len(self._names) == 1):
                by_file = self._in_files(match.files, index, manifest, cache)
                if index.has_any(by_file):
                    found.append(by_file)
            if not found:
                raise InputError(self._nothing_matches(match.glob, index, manifest.skipped))
            queries += found
        return tantivy.Query.boolean_query([(tantivy.Occur.Should, query) for query in queries])

    def _match(self, glob: str) -> _Match:
        if glob.startswith(_EXACT) and (name := glob.removeprefix(_EXACT)) in self._names:
            return _Match(glob, frozenset([name]), is_path=True)
        named = _matching_names(glob, self._names)
        # Read as a path, 'd*' would select the whole of a corpus called docs.
        may_be_path = "/" in glob or not (named or re.search(r"[*?]", glob))
        if may_be_path and not glob.startswith("*") and (files := self._files_under(glob)):
            return _Match(glob, files, is_path=True)
        return _Match(glob, named, is_path=False)

    def _files_under(self, glob: str) -> frozenset[str]:
        path = Path(os.path.expanduser(glob))  # noqa: PTH111 - pathlib's raises for '~name'
        for written in dict.fromkeys([os.path.normpath(path.absolute()), os.path.realpath(path)]):
            # The literal path is tried first, since a file name may contain brackets.
            for pattern in (re.escape(written.rstrip("/")), _translate(written.rstrip("/"))):
                matches = re.compile(f"{pattern}(?:/|$)").match
                if found := [name for name, place in self._paths.items() if matches(place)]:
                    return frozenset(found)
        return frozenset()

    @cached_property
    def _paths(self) -> dict[str, str]:
        return {name: self._locate(name) for name in self._names}

    def _in_files(
        self, files: frozenset[str], index: Index, manifest: IndexManifest, cache: Cache
    ) -> tantivy.Query:
        if files == self._names:
            return tantivy.Query.all_query()
        if index.knows_files:
            return index.in_files(files)
        ids = [file_id(name) for name in files if not holds_rows(name)]
        if row_files := list(filter(holds_rows, files)):
            # An old index records a row's source file only in the stored document.
            key = key_of("ids by file", manifest.digest, manifest.generation)
            ids_by_file = json.loads(
                cache.fetch("parsed_files", key, lambda: json.dumps(index.ids_by_file()).encode())
            )
            ids += [id for name in row_files for id in ids_by_file.get(name, [])]
        return index.with_ids(ids)

    def _nothing_matches(self, glob: str, index: Index, skipped: dict[str, str]) -> str:
        opening = f"--only '{glob}' (retrieval.only) matches no file or id of the corpus."
        if left_out := sorted(_matching_names(glob.rstrip("/").rpartition("/")[2], skipped)):
            reasons = (f"{name} ({skipped[name]})" for name in left_out)
            return f"{opening} Skipped: {listing(reasons, most=3)}."
        names = sorted(self._names - skipped.keys())
        if self._has_rows:
            names += index.ids(most=_NAMES_COMPARED)
        names = list(dict.fromkeys(names))
        if near := _nearest(glob, names):
            return f"{opening} The nearest names are {listing(near[:5])}."
        return f"{opening} It has names such as {listing(names[:5])}."


def _matching_names(glob: str, names: Iterable[str]) -> frozenset[str]:
    matches = re.compile(_name_pattern(glob)).fullmatch
    if "%" in glob:
        return frozenset(name for name in names if matches(name) or matches(file_id(name)))
    found = frozenset(filter(matches, names))
    if found or re.search(r"[*?]", glob):
        return found
    # A file may be named without its extension.
    matches = re.compile(rf"(?is)(?:.*/)?{re.escape(glob)}(?:\.[a-z]\w*){{1,2}}").fullmatch
    return frozenset(filter(matches, names))


def _name_pattern(glob: str) -> str:
    glob = glob.rstrip("/") or glob
    pattern = _translate(glob)
    if "[" in glob or "{" in glob:
        pattern += "|" + _escaped(glob)
    return f"(?is)(?:.*/)?(?:{pattern})(?:/.*)?"


def _translate(glob: str) -> str:
    """Convert a glob to a regex that is valid in Python and Tantivy. `*` stops at a slash."""
    return "".join(map(_translate_token, _TOKEN.findall(glob)))


def _translate_token(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if token[0] == "*":
        return ".*" if token[1:] else "[^/]*"
    if token[0] == "{" and token[1:]:
        return f"(?:{'|'.join(map(_translate, token[1:-1].split(',')))})"
    if token[0] == "[" and token[1:]:
        return _character_class(token)
    return _escaped(token)


def _character_class(token: str) -> str:
    negated = token[1] in "!^"
    members = re.sub(r"[\\\[&~|^]", r"\\\g<0>", token[2 if negated else 1 : -1])
    pattern = f"[{'^/' if negated else ''}{members}]"
    if "--" not in members:
        with suppress(re.error):
            return re.compile(pattern).pattern
    # The brackets are not a valid character class, as in 'report [2024-01].pdf'.
    return _escaped(token)


def _escaped(text: str) -> str:
    """Escape only what is special to Tantivy too, unlike `re.escape`."""
    return re.sub(r"[\\.+*?()|[\]{}^$]", r"\\\g<0>", text)


def _nearest(glob: str, names: Sequence[str]) -> list[str]:
    """Return the names with a component whose start resembles the glob's last component."""
    typed = re.sub(r"[*?]", "", glob.rstrip("/").rpartition("/")[2]).lower()
    starts: dict[str, list[str]] = {}
    for name in names[:_NAMES_COMPARED]:
        for part in name.lower().split("/"):
            for key in dict.fromkeys([part, part[: len(typed)]]):
                starts.setdefault(key, []).append(name)
    near = (name for key in get_close_matches(typed, starts) for name in starts[key])
    return list(dict.fromkeys(near))
