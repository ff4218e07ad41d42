"""A million documents, beside bm25s."""

import json
import random
from pathlib import Path

from measuring import Row, Section, Setting, python

from trec_rag.core.formats.tables import json_rows

DOCUMENTS, WORDS = 1_000_000, 70
WORKER = Path(__file__).with_name("index_worker.py")


def million(setting: Setting) -> Section:
    words, seeded = " ".join(setting.texts("rag24-segments")).split(), random.Random(0)
    corpus, queries = setting.scratch / "million.jsonl", setting.scratch / "queries.json"
    with corpus.open("w") as file:
        for number in range(DOCUMENTS):
            starts = [seeded.randrange(len(words) - WORDS) for _ in range(2)]
            text = " ".join(word for start in starts for word in words[start : start + WORDS // 2])
            file.write(json.dumps({"id": f"d{number}", "text": text}) + "\n")
    answers = setting.data / "other-teams/baseline_rag24.test_gpt-4o_top20.jsonl.gz"
    queries.write_text(json.dumps([row["topic"] for _, row in json_rows(answers)]))
    mine, other = setting.scratch / "our-index", setting.scratch / "bm25s-index"
    ours = python(
        "-m",
        "trec_rag",
        "index",
        corpus,
        "--output",
        mine,
        TREC_RAG_CACHE_ROOT=setting.scratch / "scores",
    )
    theirs = python(WORKER, "bm25s-index", corpus, other, queries)
    our_ms = float(python(WORKER, "our-search", corpus, mine, queries).output)
    their_ms = float(python(WORKER, "bm25s-search", corpus, other, queries).output)
    faster, share = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
    rows = [
        Row(
            "Indexing a million documents",
            f"{ours.seconds:.0f} s",
            f"bm25s: {theirs.seconds:.0f} s",
            f"{faster:.1f}×",
            "≥ 2×",
            faster >= 2,
        ),
        Row(
            "Memory for that",
            f"{ours.megabytes:,.0f} MB",
            f"bm25s: {theirs.megabytes:,.0f} MB",
            f"{share:.2f} of it",
            "≤ 0.25",
            share <= 0.25,
        ),
        Row(
            "Searching them",
            f"{our_ms:.1f} ms",
            f"bm25s: {their_ms:.1f} ms",
            f"{their_ms / our_ms:.1f}×",
            "≥ 0.5×",
            our_ms <= 2 * their_ms,
        ),
    ]
    method = (
        f"**Indexing.** Documents of {WORDS} words, each two seeded stretches of rag24-segments, "
        "so the vocabulary is smaller than a real million's. Both sides stem and drop stop "
        "words; ours also stores the text. bm25s streams the file, indexes with SciPy and "
        "searches with Numba. Searches are TREC 2024 RAG's 301 queries, one at a time, for ten "
        "hits."
    )
    return Section(rows, method)
