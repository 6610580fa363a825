"""The last changes to an export, for things that TensorRT reads otherwise than ONNX Runtime does."""

import contextlib

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.graph import all_nodes, declared, dims, sizes
from surgery.graph.facts import DECLARED
from surgery.graph.names import unused
from surgery.graph.opsets.expand import CannotWriteError, expand
from surgery.graph.schema import standard_ops
from surgery.graph.write import names_in
from surgery.targets.function_names import rename_functions
from surgery.targets.tensorrt.support import OPS, is_plugin


def finish(model: ir.Model) -> ir.Model:
    _separate_sizes(model)
    _expand_attention(model)
    _rename_functions(model)
    return model


def _separate_sizes(model: ir.Model) -> None:
    """Take the name off each input size that only seems to equal another, as with `?` or `[N, 3, size, size]`.

    TensorRT holds all sizes of one name to be equal.
    """
    infos = {value: info for value in model.graph.inputs if (info := declared(value)) is not None}
    names = [dim.dim_param for info in infos.values() for dim in info.type.tensor_type.shape.dim]
    for value, info in infos.items():
        changed = value.meta[DECLARED] = onnx.ValueInfoProto()
        changed.CopyFrom(info)
        for dim, proven in zip(changed.type.tensor_type.shape.dim, dims(value) or (), strict=False):
            if dim.dim_param and names.count(dim.dim_param) > 1 and proven != sizes.symbol(dim.dim_param):
                dim.ClearField("dim_param")


def _expand_attention(model: ir.Model) -> None:
    """Spell out the standard Attention, which builds only where a fused kernel fits its type, sizes and mask."""
    if found := [node for node in all_nodes(model.graph) if node.op_type == "Attention" and not node.domain]:
        taken = names_in(model.graph)
        for node in found:
            with contextlib.suppress(CannotWriteError):  # the builder then says whether it takes the node
                expand(model, node, taken)
        graph.infer(model)


def _rename_functions(model: ir.Model) -> None:
    """Rename each function that has the name of an op, a plugin or another function: the parser ignores domains."""
    taken, seen = {function.name for function in model.functions.values()}, set[str]()
    renamed = {}
    for key, function in model.functions.items():
        if function.name in seen | OPS | standard_ops() or is_plugin(function.name):
            renamed[key] = unused(f"Local{function.name}Block", taken)
            taken.add(renamed[key])
        seen.add(function.name)
    rename_functions(model, renamed)
