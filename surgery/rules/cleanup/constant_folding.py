"""Ops whose results do not depend on the model's inputs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import Array, constant, derived, is_random, ops, runtime, stored, subgraphs
from surgery.graph.facts import SMALL
from surgery.graph.schema import signature_of
from surgery.rewrite import Builder, Match, Replacement, Tensor, rule, var
from surgery.rules.recognise.queries import plain_op, static_shape
from surgery.text import in_bytes

_T = ir.DataType
_RUNNABLE = {_T.BOOL, _T.FLOAT16, _T.FLOAT, _T.DOUBLE, _T.INT8, _T.INT16, _T.INT32, _T.INT64}
_RUNNABLE |= {_T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64}
_KEPT_BYTES = 2**18  # a larger result is computed only when its numbers are needed
_MOST_RUNS = 16  # a lazy result that would take more runs than this to compute is stored at once
_RUNS = "surgery.runs"  # key of a lazy tensor's `meta`: how many runs computing it takes
_FEW_READERS = 16
_NARROW_WEIGHT = 1024  # elements; a weight this large is taken to be stored in a narrow type on purpose
_INT8_WEIGHT = 256  # the same for int8, down to the smallest that `quantize` stores so


@rule(var("y"), grouped=True)
def constant_folding(match: Match, build: Builder, y: Tensor) -> Replacement | None:
    """Compute ahead of time the ops that read only constants or fixed sizes.

    ONNX Runtime computes them, and large results only when they are saved. One fold may grow the model by 128 kB or
    1% of its weights, whichever is more. Random ops, control flow, Q/DQ and integer products stay, and so do the Cast
    of a weight that is stored in a narrower type and whatever reads an initializer that a caller may replace.
    """
    node, op_type = y.node, plain_op(y)
    if node is None or op_type in ("", "Constant") or (op_type == "Identity" and not y.is_output):
        return None
    if _is_small_constant(y):
        goes_with_readers = y.use_count <= _FEW_READERS and y.use_count == sum(map(_is_folded, y.readers))
        return None if goes_with_readers else build.weight(y.data)
    if not _reads_constants(match, node) or not any(output.use_count for output in y.outputs):
        return None
    operands = match.tensors(node.inputs)
    if op_type in ("Cast", "CastLike") and _may_be_narrow_on_purpose(operands[0].data):
        match.expect(y.dtype is not None and y.dtype.bitwidth <= operands[0].data.dtype.bitwidth)
    planned = [_bytes(output) for output in y.outputs]
    _check_growth(match, operands, sum(size or 0 for size in planned))
    if y.is_constant:
        return build.weight(y.data)
    results = _results(match, node, operands, lazily=None not in planned and sum(filter(None, planned)) > _KEPT_BYTES)
    _check_growth(match, operands, sum(result.nbytes for result in results))
    match.account_for(*y.outputs)
    return {old: build.weight(new) for old, new in zip(y.outputs, results, strict=True)}


def _may_be_narrow_on_purpose(weight: ir.TensorProtocol) -> bool:
    return weight.size >= (_INT8_WEIGHT if weight.dtype == _T.INT8 else _NARROW_WEIGHT)


def _is_small_constant(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.data.size <= SMALL


def _is_folded(reader: Tensor) -> bool:
    return _is_small_constant(reader) and plain_op(reader) != "Identity"


def _reads_constants(match: Match, node: ir.Node) -> bool:
    if not all(value is None or match.tensor(value).is_constant for value in node.inputs):
        return False
    return not (node.domain or node.op_type in ops.QUANTISED or is_random(node) or subgraphs(node))


def _bytes(tensor: Tensor) -> int | None:
    shape, dtype = static_shape(tensor), tensor.dtype
    if shape is None or dtype is None or dtype == _T.STRING:
        return None
    return math.prod(shape) * dtype.bitwidth // 8


def _check_growth(match: Match, operands: Sequence[Tensor], size: int) -> None:
    allowed = match.workspace.allowed_growth
    if size <= allowed:
        return
    growth = size - sum(_freed(match, operand) for operand in set(operands))
    if growth > allowed:
        match.expect(all(stored(operand.value) or _is_small_constant(operand) for operand in operands))
        match.refuse(f"storing the result would add {in_bytes(growth)} to the model", match.root)


def _freed(match: Match, operand: Tensor) -> int:
    """The bytes saved by dropping a weight, once its other readers are folded too."""
    if not stored(operand.value) or operand.is_output or operand.use_count > _FEW_READERS:
        return 0
    freed = _bytes(operand) or 0
    for node in operand.value.consumers():
        if node is not match.root.node:
            results = [_bytes(result) for result in match.tensors(node.outputs)]
            if None in results or not _reads_constants(match, node):
                return 0
            freed -= sum(filter(None, results))
    return max(freed, 0)


def _results(match: Match, node: ir.Node, operands: Sequence[Tensor], *, lazily: bool) -> list[ir.TensorProtocol]:
    outputs = match.root.outputs
    match.expect(all(tensor.dtype in _RUNNABLE for tensor in (*operands, *outputs)))
    if node.op_type in ("Div", "Mod") and not operands[1].is_float:
        match.expect(operands[1].array.all())  # an integer division by zero can end the process
    run = match.given(_runner(node))
    runs = 1 + sum(operand.data.meta.get(_RUNS, 0) for operand in operands)
    if not lazily or runs > _MOST_RUNS or node.op_type.startswith(("Gather", "Scatter")):  # an index may be wrong
        try:
            return [ir.Tensor(array) for array in run()]
        except _RunError:  # it fails in the model too, perhaps in a branch that is never taken
            match.expect(False)
    results = []
    for index, output in enumerate(outputs):
        compute = functools.partial(lambda chosen: run()[chosen], index)
        results.append(derived(compute, match.given(output.dtype), match.given(static_shape(output))))
        results[-1].meta[_RUNS] = runs
    return results


class _RunError(SurgeryError):
    """ONNX Runtime could not compute an op."""


def _runner(node: ir.Node) -> Callable[[], list[Array]] | None:
    """A function that runs a node on the constants that it reads now. None if ONNX Runtime has no kernel for it."""
    if (known := signature_of(node)) is None:
        return None
    names = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    feed = {name: data for name, value in zip(names, node.inputs, strict=True) if (data := constant(value)) is not None}
    results = [f"y{index}" if value.name else "" for index, value in enumerate(node.outputs)]
    copy = onnx.helper.make_node(node.op_type, names, results)
    copy.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    inputs = [onnx.helper.make_tensor_value_info(name, data.dtype, None) for name, data in feed.items()]
    graph = onnx.helper.make_graph([copy], "fold", inputs, [onnx.ValueInfoProto(name=name) for name in results if name])
    opset = onnx.helper.make_opsetid("", max(known.schema.since_version, 7))
    model, label = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8).SerializeToString(), node.name

    def run() -> list[Array]:
        arrays = {name: data.numpy() for name, data in feed.items()}
        try:
            return list(_session(model).run(None, arrays))
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise _RunError(f"ONNX Runtime cannot compute {label}: {error}. Reject the constant folding.") from error

    return None if _session(model) is None else run


@functools.lru_cache(maxsize=128)
def _session(model: bytes) -> Any:
    try:
        return runtime.session(model, enable_cpu_mem_arena=False)
    except Exception:  # ONNX Runtime's errors share no narrower class
        return None
