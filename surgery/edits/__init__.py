"""Edits that no rule proposes. Each is a function of a `Draft`, and importing its module registers it."""

from surgery.edits import functions, interface, naming, nodes, weights
from surgery.edits.building import join, postprocess, preprocess, set_type, together, wiring
from surgery.edits.definition import EDITS, HandEdit, Measurement, Subjects
from surgery.edits.precision import to_fp16, to_fp32
from surgery.edits.precision.quantize import edit as quantize
from surgery.edits.reshape import set_shape

__all__ = [
    "EDITS",
    "HandEdit",
    "Measurement",
    "Subjects",
    "functions",
    "interface",
    "join",
    "naming",
    "nodes",
    "postprocess",
    "preprocess",
    "quantize",
    "set_shape",
    "set_type",
    "to_fp16",
    "to_fp32",
    "together",
    "weights",
    "wiring",
]
