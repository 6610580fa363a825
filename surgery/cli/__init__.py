"""The `surgery` command."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from surgery.cli.commands import surgery
from surgery.cli.terminal import printable, say
from surgery.errors import SurgeryError, debugging

BAD_INPUT, OWN_FAULT, INTERRUPTED = 2, 70, 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a model's names need not fit the console's encoding
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        sys.exit(_run(arguments))


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    """Without the line of our source, which means nothing to someone at a terminal."""
    say(f"Warning: {message}", colour="yellow", error=True)


def _run(arguments: Sequence[str] | None) -> int:
    try:
        return int(surgery.main(arguments, "surgery", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    except SurgeryError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        return BAD_INPUT
    except MemoryError:
        click.echo("Error: out of memory. Close other programs, or use a machine with more.", err=True)
        return BAD_INPUT
    except Exception as error:  # Python's own status for this, 1, would read as a failed parity check
        if debugging():
            sys.excepthook(type(error), error, error.__traceback__)
        click.echo(
            f"Error: a fault in surgery itself: {printable(repr(error))}. SURGERY_DEBUG=1 shows where.", err=True
        )
        return OWN_FAULT
