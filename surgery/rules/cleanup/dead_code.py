"""Nodes, weights and branches that no output depends on."""

from surgery.rewrite import Builder, Match, Replacement, Tensor, initializer, op, rule, var


@rule(var("unread") | initializer("unread"), title="Dead nodes and weights", grouped=True)
def dead_code(match: Match, build: Builder, unread: Tensor) -> Replacement | None:
    """Remove the nodes and weights that no output depends on.

    A read from inside an `If`, `Loop` or `Scan` body counts. The model's inputs stay, read or not.
    """
    if unread.use_count or any(output.use_count for output in unread.outputs):
        return None
    return dict.fromkeys(unread.outputs)


@rule(op.If(...), title="Constant If", grouped=True)
def constant_if(match: Match, build: Builder) -> Replacement | None:
    """Replace an If whose condition never changes by the branch that it takes.

    The condition is a constant, or follows from sizes that the model's inputs fix.
    """
    node, condition = match.root.node, match.root.inputs[0].content
    if node is None or node.domain or condition is None or condition.size != 1:
        return None
    taken, other = ("then_branch", "else_branch") if condition.item() else ("else_branch", "then_branch")
    branch = match.root.param(taken)
    match.root.allow(other)
    copies = build.copy_nodes(branch)
    results = zip(node.outputs, match.tensors(branch.outputs), strict=True)
    return {match.tensor(old): copies.get(new, new) for old, new in results if old.name}
