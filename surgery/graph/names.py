"""Give every node and value a name that is unique in the whole model, and remember what the file called it."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from surgery.graph.facts import STORED_NAME
from surgery.graph.walk import all_nodes, all_values


def unused(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with a number after it if the name is taken."""
    name, number = wanted, 1
    while any(name in names for names in taken):
        number += 1
        name = f"{wanted}_{number}"
    return name


def make_unique(graph: ir.Graph) -> None:
    nodes, values = list(all_nodes(graph)), list(all_values(graph))
    # The main graph's values go first, so that of two with one name, the one in a body is renamed.
    values.sort(key=lambda value: value.graph is not graph)
    _rename_repeats(nodes, [node.op_type for node in nodes])
    _rename_repeats(values, ["value"] * len(values))


def _rename_repeats(items: Sequence[ir.Node | ir.Value], kinds: list[str]) -> None:
    taken = {item.name or "" for item in items}
    seen = {""}
    for index, (item, kind) in enumerate(zip(items, kinds, strict=True)):
        name = item.name or ""
        if name in seen:
            item.meta[STORED_NAME] = name
            name = item.name = unused(f"{name or kind}_{index}", taken)
            taken.add(name)
        seen.add(name)


def rename_value(value: ir.Value, name: str) -> None:
    """Rename a value for good. The caller makes sure that the name is free."""
    value.meta.pop(STORED_NAME, None)
    tensor, value.const_value = value.const_value, None  # naming a value also names its tensor, which is shared
    value.name, value.const_value = name, tensor
