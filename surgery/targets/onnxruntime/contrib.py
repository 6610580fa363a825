"""Write one of ONNX Runtime's own operators."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from surgery.rewrite import Builder, Match, Tensor
from surgery.rewrite.build import Operand


def type_obstacle(tensor: Tensor) -> str | None:
    """None for float32, the one type for which all of ONNX Runtime's own operators have a CPU kernel."""
    if tensor.dtype == ir.DataType.FLOAT:
        return None
    kind = "of no known type" if tensor.dtype is None else tensor.dtype.name.lower()
    return f"it is {kind}, and ONNX Runtime's fused operators are used only in float32"


def require_float32(match: Match, tensor: Tensor) -> None:
    if (reason := type_obstacle(tensor)) is not None:
        match.refuse(reason)


def contrib(
    build: Builder, op_type: str, *inputs: Operand, like: Sequence[Tensor | None] = (), **params: Any
) -> tuple[Tensor, ...]:
    """The outputs of a new `com.microsoft` node. Each has the type and shape of its entry in `like`; None omits it."""
    results = build.node(op_type, *inputs, domain="com.microsoft", outputs=len(like) or 1, **params)
    for result, model in zip(results, like, strict=False):
        if model is None:
            result.value.name, result.value.type, result.value.shape = "", None, None
        else:
            result.value.type, result.value.shape = model.value.type, model.value.shape
    return results
