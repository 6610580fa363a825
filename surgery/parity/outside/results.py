"""Match what a reference returned, or what was stored of it, with a model's outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgery.errors import SurgeryError
from surgery.run import measure
from surgery.run.inputs.array_files import UNNAMED, ArrayFiles
from surgery.run.inputs.sources import is_array, items_of, plain
from surgery.run.runner import Feed
from surgery.text import counted, listing


def by_output(result: Any, names: Sequence[str]) -> tuple[Feed, str]:
    """The result under the model's output names, and a note on how they were matched if names did not settle it."""
    if isinstance(result, Mapping) and (shared := [name for name in names if result.get(name) is not None]):
        extra = [key for key, value in result.items() if key not in names and value is not None]
        note = f"The reference also gives {listing(extra)}, which the model does not." if extra else ""
        return {name: plain(result[name]) for name in shared}, note
    arrays = list(_arrays(result))
    if len(arrays) != len(names):
        raise SurgeryError(
            f"The reference gives {counted(len(arrays), 'array')}, and the model has {counted(len(names), 'output')}. "
            f"Have it give a dict with the names {listing(names)}."
        )
    note = "The reference's results were matched with the outputs by their order." if len(names) > 1 else ""
    return dict(zip(names, arrays, strict=True)), note


def _arrays(result: Any) -> Iterator[Any]:
    """In the order in which exporters flatten nested results. None is left out, as they leave it out."""
    result = plain(result)
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _arrays(item)
    elif is_array(result) or isinstance(result, int | float | str):
        yield result


def comparable(want: Any, got: Any) -> tuple[Any, Any]:
    """Floats in the narrower of their two types, whose limit then applies, and integers in the wider."""
    if not isinstance(got, np.ndarray):
        return [plain(item) for item in want] if isinstance(want, list | tuple) else want, got
    want = np.array(want)
    if measure.is_float(want) and measure.is_float(got):
        dtype = min(got.dtype, want.dtype, key=lambda each: each.itemsize)
    elif want.dtype.kind in "iu" and got.dtype.kind in "iu":
        dtype = np.result_type(want, got)
    else:
        return want, got
    with np.errstate(over="ignore"):
        return want.astype(dtype, copy=False), got.astype(dtype, copy=False)


class Stored:
    """Outputs that were saved: one set for each feed, or one set whose arrays hold all feeds along their first axis."""

    def __init__(self, source: Any, feeds: int) -> None:
        self.items, self.feeds, self.files = [item for item, _ in items_of(source)], feeds, ArrayFiles()
        if feeds == 1 and isinstance(source, list | tuple) and all(map(is_array, source)):
            self.items = [source]  # as a module or a session returns them
        if len(self.items) not in (1, feeds):
            raise SurgeryError(
                f"There are {counted(len(self.items), 'set')} of stored outputs for {counted(feeds, 'feed')}. "
                "Give one for each feed, in the same order, and several outputs of a feed as a dict."
            )

    def result(self, number: int) -> Any:
        item = self.items[number if len(self.items) > 1 else 0]
        if not isinstance(item, Path):
            return item
        arrays = {name: self.files.array(item, name) for name in self.files.names(item)}
        return arrays[UNNAMED] if list(arrays) == [UNNAMED] else arrays

    def share(self, name: str, want: Any, got: Any, number: int) -> Any:
        """The part of a stored array that belongs to one feed, with the batch axis that a sample may lack."""
        if not isinstance(got, np.ndarray):
            return want
        want = np.asarray(want)
        if len(self.items) < self.feeds:
            if not want.ndim or not len(want) or len(want) % self.feeds:
                raise SurgeryError(
                    f"The stored {name!r} is {measure.describe(want)}, which does not divide among {self.feeds:,} "
                    "feeds. Stack one result for each along the first axis, or pass a list."
                )
            rows = len(want) // self.feeds
            want = want[number * rows : (number + 1) * rows]
        if want.shape == (1, *got.shape) and len(self.items) < self.feeds:
            return want[0]
        return want[None] if got.shape == (1, *want.shape) else want
