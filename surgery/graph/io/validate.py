"""Refuse a file that is not well formed. A model that is merely wrong, with a bad shape say, can still be looked at."""

import math

import onnx
import onnx_ir as ir

_KINDS = ("float", "int32", "int64", "double", "uint64", "string")
_VALUE_FIELDS = {onnx.AttributeProto.TENSOR: "t", onnx.AttributeProto.GRAPH: "g"}


class MalformedError(ValueError):
    """Its text completes "the file is not a valid ONNX model: ..."."""


def check_texts(*texts: object) -> None:
    """Refuse text that is not UTF-8, which protobuf hands over as bytes."""
    for text in texts:
        if isinstance(text, bytes):
            raise MalformedError(f"the text {text[:40]!r} is not UTF-8")


def check_nodes(body: onnx.GraphProto | onnx.FunctionProto, *, in_function: bool) -> None:
    for node in body.node:
        check_texts(node.name, node.op_type, node.domain, node.overload, *node.input, *node.output)
        if not node.op_type or not any(node.output):
            raise MalformedError(f"the node {node.name or node.op_type!r} has no operator or no output")
        for attribute in node.attribute:
            check_texts(attribute.name)
            field = _VALUE_FIELDS.get(attribute.type)
            hollow = field is not None and not attribute.HasField(field)
            if not attribute.type or (not in_function if attribute.ref_attr_name else hollow):
                raise MalformedError(f"the attribute {attribute.name!r} of {node.name or node.op_type!r} has no value")
    if isinstance(body, onnx.GraphProto):
        check_texts(body.name, *(tensor.name for tensor in body.initializer))
        if not all(each.name for each in body.initializer) or not all(each.name for each in body.input):
            raise MalformedError("a weight or an input has no name")
        for info in (*body.input, *body.output):
            check_texts(info.name, *(dim.dim_param for dim in info.type.tensor_type.shape.dim))


def check_tensor(tensor: onnx.TensorProto) -> None:
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        raise MalformedError(f"the weight {tensor.name!r} has an unknown type ({tensor.data_type})")
    if min(tensor.dims, default=0) < 0 or not (tensor.data_location == tensor.EXTERNAL or _is_whole(tensor)):
        raise MalformedError(
            f"the weight {tensor.name!r} does not hold the {list(tensor.dims)} numbers that it declares"
        )


def _is_whole(tensor: onnx.TensorProto) -> bool:
    dtype, count = ir.DataType(tensor.data_type), math.prod(tensor.dims)
    if tensor.HasField("raw_data"):
        return dtype != ir.DataType.STRING and len(tensor.raw_data) == (count * dtype.bitwidth + 7) // 8
    have = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
    if have != sum(len(getattr(tensor, f"{kind}_data")) for kind in _KINDS):
        return False
    if dtype != ir.DataType.STRING and dtype.bitwidth < 8:  # some are packed and some are not
        return (count * dtype.bitwidth + 7) // 8 <= have <= count
    return have == count * (2 if "COMPLEX" in dtype.name else 1)
