"""Follow numbers that do not depend on the inputs' data: shape arithmetic, and weights seen through layout ops."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from surgery.graph import ops, sizes
from surgery.graph.facts import FLOATS, SMALL, constant, content, dims
from surgery.graph.shapes.shape_rules import UnprovenError, backward_range, disputed, known, shape_of, slice_parts
from surgery.graph.sizes import Dim, Size
from surgery.graph.weights import Array, derived

_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.INT32)
_EXACT_TYPES = {*_INDEX_TYPES, ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16}
_LONGEST_VIEW = 32  # layout ops between a weight and its reader; reading it recurses once for each


def literal(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor of a Constant node, whichever attribute holds it."""
    for name, attribute in node.attributes.items():
        if attribute.is_ref():
            return None
        if attribute.type is ir.AttributeType.TENSOR:
            return cast(ir.TensorProtocol, attribute.value)  # `as_tensor` checks a protocol, which is slow
        if name.startswith("value_string"):
            return ir.StringTensor(np.char.encode(np.array(attribute.value)))
        return ir.Tensor(np.array(attribute.value, np.int64 if name.startswith("value_int") else np.float32))
    return None


def evaluate(node: ir.Node, scope: str) -> ir.TensorProtocol | Array | None:
    """What a node's only output holds, given that its shape has been inferred."""
    if node.op_type not in CONTENT_OPS:
        return None
    dtype, shape = node.outputs[0].dtype, dims(node.outputs[0])
    if dtype is None or shape is None or not all(isinstance(dim, int) for dim in shape):
        return None
    static = [dim for dim in shape if isinstance(dim, int)]
    if math.prod(static) > SMALL or dtype not in _EXACT_TYPES:
        return _view(node, dtype, static)
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(_small(node, static, scope)).reshape(static)
    except UnprovenError:
        return _view(node, dtype, static)
    if result.dtype == object and any(isinstance(item, Size) for item in result.flat):
        return result if dtype in _INDEX_TYPES and all(_fits(item, dtype) for item in result.flat) else None
    with np.errstate(over="ignore"):
        return ir.Tensor(result.astype(dtype.numpy()), dtype)


def _fits(item: Dim, dtype: ir.DataType) -> bool:
    """Whether an integer cannot have overflowed, as arithmetic on the bound of an open-ended Slice may."""
    if isinstance(item, Size):
        return all(abs(factor) < 2**30 for factor in item.terms.values())
    return bool(np.iinfo(dtype.numpy()).min <= item <= np.iinfo(dtype.numpy()).max)


def _view(node: ir.Node, dtype: ir.DataType, shape: list[int]) -> ir.TensorProtocol | None:
    source = constant(node.inputs[0]) if node.inputs else None
    if source is None or source.dtype == ir.DataType.STRING:
        return None
    if node.op_type == "Identity":
        return source
    depth = source.meta.get("view_depth", 0) + 1
    between_floats = node.op_type in ("Cast", "CastLike") and {source.dtype, dtype} <= FLOATS
    if depth > _LONGEST_VIEW or not (node.op_type in ops.RESHAPES or node.op_type == "Transpose" or between_floats):
        return None
    order = known(node, "perm") if node.op_type == "Transpose" else range(len(source.shape))
    view = derived(lambda: source.numpy().transpose(order), dtype, shape)
    view.meta["view_depth"] = depth
    return view


def _small(node: ir.Node, shape: list[int], scope: str) -> Any:
    def operand(index: int) -> Array:
        if (elements := content(node.inputs[index])) is None:
            raise UnprovenError
        return elements

    if node.op_type in ops.RESHAPES:
        return operand(0)
    if node.op_type in _ELEMENTWISE:
        return _elementwise(node.op_type, [operand(index) for index in range(len(node.inputs))])
    match node.op_type:
        case "Shape":
            return _objects(shape_of(node)[known(node, "start", 0) : known(node, "end")])
        case "Size":
            return _objects([sizes.product(shape_of(node))])
        case "Cast" | "CastLike":
            source = operand(0)
            truncates = source.dtype.kind not in "biuO" and node.outputs[0].dtype in _INDEX_TYPES
            if truncates and not (np.abs(source.astype(float)) < 2**31).all():  # out of range, it is undefined
                raise UnprovenError
            return source
        case "Concat":
            parts = [_named_elements(value, scope) for value in node.inputs]
            return np.concatenate(parts, known(node, "axis"))
        case "Gather" if operand(1).dtype != object:
            return np.take(operand(0), operand(1), known(node, "axis"))
        case "Slice":
            return _slice(node, operand(0))
        case "Transpose":
            return operand(0).transpose(known(node, "perm"))
        case "Expand":
            return np.broadcast_to(operand(0), shape)
        case "ConstantOfShape":
            fill = known(node, "value")
            return np.full(shape, 0 if fill is None else fill.numpy().item())
        case "Where":
            return np.where(operand(0), operand(1), operand(2))
        case "ReduceProd" if math.prod(shape) == 1 and node.outputs[0].dtype in _INDEX_TYPES:
            product = sizes.product(operand(0).reshape(-1).tolist())
            if _fits(product, ir.DataType.INT32):  # the runtime rounds a huge one
                return _objects([product])
        case "Range" if node.outputs[0].dtype in _INDEX_TYPES and object not in (operand(0).dtype, operand(2).dtype):
            return operand(0) + operand(2) * np.arange(shape[0])
    raise UnprovenError


def _objects(items: Any) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array


def _named_elements(value: ir.Value | None, scope: str) -> Array:
    """Give unknown integers a name, so that a shape which is partly known keeps its known part."""
    if (elements := content(value)) is not None:
        return elements
    shape = dims(value)
    if value is None or value.dtype not in _INDEX_TYPES or shape is None or len(shape) != 1:
        raise UnprovenError
    assert isinstance(shape[0], int)
    return _objects([sizes.unknown(f"{scope}{value.name}={index}", -math.inf) for index in range(shape[0])])


def _slice(node: ir.Node, data: Array) -> Array:
    for axis, start, end, step in slice_parts(node):
        if not isinstance(start, int) or not isinstance(end, int) or disputed(end, step):
            raise UnprovenError
        size = data.shape[axis]
        indices = range(size)[start:end:step] if step > 0 else backward_range(size, start, end, step)
        data = np.take(data, np.array(indices, np.int64), axis)
    return data


def _truncated_quotient(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and b:
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if sizes.least(a) < 0 or sizes.least(b) < 1:
        raise UnprovenError
    return sizes.floor_divide(a, b)


def _remainder(a: Dim, b: Dim) -> Dim:
    if sizes.least(a) < 0 or sizes.least(b) < 1:  # only here do both kinds of Mod agree
        raise UnprovenError
    return a - sizes.floor_divide(a, b) * b


def _less(a: Dim, b: Dim) -> bool:
    if sizes.at_most(a + 1, b):
        return True
    if sizes.at_most(b, a):
        return False
    raise UnprovenError


def _equal(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal, where that is proven even for empty inputs: a model's own test for those stays."""
    if a == b:
        return True
    if (isinstance(a, int) and isinstance(b, int)) or sizes.at_most(a + 2, b) or sizes.at_most(b + 2, a):
        return False
    size, other = (a, b) if isinstance(a, Size) else (b, a)
    if other == -1 and isinstance(size, Size) and sizes.least(size) >= 0 and size.terms.get((), 0) >= 0:
        return False  # exporters compare every size of an Expand with -1, which no size can be
    raise UnprovenError


def _compared(compare: Callable[[Dim, Dim], bool]) -> Callable[[Dim, Dim], bool]:
    def decided(a: Dim, b: Dim) -> bool:
        if not isinstance(a - b, int) and not (sizes.at_most(a + 2, b) or sizes.at_most(b + 2, a)):
            raise UnprovenError
        return compare(a, b)

    return decided


# Each operator on plain arrays, and on integers that may be dynamic sizes.
_ELEMENTWISE: dict[str, tuple[Any, Any]] = {
    "Add": (np.add, operator.add),
    "Sub": (np.subtract, operator.sub),
    "Mul": (np.multiply, operator.mul),
    "Div": (np.divide, _truncated_quotient),
    "Mod": (None, _remainder),
    "Neg": (np.negative, operator.neg),
    "Min": (np.minimum, sizes.minimum),
    "Max": (np.maximum, sizes.maximum),
    "Equal": (np.equal, _equal),
    "Less": (np.less, _compared(_less)),
    "Greater": (np.greater, _compared(lambda a, b: _less(b, a))),
    "Sqrt": (np.sqrt, None),
    "Reciprocal": (np.reciprocal, None),
    "Floor": (np.floor, None),
    "Ceil": (np.ceil, None),
    "Not": (np.logical_not, None),
    "And": (np.logical_and, None),
    "Or": (np.logical_or, None),
}


# The operators whose small results are followed.
CONTENT_OPS = frozenset(_ELEMENTWISE) | ops.RESHAPES | ops.SHAPE_READERS
CONTENT_OPS |= ops.names("Cast CastLike Concat ConstantOfShape Expand Gather Range ReduceProd Slice Transpose Where")


def _elementwise(op_type: str, operands: list[Array]) -> Any:
    on_arrays, on_sizes = _ELEMENTWISE[op_type]
    integers = operands[0].dtype.kind in "iuO"
    if (function := on_sizes if integers else on_arrays) is None:
        raise UnprovenError
    if integers:
        function = np.frompyfunc(function, 1 if op_type == "Neg" else 2, 1)
        operands = [operand.astype(object) for operand in operands]
    return functools.reduce(function, operands) if op_type in ("Min", "Max") else function(*operands)
