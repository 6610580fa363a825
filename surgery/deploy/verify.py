"""Parity for a snapshot."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import onnx_ir as ir

from surgery import graph, targets
from surgery.deploy.decisions_section import decision_sections
from surgery.deploy.target_checks import Checked, TargetChecks
from surgery.errors import debugging
from surgery.history.baselines import checking
from surgery.history.snapshot import Snapshot
from surgery.parity.report.contents import Section
from surgery.parity.report.provenance import ModelInfo, repeating, runnable_file
from surgery.parity.report.report import Report, report_of, with_section
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.settings import Settings


def parity(snapshot: Snapshot, settings: Settings) -> Report:
    model = targets.load(snapshot.options.target).finish(snapshot.with_model(graph.clone))
    with temporary_folder() as folder:
        with temporary_space():
            files = graph.save(model, folder / "edited.onnx")
        return check(snapshot, model, files, settings)


def check(
    snapshot: Snapshot,
    model: ir.Model,
    files: Sequence[Path],
    settings: Settings,
    destination: Path | None = None,
    target_checks: Callable[[Checked], Iterable[Section]] | None = None,
) -> Report:
    """Check the snapshot's finished `model`, which has been saved as `files`."""
    stepwise = debugging() if settings.stepwise is None else settings.stepwise
    runnable = targets.load(snapshot.options.target).runnable(model)
    with Runner(settings) as runner:
        with checking(snapshot, runner, settings.seed) as (checker, history):
            own = runnable_file(snapshot.original), files[0] if runnable is model else None
            found = checker.check(runner, history, read(runnable), settings.tolerance, stepwise=stepwise, files=own)
        models = ModelInfo.of(snapshot.original), ModelInfo.of(model, files if destination else (), destination)
        report = report_of(found, *models, settings, repeating(*models, snapshot.shapes, snapshot.inputs, settings))
        for step in report.steps:
            if step.evidence.verdict == "fail" and settings.tolerance is None:
                snapshot.checks.failed_rules.setdefault(step.rule, step.id)
        checked = Checked(
            runnable, files[0], destination, found.trials, report, runner, settings.ncnn_files, found.ends.lacks_op
        )
        for section in (*(target_checks or TargetChecks.of(snapshot))(checked), *decision_sections(snapshot)):
            report = with_section(report, section)
        runner.finish()
    return report
