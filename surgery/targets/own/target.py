"""The target that a user's description stands for: its obstacles, its lowerings and the form of its exports."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.graph import constant, dims, sizes
from surgery.graph.opsets.ir_version import oldest_ir_version
from surgery.graph.schema import standard_ops
from surgery.graph.write import hand_over
from surgery.parity.report.contents import Section
from surgery.rewrite.limits import Limits
from surgery.rewrite.plugins import Plugin, plain_name
from surgery.rules.lowering.proposals import lowering_rules, way_out
from surgery.targets.own import description
from surgery.targets.own.vendor_ops import plugin_sections, with_bodies, with_vendor_ops
from surgery.targets.target import Obstacle, Target, late, spelled
from surgery.text import counted, plural


@dataclass(frozen=True, kw_only=True)
class OwnTarget(Target):
    stated: description.Target
    _ways_out: dict[str, str] = field(default_factory=dict, compare=False)  # by what a lowering can tell of a node

    def model_obstacles(self, model: ir.Model) -> list[Obstacle]:
        found, highest = super().model_obstacles(model), self.stated.ir_version
        if highest is not None and (needed := _needed_ir_version(model)) > highest:
            reason = f"{self.title} takes IR version {highest} at most, and the model's types or inputs need {needed}"
            found.append(Obstacle("", "", reason, "Convert those tensors, or freeze the inputs with defaults", True))
        for value in model.graph.inputs if self.stated.static else ():
            if not _is_static(value):
                reason = f"{self.title} takes fixed shapes only, and the input {value.name} has a dynamic size"
                remedy = "Set its shape, or give --shapes on the command line"
                found.append(Obstacle(value.name or "", "input", reason, remedy, True))
        return found

    def obstacles_at(self, node: ir.Node, model: ir.Model) -> list[Obstacle]:
        assert self.limits is not None
        found: dict[tuple[str, str], str] = {}
        for inner in self.limits.exported_nodes(node, model):
            if self.limits.lacks(inner, model.functions):
                remedy = self._way_out(inner, model) if inner is node else "Open the function, and lower its ops"
                found[inner.op_type, f"{self.title} has no {spelled(inner)}"] = remedy
            ports = () if inner.op_type == "Constant" else (*inner.inputs, *inner.outputs)
            if rank := max((len(dims(value) or ()) for value in ports if self.limits.is_too_high(value)), default=0):
                reason = f"{self.title} takes tensors up to rank {self.limits.max_rank}, and this one has rank {rank}"
                found[inner.op_type, reason] = (
                    "Approve the lowering of its rank; if none is proposed, a near miss says why"
                )
        made = [value for value in node.outputs if value.name]
        if self.stated.static and all(map(_is_static, graph.reads(node))) and not all(map(_is_static, made)):
            reason = f"{self.title} takes fixed shapes only, and the shape of this result is not known in advance"
            found[node.op_type, reason] = "Cut the model before it, and compute the rest in your own code"
        return [Obstacle(node.name or "", op, reason, remedy, True) for (op, reason), remedy in found.items()]

    def sections(self, model: ir.Model) -> Iterator[Section]:
        assert self.limits is not None
        count = len(self.obstacles(model))
        left = f"{counted(count, 'obstacle')} to running it on {self.title} {plural(count, 'is', 'are')} left."
        text = f"It was not run on {self.title}, which takes {_in_words(self.stated)}."
        data = {"run": False, "target": description.as_data(self.stated)} | ({"caveat": left} if count else {})
        yield Section(self.title, f"{text} {left if count else 'It keeps to that.'}", data=data)
        yield from plugin_sections(model, self.limits, list(self.stated.plugins))

    def _way_out(self, node: ir.Node, model: ir.Model) -> str:
        """Finding it means trying the lowerings, so the layers of a model share the answer."""
        assert self.limits is not None
        if all(constant(value) is not None for value in node.outputs):
            return "Its result is constant: approve the clean-ups"
        if graph.subgraphs(node):
            return "Freeze the inputs or fix the sizes that decide what it runs, or cut the model there"
        facts = [(v.type, v.shape, constant(v) is None, graph.content(v)) for v in node.inputs if v is not None]
        key = repr((node.op_identifier(), node.version, list(node.attributes.values()), facts, len(node.outputs)))
        if key not in self._ways_out:
            self._ways_out[key] = way_out(node, model, self.limits)
        return self._ways_out[key]


@functools.lru_cache(maxsize=16)
def target_for(stated: description.Target) -> OwnTarget:
    plugins = {
        plain_name(block): Plugin(entry) if isinstance(entry, str) else Plugin(**entry)
        for block, entry in stated.plugins.items()
    }
    ops = None if stated.ops is None else frozenset({*stated.ops, *(plugin.op for plugin in plugins.values())})
    limits, opset = Limits(stated.name, ops, stated.max_rank, plugins), _highest_opset(stated)
    return OwnTarget(
        stated.name,
        stated.name,
        f"It takes {_in_words(stated)}. What it lacks is lowered, and functions are inlined on export.",
        lambda node: None,
        rules=late(*lowering_rules(limits)),
        withheld_ops=frozenset(op for op in standard_ops() if not limits.allows(op)),
        limits=limits,
        opsets=None if opset is None else range(1, opset + 1),
        default_opset_at_most=opset,
        static=stated.static,
        finish=functools.partial(_finish, stated, limits),
        runnable=with_bodies,
        stated=stated,
    )


def _highest_opset(stated: description.Target) -> int | None:
    """The stated one, or else the last that came out with the stated IR version."""
    if stated.opset is not None or stated.ir_version is None:
        return stated.opset
    return max(row[2] for row in onnx.helper.VERSION_TABLE if row[1] <= stated.ir_version)


def _in_words(stated: description.Target) -> str:
    limits = [
        "" if stated.ops is None else counted(len(stated.ops), "op"),
        "" if stated.max_rank is None else f"ranks up to {stated.max_rank}",
        "" if stated.opset is None else f"opsets up to {stated.opset}",
        "" if stated.ir_version is None else f"IR versions up to {stated.ir_version}",
        "fixed shapes" if stated.static else "",
        *(f"a plugin for {block}" for block in stated.plugins),
    ]
    return ", ".join(filter(None, limits)) or "anything"


def _is_static(value: ir.Value) -> bool:
    return (shape := dims(value)) is not None and isinstance(sizes.product(shape), int)


def _needed_ir_version(model: ir.Model) -> int:
    """What the model needs apart from its opset, which has a limit of its own, and its functions, which go."""
    return oldest_ir_version(model, content_only=True)


def _finish(stated: description.Target, limits: Limits, model: ir.Model) -> ir.Model:
    model = with_vendor_ops(model, limits)
    if limits.ops is not None and "Constant" not in limits.ops:
        _store_constants(model)
    if stated.ir_version is not None:
        model.ir_version = max(min(model.ir_version, stated.ir_version), _needed_ir_version(model))
    return model


def _store_constants(model: ir.Model) -> None:
    """Turn Constant nodes into weights."""
    for node in list(graph.all_nodes(model.graph)):
        if node.op_type == "Constant" and not node.domain and node.graph is not None:
            old = node.outputs[0]
            if (tensor := constant(old)) is not None and not old.is_graph_output():
                new = ir.Value(name=old.name, type=old.type, shape=old.shape, const_value=tensor)
                hand_over(old, new)
                (holder := node.graph).remove(node)
                holder.initializers.add(new)
