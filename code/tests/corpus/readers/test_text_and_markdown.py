import gzip
from pathlib import Path

import pytest

from trec_rag.core.errors import Unreadable
from trec_rag.corpus.readers import markdown, text

NOTES = """\
---
title: "Field notes"
---
# The *delta*

[![build](b.svg)](https://example.org)

Silt settles [here](map.md).\x0c It stays.

```
# no heading
```

Tides
-----

| a | b |
|---|---|
| 1 | 2 |

They turn twice a day."""


def test_text_is_the_file_as_it_stands(tmp_path: Path) -> None:
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress("One  café.\n\n  Two.\n".encode()))
    document = text.read(path)
    assert (document.text, document.verbatim) == ("One  café.\n\n  Two.\n", True)


def test_blank_file_is_unreadable(tmp_path: Path) -> None:
    (tmp_path / "a.md").write_text(" \n\n")
    with pytest.raises(Unreadable, match="empty"):
        markdown.read(tmp_path / "a.md")


def test_markdown_structure(tmp_path: Path) -> None:
    (tmp_path / "a.md").write_text(NOTES)
    document = markdown.read(tmp_path / "a.md")
    assert (document.text, document.title) == (NOTES, "Field notes")
    assert [section.heading for section in document.sections] == ["The delta", "Tides"]
    assert [NOTES[start:end] for start, end in document.non_prose] == [
        '---\ntitle: "Field notes"\n---',
        "# The *delta*",
        "[![build](b.svg)](https://example.org)",
        "```\n# no heading\n```",
        "Tides\n-----",
        "| a | b |\n|---|---|\n| 1 | 2 |",
    ]
    assert str(document.place(NOTES.index("They turn"))) == "line 21, § Tides"


@pytest.mark.parametrize(("source", "title"), [("# Top\nx", "Top"), ("## Part\n# Late", "")])
def test_only_a_leading_top_heading_is_the_title(tmp_path: Path, source: str, title: str) -> None:
    (tmp_path / "a.md").write_text(source)
    assert markdown.read(tmp_path / "a.md").title == title
