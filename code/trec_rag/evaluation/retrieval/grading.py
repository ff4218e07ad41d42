"""Model-made qrels for a run's unjudged documents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trec_rag.core.chat import Chat, size_of
from trec_rag.core.errors import InputError, listing
from trec_rag.core.formats.runs import rankings, read_run
from trec_rag.core.formats.topics import read_topics
from trec_rag.core.storage.files import check_output, write_atomically
from trec_rag.evaluation.formats.answers import population
from trec_rag.evaluation.formats.qrels import qrels_lines, read_qrels
from trec_rag.evaluation.judging.judge import PROMPTS, Judge, Judging
from trec_rag.evaluation.judging.texts import (
    WINDOW_CHARACTERS,
    Sources,
    Windows,
    paths_of,
    read_documents,
)
from trec_rag.evaluation.result import Evaluation, Scores, inputs_of, means
from trec_rag.submission.files import ARCHIVE_FILE

_MOST_WINDOWS = 12
_QRELS_ROW = r"\S+ \S+ \S+ -?\d+\r?\n"
Grades = dict[tuple[str, str], int]


class Grade(BaseModel):
    grade: Literal["0", "1", "2", "3", "4"]


def judge_run(
    run: str | Path,
    topics_file: str | Path,
    output: str | Path,
    *,
    qrels: str | Path | None = None,
    corpus: Sources = None,
    depth: int | None = None,
    topics: Sequence[str] = (),
    judge: Judge | None = None,
) -> Evaluation:
    """Writes `qrels` and the new grades, with 'model' as their second column, to `output`."""
    run, output, known_path = Path(run), Path(output), Path(qrels) if qrels else None
    ranked = rankings(read_run(run))
    narratives = {topic.id: topic.narrative for topic in read_topics(Path(topics_file))}
    ids = population(list(narratives), population(list(ranked), topics, run), topics_file)
    known = _grades(known_path)
    kept = qrels_lines(known_path) if known_path else []
    paths = paths_of(corpus) or [run.with_name(ARCHIVE_FILE)]
    check_output(output, "--output", _QRELS_ROW, [run, Path(topics_file), known_path, *paths])
    _refuse_loss(output, kept, model_rows_too=False)
    submitted = {id: list(ranked[id])[:depth] for id in ids}
    wanted = [(id, each) for id in ids for each in submitted[id] if (id, each) not in known]
    with Judging(judge) as judging:
        documents, source = read_documents(paths, {each for _, each in wanted}, judging.cache)
        absent = [each for _, each in wanted if each not in documents]
        judging.cannot_judge(len(absent), f"{source.path} has no text for {listing(absent)}.")
        wanted = [pair for pair in wanted if pair[1] in documents]

        def ask(chat: Chat, batch: Sequence[tuple[str, str]]) -> list[int]:
            ((id, document),) = batch
            fitting = (chat.room - size_of(narratives[id])) // WINDOW_CHARACTERS
            text = Windows(documents[document]).best(
                narratives[id], max(1, min(_MOST_WINDOWS, fitting))
            )
            data = {"narrative": narratives[id], "document": text}
            return [int(chat.ask(PROMPTS("grade"), data, Grade).grade)]

        given = judging.judge([[pair] for pair in wanted], ask)
    made = {pair: grade for pair, grade in zip(wanted, given, strict=True) if grade is not None}
    notes = judging.notes
    if lines := kept + [f"{id} model {each} {grade}\n" for (id, each), grade in made.items()]:
        _refuse_loss(output, lines, model_rows_too=True)
        write_atomically(output, "".join(lines))
        notes.append(f"{output} holds {len(made):,} new, model-made grades and {len(kept):,} old.")
    if made and known and max(known.values()) < 3:
        notes.append(
            "The earlier grades are not on a scale of 0 to 4, so one threshold will not suit both."
        )
    scores: dict[str, Scores] = {
        id: {"judged": sum((id, each) in known or (id, each) in made for each in own) / len(own)}
        for id, own in submitted.items()
    }
    return Evaluation(
        kind="judge",
        complete=judging.complete,
        metrics=means(scores, ["judged"]),
        topics=scores,
        inputs=inputs_of(run=run, topics=Path(topics_file), qrels=known_path) | {"corpus": source},
        receipt=judging.receipt(),
        notes=tuple(notes),
    )


def _grades(path: Path | None) -> Grades:
    topics = read_qrels(path).grades if path else {}
    return {(id, document): grade for id, own in topics.items() for document, grade in own.items()}


def _refuse_loss(output: Path, lines: list[str], model_rows_too: bool) -> None:
    """Two judges' grades are never mixed, and no judgment in the file is dropped."""
    is_filled = output.exists() and output.stat().st_size > 0
    held = set(qrels_lines(output)) - set(lines) if is_filled else set()
    if any(model_rows_too or line.split()[1] != "model" for line in held):
        raise InputError(f"{output} holds judgments that would be lost. Choose a new --output.")
