"""The description of a target: what it runs, which rules it adds, and how a model is deployed to it."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph import ops
from surgery.graph.shapes.inference import Inference
from surgery.rewrite import Rule
from surgery.rewrite.limits import Limits

if TYPE_CHECKING:
    from surgery.parity.report.contents import Section
    from surgery.targets.runtimes import Runtime

Feed = dict[str, Any]
_DEFAULT_REMEDY = "Replace it by ops that the target has, or cut the model there and compute it in your own code"
_DEEPEST_CALL = 16


class Objection(NamedTuple):
    """Why a target cannot run an op, or if it is not `blocking`, runs it only approximately."""

    reason: str
    remedy: str = _DEFAULT_REMEDY
    blocking: bool = True


@dataclass(frozen=True)
class Obstacle:
    """A node that the target cannot run, or if it is not `blocking`, would only approximate."""

    node: str  # empty where it concerns the whole model
    op: str
    reason: str
    remedy: str
    blocking: bool

    def __str__(self) -> str:
        return f"{f'{self.node}: ' if self.node else ''}{self.reason}. {self.remedy}."


@dataclass(frozen=True)
class Job:
    """A finished model on disk, to be made runnable."""

    model: ir.Model
    file: Path
    feeds: Sequence[Feed]
    folder: Path  # for whatever has to be written
    threads: int
    check: Callable[[], None]  # raises when the user cancels


class CannotRunError(SurgeryError):
    """The target's runtime or converter does not take a model."""


@dataclass(frozen=True)
class Target:
    name: str
    title: str
    summary: str
    judge: Callable[[ir.Node], Objection | None]  # None for a node that it runs
    rules: tuple[Rule, ...] = ()  # tried after the built-in ones, or in the place of one with the same name
    withheld_ops: frozenset[str] = frozenset()  # standard ops that rules must not introduce
    withheld_rules: frozenset[str] = frozenset()  # built-in rules whose result the target handles worse
    limits: Limits | None = None  # what no rule may break
    opsets: range | None = None
    default_opset_at_most: int | None = None  # a newer model is converted, unless the user chooses an opset
    static: bool = False  # it takes fixed shapes only
    antialias: bool = True  # its Resize can smooth what it shrinks
    portable: bool = False  # it names no runtime: ONNX Runtime only stands in, to load and time the export
    runs_parity: bool = False  # its runtime is the one that parity runs on
    finish: Callable[[ir.Model], ir.Model] = lambda model: model  # on a private copy, just before it is saved
    # A finished model in a form that ONNX Runtime runs. It is the same object unless the model has plugins.
    runnable: Callable[[ir.Model], ir.Model] = lambda model: model
    deploy: Callable[[Job], Runtime] | None = None  # None where we cannot run it
    # The feeds, changed to a form that the runtime takes.
    suit: Callable[[ir.Model, Sequence[Feed]], Sequence[Feed]] = lambda model, feeds: feeds
    packages: tuple[str, ...] = ()  # the modules that `deploy` needs
    install: str = ""  # the command that installs them

    @property
    def missing(self) -> str | None:
        """The command that installs the runtime, if it is not there. Nothing is imported to find out."""
        return None if all(map(importlib.util.find_spec, self.packages)) else self.install

    def obstacles(self, model: ir.Model) -> list[Obstacle]:
        """All the model's obstacles: those of the whole model first, then those of its nodes in graph order."""
        at_nodes = (each for node in graph.all_nodes(model.graph) for each in self.obstacles_at(node, model))
        return [*self.model_obstacles(model), *at_nodes]

    def sections(self, model: ir.Model) -> Iterable[Section]:
        """What the report on a runnable model says besides its obstacles and its runs."""
        return ()

    def model_obstacles(self, model: ir.Model) -> list[Obstacle]:
        if self.opsets is None or (opset := graph.opset_of(model)) in self.opsets:
            return []
        first, last = self.opsets[0], self.opsets[-1]
        reason = (
            f"{self.title} takes opsets {f'{first} to' if first > 1 else 'up to'} {last}, and the model has {opset}"
        )
        return [Obstacle("", "", reason, f"Choose opset {first if opset < first else last}", True)]

    def obstacles_at(self, node: ir.Node, model: ir.Model) -> list[Obstacle]:
        """A node's obstacles. For a function call, they are those of the ops in its body."""
        judged = dict.fromkeys((inner.op_type, self.judge(inner)) for inner in _ops_in(node, model, 0))
        return [Obstacle(node.name or "", op, *objection) for op, objection in judged if objection is not None]


def _ops_in(node: ir.Node, model: ir.Model, depth: int) -> Iterator[ir.Node]:
    if (function := model.functions.get(node.op_identifier())) is None:
        yield node
    elif depth < _DEEPEST_CALL:
        body = Inference(model.opset_imports, model.functions).body_of_call(node, function)
        for inner in graph.all_nodes(body):
            yield from _ops_in(inner, model, depth + 1)


def late(*rules: Rule) -> tuple[Rule, ...]:
    """These rules, to be approved only when the built-in ones have nothing left."""
    return tuple(replace(rule, phase=1) for rule in rules)


def spelled(node: ir.Node) -> str:
    return f"{node.domain}'s {node.op_type}" if node.domain else node.op_type


def lacking(title: str, node: ir.Node) -> Objection:
    """The objection to an op that a target does not have at all."""
    reason = f"{title} has no {spelled(node)}"
    if node.domain == "com.microsoft":
        return Objection(reason, "Start from the model as it was before ONNX Runtime's optimiser or target")
    if node.op_type in ops.QUANTISED - ops.QDQ:
        return Objection(reason, f"Start from the float model, and quantise it with {title}'s own tools")
    if (first := graph.schema.first_opset(node.op_type)) and node.op_type in ("Attention", "RotaryEmbedding", "Swish"):
        return Objection(reason, f"Expand the node, or choose opset {first - 1}")
    return Objection(reason)


def inlined(model: ir.Model) -> ir.Model:
    return graph.inline(model, only_ours=False) if model.functions else model
