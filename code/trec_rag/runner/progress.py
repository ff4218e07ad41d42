"""Progress on stderr: a bar on a terminal, and otherwise one line for each step."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from trec_rag.core.text.escaping import printable


class Progress:
    def __init__(self, show: bool) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False)
        self._bar: bars.Progress | None = None

    @contextmanager
    def task(self, title: str, total: int | None = None) -> Iterator[None]:
        counted = [bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn(title),
            *(counted if total else []),
            bars.TextColumn("{task.description}", style="dim", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=self._console.quiet or not self._console.is_terminal,
        )
        self._bar.add_task("", total=total)
        with self._bar:
            yield

    def status(self, text: str) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=printable(text))

    def advance(self, text: str) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[0])
            task = self._bar.tasks[0]
            if not self._console.is_terminal:
                self.note(f"[{task.completed}/{task.total}] {text}")

    def note(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True, emoji=False)
