"""Layout ops on both sides of a Linear layer, which treats every row alike."""

from collections.abc import Iterator, Sequence

from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import Layout, downstream, layout_after, upstream
from surgery.rules.recognise.dense import dense_at, operands, write_linear
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import LayoutOp, arranged, steps_to


@rule(op["Add Gemm MatMul"](...), title="Transposes around a Linear")
def linear_transposes(match: Match, build: Builder) -> Replacement | None:
    """Join the layout ops before a Linear layer with those after it, where that leaves fewer.

    `Transpose(Transpose(x) @ W + b)` is `x @ W + b`, as around the projections of `nn.MultiheadAttention`. The ops that
    cross the layer must leave the feature axis last and whole, and nothing else may read their results.
    """
    dense = match.given(dense_at(match.root))
    if not dense.weight.is_constant or not (after := _plain(downstream(match.root))):
        return None
    best = None
    for source, before in _private_sources(dense.x):
        for count in range(1, len(after) + 1):
            chain = [*before, *after[:count]]
            if not _has_transpose(before) or not _has_transpose(after[:count]):
                continue
            for first, last, rank in _ways(source, before, after[:count], *dense.features):
                gain = len(chain) - len(first) - len(last)
                if dense.x.rank == 2 and rank != 2 and dense.bias is not None:
                    gain -= 1  # a Gemm becomes a MatMul and an Add
                if gain > 0 and (best is None or gain > best[0]):
                    best = gain, source, chain, first, last
    if best is None:
        return None
    _, source, chain, first, last = best
    match.take(*dense.parts, *chain)
    match.detail = "{} → {}".format(*dense.features)
    y = write_linear(build, arranged(build, source, first), *operands(build, dense))
    return {chain[-1]: arranged(build, y, last)}


def _has_transpose(chain: list[Tensor]) -> bool:
    return any(each.op == "Transpose" for each in chain)


def _plain(chain: list[Tensor]) -> list[Tensor]:
    """The start of a chain, up to its first fused block."""
    return chain[: next((index for index, tensor in enumerate(chain) if not plain_op(tensor)), len(chain))]


def _private_sources(x: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
    for source, chain in upstream(x):
        if source.shape is None or (chain and (not plain_op(chain[0]) or chain[0].use_count > 1)):
            return
        if chain:
            yield source, chain


def _ways(
    source: Tensor, before: list[Tensor], after: list[Tensor], inputs: int, outputs: int
) -> Iterator[tuple[list[LayoutOp], list[LayoutOp], int]]:
    """Each way to put all the layout ops on one side: the ops before the layer, those after it, and its rank."""
    shape = source.shape or ()
    if shape[-1:] == (inputs,):
        result = (*shape[:-1], outputs)
        layout = _with_features(Layout.of(result), before, inputs, outputs)
        layout = layout and layout.through(after)
        if layout is not None and (steps := steps_to(result, layout, after[-1])) is not None:
            yield [], steps, len(shape)
    layout = _with_features(layout_after(source, before), after, outputs, inputs)
    if layout is not None and (steps := steps_to(shape, layout)) is not None:
        yield steps, [], len(layout.axes)


def _with_features(layout: Layout | None, chain: Sequence[Tensor], old: int, new: int) -> Layout | None:
    """Follow ops that leave a last axis of `old` features alone, as if it had `new` ones."""
    for result in chain:
        if layout is None or not result.shape or result.shape[-1] != old:
            return None
        if result.op != "Transpose":
            layout = layout.reshaped((*result.shape[:-1], new))
        elif (order := result.param("perm")) and order[-1] == len(order) - 1:
            layout = layout.transposed(order)
        else:
            return None
    return layout
