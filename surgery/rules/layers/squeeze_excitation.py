"""Squeeze-excitation: a gate for each channel, computed from the channel means by two small layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph import Array, Dim, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, only_with, op, rule
from surgery.rewrite.axes import Layout, layout_after, source_of, upstream
from surgery.rules.recognise.algebra import monomial, over, read_only_by
from surgery.rules.recognise.curves import Curve, CurveKind, activation_at, gate_at, is_unit, write
from surgery.rules.recognise.dense import Dense, product_at, settled
from surgery.rules.recognise.queries import only_reader

_BLOCK = "SqueezeExcitation"
_DEEPEST_TAIL = 9  # ops in the longest spelled-out activation


@dataclass(frozen=True)
class _FullyConnected:
    """A fully connected layer on one vector for each sample: a 1x1 Conv or a matrix product, and its biases."""

    x: Tensor
    features: tuple[int, int]
    weight: Tensor
    dense: Dense | None
    biases: tuple[tuple[Tensor, float], ...]


@only_with("GlobalAveragePool AveragePool ReduceMean")
@rule(op.Mul(...), title="Squeeze-excitation")
def squeeze_excitation(match: Match, build: Builder) -> Replacement | None:
    """Fuse a squeeze-excitation block into one node.

    `y = x * gate(W2 @ act(W1 @ mean(x) + b1) + b2)`, in 1-D, 2-D or 3-D, channels first or last. The mean is a global
    pool or a ReduceMean over the spatial axes. Each layer is a 1x1 Conv, Gemm or MatMul, with its bias built in,
    separate or absent. `act` is any activation, and `gate` a sigmoid or a hard sigmoid with its own slope and offset.
    A residual Add and an activation that follow are taken in when nothing else reads the result. It becomes the
    function `SqueezeExcitation`.
    """
    x, gated = match.root.inputs
    if _gate_behind(gated, x) is None:
        x, gated = gated, x
    gate, spread = match.given(_gate_behind(gated, x))
    match.take(*spread, *gate.parts)
    second = _layer(match, gate.x)
    activation = match.given(activation_at(_reshaped(match, second.x)))
    match.take(*activation.parts)
    first = _layer(match, activation.x)
    channel_axis = _channel_axis(match, _reshaped(match, first.x), x)

    assert x.shape is not None
    channels, hidden = first.features
    match.expect(second.features == (hidden, channels))
    match.expect(x.shape[channel_axis] == channels or not isinstance(x.shape[channel_axis], int))
    wanted = [x.shape[0], *(channels if axis == channel_axis else 1 for axis in range(1, len(x.shape)))]
    found = (gated.inputs[0] if gated.op == "Expand" else gated).shape
    lined_up = found is not None and [1] * (len(wanted) - len(found)) + list(found) == wanted
    match.require(lined_up, f"the gate's values do not line up with the channels of {x.name}", match.root)
    match.detail = f"{channels} → {hidden} → {channels}"
    end = _rescaled(match, gate)

    spatial = [axis for axis in range(1, len(x.shape)) if axis != channel_axis]
    as_conv = channel_axis == 1 and x.dtype != ir.DataType.DOUBLE  # runtimes have no Conv in float64
    weights = [_weights(build, layer, len(x.shape) if as_conv else 2) for layer in (first, second)]

    def connect(vector: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if as_conv:
            return build.op.Conv(vector, weight, bias)
        return build.op.MatMul(vector, weight) if bias is None else build.op.Gemm(vector, weight, bias)

    # A pool fails on an empty axis, which a ReduceMean lets through.
    pooled = any(node.op_type.endswith("AveragePool") for node in match.taken)
    as_pool = as_conv and (pooled or all(sizes.least(x.shape[axis]) >= 1 for axis in spatial))
    means = build.op.GlobalAveragePool(x) if as_pool else build.op.ReduceMean(x, axes=spatial, keepdims=int(as_conv))
    squeezed = _curve(match, build, activation, connect(means, *weights[0]))
    scale = _curve(match, build, gate, connect(squeezed, *weights[1]))
    result = build.op.Mul(x, scale if as_conv else build.op.Unsqueeze(scale, axes=spatial))
    (w1, b1), (w2, b2) = weights
    if build.is_plugin(_BLOCK):  # a vendor's kernel ends at the product
        curves = _described("activation", activation) | _described("gate", gate)
        axis = {} if channel_axis == 1 else {"channel_axis": channel_axis}
        return {end: build.fuse(_BLOCK, result, x=x, w1=w1, b1=b1, w2=w2, b2=b2, **curves, **axis)}
    end, result, shortcut = _with_tail(match, build, end, result)
    return {end: build.fuse(_BLOCK, result, x=x, w1=w1, b1=b1, w2=w2, b2=b2, shortcut=shortcut)}


def _curve(match: Match, build: Builder, curve: Curve, x: Tensor) -> Tensor:
    """An op that an own target lacks stays as it is: a plugin may hold it, and else its lowering is a step apart."""
    if match.workspace.limits is not None and len(curve.parts) == 1 and is_unit(curve):
        return build.copy(curve.parts, {curve.x: x})[curve.parts[0]]
    return write(build, curve, x)


def _described(role: str, curve: Curve) -> dict[str, Any]:
    """A curve as a plugin's attributes: its name, and its slope and offset where it has them."""
    if curve.kind == CurveKind.HARD_SIGMOID:
        return {role: "HardSigmoid", f"{role}_alpha": float(curve.slope), f"{role}_beta": float(curve.offset)}
    if curve.kind != CurveKind.OTHER_OP:
        slope = {} if curve.slope == 1 else {f"{role}_alpha": float(curve.slope)}
        return {role: curve.kind.name.title().replace("_", ""), **slope}
    last = curve.parts[-1]
    numbers = {f"{role}_{name}": last.param(name) for name in ("alpha", "gamma", "min", "max")}
    return {role: last.op, **{name: value for name, value in numbers.items() if isinstance(value, float)}}


def _gate_behind(gated: Tensor, x: Tensor) -> tuple[Curve, list[Tensor]] | None:
    """The gate, and the ops that only spread its values over `x`."""
    expanded = [gated] if gated.op == "Expand" and gated.shape is not None and gated.shape == x.shape else []
    source, chain = source_of(gated.inputs[0] if expanded else gated)
    if (gate := gate_at(source)) is None or gate.x == x or not _keeps_order(source, chain):
        return None
    return gate, [*chain, *expanded]


def _keeps_order(source: Tensor, chain: list[Tensor]) -> bool:
    if all(result.op != "Transpose" for result in chain):
        return True
    layout = layout_after(source, chain)
    return layout is not None and layout.keeps_order


def _reshaped(match: Match, tensor: Tensor) -> Tensor:
    """The tensor before any layout ops, which must keep the order of the values. The match takes those ops."""
    source, chain = source_of(tensor)
    match.expect(_keeps_order(source, chain))
    match.take(*chain)
    return source


def _layer(match: Match, result: Tensor) -> _FullyConnected:
    added: list[tuple[Tensor, Tensor]] = []
    while (result := _reshaped(match, result)).op == "Add" and len(added) < 4:
        match.take(result)
        operand, bias = sorted(result.inputs, key=lambda tensor: tensor.is_weight)
        match.expect(bias.is_weight and result.shape == operand.shape)
        added.append((bias, result))
        result = operand
    match.take(result)
    if result.op == "Conv":
        x, weight, *own_bias = result.inputs
        outputs, inputs, *kernel = weight.shape or (None, None)
        match.expect(weight.is_weight and set(kernel) == {1} and x.shape and set(x.shape[2:]) == {1})
        match.expect(result.param("group") == 1 and not any(result.param("pads") or ()))
        if not isinstance(inputs, int) or not isinstance(outputs, int) or not all(b.is_weight for b in own_bias):
            match.refuse("the layer's weights are computed at run time", result)
        layer = _FullyConnected(x, (inputs, outputs), weight, None, tuple((bias, 1.0) for bias in own_bias))
    else:
        dense = match.given(product_at(result))
        own = () if dense.bias is None else ((dense.bias, dense.beta),)
        layer = _FullyConnected(dense.x, dense.features, dense.weight, dense, own)
    match.expect(all(_one_for_each(bias, total, layer.features[1]) for bias, total in added))
    return replace(layer, biases=(*layer.biases, *((bias, 1.0) for bias, _ in added)))


def _one_for_each(bias: Tensor, total: Tensor, features: int) -> bool:
    """Whether a bias lands on the innermost axis of `total` that is longer than 1, which holds the features."""
    if bias.shape is None or total.shape is None or sizes.product(bias.shape) not in (1, features):
        return False
    pairs = [(own, dim) for own, dim in zip(bias.shape[::-1], total.shape[::-1], strict=False) if dim != 1]
    return sizes.product(bias.shape) == 1 or pairs[:1] == [(features, features)]


def _averaged_axes(result: Tensor) -> list[int] | None:
    shape = result.inputs[0].shape if result.inputs else None
    if shape is None:
        return None
    if result.op == "ReduceMean" and isinstance(axes := result.param("axes"), list) and axes:
        return [axis % len(shape) for axis in axes]
    whole = result.op == "AveragePool" and result.param("kernel_shape") == list(shape[2:])
    plain = whole and not any(result.param("pads") or ()) and result.param("auto_pad") in ("NOTSET", "VALID")
    return list(range(2, len(shape))) if plain or result.op == "GlobalAveragePool" else None


def _channel_axis(match: Match, means: Tensor, x: Tensor) -> int:
    """The channel axis of `x`. The match fails unless `means` is the mean of each channel of each sample."""
    pools: list[tuple[Tensor, list[int]]] = []
    source = means
    while len(pools) < 3 and (axes := _averaged_axes(source)) is not None:
        pools.insert(0, (source, axes))
        source = source.inputs[0]
    match.expect(pools)
    match.take(*(pool for pool, _ in pools))
    chains = dict(upstream(x))
    shared = next(((origin, chain) for origin, chain in upstream(source) if origin in chains), None)
    if shared is None:
        match.refuse(f"the gate is computed from {source.name}, but it scales {x.name}", match.root)
    origin, chain = shared
    match.take(*chain, shared=True)
    kept, whole = match.given(layout_after(origin, chain)), match.given(layout_after(origin, chains[origin]))
    for pool, axes in pools:
        pool.allow("keepdims strides ceil_mode count_include_pad")  # the rank tells the first; one window has no others
        stay = pool.rank == len(kept.axes)
        kept = Layout(tuple(() if i in axes else axis for i, axis in enumerate(kept.axes) if stay or i not in axes))
    match.expect(len(whole.axes) >= 3)
    fits = [i for i in (1, len(whole.axes) - 1) if Layout((whole.axes[0], whole.axes[i])).factors == kept.factors]
    match.require(fits, "the mean does not run over all the spatial axes, and those alone", means)
    return fits[0]


def _rescaled(match: Match, gate: Curve) -> Tensor:
    """The block's result: the product, or the division after it in a form like `x * relu6(g + 3) / 6`."""
    if is_unit(gate):
        return match.root
    reader = match.given(only_reader(match.root))
    factor = match.given(over(reader, match.root))
    match.expect(gate.height and factor.equals({monomial(match.root): 1 / gate.height}))
    match.take(*factor.parts)
    return reader


def _weights(build: Builder, layer: _FullyConnected, rank: int) -> tuple[Tensor, Tensor | None]:
    """The weight as a Conv of this rank or a matrix product (rank 2) takes it, and all the biases as one."""
    (inputs, outputs), dtype, dense = layer.features, layer.weight.dtype, layer.dense
    shape: tuple[Dim, ...] = (inputs, outputs) if rank == 2 else (outputs, inputs, *[1] * (rank - 2))
    as_stored = (rank == 2 and not dense.transposed and dense.alpha == 1) if dense else layer.weight.shape == shape
    if as_stored and (dense is not None or rank > 2):
        weight = settled(build, layer.weight)
    else:
        data = layer.weight.data
        matrix = dense.matrix() if dense else lambda: data.numpy().reshape(outputs, inputs).T
        weight = build.weight(lambda: matrix() if rank == 2 else matrix().T, dtype, shape)
    if not layer.biases:
        return weight, None
    if len(layer.biases) == 1 and layer.biases[0][0].shape == (outputs,) and layer.biases[0][1] == 1:
        return weight, settled(build, layer.biases[0][0])
    terms = [(bias.data, factor) for bias, factor in layer.biases]

    def total() -> Array:
        return sum((data.numpy().astype(np.float64).reshape(-1) * by for data, by in terms), np.zeros(outputs))

    return weight, build.weight(total, dtype, (outputs,), name="bias")


def _with_tail(match: Match, build: Builder, end: Tensor, result: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Extend the block over a residual Add and then an activation, where each is the only reader.

    Returns the old tensor at which the block now ends, its replacement, and the residual input if there is one.
    """
    shortcut = None
    reader = only_reader(end)
    if reader is not None and reader.node is not None and reader.node.op_type == "Add" and len(set(reader.inputs)) == 2:
        (other,) = (operand for operand in reader.inputs if operand != end)
        if not other.is_weight and other.shape == end.shape:
            match.take(reader)
            end, result, shortcut = reader, build.op.Add(result, other), other
    level, tail = [end], None
    for _ in range(_DEEPEST_TAIL):
        level = list(dict.fromkeys(r for tensor in level if tensor.use_count <= 4 for r in tensor.readers))
        level = [tensor for tensor in level if tensor.shape == end.shape][:4]
        for candidate in level:
            curve = activation_at(candidate)
            if curve is not None and curve.x == end and read_only_by((end, *curve.parts[:-1]), curve.parts):
                tail = curve
    if tail is not None:
        match.take(*tail.parts)
        end, result = tail.parts[-1], write(build, tail, result)
    return end, result, shortcut
