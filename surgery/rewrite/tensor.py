"""A rule's read-only view of one tensor and the op that makes it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from surgery.graph import DOMAIN, FLOATS, Array, Dims, constant, content, dims, param
from surgery.graph.walk import use_count
from surgery.rewrite.refusal import NoMatchError, RefusalError

if TYPE_CHECKING:
    from surgery.rewrite.workspace import Workspace

# How far a written constant may be from the number that it stands for: its type's rounding, or seven digits.
_ROUNDING = {
    ir.DataType.FLOAT16: 2**-10,
    ir.DataType.BFLOAT16: 2**-7,
    ir.DataType.FLOAT: 1e-6,
    ir.DataType.DOUBLE: 1e-14,
}


def rounds_to(written: float, exact: float, dtype: ir.DataType | None) -> bool:
    """Whether `written` is `exact` as a model of this precision would hold it."""
    return math.isclose(written, exact, rel_tol=0 if dtype is None else _ROUNDING.get(dtype, 0))


class Tensor:
    """A tensor in the model, or one that a rule has built.

    `op`, `inputs` and `param` see through the functions that earlier rewrites made, so a rule matches the same ops
    whatever was approved before it.
    """

    __slots__ = ("_workspace", "value")

    def __init__(self, value: ir.Value, workspace: Workspace) -> None:
        self.value = value = workspace.actuals.get(value, value)
        self._workspace = workspace
        workspace.seen.add(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {self.value.shape})"

    @property
    def name(self) -> str:
        return self.value.name or ""

    @property
    def dtype(self) -> ir.DataType | None:
        self._workspace.reading.typed.add(self.value)
        return self.value.dtype if isinstance(self.value.type, ir.TensorType) else None

    @property
    def is_float(self) -> bool:
        return isinstance(self.value.type, ir.TensorType) and self.value.dtype in FLOATS

    @property
    def shape(self) -> Dims | None:
        """The proven sizes. Two that compare equal are equal on every run, if the inputs' sizes of one name are."""
        self._workspace.reading.measured.add(self.value)
        return dims(self.value)

    @property
    def rank(self) -> int | None:
        return None if self.value.shape is None else len(self.value.shape)

    @property
    def is_constant(self) -> bool:
        return constant(self.value) is not None

    @property
    def is_weight(self) -> bool:
        """A constant, or an initializer that a caller may override."""
        return self.value.is_initializer() or self.is_constant

    @property
    def data(self) -> ir.TensorProtocol:
        """A constant's numbers, still unread. Asking for those of an overridable weight refuses the match."""
        if (tensor := constant(self.value)) is not None:
            self._workspace.reading.evaluated.add(self.value)
            return tensor
        if self.value.is_initializer():
            raise RefusalError(f"the weight {self.name} is also an input of the model, so a caller may replace it")
        raise NoMatchError

    @property
    def array(self) -> Array:
        return self.data.numpy()

    @property
    def scalar(self) -> float | None:
        """The number in a constant of one element."""
        tensor = constant(self.value)
        if tensor is None or tensor.size != 1 or not (tensor.dtype in FLOATS or tensor.dtype.is_integer()):
            return None
        self._workspace.reading.evaluated.add(self.value)
        return float(tensor.numpy().reshape(-1)[0])

    @property
    def content(self) -> Array | None:
        """A small tensor's elements, which may be dynamic sizes."""
        if (elements := content(self.value)) is not None:
            self._workspace.reading.evaluated.add(self.value)
        return elements

    @property
    def node(self) -> ir.Node | None:
        """The node that makes this tensor; for a fused block, the call."""
        return self.value.producer()

    @property
    def inner_node(self) -> ir.Node | None:
        """The op that makes this tensor; for a fused block, the last op inside it."""
        node = self.value.producer()
        return node if node is None or node.domain != DOMAIN else self._workspace.inner_value(self.value).producer()

    @property
    def op(self) -> str:
        """The op's type, as `domain::Type` outside the standard domain. Empty for an input or initializer."""
        node = self.value.producer()
        if node is not None and not node.domain:  # by far the commonest question that rules ask
            return node.op_type
        return op_name(self.inner_node)

    @property
    def inputs(self) -> list[Tensor]:
        """The op's inputs, up to the first omitted one; `input` reaches those after it."""
        node, found = self.inner_node, []
        self._workspace.reading.opened.add(node)
        for value in node.inputs if node is not None else ():
            if value is None:
                break
            found.append(Tensor(value, self._workspace))
        return found

    def input(self, index: int) -> Tensor | None:
        """The op's input at one position, or None if it is omitted."""
        node, reading = self.inner_node, self._workspace.reading
        reading.opened.add(node)
        reading.params.add((node, index))
        value = node.inputs[index] if node is not None and index < len(node.inputs) else None
        return None if value is None else Tensor(value, self._workspace)

    @property
    def outputs(self) -> list[Tensor]:
        """All the outputs of the node that makes this tensor."""
        node = self.node
        return [self] if node is None else [Tensor(value, self._workspace) for value in node.outputs if value.name]

    def param(self, name: str, default: Any = None) -> Any:
        """The op's attribute or constant input of that name, or its default. `UNKNOWN` if computed at run time."""
        node = self.inner_node
        self._workspace.reading.params.add((node, name))
        return default if node is None else param(node, name, default)

    def allow(self, names: str) -> None:
        """Count these parameters as read, where the rule holds for any value of them or has them in another form."""
        node = self.inner_node
        self._workspace.reading.params.update((node, name) for name in names.split())

    def comes_before(self, other: Tensor) -> bool:
        """Whether this tensor's node stands before the other's in the graph. An input comes before any node."""
        workspace = self._workspace
        nodes = (each.node for each in (self, other))
        ours, theirs = (() if node is None else workspace.position[workspace.outermost(node)] for node in nodes)
        return ours < theirs

    @property
    def is_output(self) -> bool:
        return self.value.is_graph_output()

    @property
    def use_count(self) -> int:
        """How many input slots and graph outputs read this tensor."""
        self._workspace.counted.add(self.value)
        return use_count(self.value) + self.is_output

    @property
    def readers(self) -> list[Tensor]:
        """The first output of each node in the same graph that reads this tensor, in graph order."""
        return list(self.each_reader())

    def each_reader(self) -> Iterator[Tensor]:
        """`readers`, for a rule that may stop early on a wide fan-out."""
        workspace = self._workspace
        workspace.counted.add(self.value)
        nodes = workspace.sorted_readers(self.value)
        return (Tensor(anchor(node), workspace) for node in nodes if node.graph is workspace.graph_in_focus)


def op_name(node: ir.Node | None) -> str:
    if node is None:
        return ""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def anchor(node: ir.Node) -> ir.Value:
    """The output that stands for a node: its first one that is not omitted."""
    return next((value for value in node.outputs if value.name), node.outputs[0])
