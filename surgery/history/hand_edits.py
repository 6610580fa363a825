"""Make a hand edit for the first time. Whatever it has to measure is measured outside the Store's lock."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from surgery.edits import HandEdit
from surgery.edits.building.together import refuse_if_alone
from surgery.errors import SurgeryError
from surgery.history.store import Store
from surgery.rewrite.step import Step
from surgery.run.settings import Settings

# The edits that wait for the end of a `together` block. The workbench's thread does not see those of a cell.
_WAITING: ContextVar[Mapping[Store, list[HandEdit]] | None] = ContextVar("waiting", default=None)


def make(store: Store, name: str, arguments: Mapping[str, Any], settings: Settings | None = None) -> Step:
    return make_edit(store, HandEdit.of(name, arguments), settings)


def make_edit(store: Store, edit: HandEdit, settings: Settings | None = None) -> Step:
    if (waiting := (_WAITING.get() or {}).get(store)) is not None:
        refuse_if_alone(edit)
        waiting.append(edit)
        return Step(edit.name, edit.name, edit.definition.title, "made at the end of the block", False, (), edit)
    snapshot = None
    while True:
        with store.changing(snapshot, f"the measurement for {edit.name}") as transaction:
            if isinstance(result := transaction.start(edit), Step):
                break
            snapshot = store.snapshot()
        from surgery.history.baselines import current_baseline

        edit = result(partial(current_baseline, snapshot), settings or Settings())
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=5)  # the caller of the Editor's method
    return result


def is_collecting(store: Store) -> bool:
    """Whether the caller is inside a `together` block."""
    return store in (_WAITING.get() or {})


@contextmanager
def together(store: Store) -> Iterator[None]:
    """Collect the hand edits of a block, and make them as one step at its end. A block inside another is part of it."""
    if is_collecting(store):
        yield
        return
    waiting: list[HandEdit] = []
    token = _WAITING.set({**(_WAITING.get() or {}), store: waiting})
    try:
        yield
    finally:
        _WAITING.reset(token)
    if waiting:
        make(store, "together", {"edits": [edit.as_entry() for edit in waiting]})


def shapes_by_input(input: object, dims: object) -> Mapping[str, Any]:
    """The two ways to call `set_shape`, as one."""
    if isinstance(input, Mapping) and dims is None:
        return input
    if isinstance(input, str) and dims is not None:
        return {input: dims}
    raise SurgeryError("Pass an input's name and its shape, or one dict from each input's name to its shape.")
