"""Work out from the graph what each input is for: a picture, ids, a mask, a length, a switch."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.ops import COMPARISONS, SHAPE_READERS
from surgery.run.program import FLOATS, KEEPS_VALUES, Op, Program

Role = Literal["data", "ids", "positions", "mask", "length", "count", "switch"]
Axis = Literal["batch", "channels", "height", "width", "time", "sequence", "past", "total", "other"]

_PASSING = KEEPS_VALUES | {"Cast", "CastLike", "Not"}
_COUNTS = {"Reshape": 1, "Expand": 1, "Tile": 1, "TopK": 1, "Loop": 0, "ConstantOfShape": 0, "Range": 1, "Pad": 1}
_LENGTHS = {"LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1}
_NEAR = 200  # ops looked at downstream of an input


@dataclass
class Port:
    """One input. A dimension is a size, or the name of a size to be chosen."""

    name: str
    dtype: ir.DataType
    dims: list[int | str] | None
    wrappers: tuple[str, ...] = ()  # "optional", "sequence" or "map", outermost first
    key_dtype: ir.DataType | None = None  # of a map
    role: Role = "data"
    bound: int | None = None  # ids stay below it
    choices: list[Any] = field(default_factory=list)  # values that the graph tests for, or knows by name
    hints: list[int] = field(default_factory=list)  # sizes that nearby weights and reshapes mention


def ports_of(program: Program) -> list[Port]:
    ports = [_declared(program, name) for name in program.inputs]
    for port in ports:
        if port.name not in program.weights:
            _infer_role(program, port)
    return ports


def _declared(program: Program, name: str) -> Port:
    shape = program.shapes.get(name)
    dims = (
        None if shape is None else [d if isinstance(d, int) else d.value or f"{name}[{i}]" for i, d in enumerate(shape)]
    )
    port = Port(name, program.dtypes.get(name, ir.DataType.FLOAT), dims)
    special = program.types.get(name)
    proto = special if special is None or isinstance(special, onnx.TypeProto) else ir.serde.serialize_type(special)
    while proto is not None and (kind := proto.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        port.wrappers += (kind.removesuffix("_type"),)
        if kind == "map_type":
            port.key_dtype, proto = ir.DataType(proto.map_type.key_type), proto.map_type.value_type
        else:
            proto = getattr(proto, kind).elem_type
        port.dtype = ir.DataType(proto.tensor_type.elem_type or port.dtype)
    return port


def _uses(program: Program, name: str, *, through_all: bool = False) -> Iterator[tuple[Op, int]]:
    """The ops downstream of an input, each with the slot in which it arrives.

    The walk passes only through ops that copy or cast, unless `through_all` is set.
    """
    queue, seen = deque([name]), set[Op]()
    while queue and len(seen) < _NEAR:
        tensor = queue.popleft()
        for op in program.readers.get(tensor, ()):
            if op in seen or op.kind in SHAPE_READERS:
                continue
            seen.add(op)
            slot = op.inputs.index(tensor)
            yield op, slot
            if through_all or (op.kind in _PASSING and (slot == 0 or op.kind == "Concat")):
                queue.extend(filter(None, op.outputs))


def _infer_role(program: Program, port: Port) -> None:
    uses, name = list(_uses(program, port.name)), port.name.lower()
    for op, _ in _uses(program, port.name, through_all=True):
        for other in op.inputs:
            small = program.constant(other, 8)
            mentioned = small.ravel().tolist() if small is not None and small.dtype.kind == "i" else program.dims(other)
            if other in program.weights and len(port.hints) < 24:
                port.hints += [size for size in mentioned or () if isinstance(size, int) and 1 < size <= 2**16]
    if port.dtype == ir.DataType.STRING or port.key_dtype:
        known = (a.strings or a.ints for op, _ in uses for key, a in op.attributes.items() if _names_keys(key))
        port.choices = [x.decode(errors="replace") if isinstance(x, bytes) else x for keys in known for x in keys[:64]]
        return
    single = port.dims is not None and all(dim == 1 for dim in port.dims)
    compared = [(op, program.constant(op.inputs[1 - slot], 1)) for op, slot in uses if op.kind in COMPARISONS]
    if single and port.dtype == ir.DataType.BOOL:
        port.role, port.choices = "switch", [True, False]
    elif single and (tested := [_values_either_side(op, value.item()) for op, value in compared if value is not None]):
        port.role, port.choices = "switch", list(dict.fromkeys(value for values in tested for value in values))
    elif port.dtype in FLOATS:
        port.role = "mask" if "mask" in name and len(port.dims or ()) == 2 else "data"
    elif port.dtype == ir.DataType.BOOL:
        port.role = "mask" if len(port.dims or ()) == 2 else "data"
    elif port.dtype in (ir.DataType.INT64, ir.DataType.INT32):
        _infer_integer_role(program, port, uses, bool(compared))


def _names_keys(attribute: str) -> bool:
    return bool(re.match(r"(keys|cats|classes|pool)_(strings|int64s)|(string|int64)_vocabulary|stopwords", attribute))


def _values_either_side(comparison: Op, value: Any) -> list[Any]:
    if comparison.kind == "Equal":
        return [value, value // 2 if value > 1 else value + 1]
    return [value + 1, value - 1, value]


def _infer_integer_role(program: Program, port: Port, uses: list[tuple[Op, int]], compared: bool) -> None:
    name, rank = port.name.lower(), len(port.dims or ())
    tables = [_table_size(program, op, slot) for op, slot in uses if _indexes(op, slot)]
    port.bound = min(filter(None, tables), default=None)
    if "position" in name and rank >= 2:
        port.role = "positions"
    elif tables and not ("mask" in name and port.bound is None):
        port.role = "ids"
    elif "mask" in name or (rank == 2 and _used_as_mask(program, port.name)):
        port.role = "mask"
    elif rank <= 1 and (
        compared or re.search("len(gth)?s?($|_)", name) or any(_LENGTHS.get(o.kind) == s for o, s in uses)
    ):
        port.role = "length"
    elif any(_COUNTS.get(op.kind) == slot for op, slot in uses):
        port.role = "count"


def _indexes(op: Op, slot: int) -> bool:
    if op.kind == "EmbedLayerNormalization":
        return slot < 2
    return slot == 0 if op.kind == "OneHot" else slot == 1 and op.kind.startswith(("Gather", "Scatter"))


def _table_size(program: Program, op: Op, slot: int) -> int | None:
    if op.kind == "OneHot":
        depth = program.constant(op.inputs[1], 1)
        return None if depth is None else int(depth.item())
    dims = program.dims(op.inputs[2 + 2 * slot if op.kind == "EmbedLayerNormalization" else 0])
    axis = op.get("axis", 0)
    size = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
    return size if isinstance(size, int) else None


def _used_as_mask(program: Program, name: str) -> bool:
    """Whether an integer input is used as masks are: cast to bool, or subtracted from 1."""
    for op, slot in _uses(program, name):
        if op.kind == "Cast" and op.get("to") == ir.DataType.BOOL:
            return True
        if (
            op.kind == "Sub"
            and slot == 1
            and (one := program.constant(op.inputs[0], 1)) is not None
            and one.item() == 1
        ):
            return True
    return False


def cache_axis(program: Program, name: str) -> int | None:
    """The axis of an input that holds a cache's length: the one size that may be 0."""
    dims = enumerate(program.shapes.get(name) or ())
    return next((axis for axis, dim in dims if isinstance(dim, sizes.Size) and sizes.least(dim) < 1), None)


def axes_of(program: Program, ports: list[Port]) -> dict[str, Axis]:
    """What each dynamic size stands for, from its name and its place."""
    lengths = (port.dims[axis] for port in ports if port.dims and (axis := cache_axis(program, port.name)) is not None)
    axes: dict[str, Axis] = dict.fromkeys(map(str, lengths), "past")
    named = set() if axes else {port.name for port in ports if re.search("past|cache", port.name.lower())}
    convolves = any("Conv" in op.kind or "Pool" in op.kind for op in program.all_ops)
    cached = bool(axes) or any(port.name in named and len(port.dims or ()) >= 3 for port in ports)
    for port in sorted(ports, key=lambda port: (port.role == "mask", -len(port.dims or ()))):
        dims = port.dims or []
        free = [index for index, dim in enumerate(dims) if isinstance(dim, str) and index]
        for index, dim in enumerate(dims):
            if isinstance(dim, int) or dim in axes:
                continue
            if "batch" in dim.lower() or (index == 0 and len(dims) > 1 and "seq" not in dim.lower()):
                axes[dim] = "batch"
            elif cached and port.role == "mask":
                axes[dim] = "total"
            elif port.name in named:
                axes[dim] = "past"
            elif (
                len(dims) == 3
                and index == 1
                and isinstance(dims[0], int)
                and "seq" not in dim.lower()
                and len(ports) > 1
            ):
                axes[dim] = "batch"  # a recurrent state: layers, batch, features
            elif port.role == "length":
                axes[dim] = "batch"
            elif convolves and len(dims) >= 3 and index == 1 and len(free) == len(dims) - 1:
                axes[dim] = "channels"
            elif convolves and port.role == "data" and len(dims) >= 4:
                axes[dim] = "width" if index == free[-1] else "height"
            elif convolves and port.role == "data" and index == len(dims) - 1:
                axes[dim] = "time"
            else:
                axes[dim] = "sequence" if index <= 1 else "other"
    return axes


def total_stride(program: Program, axis: int) -> int:
    """By how much the strides along the deepest path shrink the first (0) or last (-1) spatial axis."""
    shrink: dict[str, float] = {}
    for op in program.all_ops:
        factor = max((shrink.get(name, 1) for name in op.inputs), default=1)
        step = max(1, (op.get("strides") or [1])[axis]) if op.kind != "Slice" else 1
        if op.kind in ("Resize", "Upsample") or op.kind.startswith("Global") or op.kind in SHAPE_READERS:
            factor = 1
        shrink.update(dict.fromkeys(op.outputs, factor / step if op.kind == "ConvTranspose" else factor * step))
    return max(1, math.ceil(max(shrink.values(), default=1)))


def signature(port: Port) -> str:
    dims = "" if port.dims is None else f"[{', '.join(map(dim_text, port.dims))}]"
    dtype = "string" if port.dtype == ir.DataType.STRING else port.dtype.numpy().name
    return "".join(f"{wrapper} of " for wrapper in port.wrappers) + dtype + dims


def dim_text(dim: int | str) -> str:
    return "?" if isinstance(dim, str) and dim.startswith("_d") and dim[2:].isdigit() else str(dim).strip("{}")
