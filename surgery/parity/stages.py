"""Check what an edit put before or after a model against a reference of its own: NumPy, or the model that was joined.

A step's check has two halves, each on the tensors that the edited model really has there: the added ops agree with
their reference, and the rest is the model that was there. `chain.py` puts the references together for the whole model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from surgery.parity.align.alignment import align
from surgery.parity.evidence import Evidence, combined, figure, uncapitalised
from surgery.parity.outputs import EndToEnd, check_outputs
from surgery.rewrite.stage import Probe, Stage
from surgery.run import measure
from surgery.run.adapt import renamed
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.stream import Feeds
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.text import counted


def stage_evidence(
    runner: Runner, before: Program, baseline: Baseline, stage: Stage, tolerance: float | None
) -> Evidence:
    """`baseline` is the model after the edit."""
    if problem := baseline.trials(runner).problem:
        return Evidence("inconclusive", f"The model was not run: {problem}.")
    after, present = baseline.program, {old: new for new, old in stage.former_names.items()}
    before = renamed(before, lambda name: present.get(name, name))
    feeds = _tensors(runner, baseline, [*stage.reads, *before.inputs])
    if not feeds:
        return Evidence("inconclusive", "The tensors that it reads could not be captured.")
    added = after.reaching(stage.makes, list(dict.fromkeys(stage.reads)))
    if isinstance(stage.reference, ir.Model):
        second = _with_ports(read(stage.reference), stage)
        own = _on(second, feeds, baseline.seed)
        found = check_outputs(runner, own, own.counterpart(added), tolerance).evidence()
        found = replace(
            found, reason=f"Against the second model on the first one's results, {uncapitalised(found.reason)}"
        )
        found = _first_trouble(found, _unchanged(runner, own, added, tolerance, "The second model"))
    else:
        found = _against_numpy(runner, added, stage, feeds, baseline.seed, tolerance)
    rest = after.reaching(before.outputs, before.inputs)
    return _first_trouble(found, _unchanged(runner, _on(before, feeds, baseline.seed), rest, tolerance, "The model"))


def _tensors(runner: Runner, baseline: Baseline, names: Sequence[str]) -> list[Feed]:
    """These tensors of the baseline, on each feed that gives them all."""
    capture = baseline.capture(runner)
    capture.fetch(runner, names)
    values = {name: capture.get(name) for name in names}
    complete = (index for index in range(len(capture.feeds)) if all(index in got for got in values.values()))
    return [{name: got[index] for name, got in values.items()} for index in complete]


def _on(program: Program, feeds: Sequence[Feed], seed: int) -> Baseline:
    if isinstance(feeds, Feeds):
        return Baseline(program, feeds.only(program.inputs), {}, seed)
    return Baseline(program, [{name: feed[name] for name in program.inputs} for feed in feeds], {}, seed)


def _with_ports(second: Program, stage: Stage) -> Program:
    """The second model, with the names that its inputs and outputs have in the joined one."""
    ports = dict(zip((*second.inputs, *second.outputs), (*stage.reads, *stage.makes), strict=True))
    program = renamed(second, lambda name: ports.get(name, f"second/{name}"))
    return program.replace(inputs=tuple(dict.fromkeys(program.inputs)))


def _unchanged(runner: Runner, baseline: Baseline, part: Program, tolerance: float | None, subject: str) -> Evidence:
    if part.inputs != baseline.program.inputs:
        stray = next(name for name in part.inputs if name not in baseline.program.fed)
        return Evidence("fail", f"{subject} now also depends on '{stray}'.")
    found = combined(align(runner, baseline, baseline.counterpart(part), tolerance).regions)
    return replace(found, reason=f"{subject} is not as it was: {uncapitalised(found.reason)}")


def _first_trouble(found: Evidence, other: Evidence) -> Evidence:
    order = ("fail", "inconclusive", "pass")
    return min(found, other, key=lambda each: order.index(each.verdict))


def _against_numpy(
    runner: Runner, added: Program, stage: Stage, feeds: Sequence[Feed], seed: int, tolerance: float | None
) -> Evidence:
    assert not isinstance(stage.reference, ir.Model)
    real = [Probe("the model's own tensors", [feed[name] for name in stage.reads]) for feed in feeds]
    aimed = stage.probes(np.random.default_rng(seed), real[-1].values) if stage.probes else ()
    probes, worst = [*real, *aimed], Evidence("pass", "", 0.0, 0.0)
    results = runner.run(added, [dict(zip(stage.reads, probe.values, strict=True)) for probe in probes])
    for probe, got in zip(probes, results, strict=True):
        if isinstance(got, Failure):
            return Evidence("inconclusive" if got.lost else "fail", f"The added ops do not run on {probe.aim}: {got}.")
        with np.errstate(all="ignore"):
            wanted = stage.reference(*probe.values)
        for name, want in zip(stage.makes, wanted, strict=True):
            difference, limit = measure.difference(want, got[name]), measure.precision(added, want).limit
            if measure.is_float(want):
                limit = max(limit, probe.limit or stage.limit or 0) if tolerance is None else tolerance
            if difference.error > limit:
                size = difference.fault_text or f"it differs by {figure(difference.error)} (limit {figure(limit)})"
                reason = f"'{name}' is not what the same steps give in NumPy, on {probe.aim}: {size}."
                return Evidence("fail", reason, difference.error, limit, name, runs=len(probes))
            if not worst.tensor or difference.error > (worst.error or 0):
                worst = Evidence("pass", "", difference.error, limit, name)
    reason = (
        f"The added ops agree with the same steps in NumPy on {counted(len(probes), 'input')} "
        f"(error {figure(worst.error)}, limit {figure(worst.limit)}), and the rest of the model is as it was."
    )
    return replace(worst, reason=reason, runs=len(probes), reached=tuple(dict.fromkeys(each.aim for each in aimed)))


def check_through_stages(
    runner: Runner, baseline: Baseline, after: Program, stages: Sequence[Stage], tolerance: float | None
) -> EndToEnd:
    """Compare two models that both have these stages, at their outputs and at the tensors that were outputs once.

    A softmax or a top-k hides most of an error before it. A top-k or an NMS may also turn rounding into another result,
    so if only their results differ, they are run again on the very same tensors.
    """
    before = baseline.program
    inner = _last_shared(before, after, [stage for stage in stages if not stage.leading])
    if not inner or baseline.trials(runner).problem:
        return check_outputs(runner, baseline, after, tolerance, generate=False)

    def compared(outputs: Sequence[str], inputs: Sequence[str], feeds: Sequence[Feed]) -> EndToEnd:
        want, got = (side.reaching(list(dict.fromkeys(outputs)), inputs) for side in (before, after))
        own = _on(want, feeds, baseline.seed)
        return check_outputs(runner, own, own.counterpart(got), tolerance, generate=False)

    trials = baseline.trials(runner)
    ends = compared([*inner, *before.outputs], before.inputs, trials.all_feeds if trials.rest else trials.feeds)
    ranked = _last_shared(before, after, [stage for stage in stages if stage.selects])
    results = [name for name in before.outputs if _depends_on(before, name, ranked)]
    if ends.failure and not ends.fault and all(o.name in results for o in ends.outputs if o.verdict == "fail"):
        given = list(dict.fromkeys([*ranked, *before.inputs]))
        again = compared(results, given, _tensors(runner, baseline, given))
        outputs = [*(output for output in ends.outputs if output.name not in results), *again.outputs]
        ends = replace(again, outputs=outputs)
    # That an NMS finds nothing in generated pictures leaves no doubt, since what it reads was compared.
    return replace(ends, outputs=[o for o in ends.outputs if o.verdict != "inconclusive" or o.name not in results])


def _last_shared(before: Program, after: Program, stages: Sequence[Stage]) -> list[str]:
    """The computed tensors that these stages read. For one that a rewrite has merged away, those before it."""
    found, seen, pending = [], set[str](), [name for stage in stages for name in stage.reads]
    while pending:
        if (name := pending.pop()) not in seen and (op := before.producers.get(name)) is not None:
            seen.add(name)
            if name in after.producers:
                found.append(name)
            else:
                pending += op.reads
    return found


def _depends_on(program: Program, name: str, tensors: Sequence[str]) -> bool:
    part = program.reaching([name], tensors)
    return any(tensor in part.readers for tensor in tensors)
