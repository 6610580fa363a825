"""onnx-ir made safe: loading and saving that lose nothing, proven shapes and constants, opsets and functions."""

from surgery.graph.facts import FLOATS, constant, content, declare, declared, dims, stored, undeclare
from surgery.graph.io.load import Source, clone, load, source_files
from surgery.graph.io.save import needs_external_data, save, to_proto, weight_bytes
from surgery.graph.names import rename_value
from surgery.graph.opsets.convert import convert_opset, highest_opset, inline
from surgery.graph.schema import DOMAIN, UNKNOWN, is_random, opset_of, param
from surgery.graph.shapes.inference import infer
from surgery.graph.sizes import Dim, Dims, Size
from surgery.graph.walk import all_graphs, all_nodes, all_values, count_ops, reads, subgraphs
from surgery.graph.weights import Array, derived

__all__ = [
    "DOMAIN",
    "FLOATS",
    "UNKNOWN",
    "Array",
    "Dim",
    "Dims",
    "Size",
    "Source",
    "all_graphs",
    "all_nodes",
    "all_values",
    "clone",
    "constant",
    "content",
    "convert_opset",
    "count_ops",
    "declare",
    "declared",
    "derived",
    "dims",
    "highest_opset",
    "infer",
    "inline",
    "is_random",
    "load",
    "needs_external_data",
    "opset_of",
    "param",
    "reads",
    "rename_value",
    "save",
    "source_files",
    "stored",
    "subgraphs",
    "to_proto",
    "undeclare",
    "weight_bytes",
]
