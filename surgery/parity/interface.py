"""Compare the inputs and outputs that two programs declare."""

from collections.abc import Iterator

from surgery.run.inputs.given import signature
from surgery.run.inputs.ports import Port, ports_of
from surgery.run.program import Program


def interface_faults(before: Program, after: Program, *, sizes: bool = True) -> list[str]:
    """How the inputs and outputs differ in name, order, type and, with `sizes`, in the shapes that they take."""
    return [*_name_faults(before, after), *_input_faults(before, after, sizes), *_output_faults(before, after)]


def _name_faults(before: Program, after: Program) -> Iterator[str]:
    old, new = ([name for name in side.inputs if name not in side.weights] for side in (before, after))
    if old != new:
        yield f"the inputs {old} became {new}"
    if before.outputs != after.outputs:
        yield f"the outputs {list(before.outputs)} became {list(after.outputs)}"


def _input_faults(before: Program, after: Program, sizes: bool) -> Iterator[str]:
    ports = {port.name: port for port in ports_of(after)}
    for old in ports_of(before):
        if (new := ports.get(old.name)) is None:
            continue
        if (old.dtype, old.wrappers) != (new.dtype, new.wrappers) or (sizes and _refuses_old_shapes(old, new)):
            yield f"the input '{old.name}' was {signature(old)} and is now {signature(new)}"


def _refuses_old_shapes(old: Port, new: Port) -> bool:
    if new.dims is None or not old.dims:
        return False
    if len(new.dims) != len(old.dims):
        return True
    return any(isinstance(now, int) and was != now for was, now in zip(old.dims, new.dims, strict=True))


def _output_faults(before: Program, after: Program) -> Iterator[str]:
    for name in before.outputs:
        old, new = before.dtypes.get(name), after.dtypes.get(name)
        if old and new and old != new and name in after.outputs:
            yield f"the output '{name}' was {old.numpy().name} and is now {new.numpy().name}"
