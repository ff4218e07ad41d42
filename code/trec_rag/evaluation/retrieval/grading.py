"""Model-made qrels for a run's unjudged documents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trec_rag.core.chat import Chat, size_of
from trec_rag.core.errors import InputError, listing
from trec_rag.core.formats.runs import rankings, read_run
from trec_rag.core.formats.topics import read_topics
from trec_rag.core.records.documents import Document
from trec_rag.core.storage.files import check_output, write_atomically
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
from trec_rag.evaluation.topics import scored_topics
from trec_rag.experiment.folder import ARCHIVE_FILE

_MAX_WINDOWS = 12
_QRELS_ROW = r"\S+ \S+ \S+ -?\d+\r?\n"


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
    """Have a chat model grade a run's unjudged documents from 0 to 4, and write them as qrels.

    >>> judge = Judge(model="openrouter:NAME", run=True)
    >>> judge_run("run.tsv", "topics.tsv", "all.txt", qrels="known.txt", depth=10, judge=judge)

    Args:
        run: A TREC run file.
        topics_file: The topics' narratives.
        output: The qrels file to write. The new rows have 'model' as their second column.
        qrels: Judgments that exist. They are copied to `output`, and not judged again.
        corpus: The documents' path, or paths. By default the archive beside the run.
        depth: Grade only this many documents of each topic.
        topics: The topics to grade. By default all of the run's.
        judge: A chat model.
    """
    run, output, qrels = Path(run), Path(output), Path(qrels) if qrels else None
    ranked = rankings(read_run(run))
    narratives = {topic.id: topic.narrative for topic in read_topics(Path(topics_file))}
    ids = scored_topics(narratives, scored_topics(ranked, topics, run), topics_file)
    grades = read_qrels(qrels).grades if qrels else {}
    known = {(id, each): grade for id, own in grades.items() for each, grade in own.items()}
    old_lines = qrels_lines(qrels) if qrels else []
    paths = paths_of(corpus) or [run.with_name(ARCHIVE_FILE)]
    check_output(output, "--output", _QRELS_ROW, [run, Path(topics_file), qrels, *paths])
    _refuse_losing_judgments(output, old_lines, model_rows_too=False)
    submitted = {id: list(ranked[id])[:depth] for id in ids}
    wanted = [(id, each) for id in ids for each in submitted[id] if (id, each) not in known]
    with Judging(judge) as judging:
        documents, source = read_documents(paths, {each for _, each in wanted}, judging.cache)
        absent = [each for _, each in wanted if each not in documents]
        judging.cannot_judge(len(absent), f"{source.path} has no text for {listing(absent)}.")
        pairs = {(id, d): (narratives[id], documents[d]) for id, d in wanted if d in documents}
        given = judging.label_each(pairs, _ask)
    made = {pair: grade for pair, grade in given.items() if grade is not None}
    notes = judging.notes
    if lines := old_lines + [f"{id} model {each} {grade}\n" for (id, each), grade in made.items()]:
        _refuse_losing_judgments(output, lines, model_rows_too=True)
        write_atomically(output, "".join(lines))
        notes.append(
            f"{output} holds {len(made):,} new, model-made grades and {len(old_lines):,} old."
        )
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
        inputs=inputs_of(run=run, topics=Path(topics_file), qrels=qrels) | {"corpus": source},
        receipt=judging.receipt(),
        notes=tuple(notes),
    )


def _ask(chat: Chat, pair: tuple[str, Document]) -> int:
    narrative, document = pair
    fitting = (chat.max_data_bytes - size_of(narrative)) // WINDOW_CHARACTERS
    text = Windows(document).best(narrative, max(1, min(_MAX_WINDOWS, fitting)))
    return int(chat.ask(PROMPTS("grade"), {"narrative": narrative, "document": text}, Grade).grade)


def _refuse_losing_judgments(output: Path, lines: list[str], model_rows_too: bool) -> None:
    """Refuse to drop judgments from `output`. Its rows are never merged, as judges may differ.

    Model-made rows count only with `model_rows_too`, since judging may yet reproduce them.
    """
    is_filled = output.exists() and output.stat().st_size > 0
    lost = set(qrels_lines(output)) - set(lines) if is_filled else set()
    if any(model_rows_too or line.split()[1] != "model" for line in lost):
        raise InputError(f"{output} holds judgments that would be lost. Choose a new --output.")
