"""Preprocessing, folded into the weights of a model's first Conv."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.graph import Array
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import attributes_of, plain_op, static_shape

_MOST_CHANNELS, _MOST_STEPS, _MOST_UPSTREAM = 4, 8, 200
_AFTER_A_STEP = op.Conv(op["Add Sub Mul Div Gather"](...), ...)


@dataclass(frozen=True)
class _Preprocessing:
    """A Conv's input as `source[:, order] * scale + shift`, with one of each for every channel."""

    source: Tensor
    order: Array
    scale: Array
    shift: Array
    steps: tuple[Tensor, ...]

    @property
    def reorders(self) -> bool:
        return bool((self.order != np.arange(len(self.order))).any())

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    def described(self, *, shift: bool) -> str:
        parts = {"scale": self.scales, "shift": shift and self.shift.any(), "channel order": self.reorders}
        return ", ".join(name for name, present in parts.items() if present)


@rule(_AFTER_A_STEP, title="Preprocessing into the first Conv")
def fold_preprocessing(match: Match, build: Builder) -> Replacement | None:
    """Fold the scale, shift and channel order of a picture into the first Conv's weights and bias.

    `Conv(x[:, order] * s + t, W, b) = Conv(x, W', b + sum(W * t))`, where `W'` is `W * s` in the order of `x`. The Conv
    has one group, at most four channels and no Conv before it. With a shift it must not pad, since its border is 0
    after the shift and would become 0 before it.
    """
    conv, found = match.root, _preprocessing(match)
    if found.shift.any() and _pads(conv):
        match.refuse("the Conv's padding is 0 after the shift, and folding the shift would change the border", conv)
    match.detail = found.described(shift=True)
    return _folded(match, build, found, found.source, found.shift)


@rule(_AFTER_A_STEP, title="Input scale into the first Conv")
def fold_input_scale(match: Match, build: Builder) -> Replacement | None:
    """Where padding keeps a picture's shift out of the first Conv, fold its scale and channel order alone.

    `x * s + t = (x + t / s) * s`, and a border of 0 stays 0 under any scale, so only an Add is left before the Conv.
    """
    conv, found = match.root, _preprocessing(match)
    match.expect(found.shift.any() and _pads(conv) and (found.scales or found.reorders) and len(found.steps) > 1)
    shift = np.empty_like(found.shift)
    shift[found.order] = found.shift / found.scale
    shape = (1, -1, *[1] * (len(match.given(conv.inputs[1].shape)) - 2))
    shifted = build.op.Add(found.source, build.weight(shift.reshape(shape), conv.inputs[1].dtype, name="shift"))
    match.detail = found.described(shift=False)
    return _folded(match, build, found, shifted, np.zeros_like(shift))


def _preprocessing(match: Match) -> _Preprocessing:
    conv = match.root
    shape = match.given(static_shape(conv.inputs[1]))
    match.expect(plain_op(conv) and shape[1] <= _MOST_CHANNELS and conv.param("group") == 1)
    match.expect(conv.inputs[1].is_weight and conv.inputs[1].dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE))
    match.expect(_is_first(conv))
    channels = shape[1]
    found = _Preprocessing(conv.inputs[0], np.arange(channels), np.ones(channels), np.zeros(channels), ())
    while len(found.steps) < _MOST_STEPS and (earlier := _one_step_back(found, len(shape))) is not None:
        found = earlier
    match.expect(found.steps and found.scale.all() and np.isfinite([found.scale, found.shift]).all())
    match.take(*found.steps)
    return found


def _is_first(conv: Tensor) -> bool:
    seen, pending = set[Tensor](), [conv.inputs[0]]
    while pending and len(seen) < _MOST_UPSTREAM:
        if (tensor := pending.pop()) not in seen and not tensor.is_weight:
            if tensor.op in ("Conv", "ConvTranspose"):
                return False
            seen.add(tensor)
            pending += tensor.inputs
    return not pending


def _one_step_back(found: _Preprocessing, rank: int) -> _Preprocessing | None:
    """The same, from one op earlier. None unless that op scales, shifts or reorders, and only the Conv needs it."""
    step, channels = found.source, len(found.order)
    if (kind := plain_op(step)) not in ("Add", "Sub", "Mul", "Div", "Gather") or step.use_count > 1:
        return None
    flipped = step.inputs[0].is_constant
    x, constant = step.inputs[::-1] if flipped else step.inputs
    if not constant.is_constant or x.is_weight or x.rank != rank or (x.shape or ())[1] != channels:
        return None
    order, scale, shift, sizes = found.order, found.scale, found.shift, static_shape(constant) or ()
    if kind == "Gather":
        if flipped or step.param("axis") not in (1, 1 - rank) or sizes != (channels,):
            return None
        order = (constant.array % channels)[order]
        return _Preprocessing(x, order, scale, shift, (*found.steps, step)) if len(set(order)) == channels else None
    if (flipped and kind == "Div") or any(size != 1 for axis, size in enumerate(sizes, rank - len(sizes)) if axis != 1):
        return None
    numbers = np.broadcast_to(constant.array.astype(np.float64).reshape(-1), channels)[order]
    with np.errstate(all="ignore"):
        if kind in ("Mul", "Div"):
            scale = scale * numbers if kind == "Mul" else scale / numbers
        elif kind == "Sub" and flipped:
            scale, shift = -scale, shift + scale * numbers
        else:
            shift = shift + scale * (numbers if kind == "Add" else -numbers)
    return _Preprocessing(x, order, scale, shift, (*found.steps, step))


def _pads(conv: Tensor) -> bool:
    if conv.param("auto_pad").startswith("SAME"):
        return any(size != 1 for size in (conv.inputs[1].shape or ())[2:])
    return any(conv.param("pads") or ())


def _folded(match: Match, build: Builder, found: _Preprocessing, x: Tensor, shift: Array) -> Tensor:
    conv = match.root
    old, bias = conv.inputs[1], conv.input(2)
    weight = old.array.astype(np.float64)
    if shift.any():
        match.require(bias is None or bias.is_weight, "the Conv's bias is not a constant", conv)
        added = weight.reshape(*weight.shape[:2], -1).sum(2) @ shift
        bias = build.weight(added if bias is None else bias.array + added, old.dtype, name="bias")
    scaled = np.empty_like(weight)
    scaled[:, found.order] = weight * found.scale.reshape(-1, *[1] * (weight.ndim - 2))
    return build.node("Conv", x, build.weight(scaled, old.dtype), bias, **attributes_of(conv.node))[0]
