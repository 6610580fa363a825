"""The differences that belong to no node: inputs and their defaults, outputs, opsets and metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from surgery.parity.differences.difference import Difference, Kind, State
from surgery.parity.differences.tensors import clipped, tensor_change, tensor_text
from surgery.run.inputs.ports import Port, ports_of, signature
from surgery.run.measure import type_name
from surgery.run.program import Program


def model_differences(before: Program, after: Program, *, sizes: bool = True) -> list[Difference]:
    """Each is FAILED if it breaks a caller, OPEN if only a run can tell, and otherwise PROVED.

    Without `sizes` an input may take fewer shapes than it did, since the user has chosen those that matter.
    """
    return [
        *_names(before, after),
        *_inputs(before, after, sizes),
        *_output_types(before, after),
        *changed_defaults(before, after),
        *_opsets(before, after),
        *metadata_differences(before, after),
    ]


def interface_faults(differences: Iterable[Difference]) -> list[str]:
    """Those of `model_differences` that break a caller, in words."""
    return [difference.text for difference in differences if difference.state is State.FAILED]


def changed_defaults(before: Program, after: Program) -> list[Difference]:
    names = (name for name in before.inputs if name in before.weights and name in after.weights and name in after.fed)
    changes = ((name, tensor_change(before.weights[name], after.weights[name])) for name in names)
    return [
        Difference(Kind.DEFAULT, "changed", f"the default of '{name}'{change[0]}", name, rows=change[1])
        for name, change in changes
        if change
    ]


def metadata_differences(before: Program, after: Program) -> Iterator[Difference]:
    """No op reads metadata, but the code around a model may."""
    for key in dict.fromkeys((*before.metadata, *after.metadata)):
        old, new, name = before.metadata.get(key), after.metadata.get(key), f"the metadata '{clipped(key)}'"
        if old is None:
            yield Difference(Kind.METADATA, "added", f"{name} is new", key, state=State.PROVED)
        elif new is None:
            yield Difference(Kind.METADATA, "removed", f"{name} is lost", key, state=State.PROVED)
        elif old != new:
            start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
            start = 0 if start < 20 else start
            where = f" from character {start:,} on" if start else ""
            text = f"{name} changed{where}: '{clipped(old[start:])}' → '{clipped(new[start:])}'"
            yield Difference(Kind.METADATA, "changed", text, key, state=State.PROVED)


def _names(before: Program, after: Program) -> Iterator[Difference]:
    old = [name for name in before.inputs if name not in before.weights]
    required = set(old)
    new = [name for name in after.inputs if name not in after.weights or name in required]
    if old != new:
        yield Difference(Kind.INPUT, "changed", f"the inputs {old} became {new}", state=State.FAILED)
    if before.outputs != after.outputs:
        text = f"the outputs {list(before.outputs)} became {list(after.outputs)}"
        yield Difference(Kind.OUTPUT, "changed", text, state=State.FAILED)


def _inputs(before: Program, after: Program, sizes: bool) -> Iterator[Difference]:
    ports = {port.name: port for port in ports_of(after)}
    for old in ports_of(before):
        name, new = old.name, ports.get(old.name)
        if new is None and name in before.weights:
            text = f"the input '{name}', which had a default, can no longer be overridden"
            yield Difference(Kind.INPUT, "removed", text, name, state=State.PROVED)
        if new and signature(old) != signature(new):
            breaks = (old.dtype, old.wrappers) != (new.dtype, new.wrappers) or (sizes and _refuses_old_shapes(old, new))
            text = f"the input '{name}' was {signature(old)} and is now {signature(new)}"
            yield Difference(Kind.INPUT, "changed", text, name, state=State.FAILED if breaks else State.PROVED)
    for name in after.inputs:
        if name in after.weights and name not in before.fed:
            text = f"the input '{name}' is new, with the default {tensor_text(after.weights[name])}"
            yield Difference(Kind.INPUT, "added", text, name, state=State.PROVED)
        elif name in after.weights and name not in before.weights:
            text = f"the input '{name}' gained the default {tensor_text(after.weights[name])}"
            yield Difference(Kind.DEFAULT, "added", text, name, state=State.PROVED)


def _refuses_old_shapes(old: Port, new: Port) -> bool:
    if new.dims is None or not old.dims:
        return False
    if len(new.dims) != len(old.dims):
        return True
    return any(isinstance(now, int) and was != now for was, now in zip(old.dims, new.dims, strict=True))


def _output_types(before: Program, after: Program) -> Iterator[Difference]:
    for name in dict.fromkeys(before.outputs):
        old, new = before.dtypes.get(name), after.dtypes.get(name)
        if old and new and old != new and name in after.outputs:
            text = f"the output '{name}' was {type_name(old.numpy())} and is now {type_name(new.numpy())}"
            yield Difference(Kind.OUTPUT, "changed", text, name, state=State.FAILED)


def _opsets(before: Program, after: Program) -> Iterator[Difference]:
    """An op whose meaning changes with the opset is a difference of its own."""
    for domain, old in before.opsets.items():
        if (new := after.opsets.get(domain, old)) != old:
            name = f"the opset of '{domain}'" if domain else "the opset"
            yield Difference(Kind.OPSET, "changed", f"{name}: {old} → {new}", domain, state=State.PROVED)
