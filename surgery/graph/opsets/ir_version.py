"""The oldest IR version that can hold a model."""

import onnx
import onnx_ir as ir

from surgery.graph.walk import all_graphs, all_nodes, all_values

# The IR version that brought each element type, by the start of its name.
_TYPES = {
    "BFLOAT16": 4,
    "FLOAT8E8M0": 12,
    "FLOAT8": 9,
    "INT4": 10,
    "UINT4": 10,
    "FLOAT4": 11,
    "INT2": 13,
    "UINT2": 13,
    "FLOAT6": 14,
}


def oldest_ir_version(model: ir.Model, *, content_only: bool = False) -> int:
    """What the opsets, the element types and the functions need. `content_only` passes over opsets and functions.

    Notes on nodes and values ask for no version, since an older reader passes over them.
    """
    imports = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    needs = [3, 3 if content_only else onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)]
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        needs += [_for_type(kind) for kind in {value.type for value in all_values(graph)}]
        needs += [11 for node in all_nodes(graph) if node.device_configurations]
    for function in () if content_only else model.functions.values():
        has_defaults = any(attribute.value is not None for attribute in function.attributes.values())
        needs.append(10 if function.overload else 9 if has_defaults else 8)
    if any(value.is_initializer() for graph in all_graphs(model.graph) for value in graph.inputs):
        needs.append(4)  # at 3 every weight is listed as an input, so a default would pass for a weight
    if model.device_configurations:
        needs.append(11)
    return max(needs)


def _for_type(kind: ir.TypeProtocol | None) -> int:
    if kind is None or kind.dtype is None:
        return 3
    container = {ir.SequenceType: 6, ir.SparseTensorType: 8, ir.OptionalType: 8}.get(type(kind), 3)
    return max(container, next((version for name, version in _TYPES.items() if kind.dtype.name.startswith(name)), 3))
