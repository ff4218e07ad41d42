"""Renders a quote's layout as Markdown, HTML or plain lines, escaping markup in the source."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from rich.cells import cell_len

from trec_rag.core.text.layout import Code, Item, Lines, Paragraph, Part, Table, is_figure

# An escape or a code span, which stay as they are; or else what opens a tag, an image or a link.
_ACTIVE = re.compile(r"(\\.|(?<!`)(`+)(?!`).+?(?<!`)\2(?!`))|<(?=[A-Za-z/!?])|(?<=\])[(:]")
_OPENS_BLOCK = re.compile(r"^(?=#+ |>|[-+*] |```|~~~)")


class Cited(NamedTuple):
    """A statement and its citation. A sequence of several is the rows of one table."""

    parts: Sequence[Part]
    citation: str


class TextLine(NamedTuple):
    text: str
    # A bullet or an indent before the text. Wrapped lines are indented by its width.
    marker: str = ""
    term: str = ""
    citation: str = ""
    is_head: bool = False
    wraps: bool = True


def markdown_of(parts: Sequence[Part], with_heads: bool = True) -> str:
    """A list, code or table ends with a line break, so that the next sentence stays out of it."""
    text, indents = "", [0]
    for before, part in zip([None, *parts], parts, strict=False):
        if before is not None:
            text += "\n" if isinstance(before, Item) and isinstance(part, Item) else "\n\n"
        match part:
            case Paragraph(said, ""):
                text += _escaped(said)
            case Paragraph(said, term):
                name = _escaped(term).replace("*", "\\*")
                text += f"**{name}**: {_escaped(said)}".rstrip()
            case Item(marker, said, depth):
                # Markdown numbers with digits alone, so '(a)' becomes part of the text.
                native = re.fullmatch(r"-|\d+[.)]", marker)
                marker, said = (marker, said) if native else ("-", f"{marker} {said}")
                indents[depth + 1 :] = [indents[depth] + len(marker) + 1]
                text += f"{' ' * indents[depth]}{marker} {_escaped(said)}"
            case Code(code, language):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
                text += f"{fence}{language}\n{code}\n{fence}"
            case Table(heads, rows) if heads:
                top = [_markdown_row(heads), "|" + "---|" * len(heads)] if with_heads else []
                text += "\n".join([*top, *map(_markdown_row, rows)])
            case Table(_, rows):
                text += "  \n".join(_escaped(" | ".join(row).strip()) for row in rows)
            case Lines(heads, rows):
                text += "  \n".join(map(_escaped, [*heads, *rows] if with_heads else rows))
    return text if isinstance(parts[-1], Paragraph) else f"{text}\n"


def _escaped(text: str) -> str:
    text = _ACTIVE.sub(lambda found: found[1] or f"\\{found[0]}", text)
    return _OPENS_BLOCK.sub(r"\\", text)


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_escaped(cell).replace("|", "\\|") for cell in cells) + " |"


def html_of(statements: Sequence[Cited]) -> str:
    """The citations are HTML already."""
    parts, citation = statements[0]
    last = parts[-1]
    if isinstance(last, Table | Lines):
        return _html_table(parts[:-1], last, statements)
    paragraphs = [_html_text(part) for part in parts if isinstance(part, Paragraph)]
    if isinstance(last, Paragraph):
        paragraphs[-1] += citation
    body = "".join(f'<p dir="auto">{each}</p>' for each in paragraphs)
    if isinstance(last, Code):
        return f'{body}<pre dir="ltr"><code>{escape(last.text)}</code></pre><p>{citation}</p>'
    return body + _html_list([part for part in parts if isinstance(part, Item)], citation)


def _html_text(paragraph: Paragraph) -> str:
    term = f"<b>{escape(paragraph.term)}</b>: " if paragraph.term else ""
    return term + escape(paragraph.text)


def _html_list(items: Sequence[Item], citation: str) -> str:
    if not items:
        return ""
    html, depth = "", -1
    for item in items:
        html += (
            '<ul dir="auto">'
            if item.depth > depth
            else "</li>" + "</ul></li>" * (depth - item.depth)
        )
        # The source's own numbers are kept, since a quote may begin at any item.
        opening = (
            "<li>"
            if item.marker == "-"
            else f'<li class="numbered" style="list-style:none">{escape(item.marker)} '
        )
        html, depth = html + opening + escape(item.text), item.depth
    return html + citation + "</li></ul>" * (depth + 1)


def _html_table(above: Sequence[Part], first: Table | Lines, statements: Sequence[Cited]) -> str:
    def row(cells: Sequence[str], tag: str, end: str) -> str:
        html = ""
        for column, cell in enumerate(cells):
            alignment = ' class="n"' if column in figures else ""
            html += f'<{tag}{alignment} dir="auto">{escape(cell)}</{tag}>'
        return f"<tr>{html}<td>{end}</td></tr>"

    rows = _cited_rows(statements)
    figures = _figure_columns([cells for cells, _ in rows])
    caption = "<br>".join(_html_text(part) for part in above if isinstance(part, Paragraph))
    head = "".join(row(cells, "th", "") for cells in _head_rows(first))
    body = "".join(row(cells, "td", citation) for cells, citation in rows)
    return (
        "<table>"
        + (f'<caption dir="auto">{caption}</caption>' if caption else "")
        + f"<thead>{head}</thead><tbody>{body}</tbody></table>"
    )


def _head_rows(table: Table | Lines) -> list[tuple[str, ...]]:
    if isinstance(table, Lines):
        return [(line,) for line in table.heads]
    return [table.heads] if table.heads else []


def _cited_rows(statements: Sequence[Cited]) -> list[tuple[tuple[str, ...], str]]:
    """Each row's cells and citation. A subheading has none, and unaligned cells are one cell."""
    cited = []
    for parts, citation in statements:
        table = parts[-1]
        assert isinstance(table, Table | Lines)
        *subheadings, last = [(row,) if isinstance(row, str) else row for row in table.rows]
        cited += [*((row, "") for row in subheadings), (last, citation)]
    return cited


def _figure_columns(rows: Sequence[Sequence[str]]) -> set[int]:
    columns = enumerate(zip(*rows, strict=True))
    return {n for n, cells in columns if n and all(map(is_figure, filter(None, cells)))}


def text_lines(statements: Sequence[Cited], width: int) -> Iterator[TextLine]:
    """The statements as plain lines. A table wider than `width` gets one line for each cell."""
    parts, citation = statements[0]
    for number, part in enumerate(parts, 1):
        end = citation if number == len(parts) else ""
        match part:
            case Paragraph(text, term):
                yield TextLine(text, term=term, citation=end)
            case Item(marker, text, depth):
                yield TextLine(text, f"{'  ' * depth}{marker} ", citation=end)
            case Code(code):
                yield from (TextLine(line, "    ", wraps=False) for line in code.split("\n"))
                yield TextLine("", citation=end)
            case Lines(heads):
                yield from (TextLine(line, is_head=True) for line in heads)
                yield from (TextLine(row, citation=end) for (row,), end in _cited_rows(statements))
            case Table(heads):
                yield from _text_table(heads, _cited_rows(statements), width)


def _text_table(
    heads: tuple[str, ...], rows: list[tuple[tuple[str, ...], str]], width: int
) -> Iterator[TextLine]:
    body = [cells for cells, _ in rows]
    widths = [
        max(map(cell_len, column)) for column in zip(*filter(None, [heads, *body]), strict=True)
    ]
    figures = _figure_columns(body)

    def padded(cells: Sequence[str]) -> str:
        filled = []
        for column, cell in enumerate(cells):
            space = " " * (widths[column] - cell_len(cell))
            filled.append(space + cell if column in figures else cell + space)
        return "  ".join(filled)

    if not heads:
        yield from (TextLine(" | ".join(cells).strip(), citation=end) for cells, end in rows)
    elif cell_len(padded(heads)) <= width:
        yield TextLine(padded(heads).rstrip(), is_head=True, wraps=False)
        yield from (TextLine(padded(cells), citation=end, wraps=False) for cells, end in rows)
    else:
        if heads[0]:
            yield TextLine(heads[0], is_head=True)
        for (label, *cells), end in rows:
            yield TextLine(label, citation=end)
            pairs = zip(heads[1:], cells, strict=True)
            yield from (TextLine(cell, "  ", term=head) for head, cell in pairs if cell)
