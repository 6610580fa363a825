"""Norms, joined to the residual sum or the embeddings before them."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.dense import dense_at, operands
from surgery.rules.recognise.norm_block import norm_at, take_norm
from surgery.rules.recognise.queries import plain_op, static_shape
from surgery.targets.onnxruntime.contrib import contrib, require_float32

_NORMS = op["Add Sub Mul Div LayerNormalization RMSNormalization"](...)
_DEFAULT_EPSILON = 1e-5  # also of ONNX Runtime's own LayerNormalization below opset 17, for which ONNX has no schema


class _Norm(NamedTuple):
    """A layer norm or RMS norm over the last axis."""

    x: Tensor
    centred: bool
    scale: Tensor
    shift: Tensor | None
    epsilon: float


def _last_axis_norm(match: Match, build: Builder) -> _Norm:
    y = match.root
    width = match.given(y.shape[-1] if y.shape and isinstance(y.shape[-1], int) else None)
    match.detail = str(width)
    if plain_op(y).endswith("Normalization"):
        x, scale, shift = (*y.inputs, None)[:3]
        assert x is not None and scale is not None
        match.expect(y.param("stash_type", 1) == ir.DataType.FLOAT)
        match.expect(len(y.outputs) == 1 and y.param("axis", -1) in (-1, (y.rank or 0) - 1) and x.dtype == y.dtype)
        match.expect(all(each is None or each.shape == (width,) for each in (scale, shift)))
        return _Norm(x, y.op == "LayerNormalization", scale, shift, y.param("epsilon", _DEFAULT_EPSILON))
    norm = match.given(norm_at(y))
    match.expect(norm.axes == (-1,) and not norm.spread.epsilon_outside and norm.x.shape == y.shape)
    match.expect(norm.mean is None or norm.mean.axes == norm.axes)
    take_norm(match, centred=norm.mean is not None)
    shift = norm.shift.write(build, y.dtype, "bias", (width,)) if norm.shift.terms else None
    scale = norm.scale.write(build, y.dtype, "scale", (width,))
    return _Norm(norm.x, norm.mean is not None, scale, shift, float(norm.spread.epsilon))


def _read_elsewhere(match: Match, tensor: Tensor) -> bool:
    return tensor.is_output or (tensor.use_count > 1 and not set(tensor.value.consumers()) <= set(match.taken))


@rule(_NORMS, name="ort-skip-layer-norm", title="SkipLayerNormalization")
def skip_layer_norm(match: Match, build: Builder) -> Replacement:
    """Join a residual sum and the norm after it in one kernel of ONNX Runtime's.

    `y = norm(a + bias + b)` over the last axis, where `a` and `b` have one shape, of rank 2 or 3. It becomes
    SkipLayerNormalization, or SkipSimplifiedLayerNormalization for RMS norm, which also gives the sum to its other
    readers.
    """
    norm = _last_axis_norm(match, build)
    total = norm.x
    match.expect(plain_op(total) == "Add" and total.value.graph is match.root.value.graph)
    a, b = total.inputs
    match.expect(not (a.is_weight or b.is_weight) or a.shape == b.shape)  # a bias is no residual
    kept = _read_elsewhere(match, total)
    match.take(total)
    require_float32(match, match.root)
    match.require(total.rank in (2, 3), "ONNX Runtime's kernel takes tensors of rank 2 or 3", total)
    match.require(a.shape == b.shape == total.shape, "the terms of its sum are not proven to have one shape", total)
    bias = None
    for first, second in ((a, b), (b, a)):
        dense = dense_at(first) if first.op == "Add" and first.use_count == 1 else None
        if dense is not None and (dense.parts[0].node is not None and dense.parts[0].use_count <= 1):
            match.take(*dense.parts)
            weight, bias = operands(build, dense)
            a, b = build.op.MatMul(dense.x, weight), second
            break
    name = "SkipLayerNormalization" if norm.centred else "SkipSimplifiedLayerNormalization"
    weights = [norm.scale, norm.shift, bias] if norm.centred else [norm.scale, bias]
    like = [match.root, None, None, total] if kept else [match.root]
    results = contrib(build, name, a, b, *weights, like=like, epsilon=norm.epsilon)
    return {match.root: results[0], total: results[3]} if kept else results[0]


@rule(_NORMS, name="ort-embed-layer-norm", title="EmbedLayerNormalization")
def embed_layer_norm(match: Match, build: Builder) -> Tensor:
    """Join BERT's embeddings and their layer norm in ONNX Runtime's EmbedLayerNormalization.

    `y = layer_norm(words[ids] + positions[0:length] + segments[type_ids])`, with or without segments. The ids are
    first looked up in a list of row numbers, so a negative one still counts from the end and one past it still fails.
    """
    norm = _last_axis_norm(match, build)
    match.expect(norm.centred and norm.x.rank == 3 and plain_op(norm.x) == "Add" and not _read_elsewhere(match, norm.x))
    batch, length, width = norm.x.shape or ()
    terms = _terms(match, norm.x)
    tables = [table for term in terms if (table := _positions(term, length)) is not None]
    lookups = [
        term for term in terms if _is_lookup(term) and term.shape == norm.x.shape and not _positions(term, length)
    ]
    match.expect(len(tables) == 1 and len(lookups) == len(terms) - 1 and len(lookups) in (1, 2))
    match.expect((tables[0].shape or ())[-1] == width and all(t.inputs[1].shape == (batch, length) for t in lookups))
    match.take(*lookups)
    require_float32(match, match.root)
    match.take(*(term for term in terms if term not in lookups and not term.is_weight), shared=True)
    lookups.sort(key=lambda term: -term.inputs[0].data.size)
    ids = [build.op.Gather(np.arange(t.inputs[0].data.shape.numpy()[0], dtype=np.int32), t.inputs[1]) for t in lookups]
    words, segments = (*(term.inputs[0] for term in lookups), None)[:2]
    table = tables[0] if tables[0].rank == 2 else build.op.Squeeze(tables[0], axes=[0])
    shift = np.zeros(norm.scale.data.size, np.float32) if norm.shift is None else norm.shift
    inputs = [*(*ids, None)[:2], words, table, segments, norm.scale, shift]
    # ONNX Runtime's quantisers expect the second output, the unpadded lengths, even where nothing reads it.
    y, lengths = contrib(build, "EmbedLayerNormalization", *inputs, like=[match.root] * 2, epsilon=norm.epsilon)
    lengths.value.type, lengths.value.shape = ir.TensorType(ir.DataType.INT32), ir.Shape([batch])
    return y


def _terms(match: Match, total: Tensor) -> list[Tensor]:
    match.take(total)
    return [
        term
        for each in total.inputs
        for term in (_terms(match, each) if plain_op(each) == "Add" and len(match.taken) < 16 else [each])
    ]


def _is_lookup(term: Tensor) -> bool:
    return (
        plain_op(term) == "Gather"
        and term.param("axis") == 0
        and term.inputs[0].is_constant
        and term.inputs[0].rank == 2
    )


def _positions(term: Tensor, length: sizes.Dim) -> Tensor | None:
    """The table whose first `length` rows a term is, for every item of the batch."""
    if term.is_constant:
        return (
            term if term.shape in ((1, length, (term.shape or (0,))[-1]), (length, (term.shape or (0,))[-1])) else None
        )
    if not _is_lookup(term):
        return None
    table, indices = term.inputs
    while (
        plain_op(indices) in ("Unsqueeze", "Expand", "Cast")
        and indices.dtype in (ir.DataType.INT32, ir.DataType.INT64)
        and (indices.shape or (0,))[-1] == (indices.inputs[0].shape or (0,))[-1]
    ):
        indices = indices.inputs[0]
    count = (indices.shape or (0,))[-1]
    if plain_op(indices) == "Range":
        counts_up = (indices.inputs[0].scalar, indices.inputs[2].scalar) == (0, 1) and count == length
        return table if counts_up else None
    if plain_op(indices) != "Slice" or indices.param("starts") != [0] or indices.param("steps") not in (None, [1]):
        return None
    shape = static_shape(source := indices.inputs[0])
    if not source.is_constant or not shape or not np.array_equal(source.array.reshape(-1), np.arange(shape[-1])):
        return None
    indices.allow("axes")  # the count shows what it takes of the last one
    # Past the end of the stored positions, the model's own sum fails.
    return table if shape[-1] > 1 and count == sizes.minimum(shape[-1], length) else None
