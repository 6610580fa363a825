"""A rule is a pattern and a function; trying one at a tensor gives an edit, a near miss or nothing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import DOMAIN, all_nodes
from surgery.rewrite.build import Builder
from surgery.rewrite.edit import Edit, Replacement, plan
from surgery.rewrite.lowered import mark_if_lowering, undoes_lowering
from surgery.rewrite.match import Match
from surgery.rewrite.pattern import ANY_NODE, Binding, Pattern
from surgery.rewrite.plugins import stated_by
from surgery.rewrite.reading import Reading
from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rewrite.tensor import Tensor
from surgery.rewrite.workspace import Workspace

RuleFunction = Callable[..., Replacement | None]


@dataclass(frozen=True)
class NearMiss:
    """A block that a rule recognised and had to refuse."""

    rule: str
    nodes: tuple[str, ...]
    reason: str
    culprit: str  # the node that causes it
    opset: int | None  # the opset that would lift the cause


@dataclass(frozen=True, eq=False)
class Rule:
    """Made by `rule`."""

    name: str
    title: str
    doc: str
    exact: bool
    grouped: bool
    pattern: Pattern
    function: RuleFunction
    captures: tuple[str, ...]
    needs: frozenset[str] = frozenset()  # op types; in a model with none of them, the rule is not even tried
    own: bool = False  # the user's, or another package's
    lowers: bool = False  # it writes what the target lacks in other ops
    phase: int = 0  # approving everything turns to a later phase only when the earlier ones have nothing left
    # For a rule that looks at the whole graph: the roots at which its answer may have changed since it was last asked.
    survey: Callable[[Workspace], Iterable[ir.Value]] | None = None

    @property
    def summary(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split())


def rule(
    pattern: Pattern, *, name: str | None = None, title: str | None = None, exact: bool = True, grouped: bool = False
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function `(match, build, <captures>)` that returns the replacement, or None to pass.

    A rule that changes results must say `exact=False`. All the matches of a `grouped` rule form one proposal.
    """
    if not isinstance(pattern, Pattern):
        raise SurgeryError("`rule` takes a pattern, as in `@rule(op.Relu(var('x')))`.")

    def make(function: RuleFunction) -> Rule:
        rule_name = name or function.__name__.strip("_").replace("_", "-")
        if any(mark in rule_name for mark in "@#,"):
            raise SurgeryError(f"The rule name {rule_name!r} holds @, # or a comma. Choose one without them.")
        shown = title or rule_name.replace("-", " ").capitalize()
        captures = tuple(inspect.signature(function).parameters)[2:]
        return Rule(rule_name, shown, inspect.getdoc(function) or "", exact, grouped, pattern, function, captures)

    return make


def only_with(op_types: str) -> Callable[[Rule], Rule]:
    """Say that every match holds one of these ops, which spares most models a rule that ends at a common one."""
    return lambda made: replace(made, needs=frozenset(op_types.split()))


def attempt(workspace: Workspace, tried: Rule, root: ir.Value) -> Edit | NearMiss | None:
    """Try a rule at one tensor. The model is not changed; a fault in the rule itself is raised."""
    assert root.graph is not None
    workspace.graph_in_focus, workspace.seen, workspace.counted = root.graph, set(), set()
    tensor, node = Tensor(root, workspace), root.producer()
    fused = node if node is not None and node.domain == DOMAIN and ANY_NODE not in tried.pattern.roots else None
    miss = None
    for binding in tried.pattern.fit(tensor, Binding()):
        match = Match(workspace, tensor)
        match.take(*binding.matched)
        workspace.reading = _reading_of(binding)
        build = Builder(match)
        try:
            replacement = tried.function(match, build, *(binding.captures.get(name) for name in tried.captures))
            if replacement is None:
                continue
            if not isinstance(replacement, Tensor | dict):
                raise TypeError(f"it returned a {type(replacement).__name__}, where a tensor or None is expected")
            edit = _admitted(tried, plan(match, build, replacement))
        except NoMatchError:
            continue
        except RefusalError as refusal:
            # A rule that meets its own function has nothing to report, but a later one was to replace that function.
            if miss is None and (tried.phase or set(match.taken) != {fused}):
                miss = _near_miss(tried, match, refusal)
            continue
        if fused is None or (tried.phase and not edit.built.functions) or _improves_on_fused(edit, fused):
            return edit
    return miss


def _admitted(tried: Rule, edit: Edit) -> Edit:
    """The edit, unless it makes what the target forbids or undoes a lowering.

    That is a near miss only for a rule which is there for this model or target. The others just do not match.
    """
    workspace, built = edit.workspace, edit.built
    if workspace.limits is not None:
        try:
            workspace.limits.check(edit.removed, edit.new_nodes, workspace.model, built.functions)
        except RefusalError:
            if tried.own or tried.lowers:
                raise
            raise NoMatchError from None
    if tried.own:
        mark_if_lowering(edit.removed, edit.new_nodes)
        return edit
    may_undo = not workspace.keeps_lowerings or tried.lowers or any(map(stated_by, built.functions))
    if not may_undo and undoes_lowering(edit.removed, built.with_contents(edit.new_nodes)):
        raise NoMatchError
    return edit


def _reading_of(binding: Binding) -> Reading:
    """What the pattern itself has read. Ways of fitting it that failed do not count."""
    reading = Reading(params=set(binding.stated))
    for tensor in binding.matched:
        reading.opened.add(tensor.inner_node)
    reading.evaluated.update(tensor.value for tensor in binding.numbers)
    return reading


def _improves_on_fused(edit: Edit, call: ir.Node) -> bool:
    """A rule sees through our functions, so it meets its own results. Only fewer ops justify another edit."""
    if any(node is not call and node.op_type != "Constant" for node in edit.removed):
        return True
    functions = {**edit.workspace.model.functions, **{f.identifier(): f for f in edit.built.functions}}

    def flat(node: ir.Node) -> int:
        if (function := functions.get(node.op_identifier())) is None:
            return int(node.op_type != "Constant")
        return sum(map(flat, all_nodes(function.graph)))

    return sum(map(flat, edit.new_nodes)) < flat(call)


def _near_miss(tried: Rule, match: Match, refusal: RefusalError) -> NearMiss:
    workspace = match.workspace
    known = [node for node in (refusal.culprit, match.root.node) if node in workspace.position]
    nodes = workspace.in_order({*match.taken, *filter(None, known)})
    culprit = known[0].name if known and known[0] is not None else match.root.name
    return NearMiss(tried.name, tuple(node.name or "" for node in nodes), refusal.reason, culprit or "", refusal.opset)
