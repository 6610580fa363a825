"""Refuse an edit after which the model no longer runs. It is run only where types and shapes cannot show that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import facts
from surgery.edits.definition import HandEdit, Measurement, Subjects
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import ops
from surgery.graph.write import is_read
from surgery.rewrite import Workspace
from surgery.run.failure import Cause, Failure
from surgery.run.settings import Settings

if TYPE_CHECKING:
    from surgery.run.program import Program
    from surgery.run.runner import Feed, Runner

Sizes = Mapping[tuple[str, int], int]  # by input and axis
# On floats, these run whenever their types, shapes and attributes pass the checks of `checks.py`.
_PREDICTABLE = ops.ELEMENTWISE | ops.NORMALISING | ops.names("BatchNormalization Gemm MatMul Transpose")


def run_if_at_risk(action: HandEdit, workspace: Workspace) -> Draft | Measurement:
    """The finished draft, or the run that has to show that it works and what rank its new outputs have."""
    draft = action.attempt(workspace)
    if not draft.unranked and not _at_risk(draft):
        return draft
    return partial(_run, action, draft, _narrowed_sizes(draft))


def _at_risk(draft: Draft) -> bool:
    """Whether the edit reaches a type, a size or an index, or adds an op that may object only when it runs."""
    old = {value.name: value for value in graph.all_values(draft.before.graph)}
    for node in draft.touched:
        was = old[name].producer() if (name := node.outputs[0].name) in old else None
        if node.graph is not None and _may_object(node, was):
            return True
    for node in graph.all_nodes(draft.graph):
        was = next((old[value.name].producer() for value in node.outputs if value.name in old), None)
        if was is not None and _facts(node) != _facts(was):
            return True
    inputs = {value.name for value in draft.graph.inputs}
    return any(value.name not in inputs and value.dtype not in graph.FLOATS for value in draft.before.graph.inputs)


def _may_object(node: ir.Node, was: ir.Node | None) -> bool:
    """Whether a node that the edit made or changed may fail, although its types and shapes are in order."""
    if graph.dims(node.outputs[0]) is None:
        return True
    if was is not None and (was.op_identifier(), was.attributes) == (node.op_identifier(), node.attributes):
        return _integers(node) != _integers(was)
    return bool(node.domain or node.op_type not in _PREDICTABLE or _integers(node))


def _integers(node: ir.Node) -> list[tuple[str | None, int]]:
    """Tells apart the inputs that may be indices or sizes. Copies of a model share their unchanged constants."""
    read = (value for value in node.inputs if value is not None and value.dtype not in graph.FLOATS)
    return [(value.name, id(graph.constant(value))) for value in read]


def _facts(node: ir.Node) -> tuple[list[object], list[object]]:
    """The types and shapes of what a node computes from and makes. Constant numbers have been checked already."""
    read = [
        value
        for value in node.inputs
        if value is not None and not (graph.stored(value) and value.dtype in graph.FLOATS)
    ]
    return list(dict.fromkeys(map(facts, read))), [facts(value) for value in node.outputs]


def _narrowed_sizes(draft: Draft) -> Sizes:
    """The dynamic input axes that the edit ties to one size, as by freezing another input that shares them."""
    old = {value.name: graph.dims(value) for value in graph.all_values(draft.before.graph)}
    fixed: dict[graph.Dim, int] = {}
    for value in graph.all_values(draft.graph):
        was, now = old.get(value.name) or (), graph.dims(value) or ()
        for before, after in zip(was, now, strict=True) if len(was) == len(now) else ():
            if isinstance(after, int) and not isinstance(before, int):
                fixed.setdefault(before, after)
    axes = (
        (port.name or "", axis, dim) for port in draft.graph.inputs for axis, dim in enumerate(graph.dims(port) or ())
    )
    return {(name, axis): fixed[dim] for name, axis, dim in axes if dim in fixed}


def _run(action: HandEdit, draft: Draft, narrowed: Sizes, subjects: Subjects, settings: Settings) -> HandEdit:
    from surgery.run.baseline import Baseline
    from surgery.run.reading import read
    from surgery.run.runner import Runner

    action = replace(action, prepared=True)
    with Runner(settings) as runner:
        baseline = subjects(runner)
        if (trials := baseline.trials(runner)).problem:
            return action
        program = baseline.counterpart(read(draft.model))
        if _needs_other_feeds(draft):
            trials = Baseline(program, [], {}, baseline.seed).trials(runner)
        results = runner.run(program, trials.feeds)
        failure = next((result for result in results if isinstance(result, Failure)), None)
        if failure is not None and says_nothing(failure):
            return action
        ran = [result for result in results if not isinstance(result, Failure)]
        if failure is not None and not ran and failure.loaded:
            ran = other_runs(runner, program, [resized(feed, narrowed) for feed in trials.feeds])
    if failure is not None and not ran:
        raise SurgeryError(
            f"{culprit(program, failure, draft.touched)} is in the way: after the edit the model no longer runs: "
            f"{failure}. Choose another edit, or change that node first."
        )
    ranks = {name: {np.ndim(each[name]) for each in ran} for name in (value.name or "" for value in draft.unranked)}
    observed = replace(action.observed, ranks={name: min(found) for name, found in ranks.items() if len(found) == 1})
    remark = "" if failure is None else f"it no longer runs on some inputs that it took before: {failure}"
    return replace(action, observed=observed, remark=remark)


def _needs_other_feeds(draft: Draft) -> bool:
    """Whether an input is new, has another type or shape, or is read for the first time."""
    old = {port.name: (facts(port), is_read(port)) for port in draft.before.graph.inputs}
    new = ((old.get(port.name), facts(port), is_read(port)) for port in draft.graph.inputs)
    return any(was is None or was[0] != now or read > was[1] for was, now, read in new)


def says_nothing(failure: Failure) -> bool:
    """Whether a run failed for what this machine or ONNX Runtime lacks, so that the model may still be right."""
    return failure.lost or failure.cause in (Cause.NO_KERNEL, Cause.UNKNOWN_OP, Cause.NEW_OPSET, Cause.NO_NUMPY_TYPE)


def other_runs(runner: Runner, program: Program, feeds: Sequence[Feed]) -> list[Feed]:
    """The program's outputs on those of the feeds that it takes, or else on inputs of other sizes that it takes.

    A size that had to shrink to 1 does not count, since that broadcasts against anything.
    """
    from surgery.run.baseline import Baseline

    if ran := [result for result in runner.run(program, feeds) if not isinstance(result, Failure)]:
        return ran
    ones = set().union(*map(_ones, feeds))
    found = Baseline(program, [], {}, 0).trials(runner).runs
    return [trial.outputs for trial in found if not isinstance(trial.outputs, Failure) and _ones(trial.feed) <= ones]


def _ones(feed: Feed) -> set[tuple[str, int]]:
    """The axes of size 1, apart from leading ones, which are usually a batch."""
    shapes = {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}
    return {(name, axis) for name, shape in shapes.items() for axis, size in enumerate(shape) if axis and size == 1}


def culprit(program: Program, failure: Failure, suspects: Sequence[ir.Node] = ()) -> str:
    """The node at which a run stopped, or else the first of the suspects, as the subject of a sentence."""
    name = failure.node or next((node.name for node in suspects), None)
    if (op := next((op for op in program.all_ops if op.name == name), None)) is not None:
        return f"{op.kind} {op.name!r}"
    return f"The node {name!r}" if name else "The model"


def resized(feed: Feed, sizes: Sizes) -> Feed:
    """A feed with these axes cut short or repeated."""
    feed = dict(feed)
    for (name, axis), size in sizes.items():
        if name in feed and (feed[name].shape[axis] or not size):
            feed[name] = np.take(feed[name], np.arange(size), axis, mode="wrap")
    return feed
