"""Take a model in half precision back to float32."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph.facts import DECLARED
from surgery.graph.ops import TYPE_ATTRIBUTES
from surgery.graph.write import remove, take_over
from surgery.text import counted

if TYPE_CHECKING:
    from surgery.run.program import Program

FLOAT = ir.DataType.FLOAT
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@edit("Full precision", since=2)
def to_fp32(draft: Draft) -> None:
    size = graph.weight_bytes(draft.model)
    casts = [node for node in draft.nodes.values() if _casts_a_half(node)]
    bodies = [draft.graph, *(function.graph for function in draft.model.functions.values())]
    changed = [_widen_value(value) for body in bodies for value in graph.all_values(body)]
    holders = [node.attributes for body in bodies for node in graph.all_nodes(body)]
    for attributes in (*holders, *(function.attributes for function in draft.model.functions.values())):
        for name, attribute in list(attributes.items()):
            if (wide := _widened(attribute)) is not None:
                attributes[name] = wide
                changed.append(True)
    if not any(changed):
        raise SurgeryError("The model has nothing in float16 or bfloat16, so there is nothing to convert.")
    graph.infer(draft.model)
    dropped = sum(_drop_if_idle(node) for node in casts)
    draft.exact, draft.reference = False, _without_rounding
    share = graph.weight_bytes(draft.model) / size if size else 1
    draft.detail = f"{counted(dropped, 'Cast')} removed, weights at {share:.0%}"


def _without_rounding(program: Program) -> Program:
    """Half types are run as float32 that is rounded wherever the program says that a tensor is half."""
    return program.replace(dtypes={name: FLOAT if old in _HALVES else old for name, old in program.dtypes.items()})


def _casts_a_half(node: ir.Node) -> bool:
    ends = (*node.inputs[:1], *node.outputs)
    return node.op_type == "Cast" and not node.domain and any(value and value.dtype in _HALVES for value in ends)


def _wide(data: ir.TensorProtocol) -> ir.TensorProtocol:
    return graph.derived(data.numpy, FLOAT, data.shape.numpy())


def _widen_value(value: ir.Value) -> bool:
    """Widen a weight, and what the file says about any tensor. Returns whether the value was in half precision."""
    was_half = value.dtype in _HALVES
    if value.const_value is not None and value.const_value.dtype in _HALVES:
        value.const_value, was_half = _wide(value.const_value), True
    if was_half:
        value.type = ir.TensorType(FLOAT) if isinstance(value.type, ir.TensorType) else None
    if (info := graph.declared(value)) is not None:
        copy = onnx.ValueInfoProto()
        copy.CopyFrom(info)
        inner = copy.type
        while (container := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            inner = getattr(inner, container).elem_type
        if inner.tensor_type.elem_type in _HALVES:
            inner.tensor_type.elem_type, value.meta[DECLARED] = FLOAT, copy
    return was_half


def _widened(attribute: ir.Attr) -> ir.Attr | None:
    if attribute.is_ref() or attribute.value is None:
        return None
    if attribute.type is ir.AttributeType.TENSOR and attribute.value.dtype in _HALVES:
        return ir.AttrTensor(attribute.name, _wide(attribute.value))
    if attribute.name in TYPE_ATTRIBUTES and attribute.type is ir.AttributeType.INT and attribute.value in _HALVES:
        return ir.AttrInt64(attribute.name, FLOAT)
    return None


def _drop_if_idle(node: ir.Node) -> bool:
    """Remove a Cast that now goes from float32 to float32, unless both its ends need their names."""
    source, result = node.inputs[0], node.outputs[0]
    if source is None or node.graph is None or source.dtype != FLOAT or result.dtype != FLOAT:
        return False
    if not result.is_graph_output():
        result.replace_all_uses_with(source)
    elif source.producer() is not None and source.graph is result.graph and not source.is_graph_output():
        take_over(result, source)
    else:
        return False
    remove([node])
    return True
