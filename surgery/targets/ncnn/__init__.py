"""ncnn, by way of its converter pnnx."""

import contextlib
import dataclasses

from surgery.errors import SurgeryError
from surgery.graph import convert_opset
from surgery.graph.schema import standard_ops
from surgery.rules.layers.siblings import sibling_linears
from surgery.rules.layout.chains import layout_chain_at_rank_4
from surgery.targets import pnnx
from surgery.targets.ncnn.finishing import finish, needs_opset_17
from surgery.targets.ncnn.support import OPS, judge_node
from surgery.targets.runtimes import Ncnn
from surgery.targets.target import Job, Target

__all__ = ["OPS", "TARGET"]


def _deploy(job: Job) -> Ncnn:
    if any(map(needs_opset_17, job.model.graph)):
        with contextlib.suppress(SurgeryError):  # pnnx then names the node that it leaves
            job = dataclasses.replace(job, model=finish(convert_opset(job.model, 17)))
    return pnnx.convert(job)


TARGET = Target(
    "ncnn",
    "ncnn",
    "A form that pnnx converts. Parity also runs it in ncnn, and export can write the .param and .bin files.",
    judge_node,
    rules=(layout_chain_at_rank_4,),  # a fifth axis has to be the batch
    withheld_ops=standard_ops() - OPS | {"Gather"},  # it gathers only from a table, or at a few indices
    withheld_rules=frozenset({sibling_linears.name}),  # pnnx finds MultiHeadAttention by its three projections
    opsets=range(7, 24),
    finish=finish,
    deploy=_deploy,
    suit=pnnx.one_at_a_time,
    packages=("ncnn", "pnnx"),
    install="pip install --no-deps ncnn pnnx",
)
