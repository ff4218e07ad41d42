"""From files of Pi's events to a trace file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode
from pydantic import BaseModel

from trec_rag.core import files
from trec_rag.core.errors import InputError
from trec_rag.core.hashing import key_of
from trec_rag.core.publish import check_output
from trec_rag.core.tables import well_formed
from trec_rag.core.telemetry_config import Telemetry
from trec_rag.traces.destination import project_of
from trec_rag.traces.lines import files_in
from trec_rag.traces.otlp import Encoder, as_line
from trec_rag.traces.pi_events import sessions
from trec_rag.traces.pi_spans import Step, session_steps

_EVENT_FOLDERS = ("raw-events", "merged/raw-events")


class Imported(BaseModel):
    file: Path
    traces: int = 0
    spans: int = 0
    failed_topics: list[str] = []
    notes: list[str] = []


def import_events(
    paths: Sequence[Path], output: Path, settings: Telemetry, run_id: str | None, overwrite: bool
) -> Imported:
    sources = files_in(paths, _EVENT_FOLDERS)
    check_output(output, "--output", r'\{"resourceSpans":', sources)
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Name another file, or add --overwrite.")
    project, with_text = project_of(settings), settings.include_text
    encode, done, lines, seen = Encoder(project), Imported(file=output), [], set()
    for path in sources:
        topic = path.name[: path.name.lower().rfind(files.file_kind(path))]
        run = well_formed(run_id or _run_of(path))
        for header, events in sessions(path, done.notes):
            # The same import gives the same ids, so a collector that gets it twice keeps it once.
            key = key_of(well_formed(header.id), header.milliseconds, project, run, with_text)
            if key in seen:
                done.notes.append(f"{path} repeats a session, which was imported once.")
                continue
            seen.add(key)
            root = session_steps(topic, header, events)
            root.facts["session.id"] = run
            lines += [as_line(encode(span)) for span in _spans(root, key, None, with_text)]
            done.failed_topics += [topic] * bool(root.failure)
    if not lines:
        raise InputError(f"{paths[0]} holds no events. Give what 'pi --mode json' printed.")
    files.write_atomically(output, "".join(lines))
    return done.model_copy(update={"traces": len(seen), "spans": len(lines)})


def _run_of(path: Path) -> str:
    """The nearest folder whose name is the run's own."""
    names = (folder.name for folder in path.resolve().parents)
    return next((name for name in names if name not in ("raw-events", "merged", "")), "pi")


def _spans(
    step: Step, key: str, parent: SpanContext | None, with_text: bool
) -> Iterator[ReadableSpan]:
    trace_id = parent.trace_id if parent else int(key[:32], 16)
    context = SpanContext(trace_id, int(key[32:48], 16), is_remote=False)
    values = {
        "openinference.span.kind": step.kind,
        **step.facts,
        **(step.text if with_text else {}),
    }
    status = Status()
    if step.failure:
        kind, message = step.failure
        status = Status(StatusCode.ERROR, message if with_text else kind)
    yield ReadableSpan(
        step.name,
        context,
        parent,
        attributes={name: value for name, value in values.items() if value is not None},
        status=status,
        start_time=step.start * 10**6,
        end_time=step.end * 10**6,
        resource=Resource.get_empty(),
    )
    for number, child in enumerate(step.children):
        yield from _spans(child, key_of(key, number), context, with_text)
