"""Compare any two models, whoever edited them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from surgery import graph
from surgery.errors import SurgeryError
from surgery.parity.align.alignment import align
from surgery.parity.assumptions import shared_size_assumptions
from surgery.parity.defaults import overridden_in, with_own_defaults
from surgery.parity.diagnostics import coverage_notes
from surgery.parity.differences.account import node_differences, settled
from surgery.parity.differences.difference import Difference, State
from surgery.parity.differences.whole import interface_faults, model_differences
from surgery.parity.evidence import Evidence
from surgery.parity.findings import Findings, StepKind, StepResult, check_result
from surgery.parity.lossy.explain import explain, is_lossy
from surgery.parity.lossy.result import LossyComparison
from surgery.parity.outputs import EndToEnd, check_outputs
from surgery.parity.outside import check as outside
from surgery.parity.regions.region import Region
from surgery.parity.report.provenance import ModelInfo, repeating, runnable_file
from surgery.parity.report.report import Report, report_of
from surgery.parity.type_audit import audit_types
from surgery.run.baseline import Baseline
from surgery.run.inputs.feeds import Trials
from surgery.run.inputs.given import Inputs, Shapes, checked_feeds, checked_points
from surgery.run.inputs.sources import is_path
from surgery.run.program import Op, Program
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import TIMEOUT_SECONDS, Progress, Settings
from surgery.shape_text import with_texts_read
from surgery.text import listing

Reference = Callable[..., Any] | Iterable[Any]  # a function, or stored outputs
_LOSSY_HINT = (
    "The second model is quantised or in half precision, so it is not meant to match. compare(a, b, lossy=True) "
    "(--lossy) gives its loss on the optimised kernels, which may be larger than here, and the layers that cause it."
)


@overload
def compare(
    a: graph.Source | Reference,
    b: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    *,
    lossy: Literal[False] = False,
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Report: ...
@overload
def compare(
    a: graph.Source,
    b: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    *,
    lossy: Literal[True],
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> LossyComparison: ...
@overload
def compare(
    a: graph.Source,
    b: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    *,
    lossy: bool,
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Report | LossyComparison: ...
def compare(
    a: Any,
    b: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    *,
    lossy: bool = False,
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Report | LossyComparison:
    """Check that model `b` computes what model `a` does, and name the first place where it does not.

    `a` may also be a function or a PyTorch module, or outputs that were stored for `inputs`. Only outputs are then
    compared.

    `shapes` maps an input to one shape or to `[min, opt, max]`; `inputs` is a feed, an array file, a picture, a folder
    or any iterable of them. With neither, inputs are worked out from the graph. `tolerance` is a relative error to use
    instead of the model's own limit, and `timeout` the seconds that one run may take. `progress(done, total, text)` is
    called as the check goes on, and setting `cancel` stops it with a `SurgeryError`.

    Returns a `Report`. With `lossy=True`, for a quantised or float16 `b`, it returns how far apart the two are:
    `.top1`, `.cosine`, `.kl` and `.snr`, and `.worst(10)` for the layers that cause it.
    """
    shapes = with_texts_read(shapes)
    settings = Settings(tolerance, seed, timeout, progress=progress, cancel=cancel)
    if outside.is_outside(b):
        raise SurgeryError("The second argument of compare is the model to check. Put a function or outputs first.")
    if outside.is_outside(a):
        if lossy:
            raise SurgeryError("A lossy comparison ranks layers, so it needs two models. Pass a tolerance instead.")
        return _against_outside(a, b, shapes, inputs, settings)
    with Runner(settings) as runner:
        runner.tell("Reading the models", 0, 4)
        first, second = graph.load(a), graph.load(b)
        before, after = read(first, inline=True), read(second, inline=True)
        stated = model_differences(before, after, sizes=inputs is None and not shapes)
        feeds, points = checked_feeds(before, inputs), checked_points(before, shapes)
        before, after = with_own_defaults(before, after, overridden_in(before, feeds))
        feeds = feeds.only(before.inputs)
        files = runnable_file(first), runnable_file(second)
        baseline = Baseline(before, feeds, points, seed)
        if lossy:
            return _explained(runner, baseline, after, files[1], tolerance)
        found = examine_pair(runner, baseline, after, tolerance, files=files, stated=stated)
        runner.finish()
    models = ModelInfo.of(first), ModelInfo.of(second)
    report = report_of(found, *models, settings, repeating(*models, shapes, inputs, settings))
    if report.verdict != "pass" and not found.interface and is_lossy(before, after):
        return replace(report, reason=f"{report.reason} {_LOSSY_HINT}")
    return report


def _against_outside(
    reference: Any, model: graph.Source, shapes: Shapes | None, inputs: Inputs | None, settings: Settings
) -> Report:
    with Runner(settings) as runner:
        runner.tell("Reading the model", 0, 3)
        program = read(loaded := graph.load(model), inline=True)
        baseline = Baseline(program, checked_feeds(program, inputs), checked_points(program, shapes), settings.seed)
        found = outside.examine(runner, reference, baseline, settings.tolerance)
        runner.finish()
    after = ModelInfo.of(loaded)
    before = ModelInfo(os.fspath(reference) if is_path(reference) else found.reference, (), 0, 0, {}, 0)
    repeated = replace(before, path=before.path if is_path(reference) else "OUTPUTS.npz")
    return report_of(found, before, after, settings, repeating(repeated, after, shapes, inputs, settings))


def _explained(
    runner: Runner, baseline: Baseline, after: Program, file: Path | None, tolerance: float | None
) -> LossyComparison:
    if tolerance is not None:
        raise SurgeryError("A lossy comparison has no verdict, so it takes no tolerance. Leave one of the two out.")
    before = baseline.program
    needed = {name for name in after.inputs if name not in after.weights}
    if unknown := sorted((needed - before.fed) | ({*before.outputs} - {*after.outputs})):
        raise SurgeryError(
            f"Only one of the two models has the input or output {listing(unknown)}. Rename it, so that they match."
        )
    found = explain(runner, baseline, after, file)
    runner.finish()
    return found


def examine_pair(
    runner: Runner,
    baseline: Baseline,
    after: Program,
    tolerance: float | None,
    *,
    files: tuple[Path | None, Path | None] = (None, None),
    stated: Sequence[Difference] | None = None,
) -> Findings:
    """Compare the interfaces, then the outputs, then each region in which the two graphs differ.

    `stated` are the `model_differences` of the programs as they were read, before each got its own defaults.
    """
    before = baseline.program
    stated = model_differences(before, after) if stated is None else stated
    if faults := interface_faults(stated):
        types = audit_types(before, after, {})
        return Findings(Trials(), EndToEnd(), interface=faults, types=types, unit="region", differences=list(stated))
    after = baseline.counterpart(after)
    runner.tell("Preparing", 1)
    trials = baseline.trials(runner)
    runner.tell("Checking the whole model", 2)
    ends = check_outputs(runner, baseline, after, tolerance, files=files)
    runner.tell("Looking for the regions that differ", 3)
    aligned = align(runner, baseline, after, tolerance)
    regions = {str(number): checked for number, checked in enumerate(aligned.checked, 1)}
    inner = node_differences(aligned.matcher, aligned.pairing)
    unused = [each for each in stated if each.state is State.OPEN and each.subject in before.fed]
    return Findings(
        trials,
        ends,
        [_region(name, *checked) for name, checked in regions.items()],
        drift=aligned.drift,
        types=audit_types(before, after, aligned.partners),
        notes=coverage_notes(runner, baseline),
        unit="region",
        differences=[*map(_overridden, unused), *settled([*(d for d in stated if d not in unused), *inner], regions)],
        assumptions=shared_size_assumptions(before, after, inner),
    )


def _overridden(default: Difference) -> Difference:
    return replace(default, text=f"{default.text}, which your inputs override; leave it out of them to compare the two")


def _region(name: str, region: Region, evidence: Evidence) -> StepResult:
    """A region's entry. Its title names ops, also those in functions, and its evidence the nodes of the models."""
    ours, theirs = ({op.name: op for op in side.ops} for side in (region.before, region.after))
    old, new = [ours[name] for name in evidence.nodes], [theirs[name] for name in evidence.edited_nodes]
    if not old and not new:
        title = "a change of wiring"
    elif _first_of(old) == _first_of(new):
        title = _first_of(old)
    elif old:
        title = f"{_first_of(old)}, now {_first_of(new)}"
    else:
        title = f"the added {_first_of(new)}"
    nodes, edited = (tuple(dict.fromkeys(op.node for op in ops)) for ops in (old, new))
    return check_result(StepKind.REGION, name, title, replace(evidence, nodes=nodes, edited_nodes=edited))


def _first_of(ops: Sequence[Op]) -> str:
    if not ops:
        return "nothing"
    return f"{ops[0]} and {len(ops) - 1} more" if len(ops) > 1 else str(ops[0])
