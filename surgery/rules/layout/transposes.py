"""Transposes that cancel across the ops between them."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from surgery.graph import ops, reads
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.any_layout import Movable, Order, inverse, movable
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged, transpose_steps
from surgery.text import in_bytes, plural

_MOST_OPS = 48  # in one rewrite; a longer run takes several
_MOST_DETOURS, _LONGEST_DETOUR = 8, 128  # a mask's readers would lead a search through every layer
_TYPICAL_SIZE = 32  # stands for a dynamic size when the elements that are moved are counted

Region = Mapping[ir.Node, Movable]
Cost = tuple[float, int]  # Transposes added, and elements more that they move


@rule(op.Transpose(...), title="Transposes that cancel", grouped=True)
def cancel_transposes(match: Match, build: Builder) -> Replacement | None:
    """Move Transposes through elementwise ops, Concat, Split, Slice, Pad and reductions, where that leaves fewer.

    The ops run in the other layout, with their axes renamed and their constants transposed. A channels-last model with
    a Transpose on each side of every Conv keeps only those at its inputs and outputs. The Transposes that are left
    never move more elements than before, and none is put beside a QuantizeLinear or DequantizeLinear. A reduction that
    belongs to a norm stays over the last axes.
    """
    order = match.given(_order_of(match.root))
    match.expect(not _is_identity(order))
    region = _cheapest(_grown(match, order), order)
    count, elements = _cost(region, order)
    match.expect(count < 0 and elements <= 0 and any(match.root in each.operands for each in region.values()))
    match.detail = f"{plural(-int(count), 'Transpose')} fewer, across {plural(len(region), 'op')}"

    moved: dict[Tensor, Tensor] = {}  # each tensor in the other layout
    for operand in _entering(region):
        source, needed = _way_in(operand, order)
        if source != operand:
            match.take(operand, shared=True)
        moved[operand] = _transposed(build, source, needed)
    replaced: dict[Tensor, Tensor | None] = {}
    for each in (region[node] for node in match.workspace.in_order(region)):
        match.take(each.results[0])
        weights = {weight: _moved_weight(match, build, weight, order, each) for weight in each.weights}
        swap = {operand: moved[operand] for operand in each.operands} | weights
        for result, new in zip(each.results, each.write(build, order, swap), strict=True):
            moved[result], made = new, dict[Order, Tensor]()
            for old, needed in _ways_out(result, each.order_after(order), region):
                match.take(old)
                if needed not in made:
                    made[needed] = _transposed(build, new, needed)
                replaced[old] = made[needed]
    return replaced


def _order_of(tensor: Tensor) -> Order | None:
    """The perm of the Transpose that makes a tensor."""
    if plain_op(tensor) != "Transpose":
        return None
    order = tensor.param("perm") or list(reversed(range(tensor.rank or 0)))
    return tuple(order) if order and sorted(order) == list(range(len(order))) else None


def _is_identity(order: Order) -> bool:
    return list(order) == sorted(order)


def _joined(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


def _transposed(build: Builder, x: Tensor, order: Order) -> Tensor:
    return arranged(build, x, transpose_steps(list(order)))


def _grown(match: Match, order: Order) -> Region:
    """The movable ops around the root's readers, as far as one replacement can stand for them."""
    region: dict[ir.Node, Movable] = {}
    waiting, met = deque(match.root.readers), set[ir.Node | None]()
    postponed: list[tuple[Movable, set[ir.Node]]] = []  # each with the detour that keeps it out
    while waiting and len(region) < _MOST_OPS and len(postponed) < _MOST_DETOURS:
        if (result := waiting.popleft()).node in met:
            continue
        met.add(result.node)
        if (found := movable(match, result, len(order))) is None:
            continue
        # An op that was left out for reading the region through this one may fit now.
        candidates, postponed = [(found, set[ir.Node]()), *postponed], []
        for each, known in candidates:
            stays = known and known.isdisjoint(region)
            if detour := known if stays else _detour(match, {**region, each.node: each}):
                postponed.append((each, detour))
                continue
            region[each.node] = each
            waiting += each.operands
            for tensor in (*each.operands, *(() if each.drops_axes else each.results)):
                waiting += tensor.readers
    return region


def _detour(match: Match, region: Region) -> set[ir.Node]:
    """The ops on a path that leaves the region and comes back, as through the Convs of a residual block.

    Empty if there is no such path. One that is too long to follow to its end counts too.
    """
    position = match.workspace.position
    start = min(position[node] for node in region)
    reader_of: dict[ir.Node, ir.Node] = {}
    pending = list(region)
    while pending:
        node = pending.pop()
        for maker in (value.producer() for value in reads(node)):
            if node not in region and (maker in region or len(reader_of) > _LONGEST_DETOUR):
                path = set[ir.Node]()
                while node not in region:
                    path.add(node)
                    node = reader_of[node]
                return path
            if (
                maker is not None
                and maker not in region
                and maker not in reader_of
                and position.get(maker, start) > start
            ):
                reader_of[maker] = node
                pending.append(maker)
    return set()


def _cheapest(region: Region, order: Order) -> Region:
    """Leave out ops at the region's edges, and keep the cheapest and then smallest region met on the way."""
    best, least = region, _cost(region, order)
    while region:
        smaller = [{node: each for node, each in region.items() if node is not edge} for edge in _edges(region)]
        cost, region = min(((_cost(each, order), each) for each in smaller), key=lambda pair: pair[0])
        if cost <= least:
            best, least = region, cost
    return best


def _edges(region: Region) -> list[ir.Node]:
    """The ops that no other in the region reads, or that read no other. Without one, no path leaves and comes back."""
    makers = {node: {value.producer() for value in reads(node)} & region.keys() for node in region}
    read = set[ir.Node]().union(*makers.values())
    return [node for node in reversed(list(region)) if node not in read or not makers[node]]


def _cost(region: Region, order: Order) -> Cost:
    added: list[Tensor] = []
    removed: list[Tensor] = []
    for operand in _entering(region):
        source, needed = _way_in(operand, order)
        if source != operand and not _read_outside(operand, region):
            removed.append(operand)
        if not _is_identity(needed):
            if source == operand and _is_quantised(operand):
                return math.inf, 0
            added.append(operand)
    for each in region.values():
        for result in each.results:
            ways = dict(_ways_out(result, each.order_after(order), region))
            if result in ways and not _is_identity(ways[result]) and _is_quantised(result):
                return math.inf, 0
            removed += [old for old in ways if old != result]
            added += [result for needed in set(ways.values()) if not _is_identity(needed)]
    return len(added) - len(removed), sum(map(_elements, added)) - sum(map(_elements, removed))


def _entering(region: Region) -> list[Tensor]:
    operands = (operand for each in region.values() for operand in each.operands)
    return [operand for operand in dict.fromkeys(operands) if operand.node not in region]


def _way_in(operand: Tensor, order: Order) -> tuple[Tensor, Order]:
    """The tensor and the Transpose that give an operand in the other layout."""
    if (made_by := _order_of(operand)) is None:
        return operand, inverse(order)
    return operand.inputs[0], _joined(made_by, inverse(order))


def _ways_out(result: Tensor, order: Order, region: Region) -> Iterator[tuple[Tensor, Order]]:
    """The tensors that the rest of the model needs of a result, each with the Transpose that makes it anew."""
    served: set[ir.Node | None] = {*region}
    for reader in result.readers:
        if (further := _order_of(reader)) is not None and len(further) == len(order):
            served.add(reader.node)
            yield reader, _joined(order, further)
    if _read_outside(result, served):
        yield result, order


def _read_outside(tensor: Tensor, nodes: Collection[ir.Node | None]) -> bool:
    readers = Counter(use.node for use in tensor.value.uses())
    return tensor.use_count > sum(count for node, count in readers.items() if node in nodes)


def _is_quantised(tensor: Tensor) -> bool:
    """Runtimes choose an integer kernel only for an op right between DequantizeLinear and QuantizeLinear."""
    return any(plain_op(each) in ops.QDQ for each in (tensor, *tensor.readers))


def _elements(tensor: Tensor) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in tensor.shape or ())


def _moved_weight(match: Match, build: Builder, weight: Tensor, order: Order, reader: Movable) -> Tensor:
    data, back = weight.data, inverse(order)
    small = data.nbytes <= match.workspace.allowed_growth
    reason = f"{weight.name} has other readers, and a transposed copy would add {in_bytes(data.nbytes)}"
    match.require(small or not _read_outside(weight, [reader.node]), reason, reader.results[0])
    full = [*[1] * (len(order) - len(data.shape)), *data.shape.numpy()]
    shape = [full[axis] for axis in back]
    while reader.axes is None and shape[:1] == [1]:  # broadcasting supplies these
        del shape[0]
    return build.weight(
        lambda: np.ascontiguousarray(data.numpy().reshape(full).transpose(back)).reshape(shape), data.dtype, shape
    )
