"""What a user's own target forbids, and the check that no rewrite adds to it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.graph import DOMAIN, all_nodes, dims, param, subgraphs
from surgery.graph.shapes.inference import Inference
from surgery.rewrite.plugins import (
    BUILT_IN_BLOCKS,
    Functions,
    Plugin,
    VendorOp,
    attributes_for,
    block_name,
    plain_name,
    stated_by,
)
from surgery.rewrite.refusal import RefusalError

HIGH_RANK = "rank"  # counted beside the types of forbidden ops
_DEEPEST_CALL = 16
_PLAIN_ATTRIBUTES = {ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")}


@dataclass(frozen=True)
class Limits:
    name: str = ""
    ops: frozenset[str] | None = None  # as `domain::Type` outside the standard domain; None allows all
    max_rank: int | None = None
    plugins: Mapping[str, Plugin] = field(default_factory=dict)  # by the block's plain name

    def allows(self, op_type: str, domain: str = "") -> bool:
        """Whether a node of this type may stay. A Constant may, since it is exported as a weight."""
        name = f"{domain}::{op_type}" if domain else op_type
        return self.ops is None or name in self.ops or name == "Constant" or self.plugin(op_type) is not None

    def is_too_high(self, value: ir.Value | None) -> bool:
        return self.max_rank is not None and len(dims(value) or ()) > self.max_rank

    def has_high_rank(self, node: ir.Node) -> bool:
        """Whether a node reads or makes a tensor of too high a rank. A Constant counts where it is read."""
        return node.op_type != "Constant" and any(map(self.is_too_high, (*node.inputs, *node.outputs)))

    def plugin(self, block: str) -> Plugin | None:
        return self.plugins.get(plain_name(block)) if self.plugins else None

    def vendor_op(self, node: ir.Node, functions: Functions) -> VendorOp | None:
        """How a node is written if it is a plugin: a block that a rule made for one, or a node of a plugin's name."""
        if not self.plugins:
            return None
        function = functions.get(node.op_identifier())
        if function is not None and (stated := stated_by(function)) is not None:
            planned = self.plugin(stated.block)
            fits = all(index is None or index in range(len(node.inputs)) for index in stated.inputs)
            return stated if planned is not None and planned.op == stated.op and fits else None
        block = node.op_type if self.plugin(node.op_type) else block_name(node.op_type)
        # A built-in block that was made for another target may hold more than the vendor's op computes.
        if (plugin := self.plugin(block)) is None or (node.domain == DOMAIN and block in BUILT_IN_BLOCKS):
            return None
        given = {**(function.attributes if function else {}), **node.attributes}
        given = {name: each for name, each in given.items() if each.value is not None}
        if any(each.type not in _PLAIN_ATTRIBUTES for each in given.values()):
            return None
        own = {name: param(node, name, each.value) for name, each in given.items()}
        for value in (plugin.attributes or {}).values():  # a default counts too, where the plugin asks for it
            if isinstance(value, str) and isinstance(default := param(node, value[1:]), int | float | str | list):
                own.setdefault(value[1:], default)
        with contextlib.suppress(RefusalError):
            return VendorOp(block, plugin.op, range(len(node.inputs)), attributes_for(plugin, block, own))
        return None

    def exported_nodes(self, node: ir.Node, model: ir.Model | _Scope, depth: int = 0) -> Iterator[ir.Node]:
        """What a node is in the exported file: itself, or the nodes in the function that it calls."""
        function = model.functions.get(node.op_identifier())
        if function is None or self.vendor_op(node, model.functions) is not None:
            yield node
        elif depth < _DEEPEST_CALL:
            for inner in all_nodes(Inference(model.opset_imports, model.functions).body_of_call(node, function)):
                yield from self.exported_nodes(inner, model, depth + 1)

    def breaches(self, nodes: Iterable[ir.Node], model: ir.Model | _Scope) -> Counter[str]:
        """How many of the exported nodes have each forbidden type, and how many touch a tensor of too high a rank."""
        found = Counter[str]()
        for outer in nodes:
            inside = [outer, *(inner for body in subgraphs(outer) for inner in all_nodes(body))]
            for node in (each for member in inside for each in self.exported_nodes(member, model)):
                if self.lacks(node, model.functions):
                    found[f"{node.domain}::{node.op_type}" if node.domain else node.op_type] += 1
                if self.has_high_rank(node):
                    found[HIGH_RANK] += 1
        return found

    def lacks(self, node: ir.Node, functions: Functions) -> bool:
        """Whether the op of an exported node is forbidden."""
        if self.ops is None or self.vendor_op(node, functions) is not None:
            return False
        name = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        return name not in self.ops and name != "Constant"

    def check(self, old: list[ir.Node], new: list[ir.Node], model: ir.Model, added: Iterable[ir.Function]) -> None:
        """Raise `RefusalError` if `new`, with the `added` functions, breaks the limits where `old` did not."""
        scope = _Scope(model.opset_imports, {**model.functions, **{each.identifier(): each for each in added}})
        lost = [vendor.op for node in old if (vendor := self.vendor_op(node, scope.functions)) is not None]
        exported = (each for node in new for each in self.exported_nodes(node, scope))
        computes = any(node.op_type not in ("Constant", "Identity") for node in new)
        if lost and computes and not any(self.vendor_op(node, scope.functions) for node in exported):
            raise RefusalError(f"it would take the plugin {lost[0]} apart")
        if not (after := self.breaches(new, scope)):
            return
        before = self.breaches(old, scope)
        # A function may hold nothing that has to be lowered, since lowering would have to open it again.
        calls = [node for node in new if node.op_identifier() in scope.functions]
        more = (after - before) | self.breaches(calls, scope)
        if before[HIGH_RANK] and not calls and any(name != HIGH_RANK for name in before - after):
            del more[HIGH_RANK]  # an op was lowered at the rank that it had
        if lacking := sorted(set(more) - {HIGH_RANK}):
            raise RefusalError(f"it needs {' and '.join(lacking)}, which {self.name} lacks")
        if more:
            raise RefusalError(f"it needs a tensor of a rank above {self.max_rank}, the highest that {self.name} takes")


@dataclass(frozen=True)
class _Scope:
    """A model's opsets and functions, with those that a rewrite would add."""

    opset_imports: Mapping[str, int]
    functions: Functions
