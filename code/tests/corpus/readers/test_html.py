from pathlib import Path

import pytest

from trec_rag.core.errors import Unreadable
from trec_rag.core.records.documents import Document
from trec_rag.corpus.readers import html


def read(folder: Path, source: str, encoding: str = "utf-8") -> Document:
    (folder / "a.html").write_bytes(source.encode(encoding))
    return html.read(folder / "a.html")


def non_prose(document: Document) -> list[str]:
    return [document.text[start:end] for start, end in document.non_prose]


def test_keeps_every_article_and_nothing_around_them(tmp_path: Path) -> None:
    document = read(
        tmp_path,
        """<title>Rivers | Site</title><header>Site</header><nav>Home</nav>
        <div class="sidebar"><p>Advert.</p></div><script>track()</script>
        <article><header><h1>Rivers<a href="#r">¶</a></h1></header>
        <p>Silt <em>set</em>tles<sup><a href="#n1">1</a></sup>
           in 10<sup>6</sup> years.<span hidden>Unseen.</span></p></article>
        <article>Tides<br>turn.<br> <br>Banks erode.</article><footer>Legal.</footer>""",
    )
    assert document.title == "Rivers"
    assert document.text == "Rivers\n\nSilt settles in 10⁶ years.\n\nTides turn.\n\nBanks erode."
    assert non_prose(document) == ["Rivers"]


def test_main_wins_and_a_misnamed_wrapper_is_kept(tmp_path: Path) -> None:
    assert read(tmp_path, "<p>Outside.</p><main><p>Inside.</p></main>").text == "Inside."
    assert read(tmp_path, '<div class="sidebar"><p>All of it.</p></div>').text == "All of it."


def test_a_term_lasts_as_long_as_its_definition(tmp_path: Path) -> None:
    document = read(
        tmp_path,
        """<h2>API</h2><dl><dt>Queue</dt><dd>Holds items.
        <dl><dt>put(x)</dt><dd><dl><dt>Returns:</dt><dd>Nothing at all.</dd></dl></dd></dl>
        Is thread-safe.</dd></dl><p>See below.</p>""",
    )
    places = [document.place(document.text.index(x)) for x in ("Holds", "Nothing", "Is t", "See")]
    assert [place.term for place in places] == ["Queue", "put(x)", "Queue", ""]
    assert places[-1].section == "API"


def test_data_code_and_links_are_not_prose(tmp_path: Path) -> None:
    document = read(
        tmp_path,
        """<table><tr><td>Nile</td><td>6,650</td></tr>
        <tr><td>Po</td><td>It floods in spring.</td></tr></table>
        <pre>if x:\n    <b>go</b>()</pre><ul><li><a href="b.html">What is a delta?</a></li></ul>""",
    )
    assert non_prose(document) == ["Nile | 6,650", "Po", "if x:\n    go()", "What is a delta?"]
    assert "\n\nIt floods in spring.\n\n" in document.text


def test_declared_charset(tmp_path: Path) -> None:
    assert read(tmp_path, '<meta charset="koi8-r"><p>Река.', "koi8-r").text == "Река."


def test_deep_nesting(tmp_path: Path) -> None:
    assert read(tmp_path, "<div>" * 3000 + "Deep down.").text == "Deep down."


@pytest.mark.parametrize("source", ["", "<script>app()</script>", "<frameset></frameset>"])
def test_page_without_text(tmp_path: Path, source: str) -> None:
    with pytest.raises(Unreadable, match="empty"):
        read(tmp_path, source)
