"""The text that a judge is shown of a document: handoff passages, or the best BM25 windows."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trec_rag.core.errors import InputError
from trec_rag.core.records.documents import Document, Span
from trec_rag.core.records.evidence import Handoff
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256
from trec_rag.core.text.splitting import chunk
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.corpus.published import read_archive
from trec_rag.corpus.pyserini.formats import body_of
from trec_rag.evaluation.formats.answers import AnswersFile
from trec_rag.evaluation.result import Input, inputs_of
from trec_rag.experiment.folder import ANSWERS_MANIFEST, HANDOFF_FILE, read_manifest
from trec_rag.handoff.stage import read_handoff_file
from trec_rag.ranking.term_matrix import TermMatrix

WINDOW_CHARACTERS = 1000

# The path of a corpus, or several paths that together make one corpus.
Sources = str | Path | Sequence[str | Path] | None

_WINDOWS_PER_SENTENCE = 3


class CitedTexts:
    """The documents that some answers cite, from their handoff or else from a corpus."""

    def __init__(
        self,
        file: AnswersFile,
        topics: Sequence[str],
        handoff: str | Path | None,
        corpus: Sources,
        cache: Cache,
    ) -> None:
        if handoff and corpus:
            raise InputError("Pass --handoff or --corpus, not both.")
        self.file, self.answers = file, file.chosen(topics)
        self._windows: dict[str, Windows] = {}
        self._passages: dict[tuple[str, str], list[Span]] = {}
        if corpus:
            ids = {id for answer in self.answers for id in answer.cited_ids}
            documents, source = read_documents(paths_of(corpus), ids, cache)
            self._windows = {id: Windows(document) for id, document in documents.items()}
            self.source, self.inputs = (
                source.path,
                inputs_of(answers=file.path) | {"corpus": source},
            )
        else:
            handoff = Path(handoff or file.path.with_name(HANDOFF_FILE))
            for topic_id, each in _source_handoffs(file, handoff).items():
                for span in each.passages.values():
                    self._passages.setdefault((topic_id, span.document_id), []).append(span)
            self.source, self.inputs = str(handoff), inputs_of(answers=file.path, handoff=handoff)

    def text(self, topic_id: str, document_id: str, sentences: Sequence[str]) -> str:
        """The document's text for judging these sentences, or "" if no text is available."""
        if windows := self._windows.get(document_id):
            return windows.best(" ".join(sentences), _WINDOWS_PER_SENTENCE * len(sentences))
        return merged(self._passages.get((topic_id, document_id), ()))


def _source_handoffs(answers: AnswersFile, handoff: Path) -> dict[str, Handoff]:
    """Return each topic's handoff, after checking that the answers were written from this file."""
    path = answers.path
    if not answers.seal:
        manifest = read_manifest(path.with_name(ANSWERS_MANIFEST))
        edited = manifest and path.name in manifest.files
        problem = "was changed after it was sealed" if edited else f"has no {ANSWERS_MANIFEST} seal"
        raise InputError(
            f"{path} {problem}, so no handoff is bound to it. "
            "Pass --corpus to judge it against the documents."
        )
    remedy = "Name the right one with --handoff, or pass --corpus."
    if not handoff.is_file():
        raise InputError(f"There is no handoff at {handoff}. {remedy}")
    found = read_handoff_file(handoff)
    if not found.is_source_of(answers.seal):
        raise InputError(f"{path} was written from another handoff than {handoff}. {remedy}")
    return found.handoffs


def paths_of(corpus: Sources) -> list[Path]:
    if not corpus:
        return []
    return [Path(corpus)] if isinstance(corpus, str | Path) else [Path(path) for path in corpus]


def read_documents(
    paths: Sequence[Path], ids: Collection[str], cache: Cache
) -> tuple[dict[str, Document], Input]:
    """Return the documents that the corpus has among `ids`, and the corpus's paths and hash."""
    corpus, *others = paths
    if not others and corpus.suffix.lower() == ".zip" and corpus.is_file():
        bodies = {id: body_of(id, fields) for id, fields in read_archive(corpus) if id in ids}
        digest = file_sha256(corpus)
    else:
        local, bodies = LocalCorpus(paths, cache), {}
        index, manifest = local.open()
        digest = manifest.digest
        for id in ids:
            with suppress(InputError):
                bodies[id] = index.body(id)
    found = {id: Document.model_validate_json(body) for id, body in bodies.items() if body}
    return found, Input(path=", ".join(map(str, paths)), sha256=digest)


class Windows:
    """A document cut into windows for BM25, since the relevant part may be far from its start."""

    def __init__(self, document: Document) -> None:
        self._title = document.title
        chunks = chunk(document, WINDOW_CHARACTERS, 0)
        self._texts = [document.text[each.start : each.end] for each in chunks]

    @cached_property
    def _term_matrix(self) -> TermMatrix:
        return TermMatrix(self._texts)

    def best(self, text: str, most: int) -> str:
        """Join the title and the `most` windows that best match `text`, in document order."""
        rows = list(range(len(self._texts)))
        if len(rows) > most:
            scores = self._term_matrix.bm25(text).round(4)
            rows = sorted(sorted(rows, key=lambda row: -scores[row])[:most])
        return "\n\n".join(filter(None, [self._title, *(self._texts[row] for row in rows)]))


def merged(passages: Iterable[Span]) -> str:
    """Join one document's passages in order, under their headings, without repeating overlaps."""
    parts: list[str] = []
    headings, end = {""}, -1
    for span in sorted(passages, key=lambda span: span.start):
        if span.start <= end:
            parts[-1] += span.quote[end - span.start :]
        else:
            for heading in (span.title, span.place.section):
                if heading not in headings and not span.quote.startswith(heading):
                    parts.append(heading)
                headings.add(heading)
            parts.append(span.quote)
        end = max(end, span.end)
    return "\n\n".join(parts)
