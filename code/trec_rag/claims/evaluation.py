"""Scoring claim search on queries with known relevant claims, and writing down where it fails."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from trec_rag.claims.config import ClaimsConfig
from trec_rag.claims.search import ClaimSearcher, Json, Mode, open_searcher
from trec_rag.core import limits, usage
from trec_rag.core.errors import InputError, Unreadable, listing
from trec_rag.core.formats.runs import escape_id, run_lines
from trec_rag.core.formats.tables import (
    as_id,
    first_of,
    json_rows,
    parse_json,
    well_formed,
)
from trec_rag.core.formats.text import read_text
from trec_rag.core.records.documents import Record
from trec_rag.core.storage import files
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.evaluation.retrieval.measures import Metric, topic_scores

_METRICS = ("ndcg", "mrr", "map", "recall", "precision", "hit_rate")
# Search at least this deep, so that a failure can show how far below top_k a relevant claim was.
_MIN_SEARCH_DEPTH = 100
_RESULT_FIELDS = ("rank", "score", "external_id", "snippet")


class Example(Record):
    query_id: str
    query: str
    grades: dict[str, int]
    category: str
    difficulty: Any
    metadata: dict[str, Any]

    @property
    def relevant(self) -> list[str]:
        return [id for id, grade in self.grades.items() if grade > 0]


class ClaimEvaluation(NamedTuple):
    metrics: Json
    paths: list[Path]


def evaluate(
    config: ClaimsConfig, mode: Mode, beir: bool, top_k: int, on_progress: Callable[[str], None]
) -> ClaimEvaluation:
    source = config.beir_folder if beir else config.paths.evaluation
    examples = _read_beir(source, config.split) if beir else read_examples(source)
    manifest = _manifest(source) if beir else {}
    run: dict[str, list[Json]] = {}
    with open_searcher(config, mode, "evaluation") as searcher:
        unknown = _unknown_ids(examples, searcher, source)
        made_from = manifest.get("claims_sha256")
        if made_from and searcher.source and made_from != searcher.source.sha256:
            usage.note(f"{source} was made from another claims file than the index was.")
        for example in examples:
            results = searcher.search(example.query, max(top_k, _MIN_SEARCH_DEPTH))["results"]
            run[example.query_id] = [{key: each[key] for key in _RESULT_FIELDS} for each in results]
            on_progress(f"{len(run):,} of {len(examples):,} queries")
    if model_written := manifest.get("queries_written_by") == "model":
        usage.note("The queries are model-written, and only the sampled claims count as relevant.")
    if copied := manifest.get("copied_queries"):
        usage.note(f"{len(copied):,} of them repeat their claim, which inflates the scores.")
    head = {"version": 1, "mode": mode, "top_k": top_k, "examples": str(source)}
    head |= searcher.dense_details
    metrics = head | {"model_written_queries": model_written, "unknown_relevant_ids": unknown}
    metrics |= _scores(examples, run, top_k)
    failures = [f for each in examples if (f := _failure(each, run[each.query_id], top_k))]
    # The file names include the examples and top_k, so that other results are not overwritten.
    label = f"{source.resolve().name}-{config.split}" if beir else source.stem
    name, folder = f"{mode}-{files.safe_name(label)}-at{top_k}", config.paths.artifacts
    trec_lines = []
    for id, results in run.items():
        ranking = [escape_id(each["external_id"]) for each in results]
        trec_lines += run_lines(escape_id(id), ranking, mode, separator=" ")
    texts = {
        folder / "runs" / f"{name}.json": _json(head | {"run": run}),
        folder / "runs" / f"{name}.trec": "".join(trec_lines),
        folder / "runs" / f"{name}-failures.json": _json(head | {"failures": failures}),
        folder / "metrics" / f"{name}.json": _json(metrics),
    }
    files.make_own_folder(folder)
    for path, text in texts.items():
        files.write_atomically(path, text)
    return ClaimEvaluation(metrics, list(texts))


def read_examples(path: Path) -> list[Example]:
    if not path.exists():
        raise InputError(f"{path}: no such file. Name it with --examples or paths.evaluation.")
    examples = []
    for where, row in _rows(path):
        ids = first_of(row, ("relevant_doc_ids", "relevant_ids"))
        if not (isinstance(ids, list) and ids and all(map(_id, ids))):
            raise InputError(f"{where}: give 'relevant_doc_ids' as a list of one id or more.")
        examples.append(_example(where, row, dict.fromkeys(map(_id, ids), 1)))
    return _checked_examples(examples, path)


def _read_beir(folder: Path, split: str) -> list[Example]:
    """Read the queries that have judgments in this split."""
    qrels, queries = folder / "qrels" / f"{split}.tsv", folder / "queries.jsonl"
    if not qrels.exists():
        raise InputError(f"{qrels}: no such file. Check output_dir and split, or generate-beir.")
    grades = read_qrels(qrels).grades
    examples = [
        _example(f"{queries}, line {number}", row | {"query_id": id}, grades[id])
        for number, row in json_rows(queries)
        if (id := _id(row.get("_id"))) in grades
    ]
    if missing := sorted(grades.keys() - {example.query_id for example in examples}):
        raise InputError(f"{queries} lacks {listing(missing)}, which {qrels} judges. Add them.")
    return _checked_examples(examples, qrels)


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield (location, example) from a JSON list, an object that holds a list, or JSON Lines."""
    try:
        whole = parse_json(read_text(path), path)
    except Unreadable as error:
        if "Extra data" not in error.reason:
            raise
        yield from ((f"{path}, line {number}", row) for number, row in json_rows(path))
        return
    if isinstance(whole, dict):
        whole = whole.get("examples", whole.get("queries", [whole]))
    if not isinstance(whole, list) or not all(isinstance(row, dict) for row in whole):
        raise InputError(f"{path}: give a list of examples, each an object.")
    for number, row in enumerate(whole, 1):
        yield f"{path}, example {number}", {name.lower(): value for name, value in row.items()}


def _id(value: object) -> str:
    return well_formed(as_id(value)) if type(value) in (str, int, float) else ""


def _example(where: str, row: dict[str, Any], grades: dict[str, int]) -> Example:
    query, metadata = first_of(row, ("query", "query_text", "text")), row.get("metadata") or {}
    if not (id := _id(first_of(row, ("query_id", "id")))):
        raise InputError(f"{where}: give a 'query_id' or an 'id'.")
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"{where}: give a 'query' or a 'query_text', as text.")
    if len(query) > limits.NARRATIVE_CHARACTERS:
        raise InputError(f"{where}: the query is over {limits.NARRATIVE_CHARACTERS:,} characters.")
    if not isinstance(metadata, dict):
        raise InputError(f"{where}: give 'metadata' as an object.")
    return Example(
        query_id=id,
        query=well_formed(query),
        grades=grades,
        category=_id(row.get("category") or metadata.get("category")) or "uncategorized",
        difficulty=row.get("difficulty"),
        metadata=metadata,
    )


def _checked_examples(examples: list[Example], path: Path) -> list[Example]:
    if not examples:
        raise InputError(f"{path} holds no examples. Add some.")
    seen = set()
    for example in examples:
        if example.query_id in seen:
            raise InputError(
                f"{path}: the query id '{example.query_id}' is used twice. Rename one."
            )
        seen.add(example.query_id)
    return examples


def _manifest(folder: Path) -> Json:
    """Read a BEIR folder's manifest. Other tools' folders have none, or one in another format."""
    try:
        found = json.loads((folder / "manifest.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _unknown_ids(examples: list[Example], searcher: ClaimSearcher, source: Path) -> list[str]:
    relevant = sorted({id for example in examples for id in example.relevant})
    unknown = [id for id in relevant if not searcher.holds(id)]
    if unknown == relevant:
        raise InputError(
            f"The index holds none of the relevant ids of {source} ({listing(unknown)}). "
            "Index the claims that they name."
        )
    if unknown:
        usage.note(f"Relevant but not in the index, so never found: {listing(unknown)}.")
    return unknown


def _scores(examples: list[Example], run: dict[str, list[Json]], top_k: int) -> Json:
    rankings = {id: [each["external_id"] for each in results] for id, results in run.items()}
    grades = {example.query_id: example.grades for example in examples}
    metrics = [Metric(name, top_k) for name in _METRICS]
    columns = {str(metric): topic_scores(metric, rankings, grades, 1) for metric in metrics}

    def means(some: list[Example]) -> Json:
        values = {name: fmean(each[e.query_id] for e in some) for name, each in columns.items()}
        return {"query_count": len(some)} | {name: round(v, 6) for name, v in values.items()}

    categories: dict[str, list[Example]] = {}
    for example in examples:
        categories.setdefault(example.category, []).append(example)
    return {
        "overall": means(examples),
        "by_category": {name: means(some) for name, some in sorted(categories.items())},
        "by_query": {
            example.query_id: example.model_dump(exclude={"query_id", "grades"})
            | {name: round(each[example.query_id], 6) for name, each in columns.items()}
            for example in examples
        },
    }


def _failure(example: Example, results: list[Json], top_k: int) -> Json | None:
    """Describe a failure. None if a relevant claim is first and all of them are in the top k."""
    ranks = {each["external_id"]: each["rank"] for each in results}
    first = min((ranks[id] for id in example.relevant if id in ranks), default=None)
    missed = [id for id in example.relevant if ranks.get(id, top_k + 1) > top_k]
    if first == 1 and not missed:
        return None
    return example.model_dump(include={"query_id", "query", "category", "difficulty"}) | {
        "expected_ids": example.relevant,
        "missed_ids": missed,
        "first_relevant_rank": first,
        "retrieved": results[:top_k],
    }


def _json(data: Json) -> str:
    return json.dumps(data, indent=1) + "\n"
