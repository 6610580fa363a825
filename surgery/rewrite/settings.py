"""Which of a node's attributes and optional inputs make a difference to its result."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from surgery.graph import FLOATS, UNKNOWN, constant, content, dims, ops, param, sizes
from surgery.graph.schema import Signature, signature_of

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic

_SHAPING = {
    ("Reshape", "allowzero"),
    ("Flatten", "axis"),
    ("Squeeze", "axes"),
    ("Unsqueeze", "axes"),
    ("Split", "split"),
}

Test = Callable[[ir.Node, Any], bool]  # of a node and the value of one of its parameters


class Setting(NamedTuple):
    """An attribute, or with a `position`, an optional input. An input that no schema knows has no name."""

    name: str
    position: int | None = None


def settings(node: ir.Node) -> Iterator[Setting]:
    """The attributes and optional inputs that a node would compute something else without.

    Whatever the schema does not list is among them, since nothing is known about it.
    """
    known = signature_of(node)
    for name in node.attributes.data:
        if known is None or name not in known.attribute_types or not _is_idle(node, known, name):
            yield Setting(name)
    formals = [] if known is None else known.schema.inputs
    if formals and formals[-1].option == _VARIADIC:
        return
    for index, value in enumerate(node.inputs):
        if value is None:
            continue
        if known is None or index >= len(formals):
            if index:
                yield Setting("", index)
        elif formals[index].option == _OPTIONAL and not _is_idle_input(node, known, index, value):
            yield Setting(formals[index].name, index)


def gives_only_the_shape(node: ir.Node, name: str) -> bool:
    """Whether the shapes of a node's results tell all that this parameter does."""
    if node.op_type in ops.REDUCTIONS:
        return name == "keepdims"
    return not node.domain and (node.op_type, name) in _SHAPING


def _is_idle_input(node: ir.Node, known: Signature, index: int, value: ir.Value) -> bool:
    if (tensor := constant(value)) is not None and tensor.size == 0:  # an older way to omit it
        return True
    return (node.op_type, known.inputs[index]) in _IDLE and _is_idle(node, known, known.inputs[index])


def _is_idle(node: ir.Node, known: Signature, name: str) -> bool:
    value = param(node, name)
    if name in known.defaults and _is_default(node, name, value, known.defaults[name]):
        return True
    test = None if node.domain else _IDLE.get((node.op_type, name))
    return test is not None and test(node, value)


def _is_default(node: ir.Node, name: str, value: Any, default: Any) -> bool:
    counts_in_input = name == "axis" and node.op_type != "OneHot" and node.inputs
    if counts_in_input and (shape := dims(node.inputs[0])):
        return value in (default, default + len(shape), default - len(shape))
    return bool(value == default)


def _always(node: ir.Node, value: Any) -> bool:
    return True


def _all(number: int) -> Test:
    return lambda node, value: value is not UNKNOWN and set(value if isinstance(value, list) else [value]) <= {number}


def _unless(name: str, *choices: Any) -> Test:
    """For a parameter that counts only where another has one of these values."""
    return lambda node, value: param(node, name) not in (*choices, UNKNOWN)


def _without_output(index: int) -> Test:
    return lambda node, value: not any(output.name for output in node.outputs[index : index + 1])


def _without_input(index: int) -> Test:
    return lambda node, value: not any(each is not None for each in node.inputs[index : index + 1])


def _is_wide(node: ir.Node, value: Any) -> bool:
    dtype = node.outputs[0].dtype
    return dtype is not None and (dtype in FLOATS or not dtype.is_floating_point())


def _keeps_values(node: ir.Node, value: Any) -> bool:
    """Whether a Cast is to the same type, or to a wider float."""
    old, new = None if node.inputs[0] is None else node.inputs[0].dtype, node.outputs[0].dtype
    if old is None or new is None:
        return False
    return old == new or (old in FLOATS and new in FLOATS and old.bitwidth < new.bitwidth)


def _is_unpadded(node: ir.Node, value: Any) -> bool:
    return pads_nothing(node)


def pads_nothing(node: ir.Node) -> bool:
    """Whether a Conv or a pool adds no border. SAME adds none to a window of one element that visits every place."""
    if not param(node, "auto_pad", "").startswith("SAME"):
        return not any(param(node, "pads", []))
    weight = node.inputs[1] if node.op_type == "Conv" else None
    window = param(node, "kernel_shape") or (dims(weight) or ())[2:]
    is_pointwise = set(window) == {1} and set(param(node, "strides", [])) <= {1}
    return is_pointwise and node.op_type != "ConvTranspose"


def _is_inference(node: ir.Node, value: Any) -> bool:
    return not param(node, "training_mode") and (node.op_type == "Dropout" or _without_output(1)(node, value))


def _has_axes(node: ir.Node, value: Any) -> bool:
    return isinstance(axes := param(node, "axes"), list) and bool(axes)


def _has_no_zero(node: ir.Node, value: Any) -> bool:
    target = content(node.inputs[-1])
    return target is not None and all(dim == -1 or sizes.least(dim) > 0 for dim in target.reshape(-1).tolist())


def _counts_up(node: ir.Node, value: Any) -> bool:
    return isinstance(value, list) and value == list(range(len(value)))


_WINDOWS = "Conv ConvTranspose ConvInteger QLinearConv AveragePool MaxPool LpPool"
_TESTS: list[tuple[str, str, Test]] = [
    # These repeat what the weight's shape or the number of outputs says, or keep every value.
    ("Conv ConvTranspose ConvInteger QLinearConv", "kernel_shape", _always),
    ("Split", "num_outputs", _always),
    ("Cast", "to", _keeps_values),
    # These are the default, which the schema gives only in words.
    (_WINDOWS, "strides dilations", _all(1)),
    (_WINDOWS, "pads output_padding", _all(0)),
    (_WINDOWS, "auto_pad", _is_unpadded),
    ("Slice", "steps", _all(1)),
    ("Slice", "axes", _counts_up),
    ("Transpose", "perm", lambda node, value: isinstance(value, list) and _counts_up(node, value[::-1])),
    ("Pad", "constant_value", _all(0)),
    ("Trilu", "k", _all(0)),
    ("Dropout", "training_mode", _all(0)),
    # These count only beside another setting.
    ("Cast CastLike", "saturate round_mode", _is_wide),
    ("Dropout BatchNormalization", "ratio seed momentum", _is_inference),
    ("Reshape", "allowzero", _has_no_zero),
    ("Gemm", "beta", _without_input(2)),
    ("AveragePool", "count_include_pad", _is_unpadded),
    ("MaxPool", "storage_order", _without_output(1)),
    ("Attention", "qk_matmul_output_mode", _without_output(3)),
    (" ".join(ops.REDUCTIONS), "noop_with_empty_axes", _has_axes),
    ("Resize", "cubic_coeff_a", _unless("mode", "cubic")),
    ("Resize", "exclude_outside antialias", _unless("mode", "cubic", "linear")),
    ("Resize", "nearest_mode", _unless("mode", "nearest")),
    ("Resize", "roi extrapolation_value", _unless("coordinate_transformation_mode", "tf_crop_and_resize")),
    ("Resize", "keep_aspect_ratio_policy", _without_input(3)),
]
_IDLE = {
    (op_type, name): test for op_types, names, test in _TESTS for op_type in op_types.split() for name in names.split()
}
