"""Asking many questions of one corpus, with the models loaded once."""

from collections.abc import Mapping
from pathlib import Path

from measuring import Setting

import trec_rag
from trec_rag.core import usage
from trec_rag.core.formats.topics import make_topic
from trec_rag.core.records.retrieval import SearchResult
from trec_rag.runner.progress import Progress
from trec_rag.workflows.services import Services
from trec_rag.workflows.stages import pipeline_for


class Asker:
    """It runs the stages of `trec_rag.ask`, with the defaults but for `overrides`."""

    def __init__(self, setting: Setting, corpus: Path, overrides: Mapping | None = None) -> None:
        config = setting.config("", "asked", [], retrieval={"corpus": str(corpus)})
        self.services = Services(trec_rag.load_config(config, overrides), offline=False)
        self.services.prepare_corpus(Progress(False))

    def ask(self, question: str) -> trec_rag.Answer:
        return self._apply("ask", question)

    def search(self, question: str) -> SearchResult:
        return self._apply("search", question)

    def _apply(self, command: str, question: str):
        pipeline = pipeline_for(command, self.services)
        # Notes would clutter the benchmark's output.
        with usage.counting():
            records = pipeline.apply(make_topic("question", question, question))
        return records[pipeline.stages[-1].output]
