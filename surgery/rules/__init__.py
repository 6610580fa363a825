"""The built-in rules, one family a file."""

from surgery.rewrite import Rule
from surgery.rules.activations import gelu, hard_sigmoid, hard_swish, mish, silu
from surgery.rules.attention import attention
from surgery.rules.constant_folding import constant_folding
from surgery.rules.crop import crop
from surgery.rules.dead_code import constant_if, dead_code
from surgery.rules.duplicates import common_subexpression, duplicate_weights
from surgery.rules.group_norm import group_norm
from surgery.rules.indexing import whole_index
from surgery.rules.l2_norm import l2_norm
from surgery.rules.layout import layout_chain
from surgery.rules.linear import linear
from surgery.rules.losses import smooth_l1
from surgery.rules.measuring import measured_only
from surgery.rules.neighbours import merge_neighbours
from surgery.rules.no_ops import no_op
from surgery.rules.norms import layer_norm, rms_norm
from surgery.rules.padding import fold_pad
from surgery.rules.rotary import rotary_embedding
from surgery.rules.row_order import linear_transposes
from surgery.rules.shape_arithmetic import constant_target, shape_arithmetic
from surgery.rules.shuffle import channel_shuffle, pixel_shuffle
from surgery.rules.siblings import sibling_linears
from surgery.rules.split import sibling_slices
from surgery.rules.squeeze_excitation import squeeze_excitation
from surgery.rules.weight_folding import fold_batch_norm, fold_bias, fold_scale

# The order in which `approve_all` tries them, and in which blocks are listed:
# clean-up, then larger blocks before the smaller ones inside them.
# Layout chains and repeats are merged after the blocks, whose edges they could blur.
RULES: tuple[Rule, ...] = (
    dead_code,
    constant_if,
    constant_target,
    shape_arithmetic,
    constant_folding,
    no_op,
    squeeze_excitation,
    layer_norm,
    rms_norm,
    group_norm,
    l2_norm,
    smooth_l1,
    gelu,
    hard_swish,
    silu,
    mish,
    hard_sigmoid,
    fold_batch_norm,
    fold_scale,
    fold_bias,
    fold_pad,
    linear,
    linear_transposes,
    rotary_embedding,
    attention,
    sibling_linears,
    channel_shuffle,
    pixel_shuffle,
    crop,
    whole_index,
    measured_only,
    layout_chain,
    merge_neighbours,
    common_subexpression,
    sibling_slices,
    duplicate_weights,
)
