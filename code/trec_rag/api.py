"""The Python API. `trec_rag` offers these names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trec_rag.core.config.loading import ConfigSource, chat_overrides, load_config
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, TrecRagError, needs_extra
from trec_rag.core.records.answers import Answer
from trec_rag.core.records.research import Research
from trec_rag.workflows.experiment import Options, run_here, runs_on_ray
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.question import Passages, answer_question, find_passages, research_narrative

__all__ = [
    "Answer",
    "Config",
    "InputError",
    "Outcome",
    "Passages",
    "Research",
    "TrecRagError",
    "ask",
    "load_config",
    "research",
    "run",
    "search",
]

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike] | None
Overrides = Mapping[str, Any] | None


def ask(
    question: str,
    corpus: Sources = None,
    *,
    only: Sources = None,
    index: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    config: ConfigSource = None,
    agent: bool = False,
    html: PathLike | None = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    progress: bool = False,
) -> Answer:
    """Answer a question from a corpus, with the source of every sentence.

    >>> answer = trec_rag.ask("How do cool roofs work?", "my-documents")
    >>> print(answer.sentences[0].text, answer.sources[0].place)

    Args:
        question: It may be long, and have many parts.
        corpus: A file, a folder or a built index, or a list of files and folders.
        only: A glob, or a list of them. Only the files or ids that match are searched.
        index: The name of a hosted index at `INDEX_URL`, in place of a corpus.
        model: A chat model that writes the answer. With none, the answer is made of quotes.
        base_url: That model's OpenAI-compatible server.
        config: Further settings, as a YAML file, a mapping or a `Config`.
        agent: Let the chat model do the searching too.
        html: A file to write the answer to, as a page.
        overrides: Settings by dotted key, such as `{"passage.device": "cpu"}`.
        offline_cache_only: Use no network and no model, and fail if the cache lacks anything.
        progress: Show progress on standard error.
    """
    page = Path(html) if html else None
    if agent:
        chosen = {"agent.mode": "writer", **(overrides or {})}
        settings = _agent_config(config, chosen, corpus, only, index, model, base_url)
        return answer_question(question, settings, offline_cache_only, progress, page)
    named = chat_overrides("generation", model, base_url)
    settings = _config(config, named | dict(overrides or {}), corpus, only, index)
    if model and not settings.generation.chats:
        settings = load_config(settings, {"generation.strategy": "single_pass"})
    if base_url and not settings.generation.chats:
        raise InputError("A base URL needs a model. Give --model too.")
    return answer_question(question, settings, offline_cache_only, progress, page)


def research(
    narrative: str,
    corpus: Sources = None,
    *,
    only: Sources = None,
    index: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    progress: bool = False,
) -> Research:
    """Let a chat model search a corpus, and give the facts that it found, without an answer.

    >>> found = trec_rag.research("Are heat pumps loud?", "my-documents", model="openrouter:NAME")
    >>> print(found.reason, [nugget.text for nugget in found.nuggets])

    Args:
        narrative: The question.
        model: The chat model that steers the search, unless `agent.model` names it.
        corpus, only, index, base_url, config, overrides, offline_cache_only, progress: As in `ask`.
    """
    settings = _agent_config(config, overrides, corpus, only, index, model, base_url)
    return research_narrative(narrative, settings, offline_cache_only, progress)


def search(
    text: str,
    corpus: Sources = None,
    *,
    only: Sources = None,
    top_k: int = 10,
    index: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    progress: bool = False,
) -> Passages:
    """Find the best passages for a text, which is not split into parts.

    >>> for passage in trec_rag.search("noise of a heat pump", "my-documents", top_k=3).passages:
    ...     print(passage.document_id, passage.quote)

    Args:
        text: Plain text. No character is an operator.
        top_k: How many passages to give.
        corpus, only, index, config, overrides, offline_cache_only, progress: As in `ask`.
    """
    if top_k < 1:
        raise InputError(f"top_k is {top_k}. Ask for at least 1 passage.")
    settings = _config(
        config,
        {**(overrides or {}), "planning.strategy": "none", "agent.model": None},
        corpus,
        only,
        index,
    )
    budget = settings.passage.scoring_budget
    if budget != "all" and budget < top_k:
        settings = load_config(settings, {"passage.scoring_budget": top_k})
    return find_passages(text, settings, top_k, offline_cache_only, progress)


def run(
    config: ConfigSource,
    *,
    topics: Sequence[str] = (),
    topic_subset: PathLike | None = None,
    retry: Sequence[str] = (),
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    cached_upstream_rescore: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    allow_partial: bool = False,
    progress: bool = False,
) -> Outcome:
    """Run an experiment, or go on with it, and publish the track's files.

    >>> outcome = trec_rag.run("my-run.yaml", topics=["7"])
    >>> print(outcome.files, outcome.unfinished)

    Args:
        config: The experiment, as a YAML file, a mapping or a `Config`.
        topics: Run only the topics with these ids.
        topic_subset: Run only the topics in this table's `topic_id` column.
        retry: Ask the chat models afresh for these topics, past their cached replies.
        cached_upstream_rescore: Take plans, searches and passage scores from the cache alone.
        dry_run: Only say what is left to do, and what it may cost.
        overwrite: Replace published files that other settings gave.
        allow_partial: Publish the finished topics, as a subset, even if others failed.
        overrides, offline_cache_only, progress: As in `ask`.
    """
    options = Options(
        topics=_ids(topics),
        retry=_ids(retry),
        topic_subset=Path(topic_subset) if topic_subset else None,
        offline_cache_only=offline_cache_only,
        cached_upstream_rescore=cached_upstream_rescore,
        dry_run=dry_run,
        overwrite=overwrite,
        allow_partial=allow_partial,
        progress=progress,
    )
    return run_command("run", _config(config, overrides), options)


def run_command(command: str, config: Config, options: Options) -> Outcome:
    """What `run` and the command line share: any command on a config, on its backend."""
    if not runs_on_ray(command, config, options):
        return run_here(command, config, options)
    with needs_extra("ray"):
        from trec_rag.distributed.ray.driver import run_on_ray

    return run_on_ray(command, config, options)


def _agent_config(
    source: ConfigSource,
    overrides: Overrides,
    corpus: Sources,
    only: Sources,
    index: str | None,
    model: str | None,
    base_url: str | None,
) -> Config:
    named = chat_overrides("agent", model, base_url)
    settings = _config(source, named | dict(overrides or {}), corpus, only, index)
    if not settings.agent.model:
        raise InputError("An agent needs a chat model. Give --model, or set agent.model.")
    return settings


def _ids(ids: Sequence[str]) -> list[str]:
    return [ids] if isinstance(ids, str) else [str(id) for id in ids]


def _config(
    source: ConfigSource,
    overrides: Overrides,
    corpus: Sources = None,
    only: Sources = None,
    index: str | None = None,
) -> Config:
    for name, given in {"corpus": corpus, "only": only}.items():
        paths = given if isinstance(given, list | tuple) else [given]
        if wrong := [
            type(path) for path in paths if not isinstance(path, str | os.PathLike | None)
        ]:
            raise InputError(
                f"{name} takes a path or a list of paths, and was given {wrong[0].__name__}. "
                "Save rows as a JSON Lines, CSV or Parquet file with a text column, and name that."
            )
    if corpus in ("", [], ()):
        raise InputError("The corpus path is empty. Name a file or folder.")
    named = {"retrieval.corpus": corpus, "retrieval.index": index, "retrieval.run": None}
    chosen = {**(overrides or {}), **(named if corpus or index else {})}
    if only or only == "":
        chosen["retrieval.only"] = only
    return load_config(source, chosen)
