"""The tensors that the original really has at a region's inputs, on feeds of other sizes and late in a loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery.parity.regions.aiming.sized_region import SizedRegion
from surgery.parity.regions.region import Tensors
from surgery.run.adapt import typed_by
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.program import Op, Program, needs, upstream
from surgery.run.runner import Feed, Runner

_NOT_ENTERED = Failure("the feed does not lead to the region")


def captured(runner: Runner, sized: SizedRegion, feeds: Sequence[Feed]) -> list[Tensors | Failure]:
    """The region's inputs on each feed, or a failure if the whole original refuses it or does not enter the region."""
    refusals = sized.origin.baseline.refusals(runner, feeds)
    taken = [feed for feed, refusal in zip(feeds, refusals, strict=True) if refusal is None]
    found = iter(_inputs(runner, sized, sized.origin.program, taken))
    return [next(found) if refusal is None else refusal for refusal in refusals]


def _inputs(runner: Runner, sized: SizedRegion, program: Program, feeds: Sequence[Feed]) -> list[Tensors | Failure]:
    capture, wanted = Capture(program, feeds), [*sized.names.values(), *filter(None, [sized.inner_output])]
    capture.fetch(runner, wanted)
    values = {name: capture.get(name) for name in wanted}
    return [
        {key: values[name][index] for key, name in sized.names.items()}
        if all(index in found for found in values.values())
        else _NOT_ENTERED
        for index in range(len(feeds))
    ]


def captured_in_iteration(runner: Runner, sized: SizedRegion, loop: Op, feed: Feed, turn: int) -> Tensors | Failure:
    """The inputs of a region inside a Loop of the main graph, in the iteration whose counter is `turn`.

    A copy of the loop runs the iterations before it, and also gives the condition that the last of them ended with.
    """
    program, body = sized.origin.program, loop.bodies["body"]
    trips, going, states = f"{loop.name}/trips", f"{loop.name}/going", loop.outputs[: len(loop.inputs) - 2]
    states = tuple(name or f"{loop.name}/state{index}" for index, name in enumerate(states))
    shortened = dataclasses.replace(
        body, inputs=(*body.inputs, f"{going}/in"), outputs=(*body.outputs[: 1 + len(states)], body.outputs[0])
    )
    inputs = (trips, *loop.inputs[1:], loop.inputs[1] or f"{going}/first")
    copy = dataclasses.replace(loop, inputs=inputs, outputs=(*states, going), bodies={"body": shortened})
    outer = [name for name in needs(body.ops, sized.names.values(), body.inputs) if name not in program.weights]
    outer = [name for name in outer if name in loop.reads]
    types = {trips: ir.DataType.INT64} | {f"{going}/{end}": ir.DataType.BOOL for end in ("in", "first")}
    changed = program.replace(
        ops=tuple(copy if op is loop else op for op in program.ops), dtypes={**program.dtypes, **types}
    )
    known = feed | {trips: np.array(turn), f"{going}/first": np.array(True)}
    known |= {name: program.weights[name].numpy() for name in loop.inputs[:1] if name in program.weights}
    wanted = [name for name in dict.fromkeys((*states, going, *outer, loop.inputs[0])) if name and name not in known]
    (result,) = runner.run(typed_by(upstream(changed, wanted), known), [known])
    if isinstance(result, Failure):
        return result
    known |= result
    if not known[going].all() or (loop.inputs[0] and known[loop.inputs[0]].item() <= turn):
        return _NOT_ENTERED
    counter, condition = ([1] if program.dims(name) else [] for name in body.inputs[:2])
    values = [np.full(counter, turn), np.full(condition, True), *(known[name] for name in states)]
    scope = known | dict(zip(body.inputs, values, strict=True))
    inside = program.replace(inputs=(*body.inputs, *outer), ops=body.ops, outputs=body.outputs)
    return _inputs(runner, sized, inside, [scope])[0]
