"""Find input axes that the file calls dynamic, although the exporter baked one size into the graph."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape.axes import Place, is_batch
from surgery.edits.reshape.trial_runs import shown_sizes
from surgery.edits.still_runs import resized, says_nothing
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trials
from surgery.run.runner import Runner

Group = Mapping[Place, int | str | None]  # the axes that share a dynamic size, each with its new size or name


def readings(
    runner: Runner, baseline: Baseline, model: ir.Model, groups: Sequence[Group]
) -> Iterator[tuple[dict[Place, int], str]]:
    """The sizes that may be baked in, to be tried in turn, each with what remains to be said if only that works."""
    batch: dict[Place, int] = {}
    other: dict[Place, int] = {}
    guessed: dict[Place, int] = {}
    caveat = ""
    ports, trials = {port.name: port for port in model.graph.inputs}, baseline.trials(runner)
    for group in () if trials.problem else groups:
        (name, axis), new = next(iter(group.items()))
        shape = graph.dims(ports[name]) or ()
        label = new if isinstance(new, str) else graph.sizes.public_name(shape[axis])
        size = _only_size(trials, (name, axis))
        if size is not None and size != new and (failure := _stuck(runner, baseline, group, size)) is not None:
            sizes = dict.fromkeys(group, size)
            if is_batch(axis, len(shape), size, label):
                batch |= sizes
            else:
                other |= sizes
                caveat = f"as before, it ran only with {shown_sizes(other)}: {failure}"
        elif new != 1 and is_batch(axis, len(shape), 1, label) and _reshapes_to_one(model, shape[axis]):
            guessed |= dict.fromkeys(group, 1)
    options = [(batch | guessed | other, ""), (batch | guessed, caveat), (batch, caveat)]
    for index, (baked, remark) in enumerate(options):
        if not index or baked != options[index - 1][0]:
            yield baked, remark


def _only_size(trials: Trials, place: Place) -> int | None:
    found = {np.shape(feed[place[0]])[place[1]] for feed in trials.feeds if place[0] in feed}
    return found.pop() if len(found) == 1 else None


def _stuck(runner: Runner, baseline: Baseline, group: Group, size: int) -> Failure | None:
    """How the model fails at another size, if no feed with one can be found."""
    trials = baseline.trials(runner)
    (result,) = runner.run(baseline.program, [resized(trials.feeds[0], dict.fromkeys(group, 2 * size))])
    if not isinstance(result, Failure) or says_nothing(result):
        return None
    if any(trial.source != "generated" for trial in trials.runs):  # the user's feeds may just all be alike
        searched = Baseline(baseline.program, [], {}, 0).trials(runner)
        if not searched.problem and _only_size(searched, next(iter(group))) != size:
            return None
    return result


def _reshapes_to_one(model: ir.Model, batch: graph.Dim) -> bool:
    """Whether a Reshape such as [1, -1, 85] takes any batch, but runs its samples together."""
    return any(
        (graph.dims(node.inputs[0]) or ())[:1] == (batch,) and target[:1] == [1] and -1 in target
        for node in graph.all_nodes(model.graph)
        if node.op_type == "Reshape" and isinstance(target := graph.param(node, "shape"), list)
    )
