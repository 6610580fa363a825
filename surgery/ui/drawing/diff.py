"""Two graphs as one, with each node marked added, removed or changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import zip_longest

import onnx_ir as ir

from surgery.analysis.constants import stored_tensor
from surgery.graph import all_nodes
from surgery.ui.drawing import text
from surgery.ui.drawing.items import Item, bodies
from surgery.ui.drawing.order import depth_first, sources_of

REMOVED = "⟨removed⟩"
MOST_ALIGNED = 10_000


def merge(old: Sequence[Item], new: Sequence[Item]) -> list[Item]:
    pairs = _match(old, new)
    olds = {match: item for item, match in pairs.items()}
    renamed = {tensor: REMOVED + tensor for item in old for tensor in item.writes}
    for item, match in pairs.items():
        renamed.update(zip(item.writes, match.writes, strict=False))

    merged = []
    for item in old:
        if item not in pairs:
            reads = tuple(renamed[tensor] for tensor in item.reads if tensor in renamed)
            writes = {renamed[tensor]: label for tensor, label in item.writes.items()}
            merged.append(replace(item, id=REMOVED + item.id, reads=reads, writes=writes, facts=_mark(item, "removed")))
    kept = {tensor for item in olds for tensor in item.writes}
    for item in new:
        if item not in olds:
            merged.append(replace(item, facts=_mark(item, "added")))
            continue
        before = [renamed.get(tensor, tensor) for tensor in olds[item].reads]
        differences = _differences(olds[item], item)
        if before != list(item.reads) and kept.issuperset([*before, *item.reads]):
            differences.append("its inputs are connected differently")
        lost = tuple(tensor for tensor in before if tensor.startswith(REMOVED))
        facts = _mark(item, "changed") | {"differences": differences} if differences else item.facts
        merged.append(replace(item, reads=lost + item.reads, facts=facts) if lost or differences else item)
    return [merged[index] for index in depth_first(sources_of(merged))]


def _mark(item: Item, status: str) -> dict[str, object]:
    return item.facts | {"status": status}


def _op(item: Item) -> str:
    return item.kind if item.node is None else f"{item.node.domain}.{item.node.op_type}"


def _op_and_weights(item: Item) -> Hashable:
    return _op(item), *(port[2] for port in item.facts.get("ins", ()) if len(port) > 3)


def _match(old: Sequence[Item], new: Sequence[Item]) -> dict[Item, Item]:
    """Pair nodes of one op: by name where the two graphs share their names, and the rest by their place."""
    pairs: dict[Item, Item] = {}
    old, new = ([items[index] for index in depth_first(sources_of(items))] for items in (old, new))

    def by_key(key: Callable[[Item], Hashable]) -> dict[Item, Item]:
        taken = set(pairs.values())
        free = {key(item): item for item in new if item not in taken}
        return {item: free.pop(key(item)) for item in old if item not in pairs and key(item) in free}

    pairs |= by_key(lambda item: (_op(item), next(iter(item.writes), item.id)))
    pairs |= by_key(lambda item: (_op(item), item.id))
    # Exporters number their names, so a few equal names in two unrelated exports are chance.
    if 2 * len(pairs) < min(len(old), len(new)):
        pairs = {item: match for item, match in pairs.items() if item.node is None}
    for key in (_op_and_weights, _op):
        number = {item: index for index, pair in enumerate(pairs.items()) for item in pair}
        if len(old) + len(new) - len(number) > MOST_ALIGNED and list(map(key, old)) != list(map(key, new)):
            break
        # Pairs made so far stand in both sequences as landmarks.
        a, b = ([number.get(item, key(item)) for item in items] for items in (old, new))
        blocks = [(0, 0, len(a))] if a == b else SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
        for i, j, size in blocks:
            pairs.update(zip(old[i : i + size], new[j : j + size], strict=True))
    return pairs


def _differences(old: Item, new: Item) -> list[str]:
    if old.node is not None and new.node is not None:
        return _node_differences(old.node, new.node)
    (_, *before), (_, *after) = ((item.facts.get("ins") or item.facts["outs"])[0] for item in (old, new))
    return [f"{a} → {b}" for a, b in zip(before, after, strict=True) if a != b]


def _node_differences(old: ir.Node, new: ir.Node) -> list[str]:
    found = []
    for name in dict.fromkeys([*old.attributes, *new.attributes]):
        a, b = old.attributes.get(name), new.attributes.get(name)
        if a is None or b is None or not _same_attribute(old, new, name):
            before, after = ("unset" if side is None else text.attribute_text(side, 8) for side in (a, b))
            found.append(f"{name} differs" if before == after else f"{name}: {before} → {after}")
    for index, pair in enumerate(zip_longest(old.inputs, new.inputs)):
        x, y = (None if value is None else stored_tensor(value) for value in pair)
        if (x is None) != (y is None):
            found.append(f"input {index} is {'no longer' if y is None else 'now'} a constant")
        elif x is not None and y is not None and not _same_tensor(x, y):
            before, after = text.tensor_text(x), text.tensor_text(y)
            found.append(f"input {index} has other values" if before == after else f"input {index}: {before} → {after}")
    return found


def _same_attribute(old: ir.Node, new: ir.Node, name: str) -> bool:
    a, b = old.attributes[name], new.attributes[name]
    if a.type != b.type:
        return False
    if a.type == ir.AttributeType.TENSOR:
        return _same_tensor(a.value, b.value)
    if name not in bodies(old):
        return repr(a.value) == repr(b.value)
    return all(
        x is not None and y is not None and x.op_type == y.op_type and not _node_differences(x, y)
        for x, y in zip_longest(all_nodes(a.value), all_nodes(b.value))
    )


def _same_tensor(a: ir.TensorProtocol, b: ir.TensorProtocol) -> bool:
    if a is b:
        return True
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    return a.numpy().tolist() == b.numpy().tolist() if a.dtype == ir.DataType.STRING else a.tobytes() == b.tobytes()
