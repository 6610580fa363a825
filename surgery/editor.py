"""The Editor: the public face of a Store. Each call hands over to the Store or to a service.

Services are imported where they are called, so that opening a model loads none of them.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt
import onnx

from surgery import graph, installed, targets
from surgery.analysis.obstacles import obstacles
from surgery.errors import SurgeryError
from surgery.history.listings import NearMisses, Obstacles, Proposals, Steps
from surgery.history.options import Options
from surgery.history.proposal import Proposal
from surgery.history.store import Store
from surgery.rewrite import NearMiss, Rule
from surgery.rewrite.step import Step
from surgery.run.settings import TIMEOUT_SECONDS, Progress, Settings
from surgery.shape_text import with_texts_read
from surgery.text import counted

if TYPE_CHECKING:
    from surgery.analysis.contents import Node
    from surgery.analysis.ranges import ShapeRanges
    from surgery.analysis.summary import Summary
    from surgery.deploy.tuning import Tuning
    from surgery.edits.precision.quantize.result import Point, Quantization
    from surgery.history.recipe.replay import Replay
    from surgery.parity.evidence import Evidence
    from surgery.parity.report.report import Report
    from surgery.run.metrics import Metric
    from surgery.run.timing.latency import Latency
    from surgery.run.timing.node_times import NodeTimes
    from surgery.targets.target import Obstacle

    Nodes = str | Node | Iterable[str | Node]

Names = str | Iterable[str]
Shape = str | Sequence[int | str | None]
Numbers = npt.ArrayLike | os.PathLike[str]


class Editor:
    """Made by `surgery.open`. The source model is never changed."""

    def __init__(
        self,
        model: graph.Source,
        opset: int | None = None,
        target: targets.Given = "onnx",
        strategy: str = "patterns",
        shapes: Any = None,
        inputs: Any = None,
        rules: Rule | Iterable[Rule] = (),
    ) -> None:
        if clash := installed.wheel_clash():
            warnings.warn(clash, stacklevel=3)
        own_rules = tuple(rules) if isinstance(rules, Iterable) else (rules,)
        options = Options(opset, targets.chosen(target), strategy, own_rules)
        original = graph.load(model)
        name = Path(model).name if isinstance(model, str | os.PathLike) else original.graph.name or "model"
        self._store = Store(original, name, options, with_texts_read(shapes), _repeatable(inputs))
        if shapes is not None or inputs is not None:
            from surgery.deploy.profiles import check_given

            check_given(self._store.snapshot())

    def __repr__(self) -> str:
        ops = f"{graph.count_ops(self._store.original)} → {graph.count_ops(self._store.model)} ops"
        counts = f"{counted(len(self.steps), 'step')}, {counted(len(self.proposals), 'proposal')}"
        return f"<Editor {self.name}: {ops}, {counts}>"

    @property
    def name(self) -> str:
        return self._store.name

    @name.setter
    def name(self, name: str) -> None:
        self._store.name = name

    @property
    def shapes(self) -> Any:
        return self._store.shapes

    @shapes.setter
    def shapes(self, shapes: Any) -> None:
        self._store.shapes = with_texts_read(shapes)

    @property
    def inputs(self) -> Any:
        return self._store.inputs

    @inputs.setter
    def inputs(self, inputs: Any) -> None:
        from surgery.run.inputs.sources import check_pictures

        check_pictures(inputs := _repeatable(inputs))
        self._store.inputs = inputs

    @property
    def opset(self) -> int:
        return graph.opset_of(self._store.model)

    @property
    def target(self) -> targets.Choice:
        """The name of a built-in target, or your own `Target`."""
        return self._store.options.target

    @property
    def strategy(self) -> str:
        return self._store.options.strategy

    @property
    def steps(self) -> list[Step]:
        return Steps(self._store.steps)

    @property
    def proposals(self) -> list[Proposal]:
        """The rewrites that are neither approved nor rejected."""
        return Proposals(self._store.findings().proposals)

    @property
    def rejected(self) -> list[Proposal]:
        return Proposals(self._store.findings().rejected)

    @property
    def near_misses(self) -> list[NearMiss]:
        return NearMisses(self._store.findings().near_misses)

    @property
    def rules(self) -> list[str]:
        """The names of the rules in use."""
        return list(self._store.scanner.rules)

    @property
    def rule_errors(self) -> dict[str, str]:
        """For each rule that has raised or looped so far, what happened. The other rules go on."""
        return dict(self._store.scanner.errors)

    @property
    def can_undo(self) -> bool:
        return self._store.can_undo

    @property
    def can_redo(self) -> bool:
        return self._store.can_redo

    def to_proto(self) -> onnx.ModelProto:
        from surgery.targets.function_names import proto_of

        with self._store.lock:
            return proto_of(self._store.model, self._store.original)

    # Asking

    def summary(self) -> Summary:
        """The inputs and outputs, ops, parameters, FLOPs, peak memory and problems, at the editor's shapes."""
        from surgery.deploy.asking import summary

        return summary(self._store.snapshot())

    def nodes(self, op: Names | None = None, name: str | None = None) -> list[Node]:
        """The nodes of this op or these ops whose name fits the glob `name`, in subgraphs and functions too."""
        from surgery.analysis.contents import nodes

        return nodes(self._store.snapshot().with_model(graph.clone), op, name)

    def weight(self, name: str) -> graph.Array:
        """A copy of the numbers of an initializer or a constant."""
        from surgery.analysis.contents import weight

        return weight(self._store.snapshot().with_model(graph.clone), name)

    def run(
        self,
        feed: Any = None,
        tensors: Names | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """The outputs by name, or these tensors. Without a feed, the editor's first or a generated one is used."""
        from surgery.deploy.asking import run

        return run(self._store.snapshot(), feed, tensors, Settings(progress=progress, cancel=cancel))

    # Deciding

    def approve(self, proposal: Proposal | str) -> Step:
        """Make one rewrite. Proposals that overlap it are retired or renewed."""
        with self._store.changing() as transaction:
            return transaction.approve_offered(_id_of(proposal))

    def reject(self, proposal: Proposal | str) -> None:
        """Keep a proposal out of `proposals` and `approve_all`, until `restore`."""
        with self._store.changing() as transaction:
            transaction.reject_offered(_id_of(proposal))

    def restore(self, proposal: Proposal | str) -> None:
        """Take back a rejection."""
        with self._store.changing() as transaction:
            transaction.restore(_id_of(proposal))

    def approve_all(
        self, rule: str | Iterable[str] | None = None, *, progress: Callable[[Step], None] | None = None
    ) -> list[Step]:
        """Approve the exact, unrejected proposals of one rule, several or all, until none is left.

        One that would take a rejected proposal away is held back: see its `held_back_by`. A rule whose
        evidence has failed in this editor is left out, with a warning.
        """
        with self._store.changing() as transaction:
            return Steps(transaction.approve_all(rule, progress, failed=self._store.failed_rules))

    def undo(self, step: Step | str | None = None) -> list[Step]:
        """Take back the last call that decided anything, or any one step and those that depend on it.

        Returns the steps that were taken back.
        """
        return self._store.undo(None if step is None else _id_of(step))

    def redo(self) -> list[Step]:
        """Take back the last `undo`. Returns the steps that came back."""
        return self._store.redo()

    def dependents(self, step: Step | str) -> list[Step]:
        """The later steps that would go if this one were undone."""
        return self._store.dependents(_id_of(step))

    def set_opset(self, opset: int | None) -> list[Step]:
        """Convert the original and replay the steps on it. Returns those that no longer apply, which are dropped."""
        with self._store.changing() as transaction:
            return transaction.set_options(opset=opset)

    def set_target(self, target: targets.Given) -> list[Step]:
        """Replay the steps for another target. Returns those that no longer apply, which are dropped."""
        with self._store.changing() as transaction:
            return transaction.set_options(target=target)

    def set_strategy(self, strategy: str) -> list[Step]:
        """Switch between "patterns" and "groups". Returns the steps that no longer apply, which are dropped."""
        with self._store.changing() as transaction:
            return transaction.set_options(strategy=strategy)

    # Hand edits. Each is checked at once, and raises a `SurgeryError` without changing anything.

    def cut(
        self, inputs: Names | None = None, outputs: Names | None = None, *, shapes: Mapping[str, Shape] | None = None
    ) -> Step:
        """Keep only what lies between these tensors. A side that is left out stays as it is.

        `shapes` states the shape of a new input or output. Otherwise a rank that cannot be proven is measured.
        """
        return self._edit("cut", {"inputs": inputs, "outputs": outputs, "shapes": shapes})

    def expose(self, tensor: str, *, shapes: Mapping[str, Shape] | None = None) -> Step:
        """Add a tensor to the outputs."""
        return self._edit("expose", {"tensor": tensor, "shapes": shapes})

    def set_outputs(self, names: Names) -> Step:
        """Make these the outputs, in this order. What only the others needed goes."""
        return self._edit("set_outputs", {"names": names})

    def set_inputs(self, names: Names) -> Step:
        """Put the inputs in this order. One that is left out must be unread or have a default."""
        return self._edit("set_inputs", {"names": names})

    def rename(self, old: str | Node, new: str, kind: str | None = None) -> Step:
        """Rename a tensor, a node or a dimension. `kind` says which, where they share a name."""
        from surgery.edits.naming import kind_of

        new = new.strip() if isinstance(new, str) else new
        return self._edit("rename", {"old": old, "new": new, "kind": kind or kind_of(self._store.model, old)})

    def set_shape(
        self,
        input: str | Mapping[str, Shape],
        dims: Shape | None = None,
        follow: bool | Mapping[str, bool] | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Step:
        """Give an input sizes and names, as in `["batch", 3, 224, 224]`; or several inputs, in a dict.

        Constants that baked an old size in are mended, and the model is run at another size to prove it.
        Where a number may be the old size or may be meant, the error names its node. `follow` then says whether it
        follows the new size: for all such nodes, or in a dict by their names.
        """
        from surgery.history.hand_edits import shapes_by_input

        shapes = shapes_by_input(input, dims)
        return self._edit("set_shape", {"input": shapes, "follow": follow}, Settings(progress=progress, cancel=cancel))

    def set_attribute(self, node: Nodes, name: str, value: Any) -> Step:
        """Set an attribute, or the constant input that stands for it at this opset. None removes it."""
        return self._edit("set_attribute", {"node": node, "name": name, "value": value})

    def set_weight(self, tensor: str, value: Numbers) -> Step:
        """Give a weight the numbers of an array or an `.npy` file, in the type that the weight has."""
        return self._edit("set_weight", {"tensor": tensor, "value": value})

    def freeze(self, input: str, value: Numbers | None = None) -> Step:
        """Turn an input into a constant: `value`, or the input's default. One number fills the input's shape."""
        return self._edit("freeze", {"input": input, "value": value})

    def set_metadata(self, key: str, value: str | float | None) -> Step:
        """Set an entry of the metadata, or a field such as `doc_string`. None removes it."""
        return self._edit(
            "set_metadata", {"key": key, "value": str(value) if isinstance(value, int | float) else value}
        )

    def bypass(self, node: Nodes, input: int | None = None) -> Step:
        """Remove a node and hand its readers its input; `input` is that input's position, if it has several."""
        return self._edit("bypass", {"node": node, "input": input})

    def delete(self, nodes: Nodes) -> Step:
        """Remove nodes and all that depends on them. Where an output goes, what fed the nodes takes its place."""
        return self._edit("delete", {"nodes": nodes})

    def insert(
        self, tensor: str, op: str, inputs: Sequence[Any] = (), attributes: Mapping[str, Any] | None = None
    ) -> Step:
        """Put an op between a tensor and its readers. `inputs` are its further operands: names, numbers or arrays."""
        return self._edit("insert", {"tensor": tensor, "op": op, "inputs": inputs, "attributes": attributes})

    def replace(
        self, node: Nodes, op: str, inputs: Sequence[Any] | None = None, attributes: Mapping[str, Any] | None = None
    ) -> Step:
        """Make a node another op, on the same inputs unless `inputs` lists new ones."""
        return self._edit("replace", {"node": node, "op": op, "inputs": inputs, "attributes": attributes})

    def fuse(self, nodes: Nodes, name: str) -> Step:
        """Make one function of these nodes."""
        return self._edit("fuse", {"nodes": nodes, "name": name})

    def rule_from(self, nodes: Names, name: str) -> list[Proposal]:
        """Propose these nodes, and every other place with their structure, as the function `name`.

        The model stays as it is until they are approved. The rule has that name too, and the recipe keeps it.
        """
        from surgery.history.teaching import teach

        with self._store.changing() as transaction:
            teach(transaction, nodes, name)
        return Proposals(each for each in self.proposals if each.rule == self._store.options.blocks[-1].name)

    def expand(self, nodes: Nodes) -> Step:
        """Replace calls of functions, and composite ops such as LayerNormalization, by their parts."""
        return self._edit("expand", {"nodes": nodes})

    def to_fp16(
        self,
        budget: float | None = 0.02,
        *,
        keep: Nodes = (),
        weights_only: bool = False,
        keep_io_types: bool = True,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Step:
        """Convert to float16, keeping in float32 what would overflow and as little else as `budget` allows.

        `budget` bounds max |difference| / max |result| on the editor's inputs; None goes by the ranges alone.
        `weights_only` halves the stored weights and computes in float32. `step.notes` says why each node was kept.
        """
        options = {"budget": budget, "keep": keep, "weights_only": weights_only, "keep_io_types": keep_io_types}
        return self._edit("to_fp16", options, Settings(progress=progress, cancel=cancel))

    def quantize(
        self,
        scheme: str = "auto",
        budget: float | None = 0.02,
        metric: str | Metric | None = None,
        keep: Names = (),
        *,
        layers: Mapping[str, str] | None = None,
        time_limit: float | None = 600,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Quantization:
        """Quantise as far as `budget` allows: the largest mean loss by `metric` on held-out feeds, or None for any.

        `scheme` is "auto", "int8", "int8-dynamic", "int8-weights", "int8-blocks" or "int4-blocks". `metric` is "error",
        "top1", "cosine", "kl" or `metric(want, got)` on two dicts of outputs. The nodes in `keep` stay in float32.
        `layers` gives precisions by node in place of a search, which stops after `time_limit` seconds.
        """
        from surgery.history.quantizing import quantize

        options = {"scheme": scheme, "budget": budget, "metric": metric, "keep": keep, "layers": layers}
        return quantize(self._store, options, time_limit, Settings(progress=progress, cancel=cancel))

    def requantize(
        self,
        point: Point | int | None = None,
        layers: Mapping[str, str] | None = None,
        *,
        metric: str | Metric | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Quantization:
        """Replace the quantisation by another of its `points`, or overrule some `layers`, and measure the new loss."""
        from surgery.history.quantizing import requantize

        return requantize(self._store, point, layers, metric, Settings(progress=progress, cancel=cancel))

    def to_fp32(self) -> Step:
        """Make all that is float16 or bfloat16 float32, inputs and outputs too."""
        return self._edit("to_fp32", {})

    # Building

    def add(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any] | None = None, outputs: Names | None = None
    ) -> Step:
        """Add a node whose results get the names in `outputs`. `rewire`, `expose` or `set_outputs` puts them to use."""
        return self._edit("add", {"op": op, "inputs": inputs, "attributes": attributes, "outputs": outputs})

    def rewire(self, old: str, new: str, readers: Nodes | None = None) -> Step:
        """Make these nodes read `new` in place of `old`; by default all that `new` does not need, and an output too."""
        return self._edit("rewire", {"old": old, "new": new, "readers": readers})

    def add_input(self, name: str, dtype: npt.DTypeLike, shape: Shape) -> Step:
        """Give the model a further input, for `add` or `rewire` to use."""
        return self._edit("add_input", {"name": name, "dtype": dtype, "shape": shape})

    def set_type(self, tensor: Names, dtype: npt.DTypeLike) -> Step:
        """Give inputs, or outputs, another element type. A Cast keeps the rest of the model as it is."""
        return self._edit("set_type", {"tensor": tensor, "dtype": dtype})

    def together(self) -> AbstractContextManager[None]:
        """A `with` block whose hand edits are made at its end, as one step that is checked as a whole."""
        from surgery.history.hand_edits import together

        return together(self._store)

    def preprocess(
        self,
        input: str,
        *,
        dtype: npt.DTypeLike | None = None,
        layout: str | None = None,
        swap_channels: bool = False,
        resize: str | None = None,
        size: int | Sequence[int] | None = None,
        scale: npt.ArrayLike | None = None,
        mean: npt.ArrayLike | None = None,
        std: npt.ArrayLike | None = None,
        crop_fraction: float | None = None,
        fill: float | None = None,
        antialias: bool = True,
    ) -> Step:
        """Take an input in this `dtype` and `layout`, and give the model `(x * scale - mean) / std` of it.

        `mean` and `std` are in the model's own channel order. `resize` is "stretch", "letterbox" or "crop", to the
        model's own size or to `size`, a height and a width.
        """
        given = {"input": input, "dtype": dtype, "layout": layout, "swap_channels": swap_channels}
        sizing = {"resize": resize, "size": size, "crop_fraction": crop_fraction, "fill": fill, "antialias": antialias}
        return self._edit("preprocess", {**given, **sizing, "scale": scale, "mean": mean, "std": std})

    def postprocess(self, output: str, kind: str, *, outputs: Names | None = None, **options: Any) -> Step:
        """Put "softmax", "top-k", "nms", "mean-pool", "last-token" or "l2-normalize" after an output.

        Options: `axis`; `k` and `softmax` for top-k; `mask` for mean-pool and last-token; and for nms
        `score_threshold`, `iou_threshold`, `max_boxes`, `per_class`, `box_format`, `objectness`, `box_axis` and
        `scores`. `outputs` names the results.
        """
        return self._edit("postprocess", {"output": output, "kind": kind, "outputs": outputs, **options})

    def join(self, model: Editor | graph.Source, links: Mapping[str, Names] | None = None) -> Step:
        """Put another model after this one. `links` maps tensors of this one to its inputs; by default names do."""
        from surgery.history.joining import join

        return join(self._store, model._store if isinstance(model, Editor) else model, links)

    def split(self, after: Names) -> tuple[Editor, Editor]:
        """Two new editors: the ops that this tensor needs, and the rest. All that crosses the cut is passed on."""
        from surgery.history.joining import split

        front, back = split(self._store, after)
        return _editor_of(front), _editor_of(back)

    def _edit(self, name: str, arguments: Mapping[str, Any], settings: Settings | None = None) -> Step:
        from surgery.history.hand_edits import make

        return make(self._store, name, arguments, settings)

    # Checking and exporting

    def evidence(
        self, item: Proposal | Step | str, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> Evidence:
        """Run a proposal's or a step's region before and after, on the same tensors. The result is kept."""
        from surgery.deploy.evidence import Question

        return Question.about(self._store, item).answer(Settings(progress=progress, cancel=cancel))

    def parity(
        self,
        tolerance: float | None = None,
        *,
        stepwise: bool | None = None,
        seed: int = 0,
        timeout: float = TIMEOUT_SECONDS,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Report:
        """Check each step, and the edited model against the original.

        `stepwise` also runs the whole model after every step, and stops at the first that breaks it; the default is
        to do so when `SURGERY_DEBUG=1`. The other options are those of `surgery.compare`.
        """
        from surgery.deploy.verify import parity

        return parity(self._store.snapshot(), Settings(tolerance, seed, timeout, stepwise, progress, cancel))

    def export(
        self,
        path: str | os.PathLike[str],
        inline: bool = False,
        force: bool = False,
        overwrite: bool = True,
        parity: bool = True,
        *,
        ncnn_files: bool = False,
        engine: bool = False,
        tolerance: float | None = None,
        stepwise: bool | None = None,
        seed: int = 0,
        timeout: float = TIMEOUT_SECONDS,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Report:
        """Write the model with its `.parity.html`, `.parity.json` and `.recipe.json`; `report.files` lists them.

        A model that fails parity is written only with `force`, and its report always. `inline` expands our
        functions, `ncnn_files` adds ncnn's `.param` and `.bin`, and `engine` adds TensorRT's `.engine`. The other
        options are those of `parity()`.
        """
        from surgery.deploy.export import export

        settings = Settings(tolerance, seed, timeout, stepwise, progress, cancel, ncnn_files, engine)
        snapshot = self._store.snapshot()
        return export(snapshot, path, settings, inline=inline, force=force, overwrite=overwrite, parity=parity)

    # Recipes

    def recipe(self) -> dict[str, Any]:
        """The options and decisions as JSON data, which `replay` takes."""
        from surgery.history.recipe.replay import record

        return record(self._store.snapshot())

    def replay(
        self,
        recipe: str | os.PathLike[str] | Mapping[str, Any],
        partial: bool = False,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Replay:
        """Make a recipe's decisions on this model, finding each place by its structure. One `undo` takes them back.

        If a step is missing or ambiguous, the error lists each and nothing changes. With `partial`, the other steps
        are made, and the result's `problems` has the list.
        """
        from surgery.history.recipe.replay import replay

        return replay(self._store, recipe, partial, Settings(progress=progress, cancel=cancel))

    def to_python(self) -> str:
        """A short script that makes the same decisions on the same file."""
        from surgery.history.recipe.script import to_python

        return to_python(self._store.snapshot())

    # Targets, shape profiles and latency

    @property
    def obstacles(self) -> list[Obstacle]:
        """The nodes that the target cannot run or would approximate, each with its reason and remedy."""
        with self._store.lock:
            return Obstacles(obstacles(self._store.workspace))

    def compare_strategies(self) -> dict[str, dict[str, int]]:
        """For each strategy, the ops, functions and groups that approving everything would leave."""
        from surgery.deploy.strategies import compare_strategies

        return compare_strategies(self._store.snapshot())

    def set_profile(
        self, shapes: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> None:
        """Give each input one shape or `[min, opt, max]`, or None for no profile. The model is run at each point."""
        from surgery.deploy.profiles import checked

        snapshot, shapes = self._store.snapshot(), with_texts_read(shapes)
        self._store.set_profile(checked(snapshot, shapes, Settings(progress=progress, cancel=cancel)), snapshot)

    def profile_from(
        self, inputs: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> dict[str, list[tuple[int, ...]]]:
        """Set the profile that spans these real feeds, and return it."""
        from surgery.deploy.profiles import spanning

        profile = spanning(self._store.snapshot(), inputs)
        self.set_profile(profile, progress=progress, cancel=cancel)
        return profile

    @property
    def ranges(self) -> ShapeRanges | None:
        """Every tensor's smallest and largest shape, once collected; `.stale` if the model has changed since."""
        return self._store.ranges

    def collect_ranges(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> ShapeRanges:
        """Run the model on the profile's points and the given feeds, and note every tensor's shape."""
        from surgery.deploy.profiles import collect

        return self._store.set_ranges(collect(self._store.snapshot(), Settings(progress=progress, cancel=cancel)))

    def load_ranges(self, path: str | os.PathLike[str]) -> ShapeRanges:
        """Take the ranges from an export's `.shapes.json`. They are `stale` unless this is the same model."""
        from surgery.analysis.ranges import ShapeRanges

        return self._store.set_ranges(ShapeRanges.read(path))

    def bench(
        self,
        *,
        threads: int = 1,
        seconds: float = 3,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Latency:
        """Time the original and the edited model on the target."""
        from surgery.deploy.timing import before_and_after

        return before_and_after(self._store.snapshot(), threads, seconds, Settings(progress=progress, cancel=cancel))

    def time_nodes(
        self,
        *,
        optimize: bool = True,
        threads: int = 1,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> NodeTimes:
        """Each node's time in ONNX Runtime, with or without its own graph optimisation."""
        from surgery.deploy.timing import node_times

        return node_times(self._store.snapshot(), optimize, threads, Settings(progress=progress, cancel=cancel))

    def tune(
        self,
        budget: float = 60,
        *,
        rules: Iterable[str] | None = None,
        threads: int = 1,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tuning:
        """Measure families of exact rewrites on and off on the target, and keep the fastest that passes parity.

        It approves what it keeps, and takes back and rejects what it leaves out. `rules` limits what it may touch.
        No new trial starts that would end after `budget` seconds.
        """
        from surgery.deploy.tuning import tune

        snapshot = self._store.snapshot()
        tuning, transaction = tune(snapshot, budget, rules, threads, Settings(progress=progress, cancel=cancel))
        self._store.commit(transaction, snapshot, "the tuning")
        return tuning


def join(a: Editor | graph.Source, b: Editor | graph.Source, links: Mapping[str, Names] | None = None) -> Editor:
    """A new editor for `a` followed by `b`, at the higher of their opsets. Neither of them is changed.

    `links` maps outputs of `a` to inputs of `b`. By default, names that are alike are linked.
    """
    from surgery.history.joining import copy_of

    editor = _editor_of(copy_of(a._store.snapshot(), a.name)) if isinstance(a, Editor) else Editor(a)
    editor.join(b, links)
    return editor


def _editor_of(store: Store) -> Editor:
    editor = Editor.__new__(Editor)
    editor._store = store
    return editor


def _repeatable(inputs: Any) -> Any:
    if inputs is None:
        return None
    from surgery.run.inputs.sources import repeatable

    return repeatable(inputs)


def store_of(editor: Editor) -> Store:
    """The way in for the workbench and the command line. It is not part of the public API."""
    return editor._store


def _id_of(item: Proposal | Step | str) -> str:
    if isinstance(item, Proposal | Step):
        return item.id
    if not isinstance(item, str):
        raise SurgeryError(f"Expected a proposal, a step or an id, not {type(item).__name__}.")
    return item
