"""Answering one question outside an experiment, with the cache but with no checkpoints."""

from contextlib import closing
from html import escape
from pathlib import Path

from trec_rag.core import tracing, usage
from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError
from trec_rag.core.formats.topics import make_topic
from trec_rag.core.records.answers import Answer, notebook_html, origin, sources_html
from trec_rag.core.records.documents import Record, Span
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.records.research import Research
from trec_rag.core.records.retrieval import SearchResult
from trec_rag.core.storage.files import PAGE_OPENING, check_output, write_atomically
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.runner.progress import Progress
from trec_rag.runner.topic import Records
from trec_rag.traces.recording import record
from trec_rag.workflows.services import Services, local_corpus
from trec_rag.workflows.stages import pipeline_for


class FoundPassage(Span):
    passage_id: str
    logit: float
    score: float


class Passages(Record):
    query: str
    passages: tuple[FoundPassage, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        found = enumerate(self.passages, 1)
        return "\n\n".join(f"[{n}] {origin(each)}\n{each.sentence}" for n, each in found)

    def _repr_html_(self) -> str:
        return notebook_html(f"<h4>{escape(self.query)}</h4>{sources_html(list(self.passages))}")


def answer_question(
    question: str, config: Config, offline: bool, progress: bool, html: Path | None = None
) -> Answer:
    if html and (html.is_dir() or html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html {html}: name a file that ends in .html.")
    if html:
        check_output(html, "--html", PAGE_OPENING)
    with closing(Services(config, offline)) as services:
        records = _apply("ask", question, services, progress)
    answer: Answer = records[Answer]
    corpus = local_corpus(services.backend)
    sentences = [
        each.model_copy(
            update={
                "citations": tuple(_with_local_path(span, corpus) for span in each.citations),
                "context": tuple(_with_local_path(span, corpus) for span in each.context),
                "nearest": each.nearest and _with_local_path(each.nearest, corpus),
            }
        )
        for each in answer.sentences
    ]
    answer = answer.model_copy(update={"sentences": tuple(sentences)})
    if html:
        from trec_rag.reports.answer import answer_page

        write_atomically(html, answer_page(answer, list(records[Handoff].passages.values())))
    return answer


def research_narrative(narrative: str, config: Config, offline: bool, progress: bool) -> Research:
    with closing(Services(config, offline)) as services:
        research: Research = _apply("plan", narrative, services, progress)[Research]
    return research


def find_passages(text: str, config: Config, most: int, offline: bool, progress: bool) -> Passages:
    with closing(Services(config, offline)) as services:
        found: SearchResult = _apply("search", text, services, progress)[SearchResult]
        best = found.lanes[0].scored[:most]
        documents = services.corpus.documents(
            {p.document_id: found.bodies[p.document_id] for p in best}
        )
    passages, corpus = [], local_corpus(services.backend)
    for each in best:
        span = _with_local_path(documents[each.document_id].span(each.start, each.end), corpus)
        passages.append(
            FoundPassage(**dict(span), passage_id=each.id, logit=each.logit, score=each.score)
        )
    return Passages(query=text, passages=tuple(passages), notes=found.notes)


def _apply(command: str, text: str, services: Services, show_progress: bool) -> Records:
    """Run the command's stages and return their records. The last record gets all the notes."""
    topic = make_topic("question", text, "The question")
    progress, pipeline = Progress(show_progress), pipeline_for(command, services)
    with usage.counting() as used:
        services.check_chats(pipeline.stages)
        services.prepare_corpus(progress)
        with (
            progress.task("Working"),
            record(services.config.telemetry, None, services.cache.offline) as trace,
            tracing.span(f"trec-rag {command}", "CHAIN") as span,
        ):
            span.text(lambda: {"input.value": text})
            records = pipeline.apply(topic, progress.status)
        if trace:
            usage.note(*trace.notes)
        if spent := used.counts.get("cost_usd"):
            usage.note(f"The chat calls cost ${spent:.4f}.")
    last = pipeline.stages[-1].output
    return records | {last: records[last].model_copy(update={"notes": tuple(used.notes)})}


def _with_local_path(span: Span, corpus: LocalCorpus | None) -> Span:
    """The span with a file path that can be opened from the working directory."""
    if corpus is None:
        return span
    path = Path(corpus.locate(span.place.file))
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return span.model_copy(
        update={"place": span.place.model_copy(update={"file": path.as_posix()})}
    )
