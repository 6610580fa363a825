"""Compare any two models, whoever edited them."""

from __future__ import annotations

import threading
from pathlib import Path

from surgery import graph
from surgery.parity.align.alignment import align
from surgery.parity.diagnostics import coverage_notes
from surgery.parity.evidence import Evidence
from surgery.parity.findings import Findings, StepKind, StepResult, check_result
from surgery.parity.interface import interface_faults
from surgery.parity.outputs import EndToEnd, check_outputs
from surgery.parity.report.provenance import ModelInfo, repeating, runnable_file
from surgery.parity.report.report import Report, report_of
from surgery.parity.type_audit import audit_types
from surgery.run.baseline import Baseline
from surgery.run.inputs.feeds import Trials
from surgery.run.inputs.given import Inputs, Shapes, checked_feeds, checked_points
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import TIMEOUT_SECONDS, Progress, Settings


def compare(
    a: graph.Source,
    b: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    *,
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Report:
    """Check that model `b` computes what model `a` does, and name the first place where it does not.

    `shapes` maps an input to one shape or to `[min, opt, max]`; `inputs` is a feed, a list of feeds or an `.npz`
    path. With neither, inputs are worked out from the graph. `tolerance` is a relative error to use instead of the
    model's own limit, and `timeout` the seconds that one run may take. `progress(done, total, text)` is called as
    the check goes on, and setting `cancel` stops it with a `SurgeryError`.
    """
    settings = Settings(tolerance, seed, timeout, progress=progress, cancel=cancel)
    with Runner(settings) as runner:
        runner.tell("Reading the models", 0, 4)
        first, second = graph.load(a), graph.load(b)
        before, after = read(first), read(second)
        before, notes = _without_lost_inputs(before, after)
        baseline = Baseline(before, checked_feeds(before, inputs), checked_points(before, shapes), seed)
        files = runnable_file(first), runnable_file(second)
        found = examine_pair(runner, baseline, after, tolerance, files=files, sizes=inputs is None and not shapes)
        found.notes += notes
        runner.finish()
    models = ModelInfo.of(first), ModelInfo.of(second)
    return report_of(found, *models, settings, repeating(*models, shapes, inputs, settings))


def _without_lost_inputs(before: Program, after: Program) -> tuple[Program, list[str]]:
    """Optimisers turn inputs that have a default into plain weights. That is worth a note, and no failure."""
    lost = [name for name in before.inputs if name in before.weights and name not in after.fed]
    if not lost:
        return before, []
    note = (
        f"{len(lost)} inputs with a default, such as '{lost[0]}', can no longer be overridden; the defaults were used."
    )
    return before.replace(inputs=tuple(name for name in before.inputs if name not in lost)), [note]


def examine_pair(
    runner: Runner,
    baseline: Baseline,
    after: Program,
    tolerance: float | None,
    *,
    files: tuple[Path | None, Path | None] = (None, None),
    sizes: bool = True,
) -> Findings:
    """Compare the interfaces, then the outputs, then each region in which the two graphs differ."""
    before = baseline.program
    if faults := interface_faults(before, after, sizes=sizes):
        return Findings(Trials(), EndToEnd(), interface=faults, types=audit_types(before, after, {}), unit="region")
    after = baseline.counterpart(after.replace(inputs=tuple(name for name in after.inputs if name in before.fed)))
    runner.tell("Preparing", 1)
    trials = baseline.trials(runner)
    runner.tell("Checking the whole model", 2)
    ends = check_outputs(runner, baseline, after, tolerance, files=files)
    runner.tell("Looking for the regions that differ", 3)
    aligned = align(runner, baseline, after, tolerance)
    labels = [{op.name: str(op) for op in side.all_ops} for side in (before, after)]
    steps = [_region(number, region, labels) for number, region in enumerate(aligned.regions, 1)]
    types = audit_types(before, after, aligned.partners)
    return Findings(trials, ends, steps, [], aligned.drift, types, coverage_notes(runner, baseline), unit="region")


def _region(number: int, evidence: Evidence, labels: list[dict[str, str]]) -> StepResult:
    old, new = _first_of(evidence.nodes, labels[0]), _first_of(evidence.edited_nodes, labels[1])
    if old == new:
        title = old
    elif evidence.nodes:
        title = f"{old}, now {new}"
    else:
        title = f"the added {new}"
    return check_result(StepKind.REGION, str(number), title, evidence)


def _first_of(nodes: tuple[str, ...], labels: dict[str, str]) -> str:
    if not nodes:
        return "nothing"
    return f"{labels[nodes[0]]} and {len(nodes) - 1} more" if len(nodes) > 1 else labels[nodes[0]]
