"""The `victus-rag` command."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, overrides
from trec_rag.cli.main import main as run

if TYPE_CHECKING:
    from trec_rag.claims.config import ClaimsConfig
    from trec_rag.claims.search import Mode

Claims = Annotated[Path | None, Option("--claims", help="The claims, as Parquet.")]
Artifacts = Annotated[Path | None, Option("--artifacts", help="Where indexes and results go.")]
TopK = Annotated[int, Option("--top-k", min=1, max=10_000, help="How many results count.")]
Folder = Annotated[Path | None, Option("--output-dir", help="The BEIR collection's folder.")]
Split = Annotated[str | None, Option("--split", help="The name of its qrels file.")]

MODES: "dict[Mode, str]" = {
    "sparse": "keywords (BM25)",
    "dense": "meaning",
    "hybrid": "keywords and meaning",
}

app = Typer(
    name="victus-rag", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
index_app = Typer(help="Build an index of the claims.", no_args_is_help=True)
query_app = Typer(help="Search the claims.", no_args_is_help=True)
eval_app = Typer(help="Measure how well each search works.", no_args_is_help=True)
export_app = Typer(help="Write the claims in another format.", no_args_is_help=True)
app.add_typer(index_app, name="index")
app.add_typer(query_app, name="query")
app.add_typer(eval_app, name="eval")
app.add_typer(export_app, name="export")


def main() -> NoReturn:
    run(program=app)


@app.callback()
def _root(debug: Annotated[bool, Option("--debug", help="Show tracebacks.")] = False) -> None:
    """Search your own file of statements from papers ("claims"), and measure which search works."""
    from trec_rag.core.config.loading import load_environment

    load_environment()


@index_app.command()
def sparse(
    file: ConfigFile = None,
    claims: Claims = None,
    artifacts: Artifacts = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Index the claims' words."""
    from trec_rag.claims.index import index_sparse

    config = _load_config(file, assignments, claims, artifacts)
    with _progress("Indexing"):
        count = index_sparse(config)
    line = f"{config.paths.artifacts / 'sparse'}: {count:,} claims"
    display.say(dumps({"claims": count}) if json else line)


@index_app.command()
def qdrant(
    file: ConfigFile = None,
    claims: Claims = None,
    artifacts: Artifacts = None,
    recreate: Annotated[
        bool, Option("--recreate", help="Delete the collection first, with all its points.")
    ] = False,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Bring a Qdrant collection in step with the claims' vectors."""
    from trec_rag.claims.upload import index_qdrant
    from trec_rag.core.storage.cache import Cache, cache_root

    config = _load_config(file, assignments, claims, artifacts)
    with closing(Cache(cache_root())) as cache, _progress("Indexing") as show:
        summary = index_qdrant(config, cache, recreate, show)
    line = (
        f"{config.qdrant.collection}: {summary.claims:,} claims, with vectors "
        f"{'from the file' if summary.supplied else 'computed here'}; "
        f"{summary.written:,} written, {summary.removed:,} removed"
    )
    display.say(dumps(summary._asdict()) if json else line)


@export_app.command("claims-csv")
def claims_csv(
    file: ConfigFile = None,
    claims: Claims = None,
    artifacts: Artifacts = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, ARTIFACTS/exports/claims.csv.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Write the claims and their metadata for a spreadsheet."""
    from trec_rag.claims.parquet import export_csv

    config = _load_config(file, assignments, claims, artifacts)
    output = output or config.paths.artifacts / "exports" / "claims.csv"
    with _progress("Exporting"):
        count = export_csv(config, output)
    display.say(f"{output}: {count:,} claims")


def _add_query_command(mode: "Mode") -> None:
    @query_app.command(mode, help=f"Search by {MODES[mode]}.")
    def query(
        text: Annotated[str, Argument(metavar="TEXT", help="What to search for, as plain text.")],
        top_k: TopK = 10,
        json: Json = False,
        file: ConfigFile = None,
        claims: Claims = None,
        artifacts: Artifacts = None,
        assignments: Assignments = None,
    ) -> None:
        from trec_rag.claims.search import open_searcher

        config = _load_config(file, assignments, claims, artifacts)
        with _progress("Searching"), open_searcher(config, mode) as searcher:
            found = searcher.search(text, top_k)
        if json:
            print(dumps(found, indent=1))
        elif found["results"]:
            display.say("\n".join(map(_format_result, found["results"])))
        else:
            display.warn(["No claim has any of these words."])


def _add_eval_commands(mode: "Mode") -> None:
    @eval_app.command(mode, help=f"Score search by {MODES[mode]} on your examples.")
    def on_examples(
        examples: Annotated[Path | None, Option(help="Queries with their relevant claims.")] = None,
        top_k: TopK = 10,
        json: Json = False,
        file: ConfigFile = None,
        claims: Claims = None,
        artifacts: Artifacts = None,
        assignments: Assignments = None,
    ) -> None:
        flags = {"paths.evaluation": examples}
        _score(_load_config(file, assignments, claims, artifacts, flags), mode, False, top_k, json)

    @eval_app.command(f"{mode}-beir", help=f"Score search by {MODES[mode]} on a BEIR collection.")
    def on_beir(
        output_dir: Folder = None,
        split: Split = None,
        top_k: TopK = 10,
        json: Json = False,
        file: ConfigFile = None,
        claims: Claims = None,
        artifacts: Artifacts = None,
        assignments: Assignments = None,
    ) -> None:
        flags = {"output_dir": output_dir, "split": split}
        config = _load_config(file, assignments, claims, artifacts, flags, beir=True)
        _score(config, mode, True, top_k, json)


for _mode in MODES:
    _add_query_command(_mode)
    _add_eval_commands(_mode)


@eval_app.command("generate-beir")
def generate(
    output_dir: Folder = None,
    total_queries: Annotated[int | None, Option(help="How many queries to write.")] = None,
    single_specificity_count: Annotated[
        int | None, Option(help="How many have one relevant claim.")
    ] = None,
    multi_relevance_count: Annotated[int | None, Option(help="How many have several.")] = None,
    seed: Annotated[int | None, Option(help="Decides which claims are sampled.")] = None,
    split: Split = None,
    openai_model: Annotated[str | None, Option(help="The chat model that writes them.")] = None,
    api_base: Annotated[str | None, Option(help="The model's endpoint.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace queries made with other settings.")
    ] = False,
    file: ConfigFile = None,
    claims: Claims = None,
    artifacts: Artifacts = None,
    assignments: Assignments = None,
) -> None:
    """Have a chat model write queries for sampled claims, as a BEIR collection."""
    from trec_rag.claims.generation import generate_beir
    from trec_rag.core.storage.cache import Cache, cache_root

    flags = {
        "output_dir": output_dir,
        "total_queries": total_queries,
        "single_specificity_count": single_specificity_count,
        "multi_relevance_count": multi_relevance_count,
        "seed": seed,
        "split": split,
        "openai_model": openai_model,
        "api_base": api_base,
    }
    config = _load_config(file, assignments, claims, artifacts, flags, beir=True)
    with closing(Cache(cache_root())) as cache, _progress("Writing queries") as show:
        count = generate_beir(config, cache, overwrite, show)
    display.say(f"{config.beir_folder}: {count:,} model-written queries")


def _load_config(
    file: Path | None,
    assignments: list[str] | None,
    claims: Path | None,
    artifacts: Path | None,
    flags: Mapping[str, object] | None = None,
    beir: bool = False,
) -> "ClaimsConfig":
    from trec_rag.claims.config import load_claims_config

    flags = {"paths.claims": claims, "paths.artifacts": artifacts, **(flags or {})}
    given = {key: value for key, value in flags.items() if value is not None}
    # The config's API key is meant for the config's endpoint, so it is not sent to another.
    no_api_key = {"api_key_env": None} if "api_base" in given else {}
    return load_claims_config(file, no_api_key | overrides(assignments) | given, beir)


@contextmanager
def _progress(title: str) -> Iterator[Callable[[str], None]]:
    """Show progress, and afterwards print the services' notes."""
    from trec_rag.core import usage
    from trec_rag.runner.progress import Progress

    progress = Progress(show=True)
    with usage.counting() as used, progress.task(title):
        yield progress.status
    display.warn(used.notes)


def _format_result(result: dict[str, Any]) -> str:
    facts = [f"score {result['score']:.4f}", f"paper {result['paper_id']}"]
    facts += [f"{name} #{rank}" for name in MODES if (rank := result.get(f"{name}_rank"))]
    if terms := result.get("matched_terms"):
        facts.append(f"matched {', '.join(terms)}")
    return f"{result['rank']}. {result['external_id']} ({'; '.join(facts)})\n   {result['snippet']}"


def _score(config: "ClaimsConfig", mode: "Mode", beir: bool, top_k: int, json: bool) -> None:
    from trec_rag.claims.evaluation import evaluate

    with _progress("Searching") as show:
        metrics, paths = evaluate(config, mode, beir, top_k, show)
    display.warn(f"Wrote {path}" for path in paths)
    if json:
        print(dumps(metrics, indent=1))
        return
    groups = [("overall", metrics["overall"]), *metrics["by_category"].items()]
    width = max(len(name) for name, _ in groups)
    display.say(" " * width + "".join(f"{name:>14}" for name in metrics["overall"]))
    for name, scores in groups if len(groups) > 2 else groups[:1]:
        count, *means = scores.values()
        display.say(f"{name:<{width}}{count:>14,}" + "".join(f"{mean:>14.4f}" for mean in means))
