"""Aim at sizes, for many regions at once: skip those that treat all sizes alike, and search once for each structure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from weakref import WeakKeyDictionary

from surgery.graph import ops
from surgery.graph.sizes import Size
from surgery.parity.regions.aiming.size_aims import Planner
from surgery.parity.regions.aiming.size_limits import POSITION_TABLES, geometry, limits_of
from surgery.parity.regions.aiming.size_search import SizeFindings, SizeSearch
from surgery.parity.regions.aiming.sized_region import Marks, SizedRegion
from surgery.parity.regions.region import Origin, Region
from surgery.run.baseline import Baseline
from surgery.run.inputs.size_conditions import dims_text, proven_dims
from surgery.run.inputs.size_space import SizeSpace
from surgery.run.program import Program
from surgery.run.runner import Runner

__all__ = ["SizeFindings", "aim_at_sizes", "space_of"]

# Two forms made of these alone, which agree at a few different sizes, agree at all.
_ALIKE_AT_ALL_SIZES = (
    ops.ELEMENTWISE | ops.NORMALISING | ops.REDUCTIONS | ops.QDQ | ops.names(
        """MatMul Gemm Transpose Unsqueeze Constant CastLike Dropout BatchNormalization GlobalAveragePool GlobalMaxPool
        FastGelu QuickGelu"""
    )
)  # fmt: skip
_WINDOWED = ops.names("Conv FusedConv ConvTranspose MaxPool AveragePool")
_BLIND_TO_AXES = ops.ELEMENTWISE | ops.QDQ | _WINDOWED | {"BatchNormalization", "Constant"}  # one size shows all
_SMALL = 8  # elements; a larger float weight holds no size

_spaces: WeakKeyDictionary[Baseline, SizeSpace] = WeakKeyDictionary()


def aim_at_sizes(runner: Runner, regions: Sequence[Region], seed: int) -> list[SizeFindings]:
    """For each region, the sizes that were reached and missed, and the tensors of those at which its sides differ."""
    marks, shared, found = Marks(), dict[Hashable, SizeFindings](), []
    for region in regions:
        origin, findings = region.origin, SizeFindings()
        if origin and (space := space_of(runner, origin)) and _may_depend_on_sizes(region, origin, space):
            sized = SizedRegion(region, origin, space, seed)
            if (structure := _structure(sized, marks)) in shared:
                findings = shared[structure]
            else:
                planner = Planner(runner, sized, _fixed(region, space))
                search = SizeSearch(runner, planner, planner.aims(limits_of(sized, marks)))
                findings = search.findings()
                shared |= {} if search.suspicious else {structure: findings}
        found.append(findings)
    return found


def space_of(runner: Runner, origin: Origin) -> SizeSpace | None:
    baseline = origin.baseline
    if baseline not in _spaces and (feeds := baseline.trials(runner).feeds):
        _spaces[baseline] = SizeSpace(baseline.program, feeds, baseline.points.values())
    return _spaces.get(baseline)


def _may_depend_on_sizes(region: Region, origin: Origin, space: SizeSpace) -> bool:
    sides, program = (region.before, region.after), origin.program
    names = [origin.name(key) for key in (*region.keys[0], *region.keys[1])]
    if not region.before.outputs or not names or None in names:
        return False
    kinds = {kind for side in sides for kind in _kinds(side)}
    if not kinds.isdisjoint(("NonMaxSuppression", "Loop", "NonZero", "Compress")):
        return True
    if not space.axes and not space.found_bounds:
        return False
    rewired = set(region.keys[0]) != set(region.keys[1])
    if kinds <= {"Identity", "Unsqueeze"} and not rewired and (region.only is None or region.only):
        return False  # they move no element, and do the same at every size
    if not program.activations.issuperset(names) or (region.only is not None and not region.only):
        return True
    shapes = [proven_dims(program, name or "") for name in names]
    if all(shape is not None and all(isinstance(dim, int) for dim in shape) for shape in shapes):
        return False
    windows = [Counter(_windows(side)) for side in sides]
    if rewired or kinds - _ALIKE_AT_ALL_SIZES - _WINDOWED or windows[0] != windows[1]:
        return True
    return bool(kinds - _BLIND_TO_AXES) and not _seen_at_several_sizes(region, origin)


def _kinds(program: Program) -> Iterator[str]:
    """The ops that compute on the region's inputs. A call stands for its body, unless that has windows of its own."""
    constants = set[str]()
    pending: list[tuple[str, str, str]] = []
    for op in program.all_ops:
        if all(name in constants or (name in program.weights and name not in program.fed) for name in op.reads):
            constants.update(op.outputs)
        else:
            idle = op.kind == "Cast" and program.dtypes.get(op.inputs[0]) == op.get("to")
            pending.append((op.domain, "Identity" if idle else op.kind, op.overload))
    called = set()
    while pending:
        if (key := pending.pop()) not in program.functions:
            yield key[1]
        elif key not in called:
            called.add(key)
            inner = [(node.domain, node.op_type, node.overload) for node in program.functions[key].node]
            pending += inner
            yield from (key[1] for _, kind, _ in inner if kind in _WINDOWED)


def _windows(program: Program) -> Iterator[Hashable]:
    for op in program.all_ops:
        if op.kind in _WINDOWED:
            yield geometry(program.dims(op.inputs[1]) if "Conv" in op.kind else None, op)


def _seen_at_several_sizes(region: Region, origin: Origin) -> bool:
    """Whether each dynamic axis of the region's inputs had more than one size on the feeds."""
    for key in dict.fromkeys((*region.keys[0], *region.keys[1])):
        shapes = [getattr(value, "shape", ()) for value in region.captured(key).values()]
        dims = proven_dims(origin.program, origin.name(key) or "")
        for axis, sizes in enumerate(zip(*shapes, strict=False)):
            if len(set(sizes)) == 1 and (dims is None or not isinstance(dims[axis], int)):
                return False
    return True


def _fixed(region: Region, space: SizeSpace) -> set[int]:
    """The input sizes that the edited model states as numbers, so that it need not take any others."""
    return {
        space.symbols.index(dim)
        for name, dims in space.input_dims.items()
        for dim, now in zip(dims, region.after.shapes.get(name) or (), strict=False)
        if isinstance(dim, Size) and isinstance(now, int)
    }


def _structure(sized: SizedRegion, marks: Marks) -> Hashable:
    """What two regions share if they differ only in names, and in weights that hold no sizes and no positions."""
    region, origin = sized.region, sized.origin.program

    def weight(program: Program, name: str) -> int:
        tensor, readers = program.weights[name], program.readers.get(name, ())
        picked = any(op.kind in ops.COPYING or op.kind in POSITION_TABLES or op.kind == "Cast" for op in readers)
        counts = tensor.dtype.is_integer() and tensor.dtype.bitwidth > 16
        return marks.of_weight(program, name, by_values=tensor.size <= _SMALL or counts or picked)

    def outer(name: str) -> Hashable:
        if reader := origin.producers.get(name):
            source = reader.inputs[0] if reader.kind in ops.SHAPE_READERS else name
            return marks.of_op(reader) if source != name else origin.dtypes.get(name), dims_text(
                proven_dims(origin, source)
            )
        return weight(sized.above, name) if name in origin.weights and name not in origin.fed else name

    above = marks.along(origin, sized.above.ops, outer)
    places = {key: index for index, key in enumerate(sized.names)}
    found: list[Hashable] = [sized.own, sized.reached, region.gated, *sized.switches]
    found += [above[name] if name in above else outer(name) for name in sized.names.values()]
    for program, keys in zip((region.before, region.after), region.keys, strict=True):
        inputs = {name: ("input", places[key]) for name, key in zip(program.inputs, keys, strict=True)}

        def leaf(name: str, program: Program = program, inputs: dict[str, Hashable] = inputs) -> Hashable:  # type: ignore[assignment]
            return inputs.get(name) or (weight(program, name) if name in program.weights else name)

        own = marks.along(program, program.ops, leaf)
        found += [own[name] if name in own else leaf(name) for name in program.outputs]
        calls = any((op.domain, op.kind, op.overload) in program.functions for op in program.all_ops)
        found += [function.SerializeToString() for function in program.functions.values() if calls]
    return tuple(found)
