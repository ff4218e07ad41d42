from pathlib import Path

import pytest
from fpdf import FPDF

from trec_rag.core.errors import Unreadable
from trec_rag.core.records.documents import Document
from trec_rag.corpus.readers import pdf

BODY, HEADING, NOTE, CODE = (
    ("Times", "", 10),
    ("Times", "B", 13),
    ("Times", "", 8),
    ("Courier", "", 10),
)
Font = tuple[str, str, int]
Placed = tuple[float, float, str, Font]


def column(*lines: str, x: float = 60, y: float = 100, font: Font = BODY) -> list[Placed]:
    return [(x, y + 12 * row, line, font) for row, line in enumerate(lines)]


def read(folder: Path, *pages: list[Placed], password: str = "") -> Document:
    file = FPDF(unit="pt")
    if password:
        file.set_encryption(owner_password=password, user_password=password)
    for page in pages:
        file.add_page()
        for x, y, text, font in page:
            file.set_font(*font)
            file.text(x, y, text)
    file.output(str(folder / "a.pdf"))
    return pdf.read(folder / "a.pdf")


def page_of(document: Document, words: str) -> int | None:
    return document.place(document.text.index(words)).page


@pytest.mark.parametrize("written_across", [False, True])
def test_two_columns(tmp_path: Path, written_across: bool) -> None:
    left = [f"the {word} river runs down to the sea and" for word in ("red", "old", "big", "low")]
    right = [f"the {word} tide comes up to the town and" for word in ("new", "icy", "raw", "wet")]
    page = column(*left) + column(*right, x=310)
    if written_across:
        page.sort(key=lambda placed: placed[1])
    assert read(tmp_path, page).text == " ".join(left + right)


def test_hyphens_stay_only_where_they_belong(tmp_path: Path) -> None:
    page = column(
        "A low-lying field is soon covered by the sedi-",
        "ment that the river leaves on all of the low-",
        "lying land along its course through the Indo-",
        "Gangetic plain.",
    )
    assert read(tmp_path, page).text == (
        "A low-lying field is soon covered by the sediment that the river leaves on all of the "
        "low-lying land along its course through the Indo-Gangetic plain."
    )


def test_sentence_runs_past_a_footnote_and_running_lines(tmp_path: Path) -> None:
    def framed(number: int, page: list[Placed]) -> list[Placed]:
        return column(f"Journal of Rivers {number}", y=40) + page + column(str(number), y=800)

    first = column("The delta grows each year because the river")
    note = column("Measured by the harbour office.", y=740, font=NOTE)
    second = column("drops its load where the current slackens.")
    document = read(
        tmp_path, framed(1, first + note), framed(2, second), [], column("It ends."), []
    )
    assert document.text.split("\n\n") == [
        "Measured by the harbour office.",
        "The delta grows each year because the river drops its load where the current slackens.",
        "It ends.",
    ]
    assert [page_of(document, x) for x in ("Measured", "The d", "drops", "It ends")] == [1, 1, 2, 4]
    assert len(document.page_starts) == 5


def test_structure_and_bibliography(tmp_path: Path) -> None:
    document = read(
        tmp_path,
        column("On Deltas", y=60, font=("Times", "B", 20))
        + column("Methods . . . . . . . . . . 1")
        + column("1 Methods", y=140, font=HEADING)
        + column("We sampled the bed of the river every week for a year.", y=165)
        + column("depth = probe(site)", y=190, font=CODE)
        + column("References", y=220, font=HEADING)
        + column("Smith, A. (1999). Mud. River Press.", y=245)
        + column("A Instruments", y=280, font=HEADING)
        + column("The probe was made in 2001 and has not been changed since.", y=305),
    )
    assert document.title == "On Deltas"
    assert [document.text[start:end] for start, end in document.non_prose] == [
        "On Deltas",
        "Methods . . . . . . . . . . 1",
        "1 Methods",
        "depth = probe(site)",
        "A Instruments",
    ]
    assert "Smith" not in document.text
    assert document.place(document.text.index("The probe")).section == "A Instruments"


def test_line_numbers_are_left_out(tmp_path: Path) -> None:
    lines = ["and the river runs on through the plain"] * 12
    page = column(*lines) + column(*map(str, range(21, 33)), x=30, font=NOTE)
    assert read(tmp_path, sorted(page, key=lambda x: (x[1], x[0]))).text == " ".join(lines)


def test_unreadable_files(tmp_path: Path) -> None:
    with pytest.raises(Unreadable, match="a scan needs OCR"):
        read(tmp_path, [])
    with pytest.raises(Unreadable, match="password-protected"):
        read(tmp_path, column("Secret."), password="key")
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7 and no more")
    with pytest.raises(Unreadable, match="damaged PDF"):
        pdf.read(tmp_path / "a.pdf")
