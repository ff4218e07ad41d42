"""Web pages: the main content as blocks of text, without boilerplate."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.formats.text import read_bytes, read_text
from trec_rag.core.records.documents import BlockKind, Document, Section
from trec_rag.corpus.readers.blocks import TextBlock, build, ends_sentence, superscript

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_WORD = re.compile(r"[^\W\d_]+")
_MAX_TERMS = 12
# A merged cell is padded with empty cells, up to this many columns.
_MAX_COLUMNS = 50

_MAIN = "main, [role=main]"
_NEVER_CONTENT = """
    script, style, template, noscript, svg, canvas, iframe, object, audio, video, dialog, title,
    del, s, strike, button, select, textarea, annotation, rt,
    nav, [role=navigation], [role=search], [role=dialog],
    [hidden]:not([hidden=until-found]), [aria-hidden=true], .sr-only, .visually-hidden,
    [style*="display:none" i], [style*="display: none" i],
    [style*="visibility:hidden" i], [style*="visibility: hidden" i],
    a.headerlink, a.footnote-reference, [role=doc-noteref], .mw-editsection
"""
_BOILERPLATE_NAMES = """
    sidebar sphinxsidebar footer site-footer site-header nav navbar navigation navheader navfooter
    menu breadcrumb breadcrumbs cookie-banner cookie-notice skip-link
"""
_BOILERPLATE = ", ".join(
    [
        "footer, header:not(main *, [role=main] *, article *, section *)",
        "aside:not([role=note], [class*=note], .topic, .admonition)",
        "[role=banner], [role=contentinfo], [role=complementary]",
        # A section's id is made from its heading, which may well be "Navigation".
        *(f".{name}, #{name}:not(section, .section)" for name in _BOILERPLATE_NAMES.split()),
    ]
)
_ANCHOR_MARKS = {"¶", "#", "§", "🔗", "↑", "↩", "↩︎"}
_TAG = re.compile(rb"<(/?)([a-z][a-z0-9-]*)")
# These elements have no end tag, or often omit it, so they do not count towards depth.
_NO_DEPTH = frozenset(
    b"a area base br col dd dt embed hr img input li link meta option p param path rp rt source "
    b"td th tr track use wbr".split()
)


def read(path: Path) -> Document:
    raw = read_bytes(path, limits.DOCUMENT_CHARACTERS)
    _check_size(raw, path)
    # The parser assumes UTF-8 if no encoding is declared, but the page may be Windows-1252.
    declares_encoding = b"charset" in raw[:1024].lower()
    try:
        page = LexborHTMLParser(raw if declares_encoding else read_text(path), encoding=True)
    except SelectolaxError:
        raise Unreadable("too large to parse; split it", path) from None
    if b"\0" in page.raw_html[:1024]:
        raise Unreadable("not a text file", path)
    if page.body is None:
        raise Unreadable("empty", path)
    declared = _text(page.css_first("head > title"))
    content = main_content(page.body)
    # A <title> tends to add the site's name to the page's own heading.
    heading = _text(content.css_first("h1"))
    title = heading if heading and (declared.startswith(heading) or not declared) else declared
    return build(blocks_of(content), title, path)


def _check_size(raw: bytes, path: Path) -> None:
    """Limit the tag count and estimated depth up front, since the parser cannot be interrupted."""
    tags = raw.count(b"<")
    if tags > limits.MARKUP_TAGS:
        raise Unreadable(f"over {limits.MARKUP_TAGS:,} tags; split it", path)
    if tags <= limits.HTML_DEPTH:
        return
    stack: list[bytes] = []
    unclosed: Counter[bytes] = Counter()
    depth = 0
    # In UTF-16, each ASCII letter comes with a zero byte.
    for closes, name in _TAG.findall(raw.replace(b"\0", b"").lower()):
        if not closes:
            stack.append(name)
            unclosed[name] += 1
            if name not in _NO_DEPTH:
                depth += 1
        while closes and unclosed[name]:
            unclosed[inner := stack.pop()] -= 1
            if inner not in _NO_DEPTH:
                depth -= 1
            closes = inner != name
        if depth > limits.HTML_DEPTH:
            raise Unreadable(f"nested over {limits.HTML_DEPTH:,} deep; close its tags", path)


def main_content(body: LexborNode) -> LexborNode:
    _remove(body, body.css(_NEVER_CONTENT))
    _remove(body, [a for a in body.css("a[href*='#']") if _is_marker(a)])
    mains = [main for main in body.css(_MAIN) if _text(main)]
    content = mains[0] if len(mains) == 1 else body
    # Class names can mislead: a wrapper called "sidebar" may hold the whole page.
    half = len(_text(content)) / 2
    _remove(content, [node for node in content.css(_BOILERPLATE) if not _is_content(node, half)])
    return content


def _is_content(node: LexborNode, half_of_page: float) -> bool:
    if node.tag in {"aside", "footer", "header"}:
        return node.css_first(_MAIN) is not None
    paragraphs = sum(len(_text(paragraph)) for paragraph in node.css("p"))
    return paragraphs > half_of_page or node.css_first(f"{_MAIN}, h1") is not None


def _is_marker(link: LexborNode) -> bool:
    """Whether a link is a permalink or a footnote mark, and so not part of its sentence."""
    raised = any(node is not None and node.tag == "sup" for node in (link.parent, link.first_child))
    return raised or _text(link) in _ANCHOR_MARKS


def _remove(root: LexborNode, nodes: list[LexborNode]) -> None:
    for node in nodes:
        if node.mem_id != root.mem_id:
            node.decompose(recursive=False)


def _text(node: LexborNode | None) -> str:
    return " ".join(node.text().split()) if node else ""


def blocks_of(root: LexborNode) -> list[TextBlock]:
    writer = _Writer()
    for node, entering in _walk(root):
        if entering:
            writer.enter(node)
        else:
            writer.leave(node)
    writer.end_block()
    return writer.blocks


def _walk(root: LexborNode) -> Iterator[tuple[LexborNode, bool]]:
    """Yield (node, entering) depth-first. Pages nest too deeply for recursion."""
    stack = [(root, True)]
    while stack:
        node, entering = stack.pop()
        yield node, entering
        if entering and node.is_element_node:
            stack.append((node, False))
            stack.extend((child, True) for child in [*node.iter(include_text=True)][::-1])


@dataclass
class _Table:
    group: int
    rows: int = 0
    # The index of the current row's first block, and the block indices of each of its cells.
    start: int = 0
    cells: list[range] = field(default_factory=list)
    # For each column, the first row that no earlier cell's rowspan covers.
    free_from: dict[int, int] = field(default_factory=dict)

    def add_cell(self, node: LexborNode, end: int) -> None:
        start = self.cells[-1].stop if self.cells else self.start
        while self.free_from.get(len(self.cells), 0) > self.rows:
            self.cells.append(range(start, start))
        first = len(self.cells)
        self.cells.append(range(start, end))
        for column in range(first, min(first + _extent(node, "colspan"), _MAX_COLUMNS)):
            self.free_from[column] = self.rows + _extent(node, "rowspan")
            if column > first:
                self.cells.append(range(end, end))


def _extent(cell: LexborNode, attribute: str) -> int:
    value = cell.attrs.sget(attribute).strip()
    return int(value) if value.isdecimal() and len(value) < 6 else 1


class _Writer:
    def __init__(self) -> None:
        self.blocks: list[TextBlock] = []
        self._pieces: list[str] = []
        self._unlinked_characters = 0
        self._open_links = 0
        # The open heading, <dt> or <pre>, which becomes one block whatever it contains.
        self._atomic: LexborNode | None = None
        self._section = self._last_opened = Section(0, "")
        self._sections_around_lists: list[Section] = []
        self._tables: list[_Table] = []
        self._lists: list[int] = []
        # The <dt> texts since the last <dd>. They all share the next <dd>.
        self._terms: list[str] = []

    def enter(self, node: LexborNode) -> None:
        tag = node.tag
        if node.is_text_node:
            self._write(node)
        elif tag == "a" and "href" in node.attrs:
            self._open_links += 1
        elif tag == "br" and not self._atomic and self._pieces[-1:] == ["\n"]:
            self.end_block()
        elif tag == "br":
            self._pieces.append("\n")
        elif tag in _BLOCKS and not self._atomic:
            self.end_block()
            if tag in _HEADINGS or tag in {"dt", "pre"}:
                self._atomic = node
            elif tag == "dl":
                self._sections_around_lists.append(self._section)
            elif tag == "dd":
                self._terms = []
            elif tag in {"ul", "ol"}:
                self._lists.append(node.mem_id)
            elif tag == "table":
                self._tables.append(_Table(node.mem_id))
            elif tag == "tr" and self._tables:
                self._tables[-1].start, self._tables[-1].cells = len(self.blocks), []

    def leave(self, node: LexborNode) -> None:
        tag = node.tag
        if tag == "a" and "href" in node.attrs:
            self._open_links -= 1
        elif self._atomic and self._atomic.mem_id == node.mem_id:
            self._end_atomic(node)
        elif self._atomic and tag in _BLOCKS:
            self._pieces.append("\n")
        elif tag in _BLOCKS:
            self.end_block()
            if tag == "dl":
                around = self._sections_around_lists.pop()
                self._section = around if self._section.is_term else self._section
                self._terms = []
            elif tag in {"ul", "ol"}:
                self._lists.pop()
            elif tag == "table":
                self._tables.pop()
            elif tag in {"td", "th"} and self._tables:
                self._tables[-1].add_cell(node, len(self.blocks))
            elif tag == "tr" and self._tables:
                self._end_row(node, self._tables[-1])

    def end_block(self) -> None:
        unlinked = self._unlinked_characters
        text = " ".join(self._take().split())
        # A block that is mostly links and is not a sentence is an entry in a menu or an index.
        is_prose = unlinked > (0 if ends_sentence(text) else len(text) / 2)
        self._add(text, is_prose, "item" if self._lists else "paragraph")

    def _write(self, node: LexborNode) -> None:
        text = node.text_content or ""
        if text.isspace() and not self._atomic and self._pieces[-1:] in ([], ["\n"]):
            return
        if not self._open_links and _WORD.search(text):
            self._unlinked_characters += len(text)
        if len(text) < 5 and node.parent and node.parent.tag == "sup":
            text = superscript(text)
        self._pieces.append(text if self._atomic else text.replace("\n", " "))

    def _take(self) -> str:
        text = "".join(self._pieces).replace("\xad", "").replace("\u200b", "")
        self._pieces, self._unlinked_characters = [], 0
        return text

    def _add(self, text: str, is_prose: bool, kind: BlockKind) -> None:
        if text:
            opens = None if self._section is self._last_opened else self._section
            group = self._lists[0] if kind == "item" else 0
            self.blocks.append(TextBlock(text, is_prose, opens, kind, group))
            self._last_opened = self._section
            if kind != "term":
                self._terms = []

    def _end_atomic(self, node: LexborNode) -> None:
        self._atomic = None
        text = self._take()
        text = text.strip("\n").rstrip() if node.tag == "pre" else " ".join(text.split())
        if node.tag in _HEADINGS and text:
            self._section = Section(0, text)
        elif node.tag == "dt" and _is_term(text) and not self._is_label(node, text):
            self._add_term(text)
            return
        self._add(text, is_prose=False, kind="code" if node.tag == "pre" else "paragraph")

    def _add_term(self, text: str) -> None:
        earlier = self._terms if len(self._terms) < _MAX_TERMS else []
        self._terms = [*earlier, text]
        self._section = Section(0, ", ".join(self._terms), is_term=True)
        if earlier:
            first = -len(earlier)
            self.blocks[first] = self.blocks[first]._replace(opens=self._section)
            self.blocks.append(TextBlock(text, is_prose=False, continues=True))
            self._last_opened = self._section
        else:
            self._add(text, is_prose=False, kind="term")

    def _is_label(self, node: LexborNode, text: str) -> bool:
        """Whether a <dt> is a label such as "Returns:", which belongs to the enclosing term."""
        in_term = any(section.is_term for section in self._sections_around_lists[-1:])
        list_class = node.parent.attrs.sget("class") if node.parent else ""
        return "field-list" in list_class or (in_term and text.endswith(":"))

    def _end_row(self, node: LexborNode, table: _Table) -> None:
        blocks = [
            block._replace(is_prose=block.is_prose and _reads_as_sentence(block.text))
            for block in self.blocks[table.start :]
        ]
        table.rows += 1
        self._terms = []
        if not blocks or not table.cells:
            return
        # The cells of a table that is used for page layout hold sections, code or other tables.
        plain = all(block.kind in ("paragraph", "item") for block in blocks)
        plain = plain and not any(block.opens for block in blocks[1:])
        is_head = plain and _is_head(node, first=table.rows == 1)
        first = blocks[0]._replace(kind="head" if is_head else "row", group=table.group)
        one_each = len(blocks) > 1 and all(len(cell) <= 1 for cell in table.cells)
        if plain and (not any(block.is_prose for block in blocks) or (one_each and is_head)):
            cells = [" ".join(self.blocks[index].text for index in cell) for cell in table.cells]
            # Empty cells are kept, so that each cell stays under its column header.
            text = " | ".join(cells) if cells[0] and cells[-1] else f"| {' | '.join(cells)} |"
            blocks = [first._replace(text=text, is_prose=False)]
        elif plain and one_each:
            blocks = [first, *(block._replace(continues=True) for block in blocks[1:])]
        self.blocks[table.start :] = blocks


def _is_head(row: LexborNode, first: bool) -> bool:
    """Whether a row is a header: in <thead>, all <th> cells, or a first row in bold."""
    cells = [cell for cell in row.iter() if cell.text(strip=True)]
    if row.parent and row.parent.tag == "thead":
        return True
    return all(cell.tag == "th" or (first and _is_bold(cell)) for cell in cells)


def _is_bold(cell: LexborNode) -> bool:
    bold = "".join(node.text(strip=True) for node in cell.css("b, strong"))
    return bold == cell.text(strip=True)


def _is_term(text: str) -> bool:
    return bool(_WORD.search(text) or re.match(r"-\d", text))


def _reads_as_sentence(text: str) -> bool:
    return len(_WORD.findall(text)) >= (3 if ends_sentence(text) else 10) or "。" in text
