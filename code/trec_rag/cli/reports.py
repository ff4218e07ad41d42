"""Commands that show what a run did: report and trace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from trec_rag.cli import display
from trec_rag.cli.display import Assignments, ConfigFile, Json, overrides
from trec_rag.core.errors import InputError, listing, needs_extra

if TYPE_CHECKING:
    from trec_rag.core.config.schema import TelemetryConfig

app = Typer()
trace = Typer(no_args_is_help=True, help="Send saved traces, or import the logs of Pi, an agent.")
app.add_typer(trace, name="trace", rich_help_panel="Tools")

Project = Annotated[str | None, Option(help="The project in Phoenix.")]


@app.command(rich_help_panel="Run an experiment")
def report(
    experiment: Annotated[
        Path, Argument(metavar="CONFIG", help="A config, or a folder of published files.")
    ],
    baseline: Annotated[
        Path | None, Option(help="Compare with this experiment, topic by topic.")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Only aggregate figures, in a page that can be shared.")
    ] = False,
    omit: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="With --public, leave this field out; repeatable."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The folder to write. Default: in the experiment's."),
    ] = None,
    topic: Annotated[
        list[str] | None,
        Option(metavar="ID", help="The subset that was run with these topics; repeatable."),
    ] = None,
    topic_subset: Annotated[
        Path | None, Option(help="The subset that was run with this CSV.")
    ] = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Write HTML pages on a finished experiment, and print the first one's path."""
    from json import dumps

    from trec_rag.experiment.folder import ExperimentFolder
    from trec_rag.reports.results import FinishedExperiment

    if public and baseline:
        raise InputError("A comparison names topics, so it cannot be --public. Give only one.")
    if omit and not public:
        raise InputError("--omit only applies to --public.")
    folder = ExperimentFolder.find(experiment, overrides(assignments))
    finished = FinishedExperiment(folder.subset(topic or (), topic_subset))
    if baseline:
        from trec_rag.reports.comparison import write_comparison

        folder = ExperimentFolder.find(baseline).subset(topic or (), topic_subset)
        path = write_comparison(FinishedExperiment(folder), finished, output)
    elif public:
        from trec_rag.reports.public import write_public

        path = write_public(finished, output, omit or ())
    else:
        from trec_rag.reports.experiment import write_report

        path = write_report(finished, output)
    display.say(dumps({"report": str(path)}) if json else str(path))


def _telemetry(config: Path | None, **keys: object) -> "TelemetryConfig":
    from trec_rag.core.config.loading import load_config

    overrides: dict[str, object] = {f"telemetry.{key}": keys[key] for key in keys if keys[key]}
    if keys.get("endpoint"):
        # The config's API key is meant for the config's endpoint, so it is not sent to another.
        overrides.setdefault("telemetry.api_key_env", None)
    return load_config(config, overrides).telemetry


@trace.command()
def export(
    paths: Annotated[list[Path], Argument(help="Trace files, or an experiment's folder.")],
    endpoint: Annotated[
        str | None, Option(help="The collector; else the config's, or PHOENIX_COLLECTOR_ENDPOINT.")
    ] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds its key.")] = None,
    project: Project = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Send saved traces to Phoenix, or to another OTLP collector."""
    with needs_extra("tracing"):
        from trec_rag.traces.exporting import export_traces

    telemetry = _telemetry(config, endpoint=endpoint, api_key_env=api_key_env, project=project)
    done = export_traces(paths, telemetry)
    display.warn(done.notes)
    display.say(done.model_dump_json() if json else f"Sent {done.sent:,} spans to {done.endpoint}.")


@trace.command("import")
def import_(
    paths: Annotated[
        list[Path], Argument(help="Pi's logs, or the run folder of piika, which uses Pi.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The trace file to write.")],
    include_text: Annotated[
        bool, Option("--include-text", help="Keep prompts, replies and tool results.")
    ] = False,
    run_id: Annotated[str | None, Option(help="The run's name; else its folder's.")] = None,
    project: Project = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the trace file.")] = False,
    json: Json = False,
) -> None:
    """Make a trace from the logs of Pi, the agent of the track's baselines. Nothing is sent."""
    with needs_extra("tracing"):
        from trec_rag.traces.importing import import_events

    telemetry = _telemetry(None, project=project, include_text=include_text)
    done = import_events(paths, output, telemetry, run_id, overwrite)
    display.warn(done.notes)
    if json:
        display.say(done.model_dump_json())
        return
    display.say(f"Wrote {done.spans:,} spans in {done.traces:,} traces to {done.file}.")
    if done.failed_topics:
        display.say(f"Failed or unfinished: {listing(done.failed_topics)}.")
