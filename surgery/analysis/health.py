"""What is wrong with a model, or likely to surprise whoever deploys it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.analysis.constants import stored_tensor
from surgery.errors import SurgeryError
from surgery.graph.walk import use_count
from surgery.graph.weights import FileWeight
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.ports import dim_text, ports_of
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.text import counted, in_bytes, listing

LARGEST_RUN = 10**9  # bytes of weights; a look at a model should not take its memory
_PIECE = 2**24  # bytes of a weight that are read at once


def problems(model: ir.Model) -> tuple[list[str], list[str]]:
    """A sentence for each problem of a model without functions, and one for each check that was left out."""
    found = [*_bad_weights(model), *_unused(model), *_wrong_outputs(model)]
    if (size := graph.weight_bytes(model)) > LARGEST_RUN:
        return [*found, *_fixed_reshapes(model)], [f"With {in_bytes(size)} of weights, the model was not run."]
    with Runner() as runner:
        return [*found, *_run_faults(model, runner)], []


def _pieces(tensor: ir.TensorProtocol) -> Iterator[graph.Array]:
    if isinstance(tensor, FileWeight):
        for start in range(0, tensor.nbytes, _PIECE):
            yield np.frombuffer(tensor.part(start, _PIECE), tensor.dtype.numpy())
    else:
        yield tensor.numpy()


def _bad_weights(model: ir.Model) -> Iterator[str]:
    for value in graph.all_values(model.graph):
        if (tensor := stored_tensor(value)) is None or tensor.dtype not in graph.FLOATS:
            continue
        nans = infinities = 0
        for piece in _pieces(tensor):
            if not np.isfinite(piece).all():
                nans += int(np.isnan(piece).sum())
                # Bounds and masks are infinite on purpose: one number, or -inf beside one other value.
                if tensor.size > 1 and (np.isposinf(piece).any() or len(np.unique(piece)) > 2):
                    infinities += int(np.isinf(piece).sum())
        for count, kind in ((nans, "NaN"), (infinities, "infinite")):
            if count:
                yield f"The weight {value.name!r} is {kind} in {count:,} of its {counted(tensor.size, 'value')}."


def _unused(model: ir.Model) -> Iterator[str]:
    needed: set[ir.Value] = set(model.graph.outputs)
    idle = []
    for node in reversed(model.graph):
        if not needed.isdisjoint(node.outputs):
            needed.update(graph.reads(node))
        elif node.op_type != "Constant":
            idle.append(node.name)
    for value in model.graph.inputs:
        if value not in needed and not value.is_initializer():
            how = "is read only by nodes that no output needs" if use_count(value) else "is unread"
            yield f"The input {value.name!r} {how}, but a caller must still feed it. `set_inputs` removes it."
    if idle:
        yield f"No output needs {counted(len(idle), 'node')}: {listing(reversed(idle), 3)}."
    if spare := [value for value in model.graph.initializers.values() if value not in needed]:
        yield f"No output needs {counted(len(spare), 'weight')}: {listing((value.name for value in spare), 3)}."


def _wrong_outputs(model: ir.Model) -> Iterator[str]:
    for value in model.graph.outputs:
        info, proven = graph.declared(value), graph.dims(value)
        if info is None or proven is None or not info.type.tensor_type.HasField("shape"):
            continue
        stated = [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in info.type.tensor_type.shape.dim
        ]
        differs = (isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(stated, proven, strict=True))
        if len(stated) != len(proven) or any(differs):
            says, has = (", ".join(dim_text(str(dim)) for dim in shape) for shape in (stated, proven))
            yield f"The output {value.name!r} is declared as [{says}], but its shape is [{has}]."


def _fixed_reshapes(model: ir.Model) -> Iterator[str]:
    """Dynamic input sizes that a Reshape to a constant shape holds to one value. This needs no run."""
    ports = {
        dim: (value.name, axis) for value in model.graph.inputs for axis, dim in enumerate(graph.dims(value) or ())
    }
    for node in model.graph:
        if node.op_type == "Reshape" and (result := node.outputs[0].shape) is not None and result.is_static():
            free = graph.sizes.symbols(graph.sizes.product(graph.dims(node.inputs[0]) or ()))
            if len(free) == 1 and (place := ports.pop(free.pop(), None)):
                yield f"Axis {place[1]} of {place[0]!r} is declared dynamic, but Reshape {node.name!r} takes one size."


def _run_faults(model: ir.Model, runner: Runner) -> Iterator[str]:
    program = read(model)
    try:
        trials = Baseline(program, [], {}, 0).trials(runner)
    except SurgeryError as error:
        yield str(error)
        return
    if trials.problem:
        yield f"The model was not run, since {trials.problem}."
        yield from _fixed_reshapes(model)
        return
    first, seen = trials.feeds[0], set[str]()
    ports = [port for port in ports_of(program) if not port.wrappers and port.name not in program.weights]
    for port in ports:
        for axis, dim in enumerate(port.dims or ()):
            if isinstance(dim, int) or dim in seen or len({feed[port.name].shape[axis] for feed in trials.feeds}) > 1:
                continue
            seen.add(dim)
            size, feed = first[port.name].shape[axis], dict(first)
            for other in ports:
                for index in (index for index, each in enumerate(other.dims or ()) if each == dim):
                    feed[other.name] = np.repeat(feed[other.name], 2, index)
            if isinstance(failure := runner.run(program, [feed])[0], Failure) and not failure.lost:
                name = "" if dim_text(dim) == "?" else f" ({dim_text(dim)})"
                yield (
                    f"Axis {axis} of {port.name!r}{name} is declared dynamic, but ran only at {size}. "
                    f"At {2 * size}: {failure}. `set_shape` mends a size that the exporter baked in."
                )
