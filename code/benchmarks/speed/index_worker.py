"""One side of the index benchmark, as a process of its own.

Usage: index_worker.py bm25s-index|bm25s-search|our-search CORPUS INDEX QUERIES
"""

import json
import sys
import time
from pathlib import Path

DEPTH = 10


def bm25s_side(action: str, corpus: str, index: str):
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    if action == "bm25s-search":
        engine = bm25s.BM25.load(index, override_params={"backend": "numba"})
        return lambda query: engine.retrieve(
            bm25s.tokenize([query], **options), k=DEPTH, show_progress=False
        )
    with Path(corpus).open() as lines:
        tokens = bm25s.tokenize((json.loads(line)["text"] for line in lines), **options)
    engine = bm25s.BM25(csc_backend="scipy")
    engine.index(tokens, show_progress=False)
    engine.save(index)
    return None


def our_side(index: str):
    from trec_rag.corpus.local.index import Index, read_index_manifest

    opened = Index(Path(index, read_index_manifest(Path(index)).generation))
    return lambda query: opened.search(query, DEPTH)


def main() -> None:
    action, corpus, index, queries = sys.argv[1:]
    if search := our_side(index) if action == "our-search" else bm25s_side(action, corpus, index):
        first, *rest = json.loads(Path(queries).read_text())
        search(first)
        began = time.perf_counter()
        for query in rest:
            search(query)
        print(1000 * (time.perf_counter() - began) / len(rest))


if __name__ == "__main__":
    main()
