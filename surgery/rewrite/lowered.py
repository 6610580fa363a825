"""Remember which nodes a user's rule wrote in the place of fewer, so that no built-in rule puts them together again."""

from collections import Counter
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from surgery.graph import DOMAIN

_LOWERED_FROM = "surgery.lowered_from"  # in a node's `meta`: the op types that the lowering did away with


def _op_types(nodes: Iterable[ir.Node]) -> Counter[str]:
    return Counter(node.op_type for node in nodes if node.op_type != "Constant")


def mark_if_lowering(old: Sequence[ir.Node], planned: Sequence[ir.Node]) -> None:
    """Mark the nodes of a rewrite that gives more ops than it takes, or as many of other types."""
    before, after = _op_types(old), _op_types(planned)
    gone = frozenset(before.keys() - after.keys())
    if after.total() > before.total() or (gone and after.total() == before.total()):
        for node in planned:
            node.meta[_LOWERED_FROM] = gone | lowered_from(old)


def mark_parts(old: Sequence[ir.Node], planned: Sequence[ir.Node], made: Sequence[ir.Node]) -> None:
    """Pass the planned nodes' marks on to the model's, and the old nodes' to a function into which they go."""
    for plan, node in zip(planned, made, strict=True):
        if _LOWERED_FROM in plan.meta.data:
            node.meta[_LOWERED_FROM] = plan.meta[_LOWERED_FROM]
        elif node.domain == DOMAIN and (inherited := lowered_from(old)):
            node.meta[_LOWERED_FROM] = inherited


def has_lowerings(nodes: Iterable[ir.Node]) -> bool:
    return any(_LOWERED_FROM in node.meta.data for node in nodes)


def lowered_from(nodes: Iterable[ir.Node]) -> frozenset[str]:
    """The op types that these nodes were written in the place of."""
    return frozenset(op_type for node in nodes for op_type in node.meta.data.get(_LOWERED_FROM, ()))


def undoes_lowering(old: Sequence[ir.Node], new: Iterable[ir.Node]) -> bool:
    """Whether a rewrite brings a lowered op back, or merges the parts. `new` includes the contents of functions."""
    if not (parts := [node for node in old if _LOWERED_FROM in node.meta.data]):
        return False
    made = _op_types(new)
    merges = len(parts) > 1 and bool(made) and bool(_op_types(parts) - made)
    return merges or not lowered_from(parts).isdisjoint(made.keys() - _op_types(old).keys())
