"""Output for a person at a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click

Progress = Callable[[float, float | None, str], None]


def printable(text: str) -> str:
    """Escape control characters, so that a name from a model cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def say(text: str = "", *, bold: bool = False, colour: str | None = None, error: bool = False) -> None:
    click.secho(printable(text), bold=bold, fg=colour, err=error)


@contextlib.contextmanager
def progress_bar(first: str) -> Iterator[Progress]:
    """A bar on standard error that vanishes when the work is done. Without a terminal, nothing is shown."""
    if not sys.stderr.isatty():
        yield lambda done, total, text: None
        return
    from rich import progress
    from rich.console import Console

    text_column = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.SpinnerColumn(), progress.BarColumn(), progress.TimeElapsedColumn(), text_column)
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(first), total=None)

        def update(done: float, total: float | None, text: str) -> None:
            bar.tasks[0].total = total or None
            bar.tasks[0].finished_time = None
            bar.update(task, completed=done, description=printable(text))

        yield update
