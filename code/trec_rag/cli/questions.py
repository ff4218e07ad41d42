"""Commands for one question: demo, ask and query."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, Offline, overrides

app = Typer()
PANEL = "Ask your documents"

Corpus = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A file, a folder or a built index. Repeat it to search several."),
]
Only = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Search only the files, or ids, that match. It can be repeated."),
]
Index = Annotated[str | None, Option(metavar="NAME", help="A hosted index, at INDEX_URL.")]


@app.command(rich_help_panel=PANEL)
def demo() -> None:
    """Do the whole job on a small packaged sample."""
    from trec_rag import api

    sample = Path(__file__).parents[1] / "sample"
    config = {
        "experiment": {"id": "trec-rag-demo"},
        "topics": {"path": sample / "topics.tsv"},
        "retrieval": {"corpus": sample / "corpus"},
    }
    display.warn(["The first run downloads three small models (510 MB)."])
    outcome = api.run(config, overwrite=True, progress=True)
    if reasons := list(outcome.unfinished.values()):
        raise api.TrecRagError(reasons[0])
    answer = next(iter(outcome.results(api.Answer).values()))
    display.say(f"\n{answer.topic.narrative}\n")
    display.show_answer(answer)
    display.say(f"\nThe track's files for all {len(outcome.topics)} sample questions:")
    display.say("\n".join(f"  {path}" for path in outcome.files))
    display.say(f"\nReport: {outcome.report}")
    display.say('\nNow try your own documents: trec-rag ask "QUESTION" --corpus FOLDER')


@app.command(rich_help_panel=PANEL)
def ask(
    question: Annotated[str, Argument(help="As long and many-sided as you like.")],
    corpus: Corpus = None,
    only: Only = None,
    index: Index = None,
    model: Annotated[
        str | None, Option(help="A chat model to write the answer: NAME or openrouter:NAME.")
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The model's OpenAI-compatible server.")
    ] = None,
    agent: Annotated[bool, Option("--agent", help="Let that model do the searching too.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write it as a page.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Answer a question, with the source of every sentence."""
    from trec_rag import api

    answer = api.ask(
        question,
        corpus or None,
        only=only,
        index=index,
        model=model,
        base_url=base_url,
        agent=agent,
        html=html,
        config=config,
        overrides=overrides(assignments),
        offline_cache_only=offline,
        progress=True,
    )
    display.warn(answer.notes)
    if json:
        print(answer.model_dump_json(indent=1, ensure_ascii=True))
    else:
        display.show_answer(answer)
        if not answer.sources:
            display.warn(["`trec-rag query` shows the closest passages, with code and tables."])


@app.command(rich_help_panel=PANEL)
def query(
    text: Annotated[str, Argument(help="Plain text: no character is an operator.")],
    corpus: Corpus = None,
    only: Only = None,
    index: Index = None,
    top_k: Annotated[int, Option("--top-k", "-k", min=1, help="How many passages.")] = 10,
    config: ConfigFile = None,
    assignments: Assignments = None,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Find the best passages."""
    from trec_rag import api

    settings = overrides(assignments)
    found = api.search(
        text,
        corpus or None,
        only=only,
        top_k=top_k,
        index=index,
        config=config,
        overrides=settings,
        offline_cache_only=offline,
        progress=True,
    )
    display.warn(found.notes)
    if json:
        print(found.model_dump_json(indent=1, ensure_ascii=True))
    else:
        display.show_sources(found.passages)
