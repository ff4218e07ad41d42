"""The Python API. `trec_rag` offers these names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trec_rag.core.answers import Answer
from trec_rag.core.config import Config
from trec_rag.core.config_file import ConfigSource, load_config, load_environment
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.workflows.experiment import Options, run_experiment
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.question import Passages, answer_question, find_passages

__all__ = [
    "Answer",
    "Config",
    "InputError",
    "Outcome",
    "Passages",
    "TrecRagError",
    "ask",
    "load_config",
    "run",
    "search",
]

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


def ask(
    question: str,
    corpus: PathLike | None = None,
    *,
    config: ConfigSource = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    progress: bool = False,
) -> Answer:
    """A cited answer from a file, a folder or a built index."""
    return answer_question(
        question, _config(config, overrides, corpus), offline_cache_only, progress
    )


def search(
    text: str,
    corpus: PathLike | None = None,
    *,
    top_k: int = 10,
    config: ConfigSource = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    progress: bool = False,
) -> Passages:
    """The best passages for the text as it stands."""
    if top_k < 1:
        raise InputError(f"top_k is {top_k}. Ask for at least 1 passage.")
    settings = _config(config, {**(overrides or {}), "planning.strategy": "none"}, corpus)
    budget = settings.passage.scoring_budget
    if budget != "all" and budget < top_k:
        settings = load_config(settings, {"passage.scoring_budget": top_k})
    return find_passages(text, settings, top_k, offline_cache_only, progress)


def run(
    config: ConfigSource,
    *,
    topics: Sequence[str] = (),
    topic_subset: PathLike | None = None,
    overrides: Overrides = None,
    offline_cache_only: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    allow_partial: bool = False,
    progress: bool = False,
) -> Outcome:
    """Every stage that the config describes. Topics that failed are in `unfinished`."""
    options = Options(
        topics=[topics] if isinstance(topics, str) else [str(id) for id in topics],
        topic_subset=Path(topic_subset) if topic_subset else None,
        offline_cache_only=offline_cache_only,
        dry_run=dry_run,
        overwrite=overwrite,
        allow_partial=allow_partial,
        progress=progress,
    )
    return run_experiment("run", _config(config, overrides, None), options)


def _config(source: ConfigSource, overrides: Overrides, corpus: PathLike | None) -> Config:
    load_environment()
    if corpus == "":
        raise InputError("The corpus path is empty. Name a file or folder.")
    named = {"retrieval.corpus": corpus} if corpus else {}
    return load_config(source, {**(overrides or {}), **named})
