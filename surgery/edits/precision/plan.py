"""Work out each node's precision from the few that must stay in float32."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.graph import operands, ops
from surgery.graph.schema import signature_of
from surgery.graph.shapes.inference import Inference

LARGE = 1024  # elements; halving a smaller weight saves less than its Cast is worth
LARGEST = float(np.finfo(np.float16).max)
_WORST_ROUNDING = 1e-2  # of a weight, relative to its norm; float16's own is 3e-4
_NOT_ROUNDING = (
    ops.COPYING
    | ops.SHAPE_READERS
    | ops.names("Relu MaxPool GlobalMaxPool ReduceMax ReduceMin Neg Abs Cast ArgMax ArgMin")
)
_SENSITIVE = frozenset({"Sqrt", "Reciprocal", "Log", "Pow", "Exp", "Div"})  # they magnify what a Cast before them loses
_COSTLY = ops.PRODUCTS | ops.RECURRENT
_COUNTING = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


class Role(enum.Enum):
    COMPUTES = enum.auto()  # in the precision that the plan gives it
    FOLLOWS = enum.auto()  # rounds nothing, so it works in the type that it is given
    INDEXING = enum.auto()  # works out sizes, positions or masks, which stay exact
    FIXED = enum.auto()  # has no float16 form


@dataclass
class PrecisionPlan:
    half: set[ir.Node] = field(default_factory=set)
    reasons: dict[ir.Node, str] = field(default_factory=dict)  # for the nodes that stay in float32
    full_weights: Collection[ir.Node] = ()  # those whose weights stay in float32 too


def is_float32(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.TensorType) and value.type.dtype == ir.DataType.FLOAT


def weights_of(node: ir.Node) -> list[ir.TensorProtocol]:
    stored = [value for value in node.inputs if value is not None and is_float32(value) and graph.stored(value)]
    return [data for value in stored if (data := graph.constant(value)) is not None]


def takes_half(node: ir.Node, slot: int) -> bool:
    if (known := signature_of(node)) is None:
        return True  # a function, whose body has been looked into
    resizing = node.op_type in ("Resize", "Upsample") and slot > 0
    return not resizing and operands.slot(known, slot).takes(ir.DataType.FLOAT16)


def why_not_half(data: ir.TensorProtocol) -> str:
    """Why float16 cannot hold a weight. Empty if it can."""
    values = data.numpy().ravel()
    top = float(max(values.max(initial=0), -values.min(initial=0)))
    if not np.isfinite(top):
        values = values[np.isfinite(values)]
        top = float(np.abs(values).max(initial=0))
    if top > LARGEST:
        return f"a weight reaches {top:.3g}, and float16 ends at 65504"
    if 0 < top < 1e-2:
        wide = values.astype(np.float64)
        if np.linalg.norm(values.astype(np.float16) - wide) > _WORST_ROUNDING * np.linalg.norm(wide):
            return f"a weight of at most {top:.3g} is too small for float16"
    return ""


class Planner:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.nodes = list(graph.all_nodes(model.graph))
        self.roles: dict[ir.Node, Role] = {}  # of the nodes that read or make float32
        indexing: set[ir.Value] = set()
        for node in self.nodes:
            if node.op_type != "Constant" and any(map(is_float32, (*node.inputs, *node.outputs))):
                self.roles[node] = self._role(node, indexing)
                if self.roles[node] is Role.INDEXING:
                    indexing.update(node.outputs)

    def _role(self, node: ir.Node, indexing: Collection[ir.Value]) -> Role:
        if graph.subgraphs(node):
            return Role.INDEXING
        weights = weights_of(node)
        data = [value for value in node.inputs if value is not None and not graph.stored(value)]
        looks_up = node.op_type == "Gather" and weights and graph.constant(node.outputs[0]) is None
        exact = all((value in indexing and not _from_body(value)) or value.dtype in _COUNTING for value in data)
        # A row of positions may be long, and float16 holds none past 2048 exactly.
        positions = node.op_type in ops.ELEMENTWISE and any(value in indexing for value in data)
        small = all(weight.size <= LARGE or (positions and weight.size in weight.shape.dims) for weight in weights)
        if exact and small and not (looks_up or graph.is_random(node)):
            return Role.INDEXING
        if not self._has_half_form(node):
            return Role.FIXED
        moves = node.op_type in _NOT_ROUNDING and not node.domain and is_float32(node.inputs[0])
        return Role.FOLLOWS if moves and not weights else Role.COMPUTES

    def _has_half_form(self, node: ir.Node, depth: int = 0) -> bool:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
        if not all(isinstance(value.type, ir.TensorType) for value in values) or graph.subgraphs(node):
            return False
        if (function := self.model.functions.get(node.op_identifier())) is not None:
            body = Inference(self.model.opset_imports, self.model.functions).body_of_call(node, function)
            inner = [each for each in body if each.op_type != "Constant"]
            inner = [each for each in inner if any(map(is_float32, (*each.inputs, *each.outputs)))]
            return depth < 8 and all(self._has_half_form(each, depth + 1) and _all_half(each) for each in inner)
        known = signature_of(node)
        if known is None or node.domain or graph.is_random(node) or _needs_float32(node):
            return False
        if node.op_type in ("Cast", "ConstantOfShape"):
            return node.inputs[0] is not None and node.inputs[0].dtype != ir.DataType.FLOAT16
        formals = known.schema.inputs
        slots = [slot for slot, value in enumerate(node.inputs) if is_float32(value) and takes_half(node, slot)]
        variables = {formals[min(slot, len(formals) - 1)].type_str for slot in slots}
        return bool(slots) and (not is_float32(node.outputs[0]) or known.schema.outputs[0].type_str in variables)

    def plan(
        self, wide: Mapping[ir.Node, str], full: Collection[ir.Node], *, weights_only: bool = False
    ) -> PrecisionPlan:
        """Each node's precision, given those that must compute in float32 (`wide`) or keep such weights (`full`).

        An op whose inputs are mixed works in float32.
        """
        # Quantisation scales, and the weights of a runtime's own ops, must stay constants, and positions exact.
        exact = (node for node, role in self.roles.items() if role in (Role.FIXED, Role.INDEXING))
        fixed = (node for node in exact if not graph.subgraphs(node))
        plan = PrecisionPlan(
            full_weights={*full, *(node for node in fixed if node.op_identifier() not in self.model.functions)}
        )
        if weights_only:
            plan.reasons = {node: wide[node] for node in full}
            return plan
        halves: set[ir.Value] = set()
        kept: set[ir.Value] = set()  # float32 on purpose, as against an input that merely arrives so
        for node, role in self.roles.items():
            read = list(
                dict.fromkeys(v for v in node.inputs if v is not None and is_float32(v) and not graph.stored(v))
            )
            source = next((value.producer() for value in read if value in kept), None)
            if node in wide:
                plan.reasons[node] = wide[node]
            elif role is Role.FIXED:
                plan.reasons[node] = f"{node.op_type} has no float16 form here"
            elif source and (role is not Role.COMPUTES or len(read) > 1 or node.op_type in _SENSITIVE):
                plan.reasons[node] = f"it reads float32 from {source.name}"
            elif role is Role.COMPUTES or (role is Role.FOLLOWS and not halves.isdisjoint(read)):
                plan.half.add(node)
                halves.update(node.outputs)
            if node in plan.reasons and not graph.subgraphs(node):
                kept.update(node.outputs)
        for node in [node for node in self.roles if node in plan.half and self._between(node, plan, halves, kept)]:
            plan.half.remove(node)
            plan.reasons[node] = "it lies between float32 nodes, so two Casts would only lose digits"
        return plan

    def _between(self, node: ir.Node, plan: PrecisionPlan, halves: set[ir.Value], kept: set[ir.Value]) -> bool:
        if node.op_type in _COSTLY or any(weight.size > LARGE for weight in weights_of(node)):
            return False
        readers = (reader for value in node.outputs for reader in value.consumers())
        return halves.isdisjoint(node.inputs) and not kept.isdisjoint(node.inputs) and plan.half.isdisjoint(readers)


def _needs_float32(node: ir.Node) -> bool:
    """Whether an op whose schema allows float16 would fail in it, or do something else."""
    match node.op_type:
        case "ScatterND" | "ScatterElements":  # ONNX Runtime's float16 kernels do not reduce
            return bool(graph.param(node, "reduction", "none") != "none")
        case "BatchNormalization":
            return bool(graph.param(node, "training_mode", 0))
        case "BitCast" | "MeanVarianceNormalization":  # the latter is defined with float32 constants
            return True
    return node.op_type in ops.QUANTISED  # a rounded scale would move every value on its grid


def _from_body(value: ir.Value) -> bool:
    return (node := value.producer()) is not None and bool(graph.subgraphs(node))


def _all_half(node: ir.Node) -> bool:
    return all(takes_half(node, slot) for slot, value in enumerate(node.inputs) if is_float32(value))
