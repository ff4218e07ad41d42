import pytest
from docx import Document as WordFile
from structured import STATEMENT, pdf_like, quotes, read, structures

from trec_rag.core.records.documents import Document
from trec_rag.corpus.readers import docx
from trec_rag.evidence_bundle.structures import structures_in

pytestmark = pytest.mark.usefixtures("isolated")


@pytest.mark.parametrize(
    ("name", "source", "quote"),
    [
        ("a.md", "Go. You need:\n\n- flour\n- salt\n\nMix.", "You need:\n\n- flour\n- salt"),
        ("a.txt", "Go. You need:\n1. flour\n2. salt\nMix.", "You need:\n1. flour\n2. salt"),
        (
            "a.html",
            "<p>Go. You need:<ul><li>flour<li>salt</ul><p>Mix.",
            "You need:\n\nflour\n\nsalt",
        ),
    ],
)
def test_a_list_comes_with_its_lead_in(name, source, quote):
    document = read(name, source)
    assert quotes(document) == [(quote, [])]
    assert structures(document)[0].text == "You need: flour; salt;"


def test_a_long_list_is_cut_at_an_item_and_keeps_its_lead_in_however_far_away():
    items = [f"- Step {number} takes five whole minutes." for number in range(500)]
    document = read("a.md", "Do this:\n\n" + "\n".join(items))
    (first, context), *rest = quotes(document)
    assert first.startswith("Do this:") and not context and len(first.split()) <= 122
    assert [line for quote, _ in [(first[10:], []), *rest] for line in quote.split("\n")] == items
    end = len(document.text)
    assert structures_in(document, end - 20, end)[0].context == ((0, 8),)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", "See also:\n\n- [Tides](a.md)\n- [Rivers](b.md)"),
        ("a.html", "<p>See also:<ul><li><a href=a>Tides</a><li><a href=b>Rivers</a></ul>"),
        ("a.txt", "See also:\n- https://example.org/a\n- https://example.org/b"),
        ("a.txt", "Welcome to our site.\n\n- Home\n- About us\n- Contact"),
        ("a.txt", "The court sat.\n\n" + f"1. {'It was heard. ' * 15}\n\n" * 3),
    ],
)
def test_menus_links_and_numbered_paragraphs_are_not_offered(name, source):
    assert not structures(read(name, source))


def test_a_row_comes_with_its_caption_units_and_heads():
    table = "| River | Length |\n|---|---|\n| Nile | 6.6 |\n| Po | 0.6 |"
    source = f"# Rivers\n\n(in thousands of km)\n\n{table}"
    context = ["# Rivers", "(in thousands of km)", "| River | Length |"]
    for document in (read("a.md", source), Document(text=source)):
        assert quotes(document) == [("| Nile | 6.6 |", context), ("| Po | 0.6 |", context)]
        assert structures(document)[0].text.startswith("Nile: Length 6.6.")


def test_a_row_far_down_a_table_finds_its_heads():
    rows = "".join(f"<tr><td>Well {n}<td>{n} m" for n in range(2000))
    document = read("a.html", f"<table><caption>Wells</caption><tr><th>Name<th>Depth{rows}</table>")
    end = len(document.text)
    [found] = structures_in(document, end - 3, end)
    assert found.text == "Well 1999: Depth 1999 m. Name Wells"


def test_empty_and_merged_cells_keep_their_columns():
    document = read(
        "a.html",
        """<table><tr><th><th>Town<th>2021<th>2022
        <tr><td rowspan=2>North<td>Ayr<td><td>5<tr><td>Oban<td>7<td>8
        <tr><td colspan=2>All<td>7<td>13</table>""",
    )
    assert [each.text for each in structures(document)] == [
        "North: Town Ayr; 2022 5.",
        "Town Oban; 2021 7; 2022 8.",
        "All: 2021 7; 2022 13.",
    ]


def test_a_row_may_hold_prose_and_names_with_values_have_no_head():
    document = read("a.html", "<table><tr><td>Name<td>Po<tr><td>Note<td>It floods in May.</table>")
    assert quotes(document) == [("Name | Po", []), ("Note\n\nIt floods in May.", [])]


def test_word_lists_and_tables(tmp_path):
    word = WordFile()
    word.add_paragraph("Bring these:")
    for item in ("boots", "a map"):
        word.add_paragraph(item, style="List Bullet")
    word.add_heading("Rates")
    table = word.add_table(rows=2, cols=2)
    cells = [cell for row in table.rows for cell in row.cells]
    for cell, text in zip(cells, ["City", "Per day", "Oslo", "$90"], strict=True):
        cell.text = text
    word.save(tmp_path / "a.docx")
    assert quotes(docx.read(tmp_path / "a.docx")) == [
        ("Bring these:\n\nboots\n\na map", []),
        ("Oslo | $90", ["Rates", "City | Per day"]),
    ]


def test_a_row_of_a_pdf_comes_with_its_years_and_its_subheading_until_the_total():
    found = dict(quotes(pdf_like(STATEMENT)))
    head = ["Statement of Cash Flows", "(Millions)", "December 2,\n2022\n\nDecember 3,\n2021"]
    assert found["Depreciation 1,488 1,544"] == [*head, "Operating activities:"]
    assert found["Purchases of equipment $ (1,577) $ (1,373)"] == head
    assert not any("2022" in quote for quote in found)


def test_a_second_table_does_not_take_the_heads_of_the_first():
    source = "Sales\n\n$ in millions\n\n2022 2021\n\nEast 10 20\nWest 30 40"
    source += "\n\nStaff\n\n2019 2018\n\nEast 50 60"
    first, _, last = quotes(pdf_like(source))
    assert first == ("East 10 20", ["Sales", "$ in millions", "2022 2021"])
    assert last == ("East 50 60", ["Staff", "2019 2018"])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.md", "\n```sh\ngit reset\n\ngit status\n```"),
        ("a.txt", "\n    git reset --soft\n\n    git status"),
        ("a.txt", "+\n------\n$ git reset\n\n$ git status\n------"),
    ],
)
def test_code_is_whole_and_comes_with_its_lead_in(name, code):
    document = read(name, f"It broke. To undo it, run:\n{code}\n\nThen rest.")
    assert quotes(document) == [(f"To undo it, run:\n{code}", [])]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.html", "<h2>SYNOPSIS</h2><pre>git stash [-u]</pre>"),
        ("a.txt", "SYNOPSIS\n--------\n[verse]\ngit stash [-u]\n"),
    ],
)
def test_a_synopsis_stands_under_its_heading(name, source):
    assert quotes(read(name, source)) == [("git stash [-u]", ["SYNOPSIS"])]


def test_long_code_is_cut_at_blank_lines():
    functions = [f"def f{n}():\n    return {n} + 1" for n in range(100)]
    found = quotes(read("a.html", "<p>The module:<pre>" + "\n\n".join(functions) + "</pre>"))
    assert len(found) > 1 and found[1][1] == ["The module:"]
    assert "\n\n".join(quote for quote, _ in found) == "\n\n".join(["The module:", *functions])


@pytest.mark.parametrize(
    ("name", "source"),
    [
        (
            "a.html",
            "<dl><dt>-u<dt>--all<dd><p>For push only.<p>Keeps them.<dt>-q<dd>Quiet.</dl>End.",
        ),
        ("a.txt", "-u::\n--all::\n\tFor push only.\n+\nKeeps them.\n\n-q::\n\tQuiet.\n\nEnd."),
    ],
)
def test_a_definition_has_all_of_its_terms(name, source):
    document = read(name, source)
    assert [each.text for each in structures(document)] == [
        "-u, --all: For push only. Keeps them.",
        "-q: Quiet.",
    ]
    places = [document.place(document.text.index(word)) for word in ("Keeps", "End")]
    assert [(each.term, each.section) for each in places] == [("-u, --all",) * 2, ("", "")]


def test_two_colons_in_restructured_text_make_no_term():
    document = read("a.txt", ".. note::\n   Mind it.\n\nFor example::\n\n    go()\n")
    assert not document.sections
    assert [each.form for each in structures(document)] == ["code"]


def test_only_what_the_passage_touches_is_offered():
    document = read("a.md", "Take:\n\n- tea\n- milk\n\nNothing is here.\n\nRun:\n\n    go()")
    middle = document.text.index("Nothing")
    assert not structures_in(document, middle, middle + 10)
    assert [each.form for each in structures_in(document, 0, 3)] == ["list"]
