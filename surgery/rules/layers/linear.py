"""One Linear layer, however an exporter split it."""

from dataclasses import replace

from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import Layout, downstream, layout_after, upstream
from surgery.rules.recognise.dense import Dense, bias_order, bias_vector, dense_at, operands, split_at, write_linear


@rule(op["Add Gemm MatMul"](...))
def linear(match: Match, build: Builder) -> Replacement:
    """Fuse a matrix product and its bias into one Linear.

    `y = x @ W + b`, as Gemm on a matrix and otherwise as the function `Linear`. `W` is a constant float matrix, and
    `b` holds one value for each output feature. The bias may be added in another layout, and the input may be
    flattened around the product: layout ops that cancel for every dynamic size are dropped.
    """
    dense, between = _find(match)
    product = dense.parts[0]
    match.detail = "{} → {}".format(*dense.features)
    after = downstream(match.root)
    for count in range(len(after), -1, -1):
        layout = layout_after(product, [*between, *after[:count]])
        if (found := _input_for(dense, layout)) is not None and (count or between):
            x, before = found
            match.take(*after[:count])
            match.take(*before, shared=True)
            return {[match.root, *after][count]: _write(build, replace(dense, x=x))}
    match.expect(match.root != product)
    result = _write(build, dense)
    return build.copy(between, {product: result})[between[-1]] if between else result


def _find(match: Match) -> tuple[Dense, list[Tensor]]:
    """The layer that ends at the root, and the layout ops between its product and its bias."""
    if (dense := dense_at(match.root)) is not None:
        match.take(*dense.parts)
        # A bare product is a Linear only with no bias to come, and then only the Reshapes around it can go.
        match.expect(dense.bias is not None or dense.x.rank == 2)
        return dense, []
    dense, between, bias = match.given(split_at(match.root))
    match.expect(bias.scalar is None)
    match.take(*dense.parts, *between)
    order = bias_order(dense.parts[0], between, bias, dense.features[1])
    match.require(order is not None, "the added constant is not one value for each output feature", match.root)
    return replace(dense, bias=bias, bias_order=order), between


def _input_for(dense: Dense, result: Layout | None) -> tuple[Tensor, list[Tensor]] | None:
    """The tensor on which one Linear gives `result` directly, and the layout ops from it to the product."""
    if result is None or not result.keeps_order or result.shape[-1:] != dense.features[1:]:
        return None
    for x, chain in upstream(dense.x):
        layout = layout_after(x, chain)
        if x.shape == (*result.shape[:-1], dense.features[0]) and layout is not None and layout.keeps_order:
            return (x, chain) if chain or dense.bias is not None else None
    return None


def _write(build: Builder, dense: Dense) -> Tensor:
    weight, transposed = dense.weight, dense.transposed
    if weight.op == "Transpose" and weight.param("perm", [1, 0]) == [1, 0]:
        weight, transposed = weight.inputs[0], not transposed
    if dense.x.rank == 2 and dense.bias is not None and transposed and dense.alpha == 1:
        return build.op.Gemm(dense.x, weight, bias_vector(build, dense), transB=1)
    return write_linear(build, dense.x, *operands(build, dense))
