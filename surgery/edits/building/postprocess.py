"""Have a model return what its caller would otherwise work out from an output."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.arguments import FLAG, TENSOR
from surgery.edits.building import mistakes
from surgery.edits.building.arguments import AXIS, COUNT, NEW_TENSORS, SHARE, one_of
from surgery.edits.building.fitting import FITTING
from surgery.edits.building.nms import Suppression, box_axis_of
from surgery.edits.building.output_steps import (
    Output,
    Result,
    add_l2_normalize,
    add_last_token,
    add_mean_pool,
    add_softmax,
    add_top_k,
)
from surgery.edits.building.ports import need_opset, replace_outputs, type_and_shape
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.rewrite.stage import Stage
from surgery.text import counted, listing


def _add_nms(
    output: Output,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_boxes: int = 300,
    box_format: str = "cxcywh",
    objectness: bool | None = None,
    box_axis: int | None = None,
    scores: str | None = None,
    per_class: bool = True,
) -> Result:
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
    return Result(values, steps.reference, detail, steps.probes, [*apart, *pictures], apart, selects=True)


def _scores_axis(output: Output, box_axis: int, scores: ir.Value) -> int:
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
_KINDS: dict[str, Callable[..., Result]] = {
    "softmax": add_softmax,
    "top-k": add_top_k,
    "nms": _add_nms,
    "mean-pool": add_mean_pool,
    "last-token": add_last_token,
    "l2-normalize": add_l2_normalize,
}


def _options_of(kind: str) -> list[str]:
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
    if foreign := [key for key in options if key not in _options_of(kind)]:
        raise SurgeryError(f"{kind} has no option `{foreign[0]}`. Its options are {', '.join(_options_of(kind))}.")
    value = draft.output(output)
    dtype, shape = type_and_shape(value)
    if dtype not in graph.FLOATS:
        raise SurgeryError(f"{output!r} is {dtype.numpy().name}, and {kind} needs floats. Use `set_type` first.")
    need_opset(draft, kind, 7)
    if kind == "softmax" or options.get("softmax"):
        draft.warnings += mistakes.second_softmax(value)
    if "axis" in _options_of(kind) and "axis" not in options:
        draft.warnings += mistakes.axis_of_a_map(value)
    if "mask" in options:
        draft.warnings += mistakes.ids_as_mask(draft.outer_tensor(options["mask"]))
    write = draft.writer(draft.graph, value)
    result = _KINDS[kind](Output(draft, write, value, output, dtype, shape), **options)
    usual = [name for name, _, _ in result.values]
    if len(set(names := outputs or usual)) != len(usual) or len(names) != len(usual):
        raise SurgeryError(f"{kind} gives {listing(usual)} here, so `outputs` needs {counted(len(usual), 'name')}.")
    named = [(name, made, stated) for name, (_, made, stated) in zip(names, result.values, strict=True)]
    former = replace_outputs(draft, [value, *result.also_replaces], named)
    reads = tuple(each.name or "" for each in (value, *result.also_reads))
    draft.touched += write.written
    draft.stage = Stage(False, reads, tuple(names), result.reference, former, result.probes, selects=result.selects)
    draft.subject, draft.detail = output, f"{', '.join(names)}: {result.detail}"
