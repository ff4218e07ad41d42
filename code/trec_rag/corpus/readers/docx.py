"""Word documents, read by way of HTML."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import mammoth
from mammoth import documents
from selectolax.lexbor import LexborHTMLParser

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.text import check_parts, read_bytes
from trec_rag.core.records.documents import Document
from trec_rag.corpus.readers.blocks import build
from trec_rag.corpus.readers.html import blocks_of, main_content

_LISTING_STYLES = ["toc ", "Code", "Source Code", "HTML Preformatted", "Preformatted Text"]
_STYLE_MAP = "\n".join(
    [
        "p[style-name='Title'] => h1.title:fresh",
        *(f"p[style-name^='{style}'] => pre:separator('\\n')" for style in _LISTING_STYLES),
    ]
)
# Word encrypts a document by wrapping it in the container of its older format.
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"
_PROPERTIES = "docProps/core.xml"
_MAX_NAME_CHARACTERS = 200


def read(path: Path) -> Document:
    data = read_bytes(path, limits.UNPACKED_BYTES)
    if not data:
        raise Unreadable("empty", path)
    if data.startswith(_OLD_CONTAINER):
        raise Unreadable("password-protected, or in the old .doc format", path)
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            _check_size(archive, path)
            declared_title = _declared_title(archive)
        converted = mammoth.convert_to_html(
            io.BytesIO(data),
            style_map=_STYLE_MAP,
            include_embedded_style_map=False,
            external_file_access=False,
            transform_document=_without_repeats,
            convert_image=lambda image: [],
        )
    except Unreadable:
        raise
    except Exception as error:  # mammoth has no error of its own for a malformed file
        raise Unreadable("damaged DOCX", path) from error
    body = LexborHTMLParser(converted.value).css("body")[0]
    blocks = blocks_of(main_content(body))
    styled_title = body.css_first("h1.title")
    title = styled_title.text() if styled_title else declared_title
    return build(blocks, " ".join(title.split()), path)


def _check_size(archive: ZipFile, path: Path) -> None:
    parts = archive.infolist()
    # XML is parsed whole and takes many times its size in memory, so the text limit applies.
    xml = [part for part in parts if part.filename.endswith((".xml", ".rels"))]
    xml_bytes = sum(part.file_size for part in xml)
    all_bytes = sum(part.file_size for part in parts)
    if xml_bytes > limits.DOCUMENT_CHARACTERS or all_bytes > limits.UNPACKED_BYTES:
        raise Unreadable("too large when unpacked; split it", path)
    tags = sum(archive.read(part).count(b"<") for part in xml)
    if tags > limits.MARKUP_TAGS:
        raise Unreadable(f"over {limits.MARKUP_TAGS:,} tags; split it", path)
    check_parts(sum(part.compress_size for part in xml), tags, "tags", path)


def _without_repeats(document: Any) -> Any:
    """Drop repeated note references and cut long URLs and style names: mammoth copies each use."""
    cited: set[tuple[str, str]] = set()

    def trimmed(elements: Sequence[Any], in_note: bool) -> list[Any]:
        kept = []
        for element in elements:
            if isinstance(element, documents.NoteReference):
                key = element.note_type, element.note_id
                # mammoth does not follow a reference inside a note.
                if in_note or key in cited:
                    continue
                cited.add(key)
                note = document.notes.resolve(element)
                note.body = trimmed(note.body, in_note=True)
            elif isinstance(element, documents.HasChildren):
                element.children = trimmed(element.children, in_note)
            for field in ("href", "anchor", "style_name"):
                if value := getattr(element, field, None):
                    setattr(element, field, _shortened(value))
            kept.append(element)
        return kept

    document.children = trimmed(document.children, in_note=False)
    return document


def _shortened(name: str) -> str:
    """Cut a URL or style name. Only its start, and whether it has a '#', affect the text."""
    start = name[:_MAX_NAME_CHARACTERS]
    return f"{start}#" if name.find("#", _MAX_NAME_CHARACTERS) > 0 else start


def _declared_title(archive: ZipFile) -> str:
    if _PROPERTIES not in archive.namelist():
        return ""
    with archive.open(_PROPERTIES) as properties:
        return ElementTree.parse(properties).findtext("{*}title", "")
