"""Words for messages: plurals, listings and hints."""

import difflib
from collections.abc import Callable, Iterable, Sequence

from surgery.errors import SurgeryError

_MOST_CANDIDATES = 5000  # comparing with every name of a huge model would hold up an error message


def plural(number: object, one: str, many: str | None = None) -> str:
    """The form of a word that goes with a number or a dynamic size. `many` is for those that do not just take an s."""
    if number == 1:
        return one
    return f"{one}s" if many is None else many


def counted(number: int, one: str, many: str | None = None) -> str:
    """A number with its noun, as in "1 step" and "1,200 steps"."""
    return f"{number:,} {plural(number, one, many)}"


def listing(names: Iterable[object], most: int = 6) -> str:
    """The first names in quotes, and how many more there are."""
    quoted = [repr(name) for name in names]
    shown = ", ".join(quoted[:most])
    return f"{shown} and {len(quoted) - most} more" if len(quoted) > most else shown


def did_you_mean(name: object, known: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """A question that offers the closest known name. It is empty if none is close."""
    close = difflib.get_close_matches(str(name), list(known)[:_MOST_CANDIDATES], n=1)
    return f"Did you mean {spell(close[0])}?" if close else ""


def sentences(*parts: str) -> str:
    """The parts that are not empty, with a space between them."""
    return " ".join(filter(None, parts))


def choose(kind: str, name: object, known: Sequence[str]) -> str:
    """Return `name` if it is one of `known`, and otherwise raise an error that lists them."""
    if isinstance(name, str) and name in known:
        return name
    choices = f"The choices are: {', '.join(known)}."
    raise SurgeryError(sentences(f"There is no {kind} {name!r}.", did_you_mean(name, known, str), choices))


def in_bytes(count: float) -> str:
    """A number of bytes in kB or MB."""
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
