"""The two ways in which a match ends without an edit."""

import onnx_ir as ir


class NoMatchError(Exception):
    """This is not the block that the rule looks for, and the user need not hear of it."""


class RefusalError(Exception):
    """This is the block, or nearly, and it cannot be rewritten: a near miss."""

    def __init__(self, reason: str, culprit: ir.Node | None = None, opset: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.culprit = culprit
        self.opset = opset  # the opset that would lift the cause
