"""Tell a model that ONNX Runtime lacks an op for from a model that is invalid."""

from __future__ import annotations

from dataclasses import replace

from surgery.graph.runtime import Kernels
from surgery.graph.schema import DOMAIN, schema_at
from surgery.run.failure import Cause, Failure
from surgery.run.program import Program

MAY_BE_MISSING = (Cause.UNKNOWN_OP, Cause.NO_KERNEL, Cause.NEW_OPSET)
_CLOSED_DOMAINS = ("", "ai.onnx.ml", DOMAIN)  # no plugin can add an op to these
_NO_END = 2**31 - 1


def explained(refusal: Failure, program: Program, kernels: Kernels) -> Failure:
    """The runtime's refusal to load `program`, with `lacks_op` set if another runtime may well load it.

    An op that the runtime has for other types only does not count: the model could have used one of those.
    """
    inner = ((node.domain, node.op_type) for function in program.functions.values() for node in function.node)
    called = dict.fromkeys([*((op.domain, op.kind) for op in program.all_ops), *inner])
    functions = {key[:2] for key in program.functions}
    for domain, kind in called:  # the runtime stops at the first op that it lacks, which may hide a misspelt one
        defined = schema_at(kind, program.opsets.get(domain), domain) is not None or (domain, kind) in functions
        if domain in _CLOSED_DOMAINS and not defined and (domain, kind) not in kernels:
            return replace(refusal, message=f"the domain {domain or 'ai.onnx'!r} has no op {kind!r} at this opset")
    if refusal.cause is Cause.NO_KERNEL:
        ranges = (found[:2] for key in called if key[1] == refusal.op for found in kernels.get(key, ()))
        if any(_serves(first, last, refusal.op_version) for first, last in ranges):
            return refusal
    return replace(refusal, lacks_op=True)


def _serves(first: int, last: int, version: int) -> bool:
    """Whether a kernel for these versions of an op serves `version`. A range without an end serves only its start."""
    return first == version or first < version <= last < _NO_END
