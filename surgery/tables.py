"""Rows of text as a table, for a terminal or a notebook. The first row is the header."""

import html
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, SupportsIndex, TypeVar

T = TypeVar("T")
Rows = Sequence[Sequence[str]]
MOST_ROWS = 60  # that a notebook shows of a list


def text_table(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def html_table(rows: Rows, note: str = "") -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows[1:])
    table = f"<table><thead><tr>{line(rows[0], 'th')}</tr></thead><tbody>{body}</tbody></table>"
    return as_text(f"{table}<p>{html.escape(note)}</p>" if note else table)


def as_text(markup: str) -> str:
    """Markup in which a notebook typesets no formula, so that a name with dollar signs stays as it is."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def first_rows(header: Sequence[str], rows: Iterable[Sequence[str]], count: int, nothing: str) -> str:
    """An HTML table of the first of `count` rows, or the sentence `nothing` if there are none."""
    if not count:
        return f"<p>{html.escape(nothing)}</p>"
    shown = [row for _, row in zip(range(MOST_ROWS), rows, strict=False)]
    return html_table([header, *shown], f"The first {MOST_ROWS} of {count:,}." if count > MOST_ROWS else "")


class Listing(list[T], Generic[T]):
    """A list that a notebook shows as a table, and so are its slices."""

    header: ClassVar[Sequence[str]]
    nothing: ClassVar[str]

    def row(self, item: T) -> Sequence[str]:
        raise NotImplementedError

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        return type(self)(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def _repr_html_(self) -> str:
        return first_rows(self.header, map(self.row, self), len(self), self.nothing)
