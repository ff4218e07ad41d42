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
