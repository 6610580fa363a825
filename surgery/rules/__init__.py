"""The built-in rules, one family a file."""

from surgery.rewrite import Rule
from surgery.rules.attention import dot_product, rotary, score_sizes
from surgery.rules.cleanup.constant_folding import constant_folding
from surgery.rules.cleanup.dead_code import constant_if, dead_code
from surgery.rules.cleanup.duplicates import common_subexpression, duplicate_weights
from surgery.rules.cleanup.neighbours import merge_neighbours
from surgery.rules.cleanup.no_ops import no_op
from surgery.rules.cleanup.shape_arithmetic import constant_target, shape_arithmetic
from surgery.rules.cleanup.shape_only import measured_only
from surgery.rules.layers.activations import gelu, hard_sigmoid, hard_swish, mish, silu
from surgery.rules.layers.group_norm import group_norm
from surgery.rules.layers.input_folding import fold_input_scale, fold_preprocessing
from surgery.rules.layers.l2_norm import l2_norm
from surgery.rules.layers.linear import linear
from surgery.rules.layers.losses import smooth_l1
from surgery.rules.layers.norms import layer_norm, rms_norm
from surgery.rules.layers.padding import fold_pad
from surgery.rules.layers.quantised_siblings import quantised_siblings
from surgery.rules.layers.siblings import sibling_linears
from surgery.rules.layers.squeeze_excitation import squeeze_excitation
from surgery.rules.layers.tied_embedding import tied_embedding
from surgery.rules.layers.weight_folding import fold_batch_norm, fold_bias, fold_scale
from surgery.rules.layout.chains import layout_chain
from surgery.rules.layout.crop import crop
from surgery.rules.layout.indexing import row_index, whole_assignment, whole_index
from surgery.rules.layout.row_order import linear_transposes
from surgery.rules.layout.shuffle import channel_shuffle, pixel_shuffle
from surgery.rules.layout.split import sibling_slices
from surgery.rules.layout.transposes import cancel_transposes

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
    fold_preprocessing,
    fold_input_scale,
    fold_pad,
    linear,
    linear_transposes,
    rotary.rotary_embedding,
    score_sizes.score_sizes,
    dot_product.attention_cache,
    dot_product.attention,
    sibling_linears,
    quantised_siblings,
    channel_shuffle,
    pixel_shuffle,
    crop,
    whole_index,
    row_index,
    whole_assignment,
    measured_only,
    layout_chain,
    cancel_transposes,
    merge_neighbours,
    common_subexpression,
    sibling_slices,
    duplicate_weights,
    tied_embedding,
)
