"""Mounts the `eval` commands."""

from typer import Typer

from trec_rag.cli.evaluation import coverage, nuggets, preference, ranking, support

commands = Typer(no_args_is_help=True)
for module in (ranking, support, nuggets, coverage, preference):
    commands.add_typer(module.app)

app = Typer()
app.add_typer(
    commands,
    name="eval",
    help="Score runs and answers, and compare them.",
    rich_help_panel="Run an experiment",
)
