"""Find where a rewrite writes an op that fails on an empty tensor, which the old ops may have taken.

A cache is empty on every first run, so there the rewrite is refused. For any other size it states an assumption.
"""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from surgery.graph import DOMAIN, Dim, Size, dims, param, sizes
from surgery.graph.shapes.caches import PAST_SLOTS
from surgery.rewrite.refusal import RefusalError

_NEED_ELEMENTS = frozenset(
    {"Attention", "MultiHeadAttention", "GroupQueryAttention", "GlobalAveragePool", "GroupNormalization"}
)
_Test = Callable[[Dim | None], bool]  # whether a size may be 0; None stands for one that is not known


def check_empty_caches(model: ir.Model, old: Iterable[ir.Node], new: Iterable[ir.Node]) -> None:
    """Raise a `RefusalError` if a new op would fail on an empty cache, and no old op of its type does."""

    def follows_cache(dim: Dim | None) -> bool:
        return dim is not None and sizes.least(dim) < 1 and not _cache_lengths(model).isdisjoint(sizes.symbols(dim))

    if (failing := _failing(new, follows_cache)) and (failing := failing - _failing(old, follows_cache)):
        raise RefusalError(f"the new {min(failing)} would fail on an empty cache, which a first run has")


def non_empty_assumptions(model: ir.Model, old: Iterable[ir.Node], new: Iterable[ir.Node]) -> list[str]:
    """The one clause, unless an old op of the same type would fail on an empty tensor too."""
    if _failing(new, _is_dynamic) <= _failing(old, _is_dynamic):
        return []
    but = ", apart from a cache's length" if _cache_lengths(model) else ""
    return [f"no dynamic size is 0 at the rewritten nodes{but}"]


def _cache_lengths(model: ir.Model) -> set[Size]:
    lengths = (dim for value in model.graph.inputs for dim in dims(value) or ())
    return {dim for dim in lengths if isinstance(dim, Size) and sizes.least(dim) < 1}


def _is_dynamic(dim: Dim | None) -> bool:
    return not isinstance(dim, int)


def _failing(nodes: Iterable[ir.Node], may_be_0: _Test) -> set[str]:
    return {node.op_type for node in nodes if any(map(may_be_0, _needed_sizes(node)))}


def _needed_sizes(node: ir.Node) -> Sequence[Dim | None]:
    """The sizes of a node's inputs that it cannot take as 0."""
    if node.op_type == "Reshape":  # beside a size of 0, -1 could be any size
        target = param(node, "shape")
        if not isinstance(target, list) or -1 not in target:
            return []
        shape = dims(node.inputs[0])
        copied = [axis for axis, entry in enumerate(target) if entry == 0]
        return [dim for axis in copied for dim in ([None] if shape is None else shape[axis : axis + 1])]
    if node.op_type not in _NEED_ELEMENTS or node.domain == DOMAIN:
        return []
    past = PAST_SLOTS.get((node.domain, node.op_type), ())
    shapes = [dims(value) for slot, value in enumerate(node.inputs) if value is not None and slot not in past]
    return [dim for shape in shapes for dim in ([None] if shape is None else shape)]
