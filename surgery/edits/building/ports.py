"""Put ops between a model and its caller, who goes on using the same names."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, merged_shape
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph.facts import DECLARED
from surgery.graph.shapes.inference import infer_inputs
from surgery.graph.write import NodeWriter, give_up_name, hand_over


def need_opset(draft: Draft, what: str, opset: int) -> None:
    if (present := graph.opset_of(draft.model)) < opset:
        raise SurgeryError(f"{what} needs opset {opset}, and the model has {present}. Call `set_opset({opset})` first.")


def writer_at_start(draft: Draft, port: ir.Value, what: str, opset: int) -> NodeWriter:
    need_opset(draft, what, opset)
    return draft.writer(next(iter(draft.graph), draft.graph), port)


def type_and_shape(port: ir.Value) -> tuple[ir.DataType, Stated]:
    """Those of an input or output that ops can be put at."""
    if not isinstance(port.type, ir.TensorType) or port.type.dtype == ir.DataType.STRING:
        raise SurgeryError(f"{port.name!r} is not a tensor of numbers. Choose one that is.")
    if port.is_graph_input() and port.is_graph_output():
        raise SurgeryError(f"{port.name!r} is both an input and an output. Take it out with `set_outputs` first.")
    if port.is_initializer():
        raise SurgeryError(f"{port.name!r} has a stored value. Use `freeze` or `set_weight` for it.")
    if (shape := merged_shape(port)) is None:
        raise SurgeryError(f"The model does not state the shape of {port.name!r}. Give it with `set_shape` or `cut`.")
    return port.type.dtype, shape


def new_input(name: str, dtype: ir.DataType, shape: Stated, like: ir.Value | None = None) -> ir.Value:
    """A declared input that is in no graph yet. It keeps the description of `like`."""
    value = ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([None] * len(shape)))
    if like is not None:
        value.meta.update(like.meta)
    graph.declare(value, dtype, shape)
    return value


def replace_input(draft: Draft, old: ir.Value, dtype: ir.DataType, shape: Stated) -> ir.Value:
    """Put another input in the place of `old`, under its name. Finish with `feed_from`."""
    new = new_input(old.name or "", dtype, shape, old)
    give_up_name(old, "unused", draft.taken)
    draft.graph.inputs[draft.graph.inputs.index(old)] = new
    infer_inputs(draft.model)
    return new


def feed_from(draft: Draft, old: ir.Value, result: ir.Value, name: str) -> str:
    """Make the readers of a replaced input read `result`, which gets a name like this one. Returns that name."""
    graph.rename_value(result, draft.fresh(name))
    hand_over(old, result)
    return result.name or ""


def replace_outputs(
    draft: Draft, old: Sequence[ir.Value], new: Sequence[tuple[str, ir.Value, Stated]]
) -> dict[str, str]:
    """Put named outputs in the place of others. Returns the former name of each old one that had to give it up."""
    former, descriptions = {}, {value.name: graph.declared(value) for value in old}
    for value in old:
        if (name := value.name) in {name for name, _, _ in new}:
            give_up_name(value, "before", draft.taken)
            former[value.name or ""] = name or ""
    for name, value, shape in new:
        assert value.dtype is not None
        graph.rename_value(value, draft.claim(name, "Name the results with `outputs=`."))
        if descriptions.get(name) is not None:
            value.meta[DECLARED] = descriptions[name]
        graph.declare(value, value.dtype, shape)
    outputs = list(draft.graph.outputs)
    place = min(outputs.index(value) for value in old)
    outputs[place:] = [*(value for _, value, _ in new), *(value for value in outputs[place:] if value not in old)]
    draft.graph.outputs.clear()
    draft.graph.outputs.extend(outputs)
    return former


def cast(write: NodeWriter, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return value if value.dtype == dtype else write.op("Cast", value, to=dtype)
