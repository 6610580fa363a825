"""Turn a review into a short Python script."""

from __future__ import annotations

import base64
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surgery import graph
from surgery.edits import HandEdit
from surgery.history.approval import Approval, find
from surgery.history.checkpoints import Checkpoints
from surgery.history.decisions import Made, Rejected
from surgery.history.options import Options
from surgery.history.recipe.document import OPTIONS, Recipe
from surgery.history.session import Session
from surgery.history.snapshot import Snapshot
from surgery.history.transaction import Transaction
from surgery.rewrite.profile import declared
from surgery.rewrite.step import Action
from surgery.rules.taught.matching import function_name, imports_for, source_of

_LISTED = 64
_IMPORTS = {"base64.b64decode(": "import base64", "np.": "import numpy as np"}


def to_python(snapshot: Snapshot) -> str:
    files = graph.source_files(snapshot.original)
    chosen = {name: getattr(snapshot.options, name) for name in OPTIONS}
    options = {name: value for name, value in chosen.items() if value != getattr(Options, name)}
    given = {"shapes": snapshot.profile.shapes_for(declared(snapshot.original), {}), "inputs": snapshot.inputs}
    late = [step.id for step in snapshot.steps if step.id in snapshot.inputs_after and snapshot.inputs is not None]
    options |= {name: value for name, value in given.items() if _is_plain(value) and not (late and name == "inputs")}
    opening = [_literal(str(files[0]) if files else "model.onnx"), *_keywords(options)]
    lines = []
    if blocks := snapshot.options.blocks:
        lines += [f"{source_of(block)}\n" for block in blocks]
        opening.append(f"rules=[{', '.join(map(function_name, blocks))}]")
    if not files:
        lines.append("# The model was opened from memory: put its path here.")
    if snapshot.inputs is not None and "inputs" not in options and not late:
        lines.append("# Pass the same inputs= as well, since measurements are made on them.")
    if own_rules := [rule.name for rule in snapshot.options.own_rules]:
        lines.append(f"# Pass your own rules= as well: {_literal(own_rules)}.")
    lines += [f"editor = surgery.open({', '.join(opening)})", *_statements(snapshot, late[-1] if late else None)]
    text = "\n".join(lines)
    imports = [line for use, line in _IMPORTS.items() if use in text]
    stem = files[0].stem if files else "model"
    imports += ["import surgery", *([imports_for(blocks)] if blocks else [])]
    return "\n".join([*imports, "", text, f"editor.export({_literal(f'{stem}.edited.onnx')})", ""])


def _statement(call: str) -> str:
    """A call of several lines opens a block."""
    return f"with editor.{call}" if "\n" in call else f"editor.{call}"


def call_of(action: Action) -> str:
    """The Editor's call that makes one step, as source."""
    if isinstance(action, HandEdit) and action.parts:
        return "".join([f"{action.name}():", *(f"\n    editor.{call_of(part)}" for part in action.parts)])
    if isinstance(action, HandEdit):
        positional, keywords = action.as_call()
        return f"{action.name}({', '.join([*map(_literal, positional), *_keywords(keywords)])})"
    assert isinstance(action, Approval)
    if action.spared:  # only a recipe can say where a clean-up is not to be made
        return f"replay({_literal(Recipe('', {}, [action], {}).to_json())})"
    return f"approve({_literal(action.proposal)})"


def _statements(snapshot: Snapshot, inputs_after: str | None) -> Iterator[str]:
    """The calls are made on a copy as they are written, to see which of them do the same as the history."""
    copy = Transaction(Session(snapshot.base, snapshot.options), (), Checkpoints(snapshot.original), 0)
    waiting: list[str] = []  # rejections whose proposal only a later step brings

    def kind(decision: Made | Rejected) -> tuple[int, bool]:
        return decision.call, isinstance(decision, Made) and not decision.step.by_hand

    for (_, approvals), group in itertools.groupby(snapshot.decisions, kind):
        decisions = list(group)
        made = [each for each in decisions if isinstance(each, Made)]
        if approvals and (call := _as_approve_all(copy, made)) is not None:
            yield _statement(call)
            yield from _rejections(copy, waiting)
            continue
        for decision in decisions:
            if isinstance(decision, Rejected):
                waiting.append(decision.proposal)
            else:
                copy.repeat(decision)
                yield _statement(call_of(decision.step.action))
                if decision in snapshot.made and snapshot.made[decision].id == inputs_after:
                    yield _setting(snapshot.inputs)
            yield from _rejections(copy, waiting)


def _setting(inputs: Any) -> str:
    if _is_plain(inputs):
        return f"editor.inputs = {_literal(inputs)}"
    return "# Set the same editor.inputs here, since measurements are made on them."


def _as_approve_all(copy: Transaction, made: Sequence[Made]) -> str | None:
    """Make the call of `approve_all` that makes the very same steps, and return it. None if there is none."""
    actions = [each.step.action for each in made]
    if not all(each.step.exact for each in made):
        return None
    if len(made) == 1 and not any(isinstance(action, Approval) and action.spared for action in actions):
        return None
    used, start = list(dict.fromkeys(each.step.rule for each in made)), len(copy.log)
    copy.checkpoints.save_if_due(copy.session)
    for names in (None, used[0] if len(used) == 1 else used):
        if [step.action for step in copy.approve_all(names)] == actions:
            return "approve_all()" if names is None else f"approve_all({_literal(names)})"
        copy.go_back_to(start)
    return None


def _rejections(copy: Transaction, waiting: list[str]) -> Iterator[str]:
    """Make those of the waiting rejections whose proposal is there by now."""
    for name in list(waiting):
        if (proposal := find(copy.session.scanner, name)) is not None:
            waiting.remove(name)
            copy.reject([proposal])
            yield f"editor.reject({_literal(name)})"


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | int) or hasattr(value, "__fspath__")


def _keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in values.items()]


def _literal(value: Any) -> str:
    """Python source for a value. Text from a model only ever stands inside a string."""
    if hasattr(value, "__fspath__"):
        value = value.__fspath__()
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, np.ndarray):
        if value.size and value.size <= _LISTED and value.dtype.kind in "biuf":
            numbers = _literal(value.tolist())
            return (
                numbers if value.dtype.name in ("float64", "int64", "bool") else f'np.array({numbers}, "{value.dtype}")'
            )
        data = base64.b64encode(value.tobytes()).decode()
        return f'np.frombuffer(base64.b64decode("{data}"), "{value.dtype}").reshape({list(value.shape)})'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
