"""A record of what a rule has asked about the model during one match."""

from dataclasses import dataclass, field

import onnx_ir as ir


@dataclass(slots=True)
class Reading:
    """Only a question about one thing counts. A list of all the inputs or attributes tells nothing about any one."""

    opened: set[ir.Node | None] = field(default_factory=set)  # nodes whose inputs it asked for
    params: set[tuple[ir.Node | None, str | int]] = field(default_factory=set)  # by name, or an input by its index
    evaluated: set[ir.Value] = field(default_factory=set)  # values whose elements it got
    measured: set[ir.Value] = field(default_factory=set)  # values whose sizes it got
    typed: set[ir.Value] = field(default_factory=set)  # values whose element type it got
