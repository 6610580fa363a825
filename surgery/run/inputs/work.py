"""Keep generated feeds cheap where an input's value sets the amount of work, as a speech model's `speed` does.

Work is counted, not timed, so a seed gives the same feeds on any machine. Only the ops that decide the lengths are
run for it, so no long run is ever started.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from surgery.graph.ops import SHAPE_READERS
from surgery.run.failure import Failure
from surgery.run.inputs.ports import Port
from surgery.run.inputs.samples import Draw, is_setting, sample
from surgery.run.program import Op, Program
from surgery.run.runner import Runner

BUDGET = 2**30  # multiplications in one run, counting each weight once for each position
_LEAST_WEIGHTS = 2**20  # a model with fewer is cheap at any likely length
_LENGTH_INPUTS = {"Range": 1, "ConstantOfShape": 0, "Expand": 1, "Tile": 1, "Pad": 1, "OneHot": 1, "Loop": 0}
_WORTHWHILE = 0.8  # a change of scale is kept if it cuts the work to this share
_MOST_CHANGES = 6


@contextmanager
def affordable(program: Program, runner: Runner, ports: Sequence[Port]) -> Iterator[Callable[[Draw], Draw]]:
    """Give a function that scales a draw's real-valued inputs, where they set a length, until its work is in budget."""
    reals = [p for p in ports if p.role == "data" and p.dtype.is_floating_point() and p.name not in program.weights]
    setters = _first_length_setters(program, [port.name for port in reals])
    if (weights := _weights_after(program, setters)) < _LEAST_WEIGHTS:
        yield lambda draw: draw
        return
    lengths = list(dict.fromkeys(op.inputs[_LENGTH_INPUTS[op.kind]] for op in setters))
    head = program.reaching(lengths, [])
    reals = [port for port in reals if port.name in head.inputs]
    scales = {port.name: 1.0 for port in reals if is_setting(port)}  # each draw starts from those of the last
    with runner.session(head) as run:

        def work(draw: Draw, scales: dict[str, float]) -> float:
            found = run(sample(ports, program.weights, replace(draw, scales=scales)))
            if isinstance(found, Failure):
                return np.inf
            longest = max(float(np.max(found[name], initial=0)) for name in lengths)
            return weights * longest if longest >= 1 else np.inf  # on an empty result no fault would show

        def scaled(draw: Draw) -> Draw:
            if (lowered := _lowered(partial(work, draw), scales, list(_changes(reals)))) is None:
                return draw
            scales.update(lowered)
            return replace(draw, scales=dict(scales))

        yield scaled


def _changes(ports: Sequence[Port]) -> Iterator[tuple[str, float]]:
    """Data is made fainter first. A setting may multiply the length or divide it, so it is tried both ways."""
    yield from ((port.name, 0.25) for port in ports if not is_setting(port))
    yield from ((port.name, factor) for port in ports if is_setting(port) for factor in (2.0, 0.5))


def _lowered(
    work: Callable[[dict[str, float]], float], scales: dict[str, float], changes: Sequence[tuple[str, float]]
) -> dict[str, float] | None:
    """The scales after each change that helps, up to the budget. None if the work cannot be counted at all."""
    if (least := work(scales)) == np.inf:
        return None
    for name, factor in changes:
        for _ in range(_MOST_CHANGES):
            if least <= BUDGET:
                return scales
            changed = scales | {name: scales.get(name, 1.0) * factor}
            if (now := work(changed)) > _WORTHWHILE * least:
                break
            scales, least = changed, now
    return scales


def _first_length_setters(program: Program, inputs: Iterable[str]) -> list[Op]:
    """The ops whose result is as long as a number that is computed from the values of `inputs`, and no later ones."""
    varying, later, found = set(inputs), set[str](), []
    for op in program.ops:
        slot = _LENGTH_INPUTS.get(op.kind, len(op.inputs))
        if not later.isdisjoint(op.reads):
            later.update(op.outputs)
        elif slot < len(op.inputs) and op.inputs[slot] in varying:
            found.append(op)
            later.update(op.outputs)
        elif op.kind not in SHAPE_READERS and not varying.isdisjoint(op.reads):
            varying.update(filter(None, op.outputs))
    return found


def _weights_after(program: Program, ops: Sequence[Op]) -> int:
    """How many weight elements these ops, and all that follow from them, apply."""
    reached, count = {name for op in ops for name in op.outputs}, 0
    for op in program.ops:
        if op in ops or not reached.isdisjoint(op.reads):
            reached.update(filter(None, op.outputs))
            count += sum(program.weights[name].size for name in op.reads if name in program.weights)
    return count
