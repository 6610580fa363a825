"""Softmax, top-k, pooling and normalisation after an output: each as ops, in NumPy, and inputs that try it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, proven_shape, shown
from surgery.edits.building.ports import cast, need_opset
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.write import NodeWriter
from surgery.rewrite.stage import Probe

_TINY_NORM, _TINY_COUNT = 1e-12, 1e-9  # the floors of torch's normalize and of sentence-transformers' pooling


@dataclass(frozen=True)
class Output:
    """The output that is processed, and the writer for the ops after it."""

    draft: Draft
    write: NodeWriter
    value: ir.Value
    name: str
    dtype: ir.DataType
    shape: Stated

    def widened(self) -> ir.Value:
        """Half types are too coarse for sums and exponentials."""
        return self.value if self.dtype == ir.DataType.DOUBLE else cast(self.write, self.value, ir.DataType.FLOAT)

    def axis(self, axis: int) -> int:
        if not -len(self.shape) <= axis < len(self.shape):
            raise SurgeryError(f"{self.name!r} is {shown(self.shape)}, which has no axis {axis}.")
        return axis % len(self.shape)

    def need_three_axes(self, what: str) -> None:
        if len(self.shape) != 3:
            raise SurgeryError(f"{self.name!r} is {shown(self.shape)}, and this needs {what}. Choose another output.")


@dataclass(frozen=True)
class Result:
    values: Sequence[tuple[str, ir.Value, Stated]]  # each with its usual name and its shape
    reference: Callable[..., Sequence[Array]]
    detail: str
    probes: Callable[[np.random.Generator, Sequence[Array]], Sequence[Probe]]
    also_reads: Sequence[ir.Value] = ()
    also_replaces: Sequence[ir.Value] = ()
    selects: bool = False


def _spread_values(rng: np.random.Generator, values: Sequence[Array]) -> list[Probe]:
    """Small and large numbers in place of the output, which may hardly vary on generated inputs."""
    noise = rng.standard_normal(values[0].shape)
    sizes = {"small values": 1e-3, "large values": 30}
    return [Probe(aim, [(size * noise).astype(values[0].dtype)]) for aim, size in sizes.items()]


def _write_softmax(write: NodeWriter, x: ir.Value, axis: int, rank: int) -> ir.Value:
    if write.opset >= 13 or axis == rank - 1:
        return write.op("Softmax", x, axis=axis)
    order = [{axis: rank - 1, rank - 1: axis}.get(each, each) for each in range(rank)]  # it flattens from its axis on
    return write.op("Transpose", write.op("Softmax", write.op("Transpose", x, perm=order), axis=rank - 1), perm=order)


def _softmax_of(x: Array, axis: int) -> Array:
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True)).astype(x.dtype)


def add_softmax(output: Output, axis: int = -1) -> Result:
    axis = output.axis(axis)
    result = cast(output.write, _write_softmax(output.write, output.widened(), axis, len(output.shape)), output.dtype)
    values = [(output.name, result, output.shape)]
    return Result(values, lambda x: [_softmax_of(x, axis)], f"softmax over axis {axis}", _spread_values)


def add_l2_normalize(output: Output, axis: int = -1) -> Result:
    axis, write, x = output.axis(axis), output.write, output.widened()
    need_opset(output.draft, "l2-normalize", 8)
    norm = write.op("Sqrt", write.op("ReduceSum", write.op("Mul", x, x), axes=[axis]))
    result = cast(write, write.op("Div", x, write.op("Max", norm, _TINY_NORM)), output.dtype)

    def reference(x: Array) -> list[Array]:
        return [
            (x / np.maximum(np.linalg.norm(x.astype(np.float64), axis=axis, keepdims=True), _TINY_NORM)).astype(x.dtype)
        ]

    return Result([(output.name, result, output.shape)], reference, f"length 1 along axis {axis}", _spread_values)


def add_top_k(output: Output, k: int = 5, axis: int = -1, softmax: bool = False) -> Result:
    axis, write = output.axis(axis), output.write
    need_opset(output.draft, "top-k", 11)
    if isinstance(size := output.shape[axis], int) and k > size:
        raise SurgeryError(
            f"{output.name!r} has {size} values along axis {axis}, so k cannot be {k}. Give a smaller k."
        )
    x = output.widened()
    scores, classes = write.node("TopK", [x, write.constant([k])], [ir.AttrInt64("axis", axis)], outputs=2).outputs
    if softmax:  # ranked by the logits, since probabilities that round to 0 would tie
        scores = write.op("GatherElements", _write_softmax(write, x, axis, len(output.shape)), classes, axis=axis)
    shape = [k if each == axis else dim for each, dim in enumerate(output.shape)]

    def reference(x: Array) -> list[Array]:
        best = np.take(np.argsort(-x.astype(np.float64), axis, kind="stable"), range(k), axis)
        return [np.take_along_axis(_softmax_of(x, axis) if softmax else x, best, axis), best.astype(np.int64)]

    values = [("scores", cast(write, scores, output.dtype), shape), ("classes", classes, shape)]
    return Result(values, reference, f"top {k}{', as probabilities' if softmax else ''}", _spread_values, selects=True)


def _token_mask(output: Output, name: str, dtype: ir.DataType | None) -> tuple[ir.Value, ir.Value]:
    """The mask, and its columns for the output's tokens: with a cache it also covers earlier ones."""
    mask, write = output.draft.outer_tensor(name), output.write
    shape = proven_shape(mask) or [None, None]
    sizes = [(a, b) for a, b in zip(shape, output.shape, strict=False) if isinstance(a, int) and isinstance(b, int)]
    if len(shape) != 2 or any(a < b for a, b in sizes) or mask is output.value:
        raise SurgeryError(
            f"The mask {name!r} is {shown(shape)}, and {output.name!r} is {shown(output.shape)}. "
            "Give one with a value for each token, such as the attention mask."
        )
    weights = cast(write, mask, dtype or ir.DataType.FLOAT)
    if (graph.dims(mask) or ())[1:] != (graph.dims(output.value) or (None, None))[1:2]:
        need_opset(output.draft, "A mask of another length", 10)
        tokens = write.op("Gather", write.op("Shape", output.value), write.constant([1]))
        weights = write.op("Slice", weights, write.op("Mul", tokens, -1), ends=[2**31 - 1], axes=[1])
    return mask, weights


def _padded_values(rng: np.random.Generator, values: Sequence[Array]) -> list[Probe]:
    noise = rng.standard_normal(values[0].shape).astype(values[0].dtype)
    if len(values) == 1:
        return [Probe("other values", [noise])]
    mask = values[1]
    columns, padding = np.arange(mask.shape[1]), max(noise.shape[1] // 3, 1)
    rows = {
        "padding on the right": columns < len(columns) - padding,
        "padding on the left": columns >= len(columns) - noise.shape[1] + padding,
        "no padding": columns >= 0,
        "only padding": columns < 0,
    }
    return [
        Probe(aim, [noise, np.broadcast_to(row, mask.shape).astype(mask.dtype, order="C")]) for aim, row in rows.items()
    ]


def add_mean_pool(output: Output, mask: str | None = None) -> Result:
    output.need_three_axes("[batch, tokens, features]")
    need_opset(output.draft, "mean-pool", 8)
    write, x, masks = output.write, output.widened(), []
    if mask is None:
        result = write.op("ReduceMean", x, axes=[1], keepdims=0)
    else:
        given, weights = _token_mask(output, mask, x.dtype)
        masks.append(given)
        total = write.op(
            "ReduceSum", write.op("Mul", x, write.op("Unsqueeze", weights, axes=[2])), axes=[1], keepdims=0
        )
        result = write.op("Div", total, write.op("Max", write.op("ReduceSum", weights, axes=[1]), _TINY_COUNT))

    def reference(x: Array, mask: Array | None = None) -> list[Array]:
        weights = (np.ones(x.shape[:2]) if mask is None else mask[:, -x.shape[1] :].astype(np.float64))[..., None]
        return [((x * weights).sum(1) / np.maximum(weights.sum(1), _TINY_COUNT)).astype(x.dtype)]

    detail = f"mean of the tokens that {mask} marks" if mask else "mean of all tokens, padding too"
    values = [(output.name, cast(write, result, output.dtype), output.shape[::2])]
    return Result(values, reference, detail, _padded_values, masks)


def add_last_token(output: Output, mask: str | None = None) -> Result:
    output.need_three_axes("[batch, tokens, features]")
    write, x, masks = output.write, output.value, []
    if mask is None:
        result = write.op("Gather", x, write.constant(-1), axis=1)
    else:
        need_opset(output.draft, "last-token with a mask", 11)
        given, weights = _token_mask(output, mask, None)
        masks.append(given)
        last = write.op("ArgMax", write.op("CumSum", weights, write.constant(1)), axis=1)  # the first of equal sums
        batch = write.op("Range", 0, write.op("Gather", write.op("Shape", x), write.constant(0)), 1)
        result = write.op("GatherND", x, write.op("Concat", write.op("Unsqueeze", batch, axes=[1]), last, axis=1))

    def reference(x: Array, mask: Array | None = None) -> list[Array]:
        rows = np.ones(x.shape[:2]) if mask is None else mask[:, -x.shape[1] :]
        return [np.stack([each[np.flatnonzero(row).max(initial=0)] for each, row in zip(x, rows, strict=True)])]

    detail = f"the last token that {mask} marks" if mask else "the last position, padding or not"
    return Result([(output.name, result, output.shape[::2])], reference, detail, _padded_values, masks)
