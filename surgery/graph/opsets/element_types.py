"""Whether an opset and ONNX Runtime take a node's element types, and casts around a node where they do not."""

import onnx_ir as ir

from surgery.graph import ops, runtime
from surgery.graph.operands import slot
from surgery.graph.opsets.changes import cast
from surgery.graph.schema import Signature
from surgery.graph.write import NodeWriter

_T = ir.DataType
# The types that hold every value of another, the cheapest first.
_WIDER = {
    **dict.fromkeys((_T.BOOL, _T.INT8, _T.UINT8, _T.INT16, _T.UINT16), (_T.INT32, _T.INT64, _T.FLOAT)),
    **dict.fromkeys((_T.INT32, _T.UINT32), (_T.INT64, _T.DOUBLE)),
    **dict.fromkeys((_T.FLOAT16, _T.BFLOAT16), (_T.FLOAT,)),
    _T.FLOAT: (_T.DOUBLE,),
}
# These only pick or compare elements, so any type that holds them gives the same result.
_PICKING = (ops.COPYING | ops.PREDICATES) | ops.names(
    """ArgMax ArgMin Clip Compress Max MaxPool Min NonZero Pad ReduceMax ReduceMin Relu ReverseSequence Scatter Shape
    Sign Size TopK Trilu Unique Where"""
)
# On integers these give the same low bits in a wider integer type.
_WRAPPING = ops.names("Abs Add CumSum Div Gemm MatMul Mod Mul Neg Sub")
_NOT_BY_VALUE = ops.names("BitCast Cast CastLike Constant If Loop Scan")


def _variables(node: ir.Node, known: Signature) -> dict[str, ir.DataType]:
    """The element type that each of the schema's type variables has at this node."""
    slots = [(slot(known, index), value) for index, value in enumerate(node.inputs)]
    slots += [(slot(known, index, output=True), value) for index, value in enumerate(node.outputs)]
    return {
        formal.variable: value.type.dtype
        for formal, value in reversed(slots)
        if formal.variable and value is not None and type(value.type) is ir.TensorType
    }


def has_kernel(node: ir.Node, known: Signature) -> bool:
    """Whether ONNX Runtime has a CPU kernel for this version of the op, at the node's types."""
    return _has_kernel(known, _variables(node, known))


def _has_kernel(known: Signature, variables: dict[str, ir.DataType]) -> bool:
    as_float = {name: _T.FLOAT if dtype == _T.FLOAT16 else dtype for name, dtype in variables.items()}  # it casts
    return any(
        all(f"tensor({dtype.name.lower()})" in types[name] for name, dtype in bound.items() if name in types)
        for types in _kernels(known)
        for bound in (variables, as_float)
    )


def keeps_kernels(old: Signature, new: Signature) -> bool:
    """Whether ONNX Runtime has kernels for the new version of an op at all the types that it has for the old one."""
    before, after = (
        {kind for types in _kernels(known) for kinds in types.values() for kind in kinds} for known in (old, new)
    )
    return before <= after


def _kernels(known: Signature) -> list[dict[str, list[str]]]:
    """A kernel with no last version serves its first alone."""
    version, kernels = known.schema.since_version, runtime.kernels().get(("", known.schema.name), ())
    return [types for first, last, types in kernels if first == version or first < version <= last < 2**31 - 1]


def widened(write: NodeWriter, node: ir.Node, known: Signature) -> list[ir.Value] | None:
    """The node's outputs, computed in a wider type that gives the same values. None if there is no such type."""
    variables = _variables(node, known)
    formal = slot(known, 1 if node.op_type == "Where" else 0)
    if (dtype := variables.get(formal.variable)) is None or node.op_type in _NOT_BY_VALUE:
        return None
    for wide in _WIDER.get(dtype, ()):
        wraps = node.op_type in _WRAPPING and wide.is_integer()
        exact = node.op_type in _PICKING or wraps or dtype.is_floating_point()
        if exact and formal.takes(wide) and _has_kernel(known, variables | {formal.variable: wide}):
            inputs = [
                cast(write, value, wide) if value and slot(known, index).variable == formal.variable else value
                for index, value in enumerate(node.inputs)
            ]
            twin = write.node(node.op_type, inputs, node.attributes.values(), len(node.outputs))
            return [cast(write, new, old.dtype) for old, new in zip(node.outputs, twin.outputs, strict=True)]
    return None
