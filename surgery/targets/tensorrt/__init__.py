"""TensorRT: a list of what it takes, and its real parser and builder where they are installed."""

from surgery.graph.schema import standard_ops
from surgery.rules.layout.early_select import early_select
from surgery.targets.compiler import CompiledTarget
from surgery.targets.target import late
from surgery.targets.tensorrt import builder, mends
from surgery.targets.tensorrt.command import command, trtexec
from surgery.targets.tensorrt.finishing import finish
from surgery.targets.tensorrt.support import OPS, TITLE, judge_node

__all__ = ["OPS", "TARGET", "trtexec"]

TARGET = CompiledTarget(
    "tensorrt",
    TITLE,
    "Ops that TensorRT takes. Parity also builds the engine with the shape profile, and runs it if there is a GPU.",
    judge_node,
    rules=late(early_select, mends.large_pool, mends.dequantize_cast),
    withheld_ops=standard_ops() - OPS | {"Attention", "Swish"},  # the first seldom builds; TensorRT 10 lacks the second
    opsets=range(9, 25),
    antialias=False,
    finish=finish,
    packages=tuple(builder.PRODUCTS),
    install="pip install tensorrt-rtx-cu12",
    build=builder.build,
    command=command,
)
