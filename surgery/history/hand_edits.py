"""Make a hand edit for the first time. Whatever it has to measure is measured outside the Store's lock."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from surgery.edits import HandEdit
from surgery.errors import SurgeryError
from surgery.history.store import Store
from surgery.rewrite.step import Step
from surgery.run.settings import Settings


def make(store: Store, name: str, arguments: Mapping[str, Any], settings: Settings | None = None) -> Step:
    edit, snapshot = HandEdit.of(name, arguments), None
    while True:
        with store.changing(snapshot, f"the measurement for {name}") as transaction:
            if isinstance(result := transaction.start(edit), Step):
                return result
            snapshot = store.snapshot()
        from surgery.history.baselines import current_baseline

        edit = result(partial(current_baseline, snapshot), settings or Settings())


def shapes_by_input(input: object, dims: object) -> Mapping[str, Any]:
    """The two ways to call `set_shape`, as one."""
    if isinstance(input, Mapping) and dims is None:
        return input
    if isinstance(input, str) and dims is not None:
        return {input: dims}
    raise SurgeryError("Pass an input's name and its shape, or one dict from each input's name to its shape.")
