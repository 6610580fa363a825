"""Have a model return what its caller would otherwise work out from an output."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, proven_shape, shown
from surgery.edits.arguments import FLAG, TENSOR
from surgery.edits.building.arguments import AXIS, COUNT, NEW_TENSORS, SHARE, one_of
from surgery.edits.building.fitting import FITTING
from surgery.edits.building.nms import Suppression, box_axis_of
from surgery.edits.building.ports import cast, need_opset, replace_outputs, type_and_shape
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.write import NodeWriter
from surgery.rewrite.stage import Probe, Stage
from surgery.text import counted, listing

_TINY_NORM, _TINY_COUNT = 1e-12, 1e-9  # the floors of torch's normalize and of sentence-transformers' pooling


@dataclass(frozen=True)
class _Output:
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
class _Result:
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


def _softmax(output: _Output, axis: int = -1) -> _Result:
    axis = output.axis(axis)
    result = cast(output.write, _write_softmax(output.write, output.widened(), axis, len(output.shape)), output.dtype)
    values = [(output.name, result, output.shape)]
    return _Result(values, lambda x: [_softmax_of(x, axis)], f"softmax over axis {axis}", _spread_values)


def _l2_normalize(output: _Output, axis: int = -1) -> _Result:
    axis, write, x = output.axis(axis), output.write, output.widened()
    need_opset(output.draft, "l2-normalize", 8)
    norm = write.op("Sqrt", write.op("ReduceSum", write.op("Mul", x, x), axes=[axis]))
    result = cast(write, write.op("Div", x, write.op("Max", norm, _TINY_NORM)), output.dtype)

    def reference(x: Array) -> list[Array]:
        return [
            (x / np.maximum(np.linalg.norm(x.astype(np.float64), axis=axis, keepdims=True), _TINY_NORM)).astype(x.dtype)
        ]

    return _Result([(output.name, result, output.shape)], reference, f"length 1 along axis {axis}", _spread_values)


def _top_k(output: _Output, k: int = 5, axis: int = -1, softmax: bool = False) -> _Result:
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
    return _Result(values, reference, f"top {k}{', as probabilities' if softmax else ''}", _spread_values, selects=True)


def _token_mask(output: _Output, name: str, dtype: ir.DataType | None) -> tuple[ir.Value, ir.Value]:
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


def _mean_pool(output: _Output, mask: str | None = None) -> _Result:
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
    return _Result(values, reference, detail, _padded_values, masks)


def _last_token(output: _Output, mask: str | None = None) -> _Result:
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
    return _Result([(output.name, result, output.shape[::2])], reference, detail, _padded_values, masks)


def _nms(
    output: _Output,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_boxes: int = 300,
    box_format: str = "cxcywh",
    objectness: bool | None = None,
    box_axis: int | None = None,
    scores: str | None = None,
    per_class: bool = True,
) -> _Result:
    output.need_three_axes("[batch, 4 + classes, boxes] or [batch, boxes, 4 + classes]")
    draft, name, shape = output.draft, output.name, output.shape
    need_opset(draft, "nms", 11)
    if (box_axis := box_axis_of(name, shape) if box_axis is None else output.axis(box_axis)) == 0:
        raise SurgeryError("Axis 0 is the batch. Give box_axis=1 or 2.")
    apart = [] if scores is None else [draft.output(scores)]
    scores_axis = _scores_axis(output, box_axis, apart[0]) if apart else None
    if objectness is None and box_axis == 1 and not apart and shape[2] != 5:
        raise SurgeryError(
            f"{name!r} is {shown(shape)}, which does not show whether a box's fifth number is its objectness, "
            "as in YOLOv5 and YOLOX, or its first class. Give objectness=True or False."
        )
    least, features = 4 + bool(objectness), shape[3 - box_axis]
    if isinstance(features, int) and (features != least if apart else features <= least):
        wanted = str(least) if apart else f"{least} and a score for each class"
        raise SurgeryError(
            f"{name!r} has {features} numbers for each box, and this needs {wanted}. "
            "Check `box_axis` and `objectness`, and name scores that are an output of their own with `scores=`."
        )
    if len(pictures := [value for value in draft.graph.inputs if value.meta.get(FITTING)]) > 1:
        raise SurgeryError(f"The boxes could belong to any of {listing(v.name for v in pictures)}. Resize only one.")
    fitting = pictures[0].meta[FITTING] if pictures else None
    one_picture = shape[0] == 1 or (fitting is not None and len(graph.dims(pictures[0]) or ()) == 3)
    limits = score_threshold, iou_threshold, max_boxes
    corners = box_format == "xyxy"
    steps = Suppression(box_axis, scores_axis, bool(objectness), corners, *limits, per_class, one_picture, fitting)
    made = steps.write(output.write, [output.value, *apart, *pictures])
    shapes: list[Stated] = [["detections", 4], ["detections"], ["detections"], ["detections"]]
    values = list(zip(("boxes", "scores", "classes", "batch_index"), made, shapes, strict=False))
    classes = f" of {counted(features - least, 'class', 'classes')}" if isinstance(features, int) and not apart else ""
    frame = f"the picture given as {pictures[0].name}" if pictures else "the model's own coordinates"
    detail = f"NMS{classes}, scores over {score_threshold:g}, IoU {iou_threshold:g}, with corners in {frame}"
    return _Result(values, steps.reference, detail, steps.probes, [*apart, *pictures], apart, selects=True)


def _scores_axis(output: _Output, box_axis: int, scores: ir.Value) -> int:
    shape, count = type_and_shape(scores)[1], output.shape[box_axis]
    axes = [axis for axis in (box_axis, 3 - box_axis) if len(shape) == 3 and shape[axis] == count]
    if not axes and len(shape) == 3 and not isinstance(count, int):
        axes = [axis for axis in (box_axis, 3 - box_axis) if not isinstance(shape[axis], int)]
    if not axes or scores is output.value:
        raise SurgeryError(
            f"The scores {scores.name!r} are {shown(shape)}, and the boxes {output.name!r} are {shown(output.shape)}. "
            "Name an output with a score for each box and class."
        )
    return axes[0]


# The parameters of each, after the output, are the options that it takes.
_KINDS: dict[str, Callable[..., _Result]] = {
    "softmax": _softmax,
    "top-k": _top_k,
    "nms": _nms,
    "mean-pool": _mean_pool,
    "last-token": _last_token,
    "l2-normalize": _l2_normalize,
}


def options_of(kind: str) -> list[str]:
    return list(inspect.signature(_KINDS[kind]).parameters)[1:]


@edit(
    "Postprocess",
    local=True,
    since=2,
    output=TENSOR,
    kind=one_of(*_KINDS),
    axis=AXIS.or_none(),
    k=COUNT.or_none(),
    softmax=FLAG.or_none(),
    mask=TENSOR.or_none(),
    score_threshold=SHARE.or_none(),
    iou_threshold=SHARE.or_none(),
    max_boxes=COUNT.or_none(),
    box_format=one_of("cxcywh", "xyxy").or_none(),
    objectness=FLAG.or_none(),
    box_axis=AXIS.or_none(),
    scores=TENSOR.or_none(),
    per_class=FLAG.or_none(),
    outputs=NEW_TENSORS.or_none(),
)
def postprocess(draft: Draft, output: str, kind: str, outputs: Sequence[str] | None = None, **given: Any) -> None:
    options = {key: value for key, value in given.items() if value is not None}
    if foreign := [key for key in options if key not in options_of(kind)]:
        raise SurgeryError(f"{kind} has no option `{foreign[0]}`. Its options are {', '.join(options_of(kind))}.")
    value = draft.output(output)
    dtype, shape = type_and_shape(value)
    if dtype not in graph.FLOATS:
        raise SurgeryError(f"{output!r} is {dtype.numpy().name}, and {kind} needs floats. Use `set_type` first.")
    need_opset(draft, kind, 7)
    write = draft.writer(draft.graph, value)
    result = _KINDS[kind](_Output(draft, write, value, output, dtype, shape), **options)
    usual = [name for name, _, _ in result.values]
    if len(set(names := outputs or usual)) != len(usual) or len(names) != len(usual):
        raise SurgeryError(f"{kind} gives {listing(usual)} here, so `outputs` needs {counted(len(usual), 'name')}.")
    named = [(name, made, stated) for name, (_, made, stated) in zip(names, result.values, strict=True)]
    former = replace_outputs(draft, [value, *result.also_replaces], named)
    reads = tuple(each.name or "" for each in (value, *result.also_reads))
    draft.touched += write.written
    draft.stage = Stage(False, reads, tuple(names), result.reference, former, result.probes, selects=result.selects)
    draft.subject, draft.detail = output, f"{', '.join(names)}: {result.detail}"
