"""Which input axes a new shape changes, and which of them are a batch."""

from collections.abc import Mapping

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated

Place = tuple[str, int]  # an input and one of its axes
SAMPLES = 3
_BATCH_NAMES = ("b", "bs", "n")


def is_batch(axis: int, rank: int, old: int, name: str | None) -> bool:
    """Whether an axis that had the size `old`, and now has this name or none, counts independent samples."""
    name = (name or "").lower()
    return "batch" in name or (axis == 0 and (old == 1 or (rank > 1 and not name) or name in _BATCH_NAMES))


def dynamic_axes(model: ir.Model, shapes: Mapping[ir.Value, Stated]) -> list[dict[Place, int | str | None]]:
    """The dynamic sizes of the inputs in `shapes`. For each, the axes that have it in any input, and its new form."""
    given = {port.name: shape for port, shape in shapes.items()}
    groups: dict[graph.Dim, dict[Place, int | str | None]] = {}
    for port in sorted(model.graph.inputs, key=lambda port: port.name not in given):
        for axis, dim in enumerate(graph.dims(port) or () if isinstance(port.type, ir.TensorType) else ()):
            if not isinstance(dim, int) and (port.name in given or dim in groups):
                new = given[port.name][axis] if port.name in given else next(iter(groups[dim].values()))
                groups.setdefault(dim, {})[port.name or "", axis] = new
    return list(groups.values())


class ResizedAxes:
    """The axes that had a fixed size and now have another one, or any. `baked` adds those that only took one."""

    def __init__(self, before: ir.Model, after: ir.Model, baked: Mapping[Place, int]) -> None:
        self.old: dict[Place, int] = {}
        self.batch: dict[Place, int] = {}  # the sizes to try
        self.other: dict[Place, int] = {}
        self.smaller: dict[Place, int] = {}  # a further try, with the first of the other dynamic sizes halved
        self.fixed = False  # whether the old size of an axis other than the batch is no longer allowed
        named: dict[graph.Dim, Place] = {}
        for was, port in zip(before.graph.inputs, after.graph.inputs, strict=True):
            shape = graph.dims(port) or ()
            for axis, (old, new) in enumerate(zip(graph.dims(was) or (), shape, strict=False)):
                old = baked.get(place := (port.name or "", axis), old)
                if isinstance(old, int) and old != new:
                    batch = is_batch(axis, len(shape), old, graph.sizes.public_name(new))
                    size = new if isinstance(new, int) else old * (SAMPLES if batch else 2)
                    self.old[place], (self.batch if batch else self.other)[place] = old, size
                    self.fixed |= isinstance(new, int) and not batch
                    named.setdefault(new, place)
        free = (dim for dim, place in named.items() if not isinstance(dim, int) and place in self.other)
        halved = next((dim for dim in free if self.old[named[dim]] > 1), None)
        for port in after.graph.inputs:  # an axis that already had the name goes along
            for axis, dim in enumerate(graph.dims(port) or ()):
                if not isinstance(dim, int) and dim in named and (place := (port.name or "", axis)) not in self.old:
                    group = self.batch if named[dim] in self.batch else self.other
                    self.old[place], group[place] = self.old[named[dim]], group[named[dim]]
                if halved is not None and dim == halved:
                    self.smaller[port.name or "", axis] = self.old[named[dim]] // 2
