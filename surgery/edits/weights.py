"""Give a weight or an input other numbers."""

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import proven_shape, shown
from surgery.edits.arguments import ARRAY, TENSOR
from surgery.edits.building.ports import writer_at_start
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.edits.still_runs import run_if_at_risk
from surgery.errors import SurgeryError
from surgery.graph.write import remove, take_over
from surgery.rewrite.fragment import weight_value
from surgery.rewrite.stage import Stage
from surgery.text import listing


@edit("Set a weight", local=True, prepare=run_if_at_risk, tensor=TENSOR, value=ARRAY)
def set_weight(draft: Draft, tensor: str, value: graph.Array) -> None:
    old = draft.tensor(tensor)
    if not old.is_initializer() and graph.constant(old) is None:
        way = "Use `freeze` for an input." if old.is_graph_input() else "Choose an initializer or a Constant's output."
        raise SurgeryError(f"{tensor!r} is not a weight: it is known only at run time. {way}")
    data, node = as_tensor(value, old.dtype, repr(tensor)), old.producer()
    draft.touched += old.consumers()
    if old.is_graph_input():
        _check_fit(old, data)
    if node is None:
        old.const_value = data
    elif node.op_type == "Constant":
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", data)
    else:
        assert node.graph is not None
        node.graph.initializers.add(new := weight_value(draft.fresh(tensor), data))
        take_over(old, new)
        remove([node])
    draft.subject, draft.detail, draft.exact = tensor, f"{tensor} {shown(value.shape)}", False


@edit("Freeze an input", local=True, prepare=run_if_at_risk, input=TENSOR, value=ARRAY.or_none())
def freeze(draft: Draft, input: str, value: graph.Array | None = None) -> None:
    port = draft.input(input)
    if not isinstance(port.type, ir.TensorType):
        raise SurgeryError(f"{input!r} is not a plain tensor, so no constant can stand for it.")
    if value is None and not port.is_initializer():
        raise SurgeryError(f"The input {input!r} has no default. Give the value to freeze it to.")
    if value is not None:
        static = [dim for dim in graph.dims(port) or () if isinstance(dim, int)]
        if not value.ndim and port.shape is not None:
            if len(static) < len(port.shape):
                _freeze_at_any_size(draft, port, as_tensor(value, port.dtype, repr(input)).numpy())
                return
            value = np.full(static, value)
        _check_fit(port, data := as_tensor(value, port.dtype, repr(input)))
        port.const_value = data
        draft.graph.initializers.add(port)
    draft.graph.inputs.remove(port)
    if not port.is_graph_output():
        graph.undeclare(port)
    assert port.const_value is not None
    small = port.const_value.size <= 4
    draft.subject = input
    draft.detail = f"{input} = {port.const_value.numpy().tolist() if small else shown(port.const_value.shape.dims)}"


def _freeze_at_any_size(draft: Draft, port: ir.Value, number: graph.Array) -> None:
    """Fill the input's place with one number, at the sizes that it shares with other inputs."""
    name, shape = port.name or "", graph.dims(port) or ()
    others = [value for value in draft.graph.inputs if value is not port and not value.is_initializer()]
    known = {dim: (value, axis) for value in others[::-1] for axis, dim in enumerate(graph.dims(value) or ())}
    if unshared := [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) and dim not in known]:
        raise SurgeryError(
            f"{name!r} is {shown(proven_shape(port))}, and no other input gives the size of its axis {unshared[0]}. "
            "Give an array of the size that you want, or name the sizes alike with `set_shape`."
        )
    write = writer_at_start(draft, port, "Spreading a number over a dynamic shape", 8)
    sources = list(dict.fromkeys(known[dim][0] for dim in shape if not isinstance(dim, int)))
    shapes = [write.op("Shape", value) for value in sources]
    if graph.dims(sources[0]) == shape:
        target = shapes[0]
    else:
        sizes = [
            write.constant([dim])
            if isinstance(dim, int)
            else write.op("Gather", shapes[sources.index(known[dim][0])], write.constant([known[dim][1]]))
            for dim in shape
        ]
        target = write.op("Concat", *sizes, axis=0)
    take_over(port, write.op("Expand", write.constant(number, port.dtype), target))
    draft.graph.inputs.remove(port)
    draft.graph.initializers.pop(name, None)
    places = [dim if isinstance(dim, int) else (sources.index(known[dim][0]), known[dim][1]) for dim in shape]

    def reference(*given: graph.Array) -> list[graph.Array]:
        return [np.full([at if isinstance(at, int) else given[at[0]].shape[at[1]] for at in places], number)]

    draft.touched += write.written
    draft.stage = Stage(True, tuple(value.name or "" for value in sources), (name,), reference)
    draft.subject, draft.detail = name, f"{name} = {number.item()}, at the size of {listing(draft.stage.reads)}"


def as_tensor(array: graph.Array, dtype: ir.DataType | None, what: str) -> ir.TensorProtocol:
    """The array in the type that the model needs. Floats may be rounded; any other loss is refused."""
    if dtype is None:
        return ir.tensor(array)
    if dtype == ir.DataType.STRING:
        raise SurgeryError(f"{what} holds strings, and only numbers can be given.")
    with np.errstate(all="ignore"):
        real = array.real if array.dtype.kind == "c" and dtype.numpy().kind != "c" else array
        converted = real.astype(dtype.numpy(), copy=False)
        if dtype.is_floating_point():
            lost = (np.isfinite(converted) != np.isfinite(real)) | (real != array) & (array == array)
        else:
            lost = converted != array
    if np.any(lost):
        raise SurgeryError(
            f"{what} is {dtype.name.lower()}, which cannot hold {array[lost].flat[0]}. Convert it first."
        )
    return ir.Tensor(converted, dtype)


def _check_fit(port: ir.Value, data: ir.TensorProtocol) -> None:
    shape = proven_shape(port)
    if shape is None:
        return
    pairs = zip(shape, data.shape, strict=False)
    if len(shape) != len(data.shape) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        raise SurgeryError(f"{port.name!r} is {shown(shape)}, and the value is {shown(data.shape.dims)}. Reshape it.")
