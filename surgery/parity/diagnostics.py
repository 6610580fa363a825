"""What a report adds to its verdict: where the error grows, and what never ran."""

from surgery.parity.align.alignment import idle_bodies
from surgery.parity.findings import Drift
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.program import Program
from surgery.run.runner import Runner
from surgery.run.sketches import Sketches, distance

_PLOTTED = 120


def drift_along(runner: Runner, baseline: Baseline, after: Program) -> Drift:
    """The error of tensors that have kept their names, at even distances along the graph, on the smallest feed."""
    before = baseline.program
    kept = [name for name in before.producers if name in before.activations and name in after.producers]
    capture, stride = baseline.capture(runner).on_smallest_feed(), len(kept) // _PLOTTED + 1
    spans = (kept[max(end - stride, 0) : end] for end in reversed(range(len(kept), 0, -stride)))
    names = [max(reversed(span), key=capture.holds) for span in spans]  # one that is at hand takes no run
    ours = Sketches(capture, runner, keep=False, only=names)
    theirs = Sketches(Capture(after, capture.feeds), runner, keep=False, only=names)
    gaps = ((name, distance(ours, name, theirs, name)) for name in names)
    return [(before.positions[before.producers[name]], name, gap) for name, gap in gaps if gap is not None]


def coverage_notes(runner: Runner, baseline: Baseline) -> list[str]:
    """Notes on the branches that no feed took, and on the ops that could not run."""
    program, trials = baseline.program, baseline.trials(runner)
    firsts = [body.ops[0].outputs[0] for op in program.all_ops for body in op.bodies.values() if body.ops]
    capture = baseline.capture(runner)
    capture.fetch(runner, [*firsts, *(() if trials.loads else program.outputs)])
    ran = {name for name in firsts if capture.get(name)}
    idle = [f"{key} of {op}" for op in program.all_ops for key in idle_bodies(op, ran)]
    notes = [f"No input reached {place}. Pass inputs= that lead there." for place in idle[:8]]
    notes += [f"{op} could not run: {failure}." for op, failure in list(capture.failures.items())[:8]]
    return notes
