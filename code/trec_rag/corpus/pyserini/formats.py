"""Queries as Lucene accepts them, and documents as Pyserini stores and serves them."""

import re
from collections.abc import Iterable
from urllib.parse import quote_plus

from trec_rag.core import usage
from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.records.documents import Document
from trec_rag.corpus.readers.rows import TEXT_NAMES

# Lucene refuses over 1,024 clauses, and most web servers a request line over 8 KB.
_MAX_TERMS = 1000
_MAX_URL_BYTES = 6000
# This never counts fewer terms than Lucene does: in some scripts each character is a term.
_TERM = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")

# The server wraps what was stored, which may be bare text, in "doc".
_TEXT_NAMES = (*TEXT_NAMES, "doc")


def capped(query: str) -> str:
    """Truncate a query to fit the limits on terms and on URL length."""
    end = size = 0
    for number, term in enumerate(_TERM.finditer(query), 1):
        size += len(quote_plus(query[end : term.end()]))
        if number > _MAX_TERMS or size > _MAX_URL_BYTES:
            usage.note(f"A query of {len(query):,} characters was cut to its first {end:,}.")
            return query[:end]
        end = term.end()
    # What follows the last term is punctuation, which matches nothing.
    return query if len(quote_plus(query)) <= _MAX_URL_BYTES else query[:end]


def body_of(id: str, stored: object) -> bytes | None:
    """Return the document as JSON, or None if the stored value has no text field."""
    fields = stored if isinstance(stored, dict) else {"text": stored}
    if isinstance(inner := fields.get("doc"), dict):
        fields = fields | inner
    if all(fields.get(name) is None for name in _TEXT_NAMES):
        return None
    title = " ".join(_text(fields.get("title")).split())
    text = next(filter(None, (_text(fields.get(name)) for name in _TEXT_NAMES)), title)
    document = Document(id=id, title=title, text=text, url=_text(fields.get("url")))
    return document.model_dump_json(exclude_defaults=True).encode()


def with_bodies(
    hits: Iterable[tuple[str, float, object]], index: object
) -> list[tuple[str, float, bytes]]:
    """Convert hits to (id, score, body), dropping duplicates and documents with no text field."""
    found = [(id, score, body_of(id, stored)) for id, score, stored in hits]
    rows: dict[str, tuple[str, float, bytes]] = {}
    for id, score, body in found:
        if body:
            rows.setdefault(id, (id, score, body))
    if found and not rows:
        raise InputError(
            f"The index {index} holds no text for its documents. Build it with --storeRaw, "
            f"with the text in one of the fields {', '.join(_TEXT_NAMES)}."
        )
    return list(rows.values())


def _text(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    # The server turns a JSON null into the string "None".
    missing = value is None or value == "None" or isinstance(value, dict)
    return "" if missing else well_formed(str(value))
