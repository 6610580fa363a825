"""Describe a replacement. The nodes are made on stand-ins for the model's values, so the model is not touched."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from surgery.graph import DOMAIN, constant, derived, reads, runtime
from surgery.graph.facts import KNOWN, copy_facts
from surgery.graph.names import unused
from surgery.graph.operands import UnknownParameterError, literal_type, place_parameters, type_fault
from surgery.graph.schema import Signature, first_opset, signature
from surgery.rewrite.fragment import FragmentOp, weight_value
from surgery.rewrite.lowered import lowered_from
from surgery.rewrite.match import Match
from surgery.rewrite.plugins import Attribute, VendorOp, attributes_for
from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rewrite.tensor import Tensor

Operand = Tensor | npt.ArrayLike | None


class Builder:
    """`build.op.Relu(x)` adds an op and returns its result.

    Numbers and lists become constants of the type that the op needs. A keyword becomes an attribute or a constant
    input, whichever the model's opset wants: `build.op.Unsqueeze(x, axes=[0])` is right at every opset.
    """

    def __init__(self, match: Match) -> None:
        self._match = match
        self._workspace = match.workspace
        self._names: set[str] = set()
        self._stand_ins: dict[ir.Value, ir.Value] = {}
        self._literals: dict[tuple[Any, ...], ir.Value] = {}
        self._made: set[ir.Value] = set()
        self.sources: dict[ir.Value, ir.Value] = {}  # stand-in -> the model's value
        self.twins: dict[ir.Value, ir.Value] = {}  # unchanged copy -> the model's value
        self.originals: dict[ir.Node, ir.Node] = {}  # copy, on whatever inputs -> the model's node
        self._contents: dict[ir.Node, list[ir.Node]] = {}  # call -> the built nodes that went into its function
        self.nodes: list[ir.Node] = []
        self.functions: list[ir.Function] = []
        self.domains: dict[str, int] = {}
        self.better_opset: tuple[int, str] | None = None

    @property
    def op(self) -> _OpMaker:
        return _OpMaker(self)

    def has(self, op_type: str) -> bool:
        """Whether the opset and the target have this standard op. If a higher opset would, the user is offered it."""
        if op_type in self._workspace.withheld_ops or self._workspace.opset > runtime.LAST_OPSET.get(op_type, math.inf):
            return False
        if self._workspace.keeps_lowerings and op_type in lowered_from(self._match.taken):
            return False
        if signature(op_type, self._workspace.opset) is not None:
            return True
        if (opset := first_opset(op_type)) is not None and opset <= runtime.NEWEST_OPSET:
            self.better_opset = max(self.better_opset or (0, ""), (opset, op_type))
        return False

    def is_plugin(self, name: str) -> bool:
        """Whether the target exports a block of this name as a vendor's op."""
        return self._workspace.limits is not None and self._workspace.limits.plugin(name) is not None

    def weight(
        self,
        values: npt.ArrayLike | ir.TensorProtocol | Callable[[], npt.ArrayLike],
        dtype: ir.DataType | None = None,
        shape: Sequence[Any] | None = None,
        name: str = "weight",
    ) -> Tensor:
        """Add an initializer. Given as a function, with its `dtype` and `shape`, it is computed only when needed."""
        tensor: ir.TensorProtocol
        if callable(values):
            if dtype is None or shape is None:
                raise TypeError("a weight that is given as a function needs its dtype and shape")
            tensor = derived(values, dtype, shape)
        elif isinstance(values, ir.Tensor | ir.LazyTensor | ir.StringTensor | ir.serde.TensorProtoTensor):
            tensor = values
        else:
            tensor = ir.Tensor(np.array(values, None if dtype is None else dtype.numpy()))
        value = weight_value(self._fresh(name), tensor)
        value.meta[KNOWN] = tensor
        self._made.add(value)
        return self._match.tensor(value)

    def node(
        self, op_type: str, *inputs: Operand, domain: str = "", outputs: int = 1, **params: Any
    ) -> tuple[Tensor, ...]:
        """Add an op that has several outputs or another domain. A keyword that is None is left out."""
        version = self._workspace.model.opset_imports.get(domain, 1)
        self.domains[domain] = version
        known = signature(op_type, version, domain)
        if not domain and known is None:
            if (opset := first_opset(op_type)) is None:
                raise ValueError(f"ONNX has no operator {op_type}")
            raise RefusalError(f"needs opset {opset}, for {op_type}", opset=opset)
        self._refuse_unknown_attributes(known, params)
        operands, attributes = _place_parameters(known, inputs, params)
        dtypes = [operand.dtype if isinstance(operand, Tensor) else None for operand in operands]
        values = [self._operand(operand, known, index, dtypes) for index, operand in enumerate(operands)]
        node = self._add(ir.Node(domain, op_type, values, attributes, num_outputs=outputs))
        if known is not None and (fault := type_fault(node, known)):
            raise RefusalError(f"{op_type} {fault}")
        return tuple(map(self._match.tensor, node.outputs))

    def copy(self, tensors: Iterable[Tensor], swap: Mapping[Tensor, Tensor] | None = None) -> dict[Tensor, Tensor]:
        """Repeat the ops that make these tensors, given in graph order, reading `swap`'s values for its keys.

        Returns the new tensor for each old one.
        """
        nodes = dict.fromkeys(tensor.inner_node for tensor in tensors)
        copies = self.copy_nodes([node for node in nodes if node is not None], swap)
        return copies | {t: copies[self._match.tensor(self._workspace.inner_value(t.value))] for t in tensors}

    def copy_nodes(self, nodes: Iterable[ir.Node], swap: Mapping[Tensor, Tensor] | None = None) -> dict[Tensor, Tensor]:
        """`copy` for onnx-ir nodes, calls and control flow included."""
        copies = dict(swap or {})
        inner = {self._match.tensor(self._workspace.inner_value(old.value)): new for old, new in copies.items()}
        copies |= inner
        for node in nodes:
            scope = {}
            for value in reads(node):
                old = self._match.tensor(value)
                old_inside = self._match.tensor(self._workspace.inner_value(old.value))
                scope[value.name or ""] = self.local(copies.get(old) or copies.get(old_inside) or old)
            twin = self._add(FragmentOp.of(node).make(scope, bare=True))
            self.originals[twin] = node
            for old_value, new_value in zip(node.outputs, twin.outputs, strict=True):
                copies[self._match.tensor(old_value)] = self._match.tensor(new_value)
                if not swap and node in self._workspace.position:
                    self.twins[new_value] = old_value
        return copies

    def fuse(self, name: str, result: Tensor | None = None, **inputs: Tensor | Attribute | None) -> Tensor:
        """Make one function of the ops built for `result`; with no result, of the matched ops as they stand.

        Keywords name and order the function's inputs. Ops that come before those stay outside it. A keyword that is
        a number, a text or a list is an attribute of the vendor's op, where the target has a plugin for the block.
        """
        if result is None:
            taken = sorted(self._match.taken, key=self._workspace.position.__getitem__)
            result = self.copy_nodes(taken)[self._match.root]
        return self.fuse_many(name, [result], **inputs)[0]

    def fuse_matched(
        self, name: str, results: Sequence[Tensor], **inputs: Tensor | Attribute | None
    ) -> dict[Tensor, Tensor]:
        """Make one function, with these results, of the matched ops as they stand. A rule can return the dict."""
        copies = self.copy_nodes(self._workspace.in_order(self._match.taken))
        results = list(dict.fromkeys(results))
        self._match.expect(all(result in copies for result in results))  # else one lies inside another function
        return dict(zip(results, self.fuse_many(name, [copies[each] for each in results], **inputs), strict=True))

    def fuse_many(
        self, name: str, results: Sequence[Tensor], **inputs: Tensor | Attribute | None
    ) -> tuple[Tensor, ...]:
        """`fuse` for a block with several results."""
        formals: dict[ir.Value, str] = {}
        for formal, tensor in inputs.items():
            if isinstance(tensor, Tensor):
                formals.setdefault(self.local(tensor), formal)
        outputs = [self.local(tensor) for tensor in results]
        nodes = self.needed(outputs, stop=formals)
        if not nodes:
            raise ValueError(f"nothing was built for the function {name}")
        literals = {value for node in nodes for value in reads(node) if _is_parameter(value)}
        literals.update(self._literals.values())
        notes = functools.partial(self._plugin_notes, name, inputs)
        library = self._workspace.library
        actuals, function = library.define(name, nodes, formals, literals, outputs, self.functions, notes)
        self.functions.append(function)
        self.domains[DOMAIN] = 1
        call = self._add(ir.Node(DOMAIN, function.name, actuals, num_outputs=len(outputs)), infer=False)
        self._contents[call] = nodes
        for inner, outer in zip(outputs, call.outputs, strict=True):
            outer.type, outer.shape = inner.type, inner.shape
        return tuple(map(self._match.tensor, call.outputs))

    def _plugin_notes(
        self, block: str, keywords: Mapping[str, Tensor | Attribute | None], actuals: Sequence[ir.Value]
    ) -> dict[str, str]:
        """The metadata for a function that is to be a vendor's op, in which each named input keeps its position."""
        if self._workspace.limits is None or (plugin := self._workspace.limits.plugin(block)) is None:
            return {}
        own = {key: item for key, item in keywords.items() if item is not None and not isinstance(item, Tensor)}
        named = [
            self.local(item) if isinstance(item, Tensor) else None for key, item in keywords.items() if key not in own
        ]
        inputs = [actuals.index(value) if value in actuals else None for value in named]
        inputs += [index for index, value in enumerate(actuals) if value not in named]
        return VendorOp(block, plugin.op, inputs, attributes_for(plugin, block, own)).as_metadata()

    def needed(self, values: Iterable[ir.Value], stop: Iterable[ir.Value] = ()) -> list[ir.Node]:
        """The built nodes that these values depend on, in order."""
        wanted, boundary, kept = set(values), set(stop), []
        for node in reversed(self.nodes):
            if any(value in wanted and value not in boundary for value in node.outputs):
                kept.append(node)
                wanted.update(reads(node))
        return kept[::-1]

    def with_contents(self, nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
        """These built nodes, each followed by those that went into the function that it calls."""
        for node in nodes:
            yield node
            yield from self.with_contents(self._contents.get(node, ()))

    def originals_of(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """The model's values for which these stand, constants inside our functions included."""
        wanted = set(values)
        return {value for value, stand_in in self._stand_ins.items() if stand_in in wanted}

    def local(self, tensor: Tensor) -> ir.Value:
        """The value that built nodes read for a tensor."""
        value = tensor.value
        if value in self._made or value in self.sources:
            return value
        if value not in self._stand_ins:
            if self._workspace.can_read(value):
                self._stand_ins[value] = copy_facts(value, ir.Value(name=value.name))
                self.sources[self._stand_ins[value]] = value
            elif (data := constant(value)) is not None:
                self._stand_ins[value] = self._literal(data.numpy()) if data.size == 1 else self.weight(data).value
            else:  # it exists only inside a fused block, which would have to be broken up
                raise NoMatchError
        return self._stand_ins[value]

    def _refuse_unknown_attributes(self, known: Signature | None, names: Iterable[str]) -> None:
        """An attribute that the schema lacks is the model's fault, not the rule's, if it comes from a matched op."""
        for name in names:
            if known is None or name in known.attribute_types or name in known.inputs:
                continue
            for node in self._match.workspace.reading.opened:
                if node is not None and node.op_type == known.schema.name and name in node.attributes:
                    outer = self._workspace.outermost(node)
                    raise RefusalError(f"the attribute {name} of {outer.name} is unknown at this opset", outer)

    def _operand(
        self, operand: Operand, known: Signature | None, index: int, dtypes: Sequence[ir.DataType | None]
    ) -> ir.Value | None:
        if operand is None:
            return None
        if isinstance(operand, Tensor):
            return self.local(operand)
        array = np.asarray(operand)
        if not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(literal_type(known, index, dtypes, array).numpy())
        return self._literal(array)

    def _literal(self, array: npt.NDArray[Any]) -> ir.Value:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = self.weight(array, name="const").value
        return self._literals[key]

    def _add(self, node: ir.Node, *, infer: bool = True) -> ir.Node:
        node.name = self._fresh(node.op_type)
        for index, value in enumerate(node.outputs):
            if value.name != "":
                value.name = self._fresh(f"{node.op_type}_output_{index}")
        if infer:
            self._workspace.inference().node(node)
        self._made.update(node.outputs)
        self.nodes.append(node)
        return node

    def _fresh(self, suffix: str) -> str:
        name = unused(f"{self._match.root.name}/{suffix}", self._workspace.names_ever, self._names)
        self._names.add(name)
        return name


class _OpMaker:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Callable[..., Tensor]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return lambda *inputs, **params: self._builder.node(op_type, *inputs, **params)[0]


def _is_parameter(value: ir.Value) -> bool:
    """Whether a constant is part of what a function computes (a factor, some axes) and not a weight to pass in."""
    tensor = constant(value)
    return tensor is not None and tensor.size <= (8 if tensor.dtype == ir.DataType.INT64 else 1)


def _place_parameters(
    known: Signature | None, inputs: Sequence[Operand], params: Mapping[str, Any]
) -> tuple[list[Operand], list[ir.Attr]]:
    """A parameter that only a newer opset has makes a near miss which names that opset."""
    computed = [name for name, value in params.items() if isinstance(value, Tensor)]
    try:
        return place_parameters(known, inputs, params, lambda value: value, computed)
    except UnknownParameterError as error:
        assert known is not None
        op_type, name = known.schema.name, error.name
        for opset in range(known.schema.since_version + 1, runtime.NEWEST_OPSET + 1):
            newer = signature(op_type, opset)
            if newer is not None and (name in newer.inputs or (name in newer.attribute_types and name not in computed)):
                raise RefusalError(f"needs opset {opset}, for the {name} of {op_type}", opset=opset) from None
        raise
