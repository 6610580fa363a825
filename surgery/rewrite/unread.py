"""Refuse a rewrite that would lose an attribute or an optional input which its rule has not read.

A further output needs no check here: while it is read, its node stays, or the rule has to replace it too.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from surgery.graph import DOMAIN, UNKNOWN, ops, param, reads
from surgery.graph.schema import signature_of
from surgery.rewrite.build import Builder
from surgery.rewrite.match import Match
from surgery.rewrite.refusal import RefusalError
from surgery.rewrite.settings import Setting, gives_only_the_shape, settings

_RESHAPING = ops.RESHAPES - {"Identity"}


def check_nothing_is_dropped(
    match: Match, build: Builder, replaced: Collection[ir.Value], new_nodes: list[ir.Node], sources: Iterable[ir.Value]
) -> None:
    """Raise `RefusalError` for a setting of the old ops that was neither read nor passed on to a new op."""
    built, passed_on = list(build.with_contents(new_nodes)), set(sources)
    copied = {build.originals[node] for node in built if node in build.originals}
    heirs = [node for node in built if node not in build.originals]
    passed_on |= build.originals_of(value for node in built for value in reads(node))
    inherited: set[tuple[ir.Node, str]] = set()  # each setting of a new op stands for one old one
    for node in _bypassed(match, replaced, passed_on, copied):
        for setting in settings(node):
            if _was_read(match, node, setting, passed_on):
                continue
            heir = next(
                (new for new in heirs if (new, setting.name) not in inherited and _has(new, node, setting)), None
            )
            if heir is None:
                outer = match.workspace.outermost(node)
                raise RefusalError(_reason(node, outer, setting), outer)
            inherited.add((heir, setting.name))


def _bypassed(
    match: Match, replaced: Collection[ir.Value], passed_on: set[ir.Value], copied: set[ir.Node]
) -> Iterator[ir.Node]:
    """The ops whose work the replacement takes over, also inside our functions and where other readers keep them.

    An op that the rule has not looked into is merely left unread, and one whose result it knows is accounted for.
    """
    workspace, reading = match.workspace, match.workspace.reading
    pending = list(replaced)
    reached, visited = set(pending), set[ir.Node]()
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None or value in reading.evaluated:
            continue
        in_block = value in replaced or node in match.taken
        if node.domain == DOMAIN and node not in copied:
            node = workspace.inner_value(value).producer() or node
        if node in visited or (node.op_type == "Constant" and not node.domain):
            continue
        if not (in_block or node in reading.opened or node in copied):
            continue
        visited.add(node)
        if node not in copied:
            yield node
        for operand in () if node.op_type in ops.SHAPE_READERS else reads(node):
            operand = workspace.actuals.get(operand, operand)
            if operand not in reached and operand not in passed_on:
                reached.add(operand)
                pending.append(operand)


def _was_read(match: Match, node: ir.Node, setting: Setting, passed_on: set[ir.Value]) -> bool:
    workspace, reading = match.workspace, match.workspace.reading
    if (node, setting.name) in reading.params:
        return True
    if gives_only_the_shape(node, setting.name) and any(_shape_counts_as_read(match, each) for each in node.outputs):
        return True
    if (node.op_type, setting.name) == ("Cast", "to"):
        return _type_counts_as_read(match, node.outputs[0])
    if setting.position is None or (value := node.inputs[setting.position]) is None:
        return False
    value = workspace.actuals.get(value, value)
    if value in passed_on or value in reading.evaluated or (node, setting.position) in reading.params:
        return True
    maker = workspace.inner_value(value).producer()
    return maker is not None and maker in reading.opened


def _shape_counts_as_read(match: Match, value: ir.Value) -> bool:
    """Whether the rule got a value's shape, or only further reshaping ops read it, whose own shapes then count."""
    if value.shape is not None and _as_seen(match, value) & match.workspace.reading.measured:
        return True
    return bool(value.uses()) and all(reader.op_type in _RESHAPING for reader in value.consumers())


def _type_counts_as_read(match: Match, value: ir.Value) -> bool:
    """Whether the rule got a value's type, or the type is that of the block's result or of a condition."""
    if value.dtype == match.root.value.dtype or _as_seen(match, value) & match.workspace.reading.typed:
        return True
    return bool(value.uses()) and all(
        reader.op_type in ("And", "Or", "Xor", "Not") or (reader.op_type, index) == ("Where", 0)
        for reader, index in value.uses()
    )


def _as_seen(match: Match, value: ir.Value) -> set[ir.Value]:
    """A value, and for the result of one of our functions, that of the call too."""
    node = value.producer()
    return (
        {value, *match.workspace.outermost(node).outputs} if node is not None and value.is_graph_output() else {value}
    )


def _has(new: ir.Node, old: ir.Node, setting: Setting) -> bool:
    """Whether a new op was given the same value for a parameter, as an attribute or as a constant input."""
    known = signature_of(new)
    if setting.name not in new.attributes and (known is None or setting.name not in known.inputs):
        return False
    ours, theirs = param(new, setting.name), param(old, setting.name)
    if isinstance(theirs, float) and isinstance(ours, float):
        return bool(np.float32(ours) == np.float32(theirs))  # as a file stores it
    return theirs is not UNKNOWN and bool(ours == theirs)


def _reason(node: ir.Node, outer: ir.Node, setting: Setting) -> str:
    place = node.name if node is outer else f"the {node.op_type} inside {outer.name}"
    if not setting.name:
        what, question = f"input {setting.position}", f".input({setting.position})"
    else:
        what = f"{'attribute' if setting.position is None else 'input'} {setting.name}"
        question = f".param({setting.name!r})"
    return f"the {what} of {place} would be lost: the rule neither passes it on nor reads it with {question}"
