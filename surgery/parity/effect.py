"""The evidence for a step that is meant to change results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from surgery.parity.evidence import Evidence, combined, figure, uncapitalised
from surgery.parity.outputs import EndToEnd, Output
from surgery.run.measure import PRECISIONS

_ROUNDING = PRECISIONS["float32"].limit


def shows_move(output: Output | None) -> bool:
    """Whether an output moves by more than rounding. If not, the inputs may never have reached the change."""
    return output is not None and output.error > _ROUNDING


def without_empty_moves(ends: EndToEnd) -> EndToEnd:
    """`ends`, in which no output that was only measured is said to move by 0."""
    outputs = [
        replace(output, reason="is the same on the inputs tried")
        if output.verdict == "measured" and not output.error
        else output
        for output in ends.outputs
    ]
    return replace(ends, outputs=outputs)


def effect_on_outputs(ends: EndToEnd, budget: float | None) -> Evidence:
    """How far the worst output moves."""
    if ends.failure or (worst := without_empty_moves(ends).worst) is None:
        return ends.evidence()
    if budget is not None and worst.error > budget:
        reason = f"Output '{worst.name}' {worst.reason}, over its budget of {figure(budget)}"
        reason += ", which was measured on other inputs; undo the step and make it again, to measure it on these."
        return Evidence("fail", reason, worst.error, budget, worst.name)
    reason = f"Meant to change results: output '{worst.name}' {worst.reason}."
    return Evidence("measured", reason, worst.error, budget, worst.name)


def effect_in_regions(on_outputs: Evidence, regions: Sequence[Evidence]) -> Evidence:
    """What inputs aimed at the changed regions found, where the outputs showed no more than rounding."""
    found = combined(regions)
    if found.verdict == "inconclusive":
        return replace(found, reason=f"The outputs do not show this change. {found.reason}", outputs_can_tell=False)
    if found.verdict == "fail":
        effect = f"the outputs do not show it on the inputs tried, but {uncapitalised(found.reason)}"
        return replace(found, verdict="measured", reason=f"Meant to change results: {effect}", limit=None, case=None)
    if not regions:
        return replace(on_outputs, reason="It changes nothing that the outputs depend on.")
    if on_outputs.error:
        return replace(on_outputs, reached=found.reached)
    reason = "Meant to change results: inputs that were aimed at the change show no more than rounding."
    return replace(on_outputs, reason=reason, reached=found.reached)
