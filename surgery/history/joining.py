"""Join two models, and split one. Each result is a copy of the history with one more step."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from typing import Any

from surgery import graph
from surgery.edits import HandEdit
from surgery.edits.arguments import TENSORS
from surgery.edits.building.split import cuts_after
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.history.decisions import Made
from surgery.history.hand_edits import is_collecting, make, make_edit
from surgery.history.snapshot import Snapshot
from surgery.history.store import Store
from surgery.rewrite.step import Step
from surgery.text import listing

_LARGEST_IN_A_SCRIPT = 2**20  # bytes
_PLACEHOLDER = "export the second model and put its path here.onnx"


def copy_of(snapshot: Snapshot, name: str) -> Store:
    """Another Store with the same decisions, which `undo` takes back call by call."""
    store = Store(snapshot.original, name, snapshot.options, None, snapshot.inputs)
    for _, decisions in itertools.groupby(snapshot.decisions, lambda decision: decision.call):
        with store.changing() as transaction:
            for decision in decisions:
                if isinstance(decision, Made):
                    transaction.repeat(replace(decision, call=transaction.call))
                else:
                    transaction.add(replace(decision, call=transaction.call))
    store.shapes = snapshot.shapes  # by the names that the inputs have now
    store.inputs_after = snapshot.inputs_after
    return store


def join(store: Store, second: Store | graph.Source, links: Any) -> Step:
    """Put a model after the store's, at the higher of their opsets."""
    if isinstance(second, Store):
        snapshot = second.snapshot()
        files = graph.source_files(snapshot.original)
        unedited = files and not snapshot.steps and snapshot.base is snapshot.original
        second = files[0] if unedited else snapshot.with_model(graph.to_proto)
    edit = HandEdit.of("join", {"model": second, "links": links})
    if not isinstance(second, str | os.PathLike) and edit.get("model").size > _LARGEST_IN_A_SCRIPT:
        edit = replace(edit, files={"model": _PLACEHOLDER})
    if is_collecting(store):  # a block changes nothing before its end, so the second model takes this one's opset
        return make_edit(store, edit)
    opset = graph.opset_of(graph.load(edit.get("model").tobytes()))
    with store.changing() as transaction:
        if opset > graph.opset_of(store.model) and (dropped := transaction.set_options(opset=opset)):
            raise SurgeryError(
                f"At the second model's opset, {opset}, these steps no longer apply: "
                f"{listing(step.id for step in dropped)}. Undo them, or give it this model's opset."
            )
        return make_edit(store, edit)


def split(store: Store, after: Any) -> tuple[Store, Store]:
    try:
        tensors = TENSORS.read(after)
    except ValueError:
        raise SurgeryError(f"`after` is a tensor's name or a list of names, not {type(after).__name__}.") from None
    with store.lock:
        snapshot, cuts = store.snapshot(), cuts_after(Draft(store.workspace), tensors)
    stem, suffix = os.path.splitext(store.name)  # noqa: PTH122  (a name need not be a path)
    front, back = (copy_of(snapshot, f"{stem}.{half}{suffix}") for half in ("front", "back"))
    make(front, "cut", cuts[0])
    make(back, "cut", cuts[1])
    return front, back
