"""Turn a review into a short Python script."""

from __future__ import annotations

import base64
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from surgery import graph
from surgery.edits import EDITS, HandEdit
from surgery.history.decisions import Approval, Decision
from surgery.history.options import Options
from surgery.history.recipe.document import OPTIONS
from surgery.history.session import Session

if TYPE_CHECKING:
    from surgery.editor import Editor

_LISTED = 64


def to_python(editor: Editor) -> str:
    with editor._lock:
        session, decisions = editor._session, list(editor._session.decisions)
    files = graph.source_files(editor._original)
    chosen = {name: getattr(session.options, name) for name in OPTIONS}
    options = {name: value for name, value in chosen.items() if value != getattr(Options, name)}
    options |= {name: value for name in ("shapes", "inputs") if _is_plain(value := getattr(editor, name))}
    opening = [_literal(str(files[0]) if files else "model.onnx"), *_keywords(options)]
    remarks = [] if files else ["# The model was opened from memory: put its path here."]
    if editor.inputs is not None and "inputs" not in options:
        remarks.append("# Pass the same inputs= as well, since measurements are made on them.")
    if session.options.own_rules:
        remarks.append(
            f"# Pass your own rules= as well: {_literal([rule.name for rule in session.options.own_rules])}."
        )
    calls = list(_calls(session, decisions))
    text = "\n".join([*remarks, f"editor = surgery.open({', '.join(opening)})", *(f"editor.{call}" for call in calls)])
    imports = ["import base64"] * ("base64.b64decode(" in text) + ["import numpy as np"] * ("np." in text)
    stem = files[0].stem if files else "model"
    return "\n".join([*imports, "import surgery", "", text, f"editor.export({_literal(f'{stem}.edited.onnx')})", ""])


def _calls(source: Session, decisions: Sequence[Decision]) -> Iterator[str]:
    """Each run of approvals is tried as `approve_all`, which is written only where it makes the very same steps."""
    session = Session(source.base, source.options)

    def is_approval(decision: Decision) -> bool:
        return decision.step is not None and isinstance(decision.step.action, Approval)

    for (_, approvals), group in itertools.groupby(decisions, lambda each: (each.batch, is_approval(each))):
        run, before = list(group), list(session.decisions)
        steps = [decision.step for decision in run if decision.step is not None]
        used = list(dict.fromkeys(step.rule for step in steps))
        for names in [None, used] if approvals and len(steps) > 1 else []:
            rules = [
                rule for rule in session.scanner.rules.values() if rule.exact and rule.name in (names or [rule.name])
            ]
            session.approve_all(rules, 0, lambda step: None)
            if [each.step and each.step.action for each in session.decisions[len(before) :]] == [
                s.action for s in steps
            ]:
                yield f"approve_all({'' if names is None else _literal(names[0] if len(names) == 1 else names)})"
                break
            session = Session(source.base, source.options, before)
        else:
            yield from (call for decision in run if (call := _single(session, decision)))


def _single(session: Session, decision: Decision) -> str | None:
    if decision.step is None:
        if not session.offers(decision.rejected or ""):  # its block has gone with a step that was undone
            return None
        session.decisions.append(decision)
        return f"reject({_literal(decision.rejected)})"
    action = decision.step.action
    session.record(action.run(session.scanner), 0)
    if isinstance(action, Approval):
        return f"approve({_literal(action.proposal)})"
    assert isinstance(action, HandEdit)
    given: dict[str, Any] = {
        key: action.files.get(key, value) for key, value in action.arguments.items() if key != "measured"
    }
    defaults = EDITS[action.name].defaults
    positional = [value for key, value in given.items() if key not in defaults]
    if action.name == "set_shape" and len(given["input"]) == 1:
        positional = list(*given["input"].items())
    keywords = _keywords({key: value for key, value in given.items() if key in defaults})
    return f"{action.name}({', '.join([*map(_literal, positional), *keywords])})"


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
