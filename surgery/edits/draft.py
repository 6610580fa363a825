"""A private copy of the model that one hand edit works on. It replaces the model only if it passes every check."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import onnx_ir as ir

from surgery import graph
from surgery.edits import annotations, checks
from surgery.errors import SurgeryError
from surgery.graph.names import unused
from surgery.graph.write import NodeWriter, drop_unread
from surgery.rewrite import Workspace
from surgery.rewrite.stage import Stage
from surgery.rewrite.step import DoesNotApplyError, Step
from surgery.text import did_you_mean, listing

if TYPE_CHECKING:
    from surgery.run.program import Program

T = TypeVar("T")


@dataclass(frozen=True)
class ModelCopy:
    """What a draft needs of a workspace, for work that goes on while the workspace may change."""

    model: ir.Model
    names_ever: Collection[str]
    target: Any  # as `targets.load` takes it

    @staticmethod
    def of(workspace: Workspace) -> "ModelCopy":
        return ModelCopy(graph.clone(workspace.model), set(workspace.names_ever), workspace.target)


@dataclass(frozen=True)
class Observed:
    """What runs of the model showed that an edit needs. Undo and redo keep it, and a recipe's replay runs again."""

    ranks: Mapping[str, int] = field(default_factory=dict)  # of outputs for which none is proven
    baked: Mapping[tuple[str, int], int] = field(default_factory=dict)  # the only size that a dynamic input axis takes


class Draft:
    def __init__(self, workspace: Workspace | ModelCopy, observed: Observed | None = None) -> None:
        self.before, self.target = workspace.model, workspace.target
        self.observed = observed or Observed()
        self.model = graph.clone(workspace.model)
        self.graph = self.model.graph
        self.index()
        self.taken = set(workspace.names_ever)
        self.touched: list[ir.Node] = []  # made or changed by the edit
        self.reshapes = True  # whether any type or shape may have changed
        self.subject = "model"
        self.detail = ""
        self.exact = True
        self.renames: dict[str, str] = {}
        self.budget: float | None = None
        self.notes: dict[str, str] = {}
        self.warnings: list[str] = []
        self.unranked: list[ir.Value] = []  # new or changed outputs whose rank is neither proven nor observed
        self.released: list[ir.Value] = []  # to be removed at the end, if nothing reads them by then
        self.stage: Stage | None = None
        self.reference: Callable[[Program], Program] | None = None
        self.parts: list[tuple[Step, ir.Model]] = []

    def index(self) -> None:
        """Look the tensors and nodes up by name, as they are now."""
        self.values = {value.name or "": value for value in graph.all_values(self.graph)}
        self.nodes = {node.name or "": node for node in graph.all_nodes(self.graph)}

    def tensor(self, name: str) -> ir.Value:
        hint = ""
        if name not in self.values and (node := self.nodes.get(name)) is not None:
            hint = f"That is a node, whose output is {node.outputs[0].name!r}."
        return _find("tensor", name, self.values, hint)

    def outer_tensor(self, name: str) -> ir.Value:
        if (value := self.tensor(name)).graph is not self.graph:
            raise SurgeryError(f"{name!r} exists only inside an If, Loop or Scan. Choose a tensor of the main graph.")
        return value

    def input(self, name: str) -> ir.Value:
        inputs = {value.name or "": value for value in self.graph.inputs}
        return _find("input", name, inputs, f"The inputs are {listing(inputs)}." if inputs else "")

    def output(self, name: str) -> ir.Value:
        outputs = {value.name or "": value for value in self.graph.outputs}
        way = " Use `expose` or `cut` to make it one." if name in self.values else ""
        return _find("output", name, outputs, f"The outputs are {listing(outputs)}.{way}")

    def node(self, name: str) -> ir.Node:
        """A node by its name, or by that of an output, since many files name no nodes."""
        if name not in self.nodes and name in self.values and (node := self.values[name].producer()) is not None:
            return node
        return _find("node", name, self.nodes, "")

    def some_nodes(self, names: str | Sequence[str]) -> list[ir.Node]:
        """At least one node, each once, in graph order."""
        if not (chosen := {self.node(name) for name in ([names] if isinstance(names, str) else names)}):
            raise SurgeryError("No node is given. Name at least one.")
        nodes = [node for node in self.nodes.values() if node in chosen]
        self.subject = nodes[0].name or ""
        return nodes

    def fresh(self, wanted: str) -> str:
        self.taken.add(name := unused(wanted, self.taken))
        return name

    def claim(self, name: str, way_out: str = "Choose another name.") -> str:
        """Reserve a name that the user gives to a new tensor."""
        if name in self.values and self.values[name].name == name:
            raise SurgeryError(f"The model already has a tensor {name!r}. {way_out}")
        self.taken.add(name)
        return name

    def writer(self, place: ir.Node | ir.Graph, stem: ir.Value) -> NodeWriter:
        return NodeWriter(self.model, place, stem.name or "", self.taken)

    def finish(self) -> None:
        """Infer types and shapes again, refuse what the edit broke, and bring the file's annotations up to date."""
        drop_unread(self.released)
        self._drop_uncalled_functions()
        graph.infer(self.model)
        if self.reshapes:
            checks.check(self.before, self.model, set(self.touched))
            for value in annotations.refresh(self.before, self.model, set(self.touched)):
                self.declare_output(value)

    def declare_output(self, value: ir.Value) -> None:
        """State an output's type and shape in the file, as far as they are proven or were observed."""
        if isinstance(value.type, ir.TensorType) and graph.dims(value) is None:
            stated = annotations.merged_shape(value)
            if (rank := self.observed.ranks.get(value.name or "")) is None:
                self.unranked.append(value)
            elif stated is None or len(stated) != rank:
                stated = [None] * rank
            graph.declare(value, value.type.dtype, stated)
        else:
            annotations.declare_port(value)

    def _drop_uncalled_functions(self) -> None:
        lost = _called(self.before) - _called(self.model)
        for key in lost:
            self.model.functions.pop(key, None)  # a new opset may have taken it already
        if lost:
            bodies = [self.graph, *(function.graph for function in self.model.functions.values())]
            used = {node.domain for body in bodies for node in graph.all_nodes(body)}
            for domain in {key[0] for key in lost} - used - {key[0] for key in self.model.functions} - {""}:
                self.model.opset_imports.pop(domain, None)


def _called(model: ir.Model) -> set[ir.OperatorIdentifier]:
    called: set[ir.OperatorIdentifier] = set()
    pending = [model.graph] if model.functions else []
    while pending:
        for node in graph.all_nodes(pending.pop()):
            if (key := node.op_identifier()) in model.functions and key not in called:
                called.add(key)
                pending.append(model.functions[key].graph)
    return called


def _find(kind: str, name: str, known: Mapping[str, T], hint: str) -> T:
    if name in known:
        return known[name]
    hint = hint or did_you_mean(name, known) or "Look its name up in the workbench's search."
    raise DoesNotApplyError(f"The model has no {kind} {name!r}. {hint}")
