import tracemalloc
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from docx import Document as WordFile

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.corpus.readers import docx


def test_title_sections_and_tables(tmp_path: Path) -> None:
    word = WordFile()
    word.add_heading("River report", level=0)
    word.add_heading("Silt", level=1)
    word.add_paragraph("It settles ").add_run("slowly.").bold = True
    left, right = word.add_table(rows=1, cols=2).rows[0].cells
    left.text, right.text = "Nile", "6,650"
    word.save(str(tmp_path / "a.docx"))
    document = docx.read(tmp_path / "a.docx")
    assert document.title == "River report"
    assert document.text == "River report\n\nSilt\n\nIt settles slowly.\n\nNile | 6,650"
    assert document.place(document.text.index("It settles")).section == "Silt"
    assert len(document.non_prose) == 3


def word_file(path: Path, **parts: str) -> Path:
    """Each part is given as what its root element holds."""
    base = "http://schemas.openxmlformats.org"
    names = f'xmlns:w="{base}/wordprocessingml/2006/main"'
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {names}>{content}</w:{name}>")
    return path


def paragraph(text: str, more: str = "") -> str:
    return f"<w:p>{more}<w:r><w:t>{text}</w:t></w:r></w:p>"


@pytest.mark.parametrize("kind", ["footnote", "endnote"])
def test_a_note_is_read_once_however_often_it_is_cited(tmp_path: Path, kind: str) -> None:
    cited = "".join(f'<w:r><w:{kind}Reference w:id="{id}"/></w:r>' for id in "121")
    notes = "".join(
        f'<w:{kind} w:id="{id}">{paragraph(f"Note {id}.", cited)}</w:{kind}>' for id in "12"
    )
    table = f"<w:tbl><w:tr><w:tc>{paragraph('Cell.', cited)}</w:tc></w:tr></w:tbl>"
    body = f"<w:body>{paragraph('Text.', cited)}{table}</w:body>"
    path = word_file(tmp_path / "a.docx", document=body, **{f"{kind}s": notes})
    assert docx.read(path).text == "Text.\n\nCell.\n\nNote 1.\n\nNote 2."


@pytest.mark.parametrize("kind", ["footnote", "endnote", "comment", "style", "link"])
def test_what_is_long_and_used_often_takes_little_memory(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, kind: str
) -> None:
    # Reading reserves this much, though it touches only the file's size.
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 5_000_000)
    long = "w" * 1_000_000
    opening, use = "", f'<w:r><w:{kind}Reference w:id="1"/></w:r>'
    parts = {f"{kind}s": f'<w:{kind} w:id="1">{paragraph(long)}</w:{kind}>'}
    if kind == "style":
        use = '<w:pPr><w:pStyle w:val="s"/></w:pPr>'
        style = f'<w:style w:type="paragraph" w:styleId="s"><w:name w:val="{long}"/></w:style>'
        parts = {"styles": style}
    if kind == "link":
        mark = '<w:fldChar w:fldCharType="{}"/>'.format
        field = f'{mark("begin")}<w:instrText>HYPERLINK "{long}"</w:instrText>{mark("separate")}'
        opening, use, parts = f"<w:p><w:r>{field}</w:r></w:p>", "", {}
    body = f"<w:body>{opening}{paragraph('Text.', use) * 200}</w:body>"
    path = word_file(tmp_path / "a.docx", document=body, **parts)
    tracemalloc.start()
    try:
        text = docx.read(path).text
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (text.count("Text."), text.count(long)) == (200, int(kind.endswith("note")))
    assert peak < 50_000_000


def test_refuses_what_unpacks_too_large(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 100_000)
    with ZipFile(tmp_path / "a.docx", "w", ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 200_000)
    with pytest.raises(Unreadable, match="too large when unpacked"):
        docx.read(tmp_path / "a.docx")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"no zip", "damaged DOCX"),
        (b"PK\x05\x06" + bytes(18), "damaged DOCX"),
        (b"\xd0\xcf\x11\xe0", "password-protected"),
    ],
)
def test_bad_files(tmp_path: Path, data: bytes, reason: str) -> None:
    (tmp_path / "a.docx").write_bytes(data)
    with pytest.raises(Unreadable, match=reason):
        docx.read(tmp_path / "a.docx")
