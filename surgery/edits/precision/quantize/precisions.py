"""The precisions that a layer can have, and the forms in which a target takes them."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from surgery.graph.shapes.inference import Inference

if TYPE_CHECKING:
    from surgery.targets.target import Target

CONTRIB = "com.microsoft"
_PER_AXIS_OPSET, _BLOCK_OPSET, _DYNAMIC_OPSET = 13, 21, 11


class Precision(enum.StrEnum):
    FLOAT = "float32"
    HALF = "float16-weights"  # for a large layer that int8 would harm; it computes in float32
    WEIGHTS = "int8-weights"  # stored in int8, computed in float
    STATIC = "int8"  # activations too, on calibrated ranges
    DYNAMIC = "int8-dynamic"  # activations too, on ranges found in each run
    BLOCKS8 = "int8-blocks"  # a scale for each short block of a matrix's row
    BLOCKS4 = "int4-blocks"


BLOCK_BITS = {Precision.BLOCKS8: 8, Precision.BLOCKS4: 4}
WIDE = (Precision.FLOAT, Precision.HALF)
STORED_ONLY = (*WIDE, Precision.WEIGHTS)
AUTO = "auto"
SCHEMES = (AUTO, *(each.value for each in Precision if each not in WIDE))


@dataclass(frozen=True)
class Dialect:
    """Which quantised forms a target runs."""

    qdq: bool  # QuantizeLinear and DequantizeLinear
    zero_points: bool  # other than 0
    integer_products: bool  # DynamicQuantizeLinear and MatMulInteger
    block_kernels: bool  # MatMulNBits and GatherBlockQuantized
    halves: bool  # a Cast from float16
    last_opset: int | None
    saturates: bool = False  # the CPU's uint8 x int8 kernels overflow, so their weights keep to 7 bits
    casts: bool = True  # a Cast from int8, and a Mul

    @staticmethod
    def of(target: Target) -> Dialect:
        """Found by showing the target a small node of each kind."""

        def takes(op_type: str, *inputs: np.generic, domain: str = "", **numbers: int) -> bool:
            values = [ir.Value(name=f"x{n}", const_value=ir.tensor(np.array(each))) for n, each in enumerate(inputs)]
            for value, each in zip(values, inputs, strict=True):
                value.type, value.shape = ir.TensorType(ir.DataType.from_numpy(each.dtype)), ir.Shape([])
            attributes = [ir.AttrInt64(name, number) for name, number in numbers.items()]
            node = ir.Node(domain, op_type, values, attributes, num_outputs=3 if op_type.startswith("Dynamic") else 1)
            ir.Graph([], [], nodes=[node], initializers=values)
            Inference({"": _PER_AXIS_OPSET, CONTRIB: 1}, {}).node(node)
            return target.judge(node) is None and (target.limits is None or target.limits.allows(op_type, domain))

        real, signed, unsigned = np.float32(1), np.int8(0), np.uint8(1)
        qdq = takes("QuantizeLinear", real, real, signed) and takes("DequantizeLinear", signed, real, signed)
        casts = target.limits is None or all(map(target.limits.allows, ("Cast", "Mul")))
        return Dialect(
            qdq,
            qdq and takes("QuantizeLinear", real, real, unsigned),
            casts and takes("DynamicQuantizeLinear", real) and takes("MatMulInteger", unsigned, signed),
            takes("MatMulNBits", real, unsigned, real, domain=CONTRIB)
            and takes("GatherBlockQuantized", unsigned, np.int64(0), real, domain=CONTRIB),
            takes("Cast", np.float16(1), to=int(ir.DataType.FLOAT)),
            target.opsets[-1] if target.opsets else None,
            casts=casts,
        )

    @property
    def folds_weights(self) -> bool:
        """Whether int8 weights are read through Cast and Mul, which CPU runtimes fold on loading."""
        return self.integer_products or not self.qdq or (self.last_opset or _PER_AXIS_OPSET) < _PER_AXIS_OPSET

    def has(self, precision: Precision) -> bool:
        if self.last_opset is not None and self.first_opset(precision) > self.last_opset:
            return False
        if precision in BLOCK_BITS:
            return self.block_kernels or self.qdq
        needs = {Precision.STATIC: self.qdq, Precision.DYNAMIC: self.integer_products, Precision.HALF: self.halves}
        needs[Precision.WEIGHTS] = self.casts or not self.folds_weights
        return needs.get(precision, True)

    def first_opset(self, precision: Precision) -> int:
        if precision in BLOCK_BITS and not self.block_kernels:
            return _BLOCK_OPSET
        if precision is Precision.STATIC or (precision not in WIDE and not self.folds_weights):
            return _PER_AXIS_OPSET
        return _DYNAMIC_OPSET if precision is Precision.DYNAMIC else 7
