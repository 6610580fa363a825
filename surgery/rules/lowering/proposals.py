"""The rules that lower a model to one target's limits."""

import re
from collections import Counter
from dataclasses import replace

import onnx_ir as ir

from surgery.graph import DOMAIN
from surgery.rewrite import Builder, Edit, Match, NearMiss, Replacement, Rule, Tensor, Workspace, attempt, op, rule, var
from surgery.rewrite.limits import Limits
from surgery.rewrite.plugins import block_name
from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rewrite.tensor import anchor
from surgery.rules.lowering import arithmetic, layers, movement  # noqa: F401  (they register their forms)
from surgery.rules.lowering.definitions import alone, parts
from surgery.rules.lowering.ranks import lower_rank
from surgery.rules.lowering.search import FORMS, NO_FORM, Lowering


def lowering_rules(limits: Limits) -> list[Rule]:
    rules = [rule(var("y"), title="Open a function")(open_function)]
    if limits.max_rank is not None:
        rules.append(rule(var("y"), title=f"Lower to rank {limits.max_rank}")(lower_rank))
    for op_type in sorted(FORMS):
        if not limits.allows(op_type):
            rules += _rules_for(op_type)
    return [replace(each, lowers=True) for each in rules]


def open_function(match: Match, build: Builder) -> Replacement | None:
    """Replace a call by the function's ops, so that they can be lowered or become a plugin."""
    low, call, model = Lowering(match, build), match.given(match.root.node), match.workspace.model
    if call.op_identifier() not in model.functions or low.limits.vendor_op(call, model.functions) is not None:
        return None
    for_a_plugin = call.domain == DOMAIN and low.limits.plugin(block_name(call.op_type)) is not None
    match.expect(for_a_plugin or low.limits.breaches([call], model))
    match.take(match.root)
    match.account_for(*match.root.outputs)
    match.detail = call.op_type
    return dict(zip(match.root.outputs, parts(low, call, build.node), strict=True))


def _rules_for(op_type: str) -> tuple[Rule, Rule]:
    def lower(match: Match, build: Builder) -> Replacement | None:
        """Write an op that the target lacks in the fewest ops that it has."""
        try:
            return _lowered(Lowering(match, build))
        except RefusalError:
            if _works(Lowering(match, Builder(match), approximate=True)):
                return None  # its approximation is proposed, which says more than a near miss
            raise

    def approximate(match: Match, build: Builder) -> Replacement | None:
        """Approximate an op that has no exact form in the target's ops. Parity measures how much results change."""
        if _works(Lowering(match, Builder(match))):
            return None
        try:
            return _lowered(Lowering(match, build, approximate=True))
        except RefusalError:
            return None

    name, pattern = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", op_type).lower(), op[op_type](...)
    exact = rule(pattern, name=f"lower-{name}", title=f"Lower {op_type}")(lower)
    inexact = rule(pattern, name=f"approximate-{name}", title=f"Approximate {op_type}", exact=False)(approximate)
    return replace(exact, needs=frozenset({op_type})), replace(inexact, needs=frozenset({op_type}))


def _lowered(low: Lowering) -> dict[Tensor, Tensor | None]:
    match, y = low.match, low.match.root
    match.expect(y.node is not None and not y.node.domain)  # not the last op of a function
    pairs = zip(y.outputs, low.cheapest(y), strict=True)
    results = {old: new if old.use_count or len(y.outputs) == 1 else None for old, new in pairs}
    used = Counter(node.op_type for node in low.build.needed(map(low.build.local, filter(None, results.values()))))
    written = ", ".join(op_type if count == 1 else f"{count} {op_type}" for op_type, count in used.items())
    match.detail = f"to {written or 'no op'}"
    return results


def _works(low: Lowering) -> bool:
    try:
        _lowered(low)
    except (RefusalError, NoMatchError):
        return False
    return True


def way_out(node: ir.Node, model: ir.Model, limits: Limits) -> str:
    """What to do about a node whose op the target lacks."""
    reason = NO_FORM
    if not node.domain and node.op_type in FORMS:
        workspace = Workspace(alone(node, model), limits=limits)
        root = anchor(workspace.model.graph[0])
        exact, inexact = _rules_for(node.op_type)
        if isinstance(outcome := attempt(workspace, replace(exact, lowers=True), root), Edit):
            return f"Approve its lowering {outcome.detail}"
        if isinstance(rough := attempt(workspace, inexact, root), Edit):
            return f"Approve its approximation {rough.detail.replace('to', 'by', 1)}, which changes results"
        reason = outcome.reason if isinstance(outcome, NearMiss) else reason
    return f"It cannot be lowered: {reason}. Cut the model there, or give it a rule or a plugin"
