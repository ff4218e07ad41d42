"""A range of a document as typed blocks: those from its markup, and those inferred from its text.

Plain text, the rows of a JSON Lines corpus and PDFs have no markup that a parser could follow, so
their lists, tables and code are recognized here, line by line.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import takewhile

from trec_rag.core.records.documents import Block, BlockKind, Document
from trec_rag.core.text.layout import ENDS_IN_DAY, TABLE_RULE, label_and_figures
from trec_rag.core.text.splitting import ENDS_SENTENCE, FENCE, LIST_MARKER

# The `parent` of a row whose cells are separated only by spaces, so its table's start is unknown.
SPACED = -1

_LINE = re.compile(r"(?:^[^\S\n]*)?\S(?:.*\S)?", re.MULTILINE)
_HEADING = re.compile(r"#{1,6} +\S")
_UNDERLINE = re.compile(r"([-=~^])\1{2,}")
# AsciiDoc's mark between two paragraphs of one item, and its style for the block below.
_ASCIIDOC_MARK = re.compile(r"\+|\[(?:verse|source|synopsis)\b.*\]")
# '$ in millions' is a table's units.
_SHELL_PROMPT = re.compile(r"\s*(?:\$ (?!in |and )[a-z./]|>>> )")
_CODE_SYNTAX = re.compile(r"[=_{}<>$\\/\[]|\w\(|\s--?\w|^\s*[a-z][\w .-]*$")
_SYNOPSIS = re.compile(r"\W*(?:synopsis|usage)\W*", re.IGNORECASE)
_OPTION = re.compile(r"\s*--?[a-zA-Z]")
_AMOUNT = re.compile(r"[$€£¥] ?\d|\d ?%|\d[,.]\d")
# The PDF reader may run a row together with the line below it.
_RUN_ON_ROW = re.compile(r"[^.]{3,120}?(?: (?:\$ )?\(?\d[\d,.]*\)?){2,}(?= [A-Z])")
_LONGEST_ROW = 300


def blocks_between(document: Document, start: int, end: int) -> list[Block]:
    """The blocks in `start:end`, in order. Inferred ones may be cut off at the range's edges."""
    blocks: list[Block] = []
    start, end = max(start, 0), min(end, len(document.text))
    first = bisect_right(document.blocks, start, key=lambda block: block.end)
    for index in range(first, len(document.blocks)):
        block = document.blocks[index]
        if block.start >= end:
            break
        if start < block.start:
            blocks += _Scanner(document, start, block.start).blocks()
        blocks.append(block)
        start = block.end
    return blocks + _Scanner(document, start, end).blocks()


def is_prose(document: Document, offset: int) -> bool:
    index = bisect_right(document.non_prose, offset, key=lambda block: block[0])
    return not index or document.non_prose[index - 1][1] <= offset


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs())


class _Scanner:
    """Each rule starts at a line, adds its blocks, and returns the number of lines it consumed."""

    def __init__(self, document: Document, start: int, end: int) -> None:
        self._document, self._text = document, document.text
        self._lines = list(_LINE.finditer(self._text, start, end))
        self._blocks: list[Block] = []

    def blocks(self) -> list[Block]:
        number = 0
        while number < len(self._lines):
            taken = self._fenced_code(number) or self._pipe_table(number) or self._heading(number)
            number += taken or self._unfenced_code(number) or self._plain(number)
        return self._blocks

    def _add(self, first: int, count: int, kind: BlockKind, parent: int = 0) -> int:
        start, end = self._lines[first].start(), self._lines[first + count - 1].end()
        self._blocks.append(Block(start, end, kind, parent))
        return count

    def _adjoins_previous(self, number: int) -> bool:
        """Whether line `number` exists and follows another with no blank line between."""
        if not 0 < number < len(self._lines):
            return False
        above, line = self._lines[number - 1 : number + 1]
        return self._text.count("\n", above.end(), line.start()) == 1

    def _below(self, number: int) -> Iterator[str]:
        """The rest of a line's paragraph."""
        while self._adjoins_previous(number := number + 1) and self._lines[number][0] != "+":
            yield self._lines[number][0]

    def _fenced_code(self, number: int) -> int:
        opening = FENCE.fullmatch(self._lines[number][0])
        if not opening or not next(self._below(number), ""):
            return 0
        above = self._lines[number - 1][0] if self._adjoins_previous(number) else ""
        if above and not (opening[2] or above.endswith(":") or _ASCIIDOC_MARK.fullmatch(above)):
            return 0
        # Dashes also separate sections, so as a code fence they need a lead-in or a prompt.
        introduced = self._previous_text().endswith(":") or _SHELL_PROMPT.match(
            self._lines[number + 1][0]
        )
        if opening[1][0] in "-." and not (introduced or above or self._is_synopsis()):
            return 0
        for last in range(number + 2, len(self._lines)):
            if self._lines[last][0].strip() == opening[1]:
                return self._add(number, last - number + 1, "code")
        return 0

    def _pipe_table(self, number: int) -> int:
        head, below = self._lines[number], self._below(number)
        if "|" not in head[0] or not TABLE_RULE.fullmatch(next(below, "")):
            return 0
        count = 1 + self._add(number, 1, "head", head.start())
        while "|" in next(below, ""):
            count += self._add(number + count, 1, "row", head.start())
        return count

    def _heading(self, number: int) -> int:
        line, below = self._lines[number][0], next(self._below(number), "")
        if _UNDERLINE.fullmatch(below) and abs(len(below) - len(line)) <= 2:
            return 1 + self._add(number, 1, "heading")
        return self._add(number, 1, "heading") if _HEADING.match(line) else 0

    def _unfenced_code(self, number: int) -> int:
        """Code that a prompt, a style, a heading or its indentation sets apart."""
        line = self._lines[number][0]
        above = self._lines[number - 1][0] if number else ""
        if not self._blocks or LIST_MARKER.match(line) or _ASCIIDOC_MARK.fullmatch(line):
            return 0
        introduced = self._previous_text().endswith(":") and self._blocks[-1].kind != "term"
        previous_indent = _indent(self._previous_text().rpartition("\n")[2])
        indented = introduced and _indent(line) >= previous_indent + 2
        styled = above != "+" and _ASCIIDOC_MARK.fullmatch(above)
        prompted = _SHELL_PROMPT.match(line) and (introduced or not self._adjoins_previous(number))
        if not (indented or styled or prompted or self._is_synopsis()):
            return 0
        lines = [line, *takewhile(lambda x: _indent(x) >= _indent(line), self._below(number))]
        reads_as_code = _CODE_SYNTAX.search("\n".join(lines)) and not lines[-1].endswith(".")
        if not (styled or prompted or reads_as_code):
            return 0
        count = len(lines)
        # An indented block goes on past blank lines.
        while indented and number + count < len(self._lines):
            if _indent(self._lines[number + count][0]) < _indent(line):
                break
            count += 1
        return self._add(number, count, "code")

    def _previous_text(self) -> str:
        """The last characters of the previous block."""
        if not self._blocks:
            return ""
        last = self._blocks[-1]
        return self._text[max(last.start, last.end - _LONGEST_ROW) : last.end]

    def _is_synopsis(self) -> bool:
        under_heading = bool(self._blocks) and self._blocks[-1].kind == "heading"
        return under_heading and bool(_SYNOPSIS.fullmatch(self._previous_text()))

    def _plain(self, number: int) -> int:
        line = self._lines[number]
        if _ASCIIDOC_MARK.fullmatch(line[0]):
            return 1
        if self._spaced_row(number):
            return 1
        if self._document.section_at(line.start())[:2] == (line.start(), line[0]):
            return self._add(number, 1, "heading")
        if LIST_MARKER.match(line[0]):
            return self._add(number, 1, "item", self._list_start(line.start()))
        if self._continues(number):
            self._blocks[-1] = self._blocks[-1]._replace(end=line.end())
            return 1
        # A manual page indents an option's description under it.
        described = _indent(next(self._below(number), "")) > _indent(line[0])
        return self._add(number, 1, "term" if described and _OPTION.match(line[0]) else "paragraph")

    def _list_start(self, start: int) -> int:
        in_list = self._blocks and self._blocks[-1].kind == "item"
        return self._blocks[-1].parent if in_list else start

    def _continues(self, number: int) -> bool:
        if not self._adjoins_previous(number) or not self._blocks:
            return False
        last, line = self._blocks[-1], self._lines[number][0]
        if last.end != self._lines[number - 1].end():
            return False
        if last.kind == "item":
            is_wrapped = len(self._previous_text()) > 60 and not ENDS_SENTENCE.search(
                self._previous_text()
            )
            return line[0].isspace() or line[0].islower() or is_wrapped
        return last.kind == "paragraph"

    def _spaced_row(self, number: int) -> bool:
        """Adds the line as a row if it is a label and numbers, separated only by spaces."""
        line = self._lines[number]
        start, end = line.span()
        if len(line[0]) > _LONGEST_ROW or not re.search(r"\d", line[0]):
            return False
        if not self._is_row(line[0], start):
            in_pdf = self._document.page_starts and not line[0].endswith(".")
            if not (in_pdf and (run_on := _RUN_ON_ROW.match(line[0]))):
                return False
            if not self._is_row(run_on[0], start):
                return False
            end = start + run_on.end()
        # A label that begins in lower case began on the line above.
        wrapped = line[0].lstrip()[0].islower() and self._blocks
        if (
            wrapped
            and self._blocks[-1].kind == "paragraph"
            and len(self._previous_text()) < _LONGEST_ROW
        ):
            above = self._blocks.pop()
            start = max(above.start, self._lines[number - 1].start())
            if above.start < start:
                self._blocks.append(above._replace(end=self._lines[number - 2].end()))
        self._blocks.append(Block(start, end, "row", SPACED))
        if end < line.end():
            self._blocks.append(Block(end + 1, line.end(), "paragraph"))
        return True

    def _is_row(self, line: str, start: int) -> bool:
        label, figures = label_and_figures(line)
        if figures and ENDS_IN_DAY.search(f"{label} {figures[0]}"):
            figures = figures[1:]
        if len(figures) > 1:
            return "|" not in line
        set_apart = bool(self._document.page_starts) and not is_prose(self._document, start)
        is_heading = self._document.section_at(start).start == start
        follows_row = bool(self._blocks) and self._blocks[-1][1:3] == (start - 1, "row")
        counts = _AMOUNT.search(line) or (follows_row and re.search(r"\d-\d+$", line))
        return bool(counts) and set_apart and not is_heading and not LIST_MARKER.match(line)
