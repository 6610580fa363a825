"""ONNX Runtime on an NVIDIA GPU: its fused operators, in the forms that the CUDA provider has."""

import dataclasses
from typing import Any

import onnx_ir as ir

from surgery.rewrite import Builder, Match, Replacement, Rule
from surgery.targets import onnxruntime as on_cpu
from surgery.targets.cuda_forms import left_to_the_cpu, refused_by_cuda
from surgery.targets.runtimes import OnnxRuntime
from surgery.targets.target import Objection

_REMARK = "That was on the CPU: for CUDA, its ops were only held against our list."


def _judge(node: ir.Node) -> Objection | None:
    return refused_by_cuda(node) or on_cpu.TARGET.judge(node) or left_to_the_cpu(node)


def _kept_on_the_gpu(rule: Rule) -> Rule:
    """The rule, with a near miss wherever it would write a form that only the CPU has."""

    def function(match: Match, build: Builder, *captures: Any) -> Replacement | None:
        replacement = rule.function(match, build, *captures)
        for node in () if replacement is None else build.nodes:
            if node not in build.originals and (objection := refused_by_cuda(node) or left_to_the_cpu(node)):
                match.refuse(objection.reason)
        return replacement

    return dataclasses.replace(rule, function=function)


TARGET = dataclasses.replace(
    on_cpu.TARGET,
    name="onnxruntime-cuda",
    summary="ONNX Runtime's own fused operators, in the forms that it has on an NVIDIA GPU. Parity runs on the CPU.",
    judge=_judge,
    rules=tuple(map(_kept_on_the_gpu, on_cpu.TARGET.rules)),
    deploy=lambda job: OnnxRuntime(job.file, job.threads, remark=_REMARK),
)
