"""Find a tensor again in another export of a model, by what surrounds it and never by its name or its numbers.

These hashes are part of the recipe format: a change to them needs a new version.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import onnx_ir as ir

from surgery import graph
from surgery.graph.schema import signature_of
from surgery.graph.shapes.content_rules import literal

_REACH = 4  # ops each way; far enough to tell an attention block's query, key and value apart
_indexes: WeakKeyDictionary[ir.Graph, "Index"] = WeakKeyDictionary()


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=6).hexdigest()


def _hash(*parts: object) -> str:
    return _digest(ascii(parts))


class Index:
    """Three views of each tensor: all that leads to it, all that follows from it, and its neighbourhood."""

    def __init__(self, model: ir.Model) -> None:
        nodes = list(graph.all_nodes(model.graph))
        values = _in_order(model.graph)
        own = {value: _own(value, model.graph) for value in values}
        sources = {value: _sources(value) for value in values}
        readers: dict[ir.Value, list[tuple[str, ir.Value]]] = {value: [] for value in values}
        for value in values:
            for slot, source in enumerate(sources[value]):
                if source is not None:
                    readers[source].append((f"{slot}:", value))
        ends = {value: str(index) for index, value in enumerate(model.graph.outputs)}

        def up(value: ir.Value, known: dict[ir.Value, str]) -> str:
            return _digest(",".join([own[value], *["" if each is None else known[each] for each in sources[value]]]))

        def down(value: ir.Value, known: dict[ir.Value, str]) -> str:
            following = sorted([slot + known[each] for slot, each in readers[value]])
            return _digest(";".join([own[value], ends.get(value, ""), *following]))

        before: dict[ir.Value, str] = {}
        after: dict[ir.Value, str] = {}
        for value in values:
            before[value] = up(value, before)
        for value in reversed(values):
            after[value] = down(value, after)
        # Nothing leads to a weight, so it goes by what leads to its readers.
        before |= {value: _digest("<" + down(value, before)) for value in values if _weight(value) is not None}
        near_before, near_after = own, own
        for _ in range(_REACH):
            near_before = {value: up(value, near_before) for value in values}
            near_after = {value: down(value, near_after) for value in values}

        self._keys: dict[str, tuple[str, ...]] = {}
        self._holders: dict[str, list[str]] = defaultdict(list)
        for value in values:
            near, name = _digest(near_before[value] + near_after[value]), value.name or ""
            whole, before_and_near = _digest(f"{before[value]}>{after[value]}"), _digest(f"{before[value]}~{near}")
            self._keys[name] = (whole, before[value], after[value], before_and_near, near)
            for key in self._keys[name]:
                self._holders[key].append(name)
        self.outputs = {node.name or "": out.name or "" for node in nodes for out in node.outputs[::-1] if out.name}
        self.makers = {out.name or "": node.name or "" for node in nodes for out in node.outputs}
        self.interface = {value.name or "" for value in (*model.graph.inputs, *model.graph.outputs)}

    @staticmethod
    def of(model: ir.Model) -> "Index":
        """The index of a model that no longer changes."""
        if model.graph not in _indexes:
            _indexes[model.graph] = Index(model)
        return _indexes[model.graph]

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._keys

    def place(self, tensor: str) -> str:
        """The whole view of a tensor, followed by each partial one that is enough to tell it from every other."""
        whole, *partial = self._keys[tensor]
        return " ".join([whole, *(key for key in partial if len(self._holders[key]) == 1)])

    def candidates(self, place: str) -> list[str]:
        """The tensors that a place may mean. Where the model has changed and its views disagree, there are several."""
        whole, *partial = place.split() or [""]
        if whole in self._holders:
            return self._holders[whole]
        found = [self._holders[key] for key in partial if key in self._holders]
        certain = [names for names in found if len(names) == 1]
        return list(dict.fromkeys(name for names in certain or found for name in names))


def _own(value: ir.Value, main: ir.Graph) -> str:
    if (data := _weight(value)) is not None:
        return _hash("weight", int(data.dtype), list(data.shape))
    if (node := value.producer()) is not None:
        return _hash(_label(node), value.index())
    assert value.graph is not None
    return _hash("input", list(value.graph.inputs).index(value), value.graph is main)


def _sources(value: ir.Value) -> list[ir.Value | None]:
    if (node := value.producer()) is None or _weight(value) is not None:
        return []
    held = sorted((name, item) for name, item in node.attributes.items() if item.type is ir.AttributeType.GRAPH)
    sources = [*node.inputs, *(result for _, item in held for result in item.value.outputs)]
    while sources and sources[-1] is None:
        sources.pop()
    return sources


def _in_order(body: ir.Graph) -> list[ir.Value]:
    values = list(dict.fromkeys([*body.inputs, *body.initializers.values()]))
    for node in body:
        values += [value for inner in graph.subgraphs(node) for value in _in_order(inner)]
        values += [value for value in node.outputs if value.name]
    return values


def _weight(value: ir.Value | None) -> ir.TensorProtocol | None:
    """An exporter shares equal weights through an Identity, which the next training run makes different."""
    while value is not None and (node := value.producer()) is not None and not node.domain:
        if node.op_type != "Identity" or not node.inputs:
            return literal(node) if node.op_type == "Constant" else None
        value = node.inputs[0]
    return None if value is None else value.const_value


def _label(node: ir.Node) -> str:
    known = signature_of(node)
    settings = [(name, _setting(attribute)) for name, attribute in sorted(node.attributes.items())]
    stated = [(name, value) for name, value in settings if known is None or known.defaults.get(name) != value]
    weights = [None if (data := _weight(value)) is None else tuple(data.shape) for value in node.inputs]
    return _hash(node.domain, node.op_type, stated, [(slot, shape) for slot, shape in enumerate(weights) if shape])


def _setting(attribute: ir.Attr) -> Any:
    value = attribute.value
    if isinstance(value, list | tuple):
        return list(value) if _plain(value) else len(value)
    return value if _plain([value]) else attribute.type.name


def _plain(items: Iterable[object]) -> bool:
    return all(isinstance(item, int | float | str) for item in items)
