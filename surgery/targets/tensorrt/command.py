"""The `trtexec` command that builds an export."""

import os
import shlex

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import all_nodes, all_values, ops
from surgery.targets.compiler import Profile

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def command(model: ir.Model, file: str, profile: Profile) -> str:
    """The command for a model. Unless told to keep a model's types, TensorRT 10 chooses its own, or refuses Q/DQ."""
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    quantised = any(node.op_type in ops.QDQ for body in bodies for node in all_nodes(body))
    halved = any(value.dtype in _HALVES for value in all_values(model.graph))
    return trtexec(file, profile, strongly_typed=quantised or halved)


def trtexec(file: str, profile: Profile, *, strongly_typed: bool = False, windows: bool = os.name == "nt") -> str:
    """The command that builds an engine, quoted for the shell. `profile` has [min, opt, max] for each dynamic input."""
    for name in profile:
        if any(mark in name for mark in ",'*") or not name.isprintable() or (windows and set(name) & set('"%!$`')):
            raise SurgeryError(f"trtexec cannot be given an input named {name!r}. Rename the input.")
    arguments = [f"--onnx={file}", f"--saveEngine={file.removesuffix('.onnx')}.engine"]
    for index, point in enumerate(("min", "opt", "max") if profile else ()):
        shapes = (f"{_quoted(name)}:{'x'.join(map(str, three[index]))}" for name, three in profile.items())
        arguments.append(f"--{point}Shapes={','.join(shapes)}")
    if strongly_typed:
        arguments.append("--stronglyTyped")
    if not windows:
        return shlex.join(["trtexec", *arguments])
    # Always in double quotes, in which cmd and PowerShell leave commas, & and single quotes alone.
    return " ".join(["trtexec", *(f'"{each}"' for each in arguments)])


def _quoted(name: str) -> str:
    return f"'{name}'" if ":" in name else name
