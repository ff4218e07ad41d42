import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser
from structured import STATEMENT, answer, pdf_like, read, sentences

from trec_rag.cli.display import show_answer
from trec_rag.core.records.answers import Sentence, source_name
from trec_rag.core.records.documents import Document
from trec_rag.rag.shape import word_count
from trec_rag.reports.answer import answer_page

pytestmark = pytest.mark.usefixtures("isolated")

RIVERS = "# Rivers\n\n| River | km |\n|---|---|\n| Nile | 6,650 |\n| Po | 652 |"


def track_texts(said):
    return [each["text"] for each in said.track_record("team", "run", "A run.")["answer"]]


def pages(said):
    """The answer in a notebook, as a page, and as a reader of Markdown shows the track's file."""
    markdown = MarkdownIt().enable("table").render("\n".join(track_texts(said)))
    page = LexborHTMLParser(answer_page(said)).css_first(".answer").html
    return [LexborHTMLParser(html) for html in (said._repr_html_(), page, markdown)]


def texts(page, selector):
    return [node.text(deep=False).strip() for node in page.css(selector)]


def quote(document, words):
    start = document.text.index(words)
    span = document.span(start, start + len(words))
    return Sentence(text=span.sentence, citations=(span,))


def test_a_list_keeps_its_numbers_and_its_nesting():
    said = answer(*sentences(read("a.md", "Do this:\n\n1. Boil\n   water\n   * fast\n2. Pour")))
    assert str(said) == "Do this:\n1. Boil water\n  - fast\n2. Pour [1] a.md\n\n[1] a.md, line 1"
    assert track_texts(said) == ["Do this:\n\n1. Boil water\n   - fast\n2. Pour\n"]
    for page in pages(said):
        assert texts(page, "li li") == ["fast"]


def test_the_rows_of_one_table_share_their_head():
    said = answer(*sentences(read("a.md", RIVERS)))
    assert str(said).startswith(
        "Rivers\nRiver     km\nNile   6,650 [1] a.md\nPo       652 [2] a.md\n"
    )
    for page in pages(said):
        assert texts(page, "th") == ["River", "km"]
        assert list(filter(None, texts(page, "td"))) == ["Nile", "6,650", "Po", "652"]
    assert len(" ".join(track_texts(said)).split()) < word_count(said.sentences)


def test_a_row_of_a_pdf_is_aligned_only_where_that_is_certain():
    depreciation, level, _, purchases = sentences(pdf_like(STATEMENT))
    assert purchases.markdown == (
        "Statement of Cash Flows\n\n(Millions)\n\n"
        "|  | December 2, 2022 | December 3, 2021 |\n|---|---|---|\n"
        "| Purchases of equipment | $ (1,577) | $ (1,373) |\n"
    )
    assert "|" not in level.markdown and level.markdown.endswith("\nLevel 3 100\n")
    # The purchases are no operating activity, so they do not join the table above.
    assert [len(group) for group in answer(depreciation, purchases).shown()] == [1, 1]
    assert [len(group) for group in answer(purchases, depreciation).shown()] == [2]


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("2022 2021 2020", "Sales 10 20"),
        ("Quarter Year\n2022 2021 2022 2021", "Sales 10 20 30 40"),
        ("2022 2021 Change", "Sales 10 20"),
        ("2022 2021", "Sales net of $95 and $103 20"),
    ],
)
def test_no_figure_is_put_under_a_head_by_guessing(head, row):
    [sentence] = sentences(pdf_like(f"{head}\n\n{row}"))
    assert sentence.markdown == f"{' '.join(head.split())}  \n{row}\n"


def test_cells_under_a_merged_head_stand_as_they_are():
    source = "<table><tr><th>Town<th colspan=2>Rain<tr><td>Ayr<td>5<td>7</table>"
    assert sentences(read("a.html", source))[0].markdown == "Town | Rain |  \nAyr | 5 | 7\n"


def test_a_table_too_wide_for_the_text_names_each_cell():
    long = "word " * 30 + "end"
    said = answer(*sentences(read("a.md", f"| Key | Meaning |\n|---|---|\n| a | {long} |")))
    assert str(said).startswith(f"Key\na [1] a.md\n  Meaning: {long}\n")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", "Run:\n\n```\nif x:\n\n    go('```')\n```"),
        ("a.md", "> Run:\n>\n> ```\n> if x:\n>\n>     go('```')\n> ```"),
        ("a.txt", "Run:\n+\n----\nif x:\n\n    go('```')\n----"),
        ("a.html", "<p>Run:<pre>if x:\n\n    go('```')</pre>"),
    ],
)
def test_code_keeps_its_lines(name, source, capsys):
    said = answer(*sentences(read(name, source)))
    for page in pages(said):
        assert page.css_first("p").text() == "Run:"
        assert page.css_first("pre").text().rstrip() == "if x:\n\n    go('```')"
    show_answer(said)
    lines = [line.rstrip() for line in capsys.readouterr().out.split("\n")]
    assert lines[:5] == ["• Run:", "      if x:", "", "          go('```')", f"  [1] {name}"]


def test_all_terms_are_shown_once_and_stand_in_each_sentence_of_the_tracks_file():
    opening = "Keeps " + "very " * 20 + "much."
    document = read("a.html", f"<dl><dt>-u<dt>--all<dd>{opening} It is slow.</dl>")
    said = answer(*sentences(document), quote(document, "It is slow."))
    assert str(said).startswith(f"-u, --all: {opening} [1] a.html\nIt is slow. [2] a.html\n")
    assert track_texts(said) == [f"**-u, --all**: {opening}", "**-u, --all**: It is slow."]
    assert word_count(said.sentences) == len(" ".join(track_texts(said)).split())


def test_a_wrapped_block_quote_shows_no_marks_and_a_comparison_keeps_its_sign():
    quoted = quote(read("a.md", "> Tides turn\n> 4 times a day."), "Tides turn\n> 4 times a day.")
    assert quoted.markdown == "Tides turn 4 times a day."
    assert ">" not in str(answer(quoted))
    compared = quote(read("a.txt", "It held for p\n> 0.05."), "It held for p\n> 0.05.")
    assert compared.markdown == "It held for p > 0.05."


def test_the_sources_text_stays_text(capsys):
    odd = "<img src=x> ![a](b) [red] ESC"
    source = f"{odd} holds:\n\n- {odd}\n- b\n\n|{odd}|b|\n|-|-|\n|{odd}|c|\n\nRun:\n\n    {odd}"
    document = read("<img src=y>.md", source)
    document = document.model_copy(update={"text": source.replace("ESC", "\x1b[J")})
    gap = Sentence(kind="gap", text="None.", nearest=document.span(0, len(odd)))
    said = answer(*sentences(document), quote(document, document.text[: len(odd)]), gap)
    assert [each.form for each in said.sentences[:3]] == ["list", "row", "code"]
    for page in pages(said):
        assert not page.css("img") and page.text().count("<img src=x> ![a](b)") >= 6
    show_answer(said)
    out = capsys.readouterr().out
    assert "\x1b" not in out and out.count("[red]") == 7


def test_the_source_list_quotes_only_what_a_model_reworded(capsys):
    document = read("a.txt", "Tides turn. The Moon pulls.")
    written = quote(document, "The Moon pulls.").model_copy(update={"text": "It is the Moon."})
    said = answer(quote(document, "Tides turn."), written)
    show_answer(said)
    for shown in (capsys.readouterr().out, str(said), said._repr_html_()):
        assert shown.count("Tides turn.") == shown.count("The Moon pulls.") == 1


def test_a_sources_name_is_its_file_or_else_its_title_or_id():
    row = Document(id="17", file="all.jsonl", text="x")
    documents = [pdf_like("x"), row.model_copy(update={"title": "Tides"}), row]
    assert [source_name(each.span(0, 1)) for each in documents] == ["a.pdf, p. 1", "Tides", "17"]


def test_the_nearest_passage_is_shown_as_such_and_is_not_cited(capsys):
    span = read("a.txt", "Tides turn.").span(0, 11)
    said = answer(Sentence(kind="gap", text="Nothing was found.", nearest=span))
    show_answer(said)
    notebook, page, _ = pages(said)
    for shown in (capsys.readouterr().out, str(said), notebook.text(), page.text()):
        assert "not an answer" in shown and "Tides turn." in shown and "a.txt" in shown
    assert not said.sources and track_texts(said) == ["Nothing was found."]


def test_the_tracks_file_is_valid(cli):
    source = f"{RIVERS}\n\nTake:\n\n- tea\n- milk\n\nRun:\n\n    go()"
    said = answer(*sentences(read("a.md", source)))
    Path("answers.jsonl").write_text(json.dumps(said.track_record("team", "run", "A run.")))
    Path("topics.tsv").write_text("1\tWhat is there?\n")
    cli("validate", "answers.jsonl", "--topics", "topics.tsv", "--any-docid")
