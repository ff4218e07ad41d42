"""Plain text files."""

from pathlib import Path

from trec_rag.core.documents import Document
from trec_rag.core.errors import Unreadable
from trec_rag.core.files import read_text


def read(path: Path) -> Document:
    text = read_text(path)
    if not text.strip():
        raise Unreadable("empty", path)
    return Document(text=text, verbatim=True)
