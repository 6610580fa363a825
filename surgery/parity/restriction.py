"""Cut an earlier model down to a later one's interface, so that the two can be compared after hand edits."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from surgery.run.adapt import renamed
from surgery.run.program import Program


def restricted(before: Program, after: Program, renames: Mapping[str, str]) -> Program | None:
    """`before` with the inputs and outputs of `after`, or None if it lacks some of those tensors."""
    if renames:
        before = renamed(before, lambda name: renames.get(name, name))
    frozen = {name: after.weights[name] for name in before.inputs if name in after.weights and name not in after.fed}
    known = {*before.inputs, *before.weights, *(name for op in before.ops for name in op.outputs)}
    read = {*after.readers, *after.outputs}
    if not known.issuperset((*read.intersection(after.inputs), *after.outputs)):
        return None
    if any(
        name in after.readers and name not in before.readers and name not in before.outputs
        for name in before.fed & after.fed
    ):
        return None  # no feed that is made for `before` need suit what now reads that input
    weights = {
        name: tensor for name, tensor in before.weights.items() if name not in after.fed or name in after.weights
    }
    result = before.replace(weights=weights | frozen).reaching(after.outputs, after.inputs)
    if result.inputs != after.inputs:
        return None
    shapes = {
        name: _common(before.shapes.get(name), after.shapes[name]) for name in after.inputs if name in after.shapes
    }
    dtypes = {name: after.dtypes[name] for name in after.inputs if name in after.dtypes}
    contents = before.contents if result.inputs == before.inputs and not resized(before, after) else {}
    return result.replace(shapes={**before.shapes, **shapes}, dtypes={**dtypes, **before.dtypes}, contents=contents)


def with_fixed_sizes(program: Program, sizes: Mapping[tuple[str, int], int]) -> Program:
    """The program with a fixed size for each of these axes of its inputs."""
    shapes = {
        name: ir.Shape([sizes.get((name, axis), dim) for axis, dim in enumerate(program.shapes[name])])
        for name, _ in sizes
        if name in program.shapes
    }
    return program.replace(shapes={**program.shapes, **shapes}) if shapes else program


def resized(before: Program, after: Program) -> bool:
    """Whether an input has gone from one fixed size to another, so that no feed suits both as they are declared."""
    shapes = ((before.shapes.get(name) or (), after.shapes.get(name) or ()) for name in after.inputs)
    sizes = (pair for old, new in shapes for pair in zip(old, new, strict=False))
    return any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in sizes)


def _common(old: ir.Shape | None, new: ir.Shape) -> ir.Shape:
    """The shapes that both take: a size that either side fixes is fixed."""
    if old is None or len(old) != len(new):
        return new
    return ir.Shape([a if isinstance(a, int) and not isinstance(b, int) else b for a, b in zip(old, new, strict=True)])
