"""Markdown files. The text is kept verbatim, and its structure is recorded as offsets."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from trec_rag.core import limits
from trec_rag.core.errors import Unreadable
from trec_rag.core.records.documents import Block, Document, Section
from trec_rag.corpus.readers.text import text_of

_PARSER = MarkdownIt("commonmark", {"inline_definitions": True}).enable("table")
_NON_PROSE = {"heading_open", "fence", "code_block", "table_open", "html_block", "hr", "definition"}
_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?!\n).*?\n(\1|\.\.\.) *$", re.DOTALL | re.MULTILINE)
_TITLE_FIELD = re.compile(r"^title *[:=] *[\"']?(\w.*?)[\"']? *$", re.MULTILINE)


def read(path: Path) -> Document:
    text = text_of(path)
    if text.count("\n") > limits.MARKDOWN_LINES:
        raise Unreadable(f"over {limits.MARKDOWN_LINES:,} lines; split it, or name it .txt", path)
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    front = found[0] if (found := _FRONT_MATTER.match(text)) else ""
    title = field[1] if (field := _TITLE_FIELD.search(front)) else ""
    sections: list[Section] = []
    non_prose = [(0, len(front))] if front else []
    # Blank lines replace the front matter, so that line numbers still match the file.
    tokens = _PARSER.parse("\n" * front.count("\n") + text[len(front) :])
    for token, content in pairwise([*tokens, Token("end", "", 0)]):
        only_links = token.type == "paragraph_open" and _only_links(content)
        if not token.map or not (token.type in _NON_PROSE or only_links):
            continue
        start, end = (line_starts[line] for line in token.map)
        non_prose.append((start, start + len(text[start:end].rstrip())))
        if token.type == "heading_open":
            if token.tag == "h1" and not title and not sections:
                title = _plain(content)
            sections.append(Section(start, _plain(content)))
    return Document(
        title=title,
        text=text,
        verbatim=True,
        sections=tuple(sections),
        non_prose=tuple(non_prose),
        blocks=tuple(_blocks(tokens, text, line_starts)),
    )


def _blocks(tokens: list[Token], text: str, line_starts: list[int]) -> Iterator[Block]:
    open_lists = list_start = table_start = 0
    for token in tokens:
        if token.tag in ("ul", "ol"):
            open_lists += token.nesting
        if not token.map:
            continue
        start, end = (line_starts[line] for line in token.map)
        if token.tag in ("ul", "ol") and open_lists == 1:
            list_start = start
        elif token.type == "table_open":
            table_start = start
        elif token.type in ("fence", "code_block"):
            yield Block(start, start + len(text[start:end].rstrip()), "code")
        elif token.type == "tr_open":
            end = start + len(text[start:end].rstrip())
            yield Block(start, end, "head" if start == table_start else "row", table_start)
        elif token.type == "paragraph_open" and open_lists:
            yield Block(start, start + len(text[start:end].rstrip()), "item", list_start)


def _plain(inline: Token) -> str:
    parts = (
        " " if child.type == "softbreak" else child.content
        for child in inline.children or []
        if child.type in {"text", "code_inline", "softbreak"}
    )
    return "".join(parts).strip()


def _only_links(inline: Token) -> bool:
    """Whether a paragraph has only links and images, like badges or a table of contents entry."""
    open_links = 0
    for child in inline.children or []:
        if child.tag == "a":
            open_links += child.nesting
        elif child.type == "text" and not open_links and re.search(r"\w", child.content):
            return False
    return True
