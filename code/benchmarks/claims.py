"""Sparse, dense and hybrid search: nDCG@10 on SciFact, and times at 100,000 claims.

Run: python code/benchmarks/claims.py --data DIR. It writes reports/claims.md.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pyarrow
from measuring import LASTING, ROOT, machine, python
from pyarrow import parquet
from scipy.stats import ttest_rel

from trec_rag.claims.config import load_claims_config
from trec_rag.claims.evaluation import evaluate
from trec_rag.claims.index import index_sparse
from trec_rag.claims.search import open_searcher
from trec_rag.claims.upload import index_qdrant
from trec_rag.core.config.loading import load_config
from trec_rag.core.formats.topics import read_topics
from trec_rag.core.records.documents import Document
from trec_rag.core.storage.cache import Cache
from trec_rag.core.text.splitting import sentence_ranges
from trec_rag.corpus.local.dense import windows
from trec_rag.corpus.readers import rows
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.evaluation.retrieval.measures import Metric, topic_scores
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.hub import EMBEDDER
from trec_rag.workflows.services import open_backend

MODES = ("sparse", "dense", "hybrid")
RUNS, QUERIES, EMBEDDED = 3, 50, 2000


def write_claims(path: Path, ids: list[str], texts: list[str], vectors: np.ndarray) -> None:
    column = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pyarrow.table({"claim_id": ids, "claim_text": texts, "embedding": column})
    parquet.write_table(table, path, row_group_size=10_000)


def corpus_scores(corpus: Path, topics: list, grades: dict, cache: Cache) -> dict:
    scores = {}
    for mode in MODES:
        config = load_config({"retrieval": {"corpus": corpus, "mode": mode}})
        backend = open_backend(config, cache)
        run = {t.id: [row[0] for row in backend.search(t.narrative, 10, None)] for t in topics}
        scores[mode] = topic_scores(Metric("ndcg", 10), run, grades, 1)
    return scores


def claim_scores(documents: list[Document], topics: list, grades: dict, folder: Path) -> dict:
    """Each abstract is one claim, whose vector is the mean of its windows'."""
    cache, claims, examples = Cache(LASTING), folder / "scifact.parquet", folder / "examples.json"
    embedder = CachedEmbedder(cache)
    vectors = np.array([embedder.embed(windows(each)).mean(axis=0) for each in documents])
    texts = [f"{each.title}\n{each.text}" for each in documents]
    write_claims(claims, [each.id for each in documents], texts, vectors)
    judged = [{"id": t.id, "query": t.narrative, "relevant_ids": [*grades[t.id]]} for t in topics]
    examples.write_text(json.dumps(judged))
    paths = {"claims": claims, "artifacts": folder / "scifact", "evaluation": examples}
    config = load_claims_config(overrides={"paths": paths})
    index_sparse(config)
    index_qdrant(config, cache, False, str)
    found = {mode: evaluate(config, mode, False, 10, str).metrics["by_query"] for mode in MODES}
    return {mode: {id: row["ndcg@10"] for id, row in each.items()} for mode, each in found.items()}


def quality_row(name: str, scores: dict) -> str:
    columns = {mode: [each[id] for id in sorted(each)] for mode, each in scores.items()}
    means = {mode: fmean(column) for mode, column in columns.items()}
    leads = [
        f"{means['hybrid'] - means[mode]:+.3f} "
        f"(p = {ttest_rel(columns['hybrid'], columns[mode]).pvalue:.2g})"
        for mode in MODES[:2]
    ]
    return f"| {' | '.join([name, *(f'{mean:.3f}' for mean in means.values()), *leads])} |"


def speed_rows(sentences: list[str], queries: list[str], count: int, folder: Path) -> list[str]:
    random = np.random.default_rng(0)
    texts = [sentences[n] for n in random.integers(len(sentences), size=count)]
    ids = [f"paper{n // 10}:{n % 10}" for n in range(count)]
    claims = folder / "claims.parquet"
    write_claims(claims, ids, texts, random.standard_normal((count, 384), np.float32))
    config = folder / "config.json"
    paths = {"claims": str(claims), "artifacts": str(folder / "large")}
    config.write_text(json.dumps({"paths": paths, "dense": {"model": EMBEDDER.name}}))
    table = []

    def command(name: str, *words: str, texts: tuple = ((),)) -> None:
        runs = [python("-m", "trec_rag.claims", *words, *t, "--config", config) for t in texts]
        seconds, megabytes = median(r.seconds for r in runs), max(r.megabytes for r in runs)
        table.append(f"| {name} | {seconds:.2f} s | {megabytes:,.0f} MB |")

    def unseen(number: int) -> str:
        """No query is in the cache of embeddings."""
        return f"{queries[number % len(queries)]} {time.time_ns() % 1_000_000}"

    command("`index sparse`", "index", "sparse")
    command("`index qdrant`", "index", "qdrant")
    command("`index qdrant` again, with nothing changed", "index", "qdrant")
    for mode in MODES:
        asked = tuple((unseen(n),) for n in range(RUNS))
        command(f"`query {mode}`, the whole command", "query", mode, texts=asked)
    for mode in MODES:
        with open_searcher(load_claims_config(config), mode) as searcher:
            seconds = []
            for number in range(QUERIES):
                began = time.perf_counter()
                searcher.search(unseen(number), 10)
                seconds.append(time.perf_counter() - began)
        table.append(
            f"| a further {mode} query in one process | {1000 * median(seconds):.1f} ms | |"
        )
    # As if another tool had written to the collection.
    (folder / "large/qdrant/collection/claims/storage.sqlite").touch()
    command("`query dense` through embedded Qdrant itself", "query", "dense", unseen(0))
    embedder = CachedEmbedder(Cache(LASTING))
    embedder._compute(queries[:1])
    began = time.perf_counter()
    embedder._compute(some := sentences[: min(count, EMBEDDED)])
    seconds = time.perf_counter() - began
    return [
        *table,
        f"| embedding {len(some):,} claims, for a file with no vectors | {seconds:.2f} s | |",
    ]


REPORT = """# Claims

Written by `code/benchmarks/claims.py --data DIR`, on {machine}.

## nDCG@10 on SciFact

| Search | Sparse | Dense | Hybrid | Hybrid over sparse | Hybrid over dense |
|---|---|---|---|---|---|
{quality}

{documents:,} abstracts and {topics} queries, with SciFact's own judgments. The embedder is
{model} in int8, and p is from a paired t-test. No setting was tuned on these queries. As a
document, an abstract scores as its nearest window. As a claim it has one vector, the mean of its
windows'.

## Times at {count:,} claims

| Work | Time | Peak memory |
|---|---|---|
{speed}

The claims are SciFact's sentences, drawn with repeats. Their vectors are synthetic (seeded, 384
dimensions) and come with the file, so indexing embeds nothing. Qdrant is embedded. Queries are
SciFact's, embedded afresh, for 10 results. A `query` row is the median of {runs} commands, a
further query the median of {queries}, and the other rows are single runs.
"""


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--claims", type=int, default=100_000)
    parser.add_argument("--print", action="store_true", help="write no report")
    arguments = parser.parse_args()
    os.environ["TREC_RAG_CACHE_ROOT"] = str(LASTING)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    data = arguments.data.absolute() / "scifact"
    corpus, topics = data / "corpus.jsonl.gz", read_topics(data / "topics.tsv")
    grades = read_qrels(data / "qrels.txt").grades
    documents = [document for _, document in rows.read(corpus, corpus.name, "corpus", False)]
    sentences = [d.text[start:end] for d in documents for start, end in sentence_ranges(d.text)]
    with tempfile.TemporaryDirectory() as scratch:
        searches = {
            "documents, by `retrieval.mode`": corpus_scores(corpus, topics, grades, Cache(LASTING)),
            "claims, by `victus-rag eval`": claim_scores(documents, topics, grades, Path(scratch)),
        }
        queries = [topic.narrative for topic in topics]
        speed = speed_rows(sentences, queries, arguments.claims, Path(scratch))
    text = REPORT.format(
        machine=machine(),
        quality="\n".join(quality_row(*each) for each in searches.items()),
        documents=len(documents),
        topics=len(topics),
        model=EMBEDDER.name,
        count=arguments.claims,
        speed="\n".join(speed),
        runs=RUNS,
        queries=QUERIES,
    )
    sys.stdout.write(text)
    if not arguments.print:
        (ROOT / "reports/claims.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
