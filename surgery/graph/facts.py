"""What is proven about a value: its sizes, and its numbers where they do not depend on the inputs' data."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import onnx
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.sizes import Dims
from surgery.graph.weights import Array

SMALL = 64  # elements; the content of larger tensors is not followed through the graph

# Keys of `meta`, which clones carry along.
KNOWN = "surgery.known"  # on a value: its tensor, or an object array where some elements are dynamic sizes
DECLARED = "surgery.declared"  # on a value: the file's own annotation, which is saved again but never trusted
MERGED_HEADS = "surgery.merged_heads"  # on the result of an Attention of rank 3 that a rule wrote
STORED_NAME = "surgery.stored_name"  # on a value or node that was given a unique name: the name in the file

FLOATS = frozenset({ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE})


def dims(value: ir.Value | None) -> Dims | None:
    """A tensor's sizes, or None where even its rank is unknown."""
    return None if value is None or value.shape is None else cast(Dims, value.shape.dims)


def constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor that a value holds on every run, however the file spells it.

    That covers initializers which a caller cannot override, Constant nodes, layout ops and casts on these, and
    small results of arithmetic on static shapes. Large tensors are lazy until `.numpy()`.
    """
    if value is None:
        return None
    if value.is_initializer():
        return None if value.is_graph_input() else value.const_value
    known = value.meta.data.get(KNOWN)
    return None if isinstance(known, np.ndarray) else known


def stored(value: ir.Value) -> bool:
    """Whether a value is a constant that takes no op to compute."""
    node = value.producer()
    return constant(value) is not None and (node is None or node.op_type == "Constant")


def content(value: ir.Value | None) -> Array | None:
    """A small tensor's elements. Those computed from dynamic shapes are `Size`s, in an array of objects."""
    if value is None:
        return None
    if (tensor := constant(value)) is not None:
        return tensor.numpy() if tensor.size <= SMALL and tensor.dtype != ir.DataType.STRING else None
    return cast(Array | None, value.meta.data.get(KNOWN))


def copy_facts(source: ir.Value, target: ir.Value) -> ir.Value:
    """Make `target` known to be what `source` is, and return it."""
    target.type, target.shape = source.type, source.shape
    known = constant(source) if source.is_initializer() else source.meta.data.get(KNOWN)
    if known is not None:
        target.meta[KNOWN] = known
    return target


def annotation(value: ir.Value, *, every_symbol: bool = False) -> onnx.ValueInfoProto:
    """State a value's proven type and shape as a file would. Derived sizes stay unnamed unless asked for."""
    info = onnx.ValueInfoProto(name=value.name)
    if value.type is None:
        return info
    ir.serde.serialize_type_into(info.type, value.type)
    if isinstance(value.type, ir.TensorType) and (shape := dims(value)) is not None:
        info.type.tensor_type.shape.SetInParent()
        for dim in shape:
            entry = info.type.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                entry.dim_value = dim
            elif name := str(dim) if every_symbol else sizes.public_name(dim):
                entry.dim_param = name
    return info


def declared(value: ir.Value) -> onnx.ValueInfoProto | None:
    """The annotation that the file gives a value. It is shared between clones: do not change it."""
    return cast(onnx.ValueInfoProto | None, value.meta.data.get(DECLARED))


def declare(value: ir.Value, dtype: ir.DataType, shape: Sequence[int | str | None] | None) -> None:
    """Set what the saved file will say about a value. For an input, call `infer` afterwards."""
    info = onnx.helper.make_tensor_value_info(value.name or "", dtype, shape)
    if (old := declared(value)) is not None:
        if old.doc_string:
            info.doc_string = old.doc_string
        info.metadata_props.extend(old.metadata_props)
    value.meta[DECLARED] = info


def undeclare(value: ir.Value) -> None:
    """Drop the file's annotation of a value; an input or output is then saved with what is proven about it."""
    value.meta.pop(DECLARED, None)
