"""Turns an HTML tree into blocks of text."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

from trec_rag.core.documents import Section
from trec_rag.corpus.readers.blocks import Block, ends_sentence, superscript

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_WORD = re.compile(r"[^\W\d_]+")


def blocks_of(root: LexborNode) -> list[Block]:
    writer = _Writer()
    for node, entering in _walk(root):
        if entering:
            writer.enter(node)
        else:
            writer.leave(node)
    writer.end_block()
    return writer.blocks


def _walk(root: LexborNode) -> Iterator[tuple[LexborNode, bool]]:
    """Each node on the way in and on the way out. Pages nest too deeply for recursion."""
    stack = [(root, True)]
    while stack:
        node, entering = stack.pop()
        yield node, entering
        if entering and node.is_element_node:
            stack.append((node, False))
            stack.extend((child, True) for child in [*node.iter(include_text=True)][::-1])


class _Writer:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._pieces: list[str] = []
        self._unlinked_characters = 0
        self._open_links = 0
        # The heading, term or listing being read, which is one block whatever it holds.
        self._whole: LexborNode | None = None
        self._section = self._last_opened = Section(0, "")
        self._sections_around_lists: list[Section] = []
        self._row_starts: list[int] = []

    def enter(self, node: LexborNode) -> None:
        tag = node.tag
        if node.is_text_node:
            self._write(node)
        elif tag == "a":
            self._open_links += "href" in node.attrs
        elif tag == "br" and not self._whole and self._pieces[-1:] == ["\n"]:
            self.end_block()
        elif tag == "br":
            self._pieces.append("\n")
        elif tag in _BLOCKS and not self._whole:
            self.end_block()
            if tag in _HEADINGS or tag in {"dt", "pre"}:
                self._whole = node
            elif tag == "dl":
                self._sections_around_lists.append(self._section)
            elif tag == "tr":
                self._row_starts.append(len(self.blocks))

    def leave(self, node: LexborNode) -> None:
        tag = node.tag
        if tag == "a":
            self._open_links -= "href" in node.attrs
        elif self._whole and self._whole.mem_id == node.mem_id:
            self._end_whole(node)
        elif self._whole and tag in _BLOCKS:
            self._pieces.append("\n")
        elif tag in _BLOCKS:
            self.end_block()
            if tag == "dl":
                around = self._sections_around_lists.pop()
                self._section = around if self._section.is_term else self._section
            elif tag == "tr":
                self._end_row(self._row_starts.pop())

    def end_block(self) -> None:
        unlinked = self._unlinked_characters
        text = " ".join(self._take().split())
        # What is mostly link and no sentence is an entry in a menu or an index.
        self._add(text, is_prose=unlinked > (0 if ends_sentence(text) else len(text) / 2))

    def _write(self, node: LexborNode) -> None:
        text = node.text_content or ""
        if text.isspace() and not self._whole and self._pieces[-1:] in ([], ["\n"]):
            return
        if not self._open_links and _WORD.search(text):
            self._unlinked_characters += len(text)
        if len(text) < 5 and node.parent and node.parent.tag == "sup":
            text = superscript(text)
        self._pieces.append(text if self._whole else text.replace("\n", " "))

    def _take(self) -> str:
        text = "".join(self._pieces).replace("\xad", "").replace("\u200b", "")
        self._pieces, self._unlinked_characters = [], 0
        return text

    def _add(self, text: str, is_prose: bool) -> None:
        if text:
            opens = None if self._section is self._last_opened else self._section
            self.blocks.append(Block(text, is_prose, opens))
            self._last_opened = self._section

    def _end_whole(self, node: LexborNode) -> None:
        self._whole = None
        text = self._take()
        text = text.strip("\n").rstrip() if node.tag == "pre" else " ".join(text.split())
        if node.tag in _HEADINGS and text:
            self._section = Section(0, text)
        elif node.tag == "dt" and _WORD.search(text) and not self._is_label(node, text):
            self._section = Section(0, text, is_term=True)
        self._add(text, is_prose=False)

    def _is_label(self, node: LexborNode, text: str) -> bool:
        """True of "Returns:" and the like, which belong to the term that encloses them."""
        in_term = any(section.is_term for section in self._sections_around_lists[-1:])
        list_class = node.parent.attrs.sget("class") if node.parent else ""
        return "field-list" in list_class or (in_term and text.endswith(":"))

    def _end_row(self, start: int) -> None:
        cells = [
            cell._replace(is_prose=cell.is_prose and _reads_as_sentence(cell.text))
            for cell in self.blocks[start:]
        ]
        if cells and not cells[0].is_prose and not any(c.is_prose or c.opens for c in cells[1:]):
            cells = [cells[0]._replace(text=" | ".join(cell.text for cell in cells))]
        self.blocks[start:] = cells


def _reads_as_sentence(text: str) -> bool:
    return len(_WORD.findall(text)) >= (3 if ends_sentence(text) else 10) or "。" in text
