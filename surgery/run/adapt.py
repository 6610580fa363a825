"""Make a program from others: with other names, side by side, or with the types of its feed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.run.program import Block, Op, Program, needs


def renamed(program: Program, rename: Callable[[str], str], *, prefix: str = "") -> Program:
    """The same program with other tensor names, and only the facts that it uses."""

    def names(old: Sequence[str]) -> tuple[str, ...]:
        return tuple(rename(name) if name else "" for name in old)

    def ops(old: Sequence[Op]) -> tuple[Op, ...]:
        return tuple(
            dataclasses.replace(
                op,
                name=prefix + op.name,
                inputs=names(op.inputs),
                outputs=names(op.outputs),
                bodies={k: Block(names(b.inputs), ops(b.ops), names(b.outputs), b.ports) for k, b in op.bodies.items()},
            )
            for op in old
        )

    inner = (name for op in program.all_ops for body in op.bodies.values() for name in body.inputs)
    used = {*program.inputs, *needs(program.ops, program.outputs), *program.producers, *inner}

    def table(old: Mapping[str, Any]) -> dict[str, Any]:
        return {rename(name): old[name] for name in used if name in old}

    tables = {
        key: table(getattr(program, key)) for key in ("weights", "dtypes", "types", "shapes", "seeds", "contents")
    }
    return program.replace(inputs=names(program.inputs), ops=ops(program.ops), outputs=names(program.outputs), **tables)


def joined(programs: Sequence[Program]) -> Program:
    """Programs side by side as one. The names of the n-th start with `n:`."""
    parts = [renamed(part, f"{n}:".__add__, prefix=f"{n}:") for n, part in enumerate(programs)]
    lists = {key: tuple(x for part in parts for x in getattr(part, key)) for key in ("inputs", "ops", "outputs")}
    keys = ("weights", "dtypes", "types", "shapes", "seeds", "contents", "opsets", "functions")
    tables = {key: {k: v for part in parts for k, v in getattr(part, key).items()} for key in keys}
    return parts[0].replace(**lists, **tables)


def typed_by(program: Program, feed: Mapping[str, Any]) -> Program:
    """Take the element types of inputs that inference left open from their values."""
    dtypes, types = {}, {}
    for name in program.inputs:
        value = feed.get(name)
        item = value[0] if isinstance(value, list) and value else value
        if name not in program.dtypes and isinstance(item, np.ndarray):
            dtypes[name] = ir.DataType.from_numpy(item.dtype)
            if item is not value:
                types[name] = ir.SequenceType(ir.TensorType(dtypes[name]))
    return program.replace(dtypes={**program.dtypes, **dtypes}, types={**program.types, **types}) if dtypes else program
