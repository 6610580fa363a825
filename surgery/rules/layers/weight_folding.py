"""A scale and a shift for each channel, folded into the weights of the layer before them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.graph import Array, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.dense import Dense, dense_at, write_linear
from surgery.rules.recognise.queries import attributes_of, only_reader, plain_op, static_shape
from surgery.text import in_bytes, plural

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MOST_STEPS = 3  # of arithmetic between a layer and its BatchNormalization
_HALF = np.finfo(np.float16)


@dataclass(frozen=True)
class _FoldableLayer:
    """A Conv, ConvTranspose, BatchNormalization or matrix product. Its weight is not read yet."""

    result: Tensor
    kind: str
    weight: Tensor
    channels: int
    rank: int | None
    dense: Dense | None = None

    @property
    def later_axes(self) -> int:
        """How many axes of the result follow the channels."""
        return 0 if self.dense is not None or self.rank is None else self.rank - 2


@dataclass(frozen=True)
class _Affine:
    """`scale * x + shift`, with one float64 of each for every channel."""

    scale: Array
    shift: Array

    def then(self, other: "_Affine") -> "_Affine":
        return _Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


@rule(op.BatchNormalization(...), title="BatchNorm into weights")
def fold_batch_norm(match: Match, build: Builder) -> Replacement | None:
    """Fold a BatchNormalization into the Conv, ConvTranspose, Gemm or Linear before it.

    With `s = scale / sqrt(var + epsilon)`, the weights become `W * s` and the bias `(b - mean) * s + shift`, computed
    in float64. A bias or scale between the two is folded along. The statistics and weights are constants, the layer's
    result has no other reader, and the new weights fit their type. A shared weight is copied only if it is small.
    """
    y, steps = match.root, list[tuple[Tensor, Tensor]]()
    x = y.inputs[0]
    while (layer := _layer_at(x)) is None and len(steps) < _MOST_STEPS and (found := _operands(x)) is not None:
        steps.insert(0, (x, found[1]))
        x = found[0]
    if layer is None or not plain_op(y):
        return None
    match.expect(all(_fits(layer, constant) for _, constant in steps))
    match.expect(layer.dense is None or layer.rank == 2)  # on more axes, its channels are not the features
    _take(match, layer, *(result for result, _ in steps))
    affine = _Affine(np.ones(layer.channels), np.zeros(layer.channels))
    for result, constant in steps:
        affine = affine.then(_arithmetic(layer, result, constant))
    return _fold(match, build, layer, affine.then(_normalisation(match, y)))


@rule(op["Add Sub"](...), title="Bias into weights")
def fold_bias(match: Match, build: Builder) -> Replacement | None:
    """Fold an added constant into the bias of the Conv, ConvTranspose, Gemm, Linear or BatchNormalization before it.

    `layer(x, W, b) + c = layer(x, W, b + c)`. The constant is a scalar or one value for each output channel, and does
    not make the result larger. A scalar that opens a hard-sigmoid is left to that rule.
    """
    return _fold_arithmetic(match, build)


@rule(op["Mul Div"](...), title="Scale into weights")
def fold_scale(match: Match, build: Builder) -> Replacement | None:
    """Fold a constant factor into the Conv, ConvTranspose, Gemm, Linear or BatchNormalization before it.

    `layer(x, W, b) * s = layer(x, W * s, b * s)`. The factor is a scalar or one value for each output channel, and
    does not make the result larger. A scalar that opens a hard-sigmoid is left to that rule.
    """
    return _fold_arithmetic(match, build)


def _fold_arithmetic(match: Match, build: Builder) -> Tensor | None:
    y = match.root
    if (found := _operands(y)) is None or (layer := _layer_at(found[0])) is None:
        return None
    x, constant = found
    if y.op == "Add" and layer.dense is not None and layer.dense.bias is None:
        return None  # this is the layer's own bias, which makes it a Linear
    if sizes.product(match.given(static_shape(constant))) == 1:
        # If the layer has other readers, a scalar most likely starts an activation, so this is no near miss.
        match.expect(x.use_count == 1 and layer.weight.is_constant and _fits(layer, constant) and not _is_clipped(y))
    elif not _fits(layer, constant):
        # Only a list as long as the channels looks like a bias. Others are masks, position tables and the like.
        match.expect(layer.dense is None and sizes.product(constant.shape or ()) == layer.channels)
        match.take(x)
        match.refuse(f"the constant of {match.given(y.node).name} does not lie along the channel axis", y)
    _take(match, layer)
    return _fold(match, build, layer, _arithmetic(layer, y, constant))


def _operands(result: Tensor) -> tuple[Tensor, Tensor] | None:
    """The tensor and the constant of an op that scales or shifts."""
    if plain_op(result) not in _ARITHMETIC or not result.is_float:
        return None
    first, second = result.inputs
    if second.is_weight and not first.is_weight:
        return first, second
    return (second, first) if first.is_weight and not second.is_weight and result.op != "Div" else None


def _is_clipped(result: Tensor) -> bool:
    """Whether a tensor reaches a Clip, Min or Max through nothing but Relu and arithmetic with scalars."""
    for _ in range(_MOST_STEPS):
        if (reader := only_reader(result)) is None:
            break
        if reader.op in ("Clip", "Min", "Max"):
            return True
        found = _operands(reader)
        if reader.op != "Relu" and (found is None or found[1].scalar is None):
            break
        result = reader
    return False


def _layer_at(result: Tensor) -> _FoldableLayer | None:
    if (kind := plain_op(result)) in ("Conv", "ConvTranspose", "BatchNormalization"):
        weight = result.inputs[1]
        if (shape := static_shape(weight)) is None or not (weight.is_weight or weight.op == "DequantizeLinear"):
            return None
        if kind == "BatchNormalization":
            plain = _is_inference(result) and result.rank is not None
            return _FoldableLayer(result, kind, weight, shape[0], result.rank) if plain else None
        channels = shape[0] if kind == "Conv" else shape[1] * result.param("group")
        return _FoldableLayer(result, kind, weight, channels, len(shape))
    if (dense := dense_at(result)) is None:
        return None
    kind = "Linear" if result.op == "Add" else result.op
    return _FoldableLayer(result, kind, dense.weight, dense.features[1], result.rank, dense)


def _is_inference(norm: Tensor) -> bool:
    return len(norm.outputs) == 1 and not norm.param("training_mode") and bool(norm.param("spatial", 1))


def _fits(layer: _FoldableLayer, constant: Tensor) -> bool:
    """Whether a constant is a scalar or one value for each channel, and adds no axis to the result."""
    shape = static_shape(constant)
    if shape is None or len(shape) > (layer.rank or 1):
        return False
    count = sizes.product(shape)
    return count == 1 or (count == layer.channels and shape[::-1][layer.later_axes :][:1] == (count,))


def _take(match: Match, layer: _FoldableLayer, *between: Tensor) -> None:
    match.take(*(layer.dense.parts if layer.dense else [layer.result]), *between)
    match.detail = f"{layer.kind}, {layer.channels} {plural(layer.channels, 'channel')}"
    quantised = layer.weight.op == "DequantizeLinear"
    match.require(
        not quantised, f"the {layer.kind}'s weight is quantised, and would have to be rounded again", layer.result
    )


def _arithmetic(layer: _FoldableLayer, result: Tensor, constant: Tensor) -> _Affine:
    numbers = np.broadcast_to(_numbers(constant), layer.channels)
    ones, zeros = np.ones(layer.channels), np.zeros(layer.channels)
    if result.op == "Sub":
        return _Affine(-ones, numbers) if result.inputs[0] == constant else _Affine(ones, -numbers)
    with np.errstate(all="ignore"):
        factor = 1 / numbers if result.op == "Div" else numbers
    return _Affine(ones, numbers) if result.op == "Add" else _Affine(factor, zeros)


def _normalisation(match: Match, norm: Tensor) -> _Affine:
    match.require(_is_inference(norm), "the BatchNormalization is in training mode", norm)
    fixed = all(tensor.is_weight for tensor in norm.inputs[1:])
    match.require(fixed, "the BatchNormalization's statistics are computed at run time", norm)
    scale, shift, mean, variance = map(_numbers, norm.inputs[1:])
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.param("epsilon"))
        return _Affine(factor, shift - mean * factor)


def _numbers(constant: Tensor) -> Array:
    return constant.array.astype(np.float64).reshape(-1)


def _fold(match: Match, build: Builder, layer: _FoldableLayer, affine: _Affine) -> Tensor:
    result, dense, dtype = layer.result, layer.dense, match.given(layer.weight.dtype)
    old_bias = dense.bias if dense else result.input(2)
    match.require(old_bias is None or old_bias.is_weight, f"the {layer.kind}'s bias is not a constant", result)
    bias = affine.shift
    with np.errstate(all="ignore"):
        if old_bias is not None:
            bias = bias + affine.scale * (dense.vector()() if dense else old_bias.array).astype(np.float64)
        bias = bias.astype(dtype.numpy())
    finite = np.isfinite(affine.scale).all() and np.isfinite(bias.astype(np.float64)).all()
    match.require(finite, f"the folded numbers would not fit {dtype.name.lower()}", match.root)
    weight = _scaled_weight(match, build, layer, affine.scale * (dense.alpha if dense else 1))
    new_bias = build.weight(bias, name="bias") if old_bias is not None or bias.any() else None
    if dense is None:
        x, statistics = result.inputs[0], result.inputs[3:]
        return build.node(layer.kind, x, weight, new_bias, *statistics, **attributes_of(result.node))[0]
    if dense.transposed:
        return build.op.Gemm(dense.x, weight, bias if new_bias is None else new_bias, transB=1)
    return write_linear(build, dense.x, weight, new_bias)


def _scaled_weight(match: Match, build: Builder, layer: _FoldableLayer, scale: Array) -> Tensor:
    weight = layer.weight
    if (scale == 1).all():
        return weight
    data = weight.data
    if data.nbytes > match.workspace.allowed_growth and _is_shared(weight):
        match.refuse(f"the weight is shared, and a scaled copy would add {in_bytes(data.nbytes)}", layer.result)
    compute = _scaling(layer, data, scale)
    if data.dtype == ir.DataType.FLOAT16:
        peak = np.abs(compute()).max(initial=0)
        fits = peak <= _HALF.max and not 0 < peak < 16 * _HALF.smallest_normal
        match.require(fits, "the scaled weights would not fit float16", match.root)
    return build.weight(compute, data.dtype, data.shape.numpy())


def _is_shared(weight: Tensor) -> bool:
    while weight.use_count == 1 and weight.inputs:
        weight = weight.inputs[0]
    return weight.use_count > 1


def _scaling(layer: _FoldableLayer, data: ir.TensorProtocol, scale: Array) -> Callable[[], Array]:
    """A function that computes the scaled weight. The caller restores its shape."""
    shape = data.shape.numpy()
    if layer.kind == "ConvTranspose":  # [in, out / groups, ...]
        groups = layer.result.param("group")
        view, factors = (groups, shape[0] // groups, shape[1], -1), scale.reshape(groups, 1, -1, 1)
    elif layer.dense is not None and not layer.dense.transposed:
        view, factors = (1, shape[0], shape[1], 1), scale.reshape(1, 1, -1, 1)
    else:
        view, factors = (1, 1, shape[0], -1), scale.reshape(1, 1, -1, 1)
    wide = np.float64 if data.dtype == ir.DataType.DOUBLE else np.float32

    def compute() -> Array:
        # Writing into the result spares a float64 copy of the whole weight.
        return np.multiply(data.numpy().reshape(view), factors, out=np.empty(data.size, wide).reshape(view))

    return compute
