"""Non-maximum suppression after a detector: its ops, the same in NumPy, and inputs that try each threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.building.fitting import Fitting
from surgery.edits.building.ports import cast
from surgery.edits.building.resize import write_placement
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.write import NodeWriter
from surgery.rewrite.stage import Probe

MAKES_BOXES = "surgery.makes_boxes"  # in the `meta` of the NonMaxSuppression that `postprocess` added
_ONE_PICTURE = "surgery.one_picture"  # there too: whether it was written for a batch of 1
FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_NEAR = 1e-4  # how close to a threshold the probes go


def box_axis_of(name: str, shape: Stated) -> int:
    """The axis that counts a detector's boxes: the dynamic or the longer of the last two."""
    rows, columns = (size if isinstance(size, int) else np.inf for size in shape[1:])
    if rows == columns:
        raise SurgeryError(f"{name!r} is {shown(shape)}. Say which axis counts the boxes, with box_axis=1 or 2.")
    return 1 if rows > columns else 2


def refuse_a_new_batch(before: ir.Model, after: ir.Model) -> None:
    """An NMS for one picture would run on a batch, and give the boxes of all its pictures as one list."""
    single = {node.name for node in before.graph if node.meta.get(_ONE_PICTURE) and _batch_of(node) == 1}
    if single:
        graph.infer(after)
    if any(node.name in single and _batch_of(node) != 1 for node in after.graph):
        raise SurgeryError(
            "The NMS was added for a batch of 1, so it would mix the pictures' boxes. Undo it, set the shape, and add "
            "it again, which gives a `batch_index`."
        )


def _batch_of(node: ir.Node) -> graph.Dim | None:
    return (graph.dims(node.inputs[0]) or [None])[0]


@dataclass(frozen=True)
class Suppression:
    """It reads the detector's output, then its scores if they are apart, then the picture if it was resized."""

    box_axis: int
    scores_axis: int | None  # the axis that counts the boxes in the scores, if they are a tensor of their own
    objectness: bool
    corners: bool
    score_threshold: float
    iou_threshold: float
    max_boxes: int
    per_class: bool
    one_picture: bool
    fitting: Fitting | None

    # The graph

    def write(self, write: NodeWriter, reads: Sequence[ir.Value]) -> list[ir.Value]:
        """Boxes, scores, classes and each box's picture, the best first."""
        boxes, scores = self._candidates(write, reads)
        best = write.op("ReduceMax", scores, axes=[1])
        classes = write.op("ArgMax", scores, axis=1)
        if self.per_class:  # a box competes only in its best class
            count = write.op("Gather", write.op("Shape", scores), write.constant(1))
            each = write.op("Unsqueeze", write.op("Range", 0, count, 1), axes=[1])
            scores = write.op("Where", write.op("Equal", each, classes), best, -1.0)
        limits = (
            write.constant([self.max_boxes]),
            write.constant([self.iou_threshold], FLOAT),
            write.constant([self.score_threshold], FLOAT),
        )
        kept = write.op("NonMaxSuppression", boxes, scores if self.per_class else best, *limits)
        write.written[-1].meta.update({MAKES_BOXES: True, _ONE_PICTURE: self.one_picture})
        # Each as its picture and its number, which index the last two axes of the tensors below.
        kept = write.op("Gather", kept, write.constant([0, 2]), axis=1)
        best, classes = (write.op("Squeeze", value, axes=[1]) for value in (best, classes))
        kept = self._best_first(write, kept, write.op("GatherND", best, kept), boxes)
        boxes, best, classes = (write.op("GatherND", value, kept) for value in (boxes, best, classes))
        if self.fitting is not None:
            boxes = _to_picture(write, boxes, reads[-1], self.fitting)
        return [boxes, best, classes] + ([] if self.one_picture else [_pictures(write, kept)])

    def _candidates(self, write: NodeWriter, reads: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
        """Corners as [batch, boxes, 4], and scores as [batch, classes, boxes]."""

        def features_first(value: ir.Value, box_axis: int) -> ir.Value:
            value = cast(write, value, FLOAT)
            return value if box_axis == 2 else write.op("Transpose", value, perm=[0, 2, 1])

        def part(value: ir.Value, start: int, end: int = 2**31 - 1) -> ir.Value:
            return write.op("Slice", value, starts=[start], ends=[end], axes=[1])

        x = features_first(reads[0], self.box_axis)
        scores = (
            part(x, 4 + self.objectness) if self.scores_axis is None else features_first(reads[1], self.scores_axis)
        )
        if self.objectness:
            scores = write.op("Mul", scores, part(x, 4, 5))
        if self.corners:
            boxes = part(x, 0, 4)
        else:
            centre, half = part(x, 0, 2), write.op("Mul", part(x, 2, 4), 0.5)
            boxes = write.op("Concat", write.op("Sub", centre, half), write.op("Add", centre, half), axis=1)
        return write.op("Transpose", boxes, perm=[0, 2, 1]), scores

    def _best_first(self, write: NodeWriter, kept: ir.Value, scores: ir.Value, boxes: ir.Value) -> ir.Value:
        """Sort the kept boxes of all classes, and leave each picture its `max_boxes`."""
        order = write.node("TopK", [scores, write.op("Shape", scores)], outputs=2).outputs[1]
        kept = write.op("Gather", kept, order)
        if not self.per_class:
            return kept
        if self.one_picture:
            return write.op("Slice", kept, starts=[0], ends=[self.max_boxes], axes=[0])
        batch = write.op("Range", 0, write.op("Gather", write.op("Shape", boxes), write.constant(0)), 1)
        picture = write.op("Gather", kept, write.constant([0]), axis=1)
        counts = write.op("CumSum", write.op("Cast", write.op("Equal", picture, batch), to=INT64), write.constant(0))
        rank = write.op("Squeeze", write.op("GatherElements", counts, picture, axis=1), axes=[1])
        rows = write.op("Squeeze", write.op("NonZero", write.op("Less", rank, self.max_boxes + 1)), axes=[0])
        return write.op("Gather", kept, rows)

    # The same in NumPy

    def reference(self, *reads: Array) -> list[Array]:
        table = np.moveaxis(reads[0], self.box_axis, 1).astype(np.float32)
        if self.scores_axis is None:
            scores = table[..., 4 + self.objectness :]
        else:
            scores = np.moveaxis(reads[1], self.scores_axis, 1).astype(np.float32)
        scores = scores * table[..., 4:5] if self.objectness else scores
        boxes = table[..., :4]
        if not self.corners:
            boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
        best, classes = scores.max(-1), scores.argmax(-1)
        groups = classes if self.per_class else np.zeros_like(classes)
        found = [(n, i) for n in range(len(boxes)) for i in self._survivors(boxes[n], best[n], groups[n])]
        found.sort(key=lambda at: (-best[at], at[0], groups[at], at[1]))
        pictures, numbers = np.array(found, np.int64).reshape(-1, 2).T
        boxes = boxes[pictures, numbers]
        if self.fitting is not None:
            axis = self.fitting.height_axis
            boxes = self.fitting.to_picture(boxes, *reads[-1].shape[axis : axis + 2]).astype(np.float32)
        results = [boxes, best[pictures, numbers], classes[pictures, numbers].astype(np.int64)]
        return results if self.one_picture else [*results, pictures]

    def _survivors(self, boxes: Array, scores: Array, groups: Array) -> list[int]:
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas = (high - low).prod(1)
        waiting = np.lexsort((groups, -scores))
        waiting, kept = waiting[scores[waiting] > np.float32(self.score_threshold)], list[int]()
        while len(waiting) and len(kept) < self.max_boxes:
            first, waiting = waiting[0], waiting[1:]
            kept.append(int(first))
            shared = np.maximum(np.minimum(high[first], high[waiting]) - np.maximum(low[first], low[waiting]), 0).prod(
                1
            )
            with np.errstate(all="ignore"):
                overlaps = shared / (areas[first] + areas[waiting] - shared) > np.float32(self.iou_threshold)
            waiting = waiting[~(overlaps & (groups[waiting] == groups[first]))]
        return kept

    def probes(self, rng: np.random.Generator, values: Sequence[Array]) -> list[Probe]:
        """A generated picture shows a detector nothing, so these are made-up detections."""
        batch, count, features = np.moveaxis(values[0], self.box_axis, 1).shape
        classes = features - 4 - self.objectness if self.scores_axis is None else values[1].shape[3 - self.scores_axis]
        height, width = self.fitting.size if self.fitting else (640, 640)

        def probe(aim: str, boxes: Array, best: Array, labels: Array, picture: tuple[int, int]) -> Probe:
            """From centres and sizes, each with one score and class. The other boxes score nothing."""
            table, scores = np.zeros((batch, count, 5)), np.zeros((batch, count, classes))
            used = np.arange(min(len(boxes), count))
            if self.corners:
                boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
            share = np.sqrt(best) if self.objectness else np.ones_like(best)
            table[:, used] = np.column_stack([boxes, share])[used]
            scores[:, used] = ((best / share)[:, None] * rng.uniform(0, 0.9, (len(best), classes)))[used]
            scores[:, used, labels[used]] = (best / share)[used]
            return Probe(aim, self._packed(values, table[..., : 4 + self.objectness], scores, picture))

        def scattered(number: int, size: float) -> tuple[Array, Array, Array]:
            boxes = np.hstack([rng.uniform(0, 1, (number, 2)), rng.uniform(size / 2, size, (number, 2))])
            best = rng.uniform(max(self.score_threshold, 1e-3), 1, number)
            return boxes * ([width, height] * 2), best, rng.integers(0, classes, number)

        overlaps = np.clip([self.iou_threshold - _NEAR, self.iou_threshold + _NEAR], 0, 1)
        shifts = 64 * (1 - overlaps) / (1 + overlaps)
        pairs = np.array([[40 + x, y, 64, 64] for y, shift in zip((40, 120), shifts, strict=True) for x in (0, shift)])
        above = self.score_threshold + (1 - self.score_threshold) * np.array([0.9, 0.8, 0.7, 0.6])
        around = np.maximum(self.score_threshold + np.array([-_NEAR, _NEAR]), 1e-9)
        crowd, best, labels = scattered(200, 0.5)
        return [
            probe("overlaps on both sides of the IoU threshold", pairs, above, np.zeros(4, int), (height, width)),
            probe("scores on both sides of their threshold", pairs[::2], around, np.zeros(2, int), (height, width)),
            probe("a crowd in a wide picture", crowd, best, labels % 3, (123, 457)),
            probe("more boxes than are kept", *scattered(min(2 * self.max_boxes + 8, 2000), 0.01), (311, 97)),
            probe("no boxes", crowd[:0], best[:0], labels[:0], (height, width)),
        ]

    def _packed(self, like: Sequence[Array], boxes: Array, scores: Array, picture: tuple[int, int]) -> list[Array]:
        """Boxes and scores as the detector has them, and a blank picture of this size."""
        if self.scores_axis is None:
            values = [np.moveaxis(np.concatenate([boxes, scores], -1), 1, self.box_axis)]
        else:
            values = [np.moveaxis(boxes, 1, self.box_axis), np.moveaxis(scores, 1, self.scores_axis)]
        if self.fitting is not None:
            shape, axis = like[-1].shape, self.fitting.height_axis
            values.append(np.zeros((*shape[:axis], *picture, *shape[axis + 2 :])))
        return [value.astype(old.dtype, order="C") for value, old in zip(values, like, strict=True)]


def _pictures(write: NodeWriter, kept: ir.Value) -> ir.Value:
    return write.op("Gather", kept, write.constant(0), axis=1)


def _to_picture(write: NodeWriter, boxes: ir.Value, picture: ir.Value, fitting: Fitting) -> ir.Value:
    place, x_then_y = write_placement(write, picture, fitting.height_axis, fitting), write.constant([1, 0, 1, 0])
    given, resized, start = (write.op("Gather", each, x_then_y) for each in (place.given, place.resized, place.start))
    moved = write.op("Mul", write.op("Sub", boxes, start), write.op("Div", given, resized))
    return write.op("Min", write.op("Relu", moved), given)
