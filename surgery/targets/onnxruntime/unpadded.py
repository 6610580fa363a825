"""GroupQueryAttention with no mask, for callers who never pad."""

from surgery.graph import sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import Layout, downstream
from surgery.rules.recognise.attention_block import (
    ATTENTION_ENDS,
    AttentionBlock,
    AttentionOutput,
    as_heads,
    attention_at,
    cache_of,
)
from surgery.rules.recognise.cache import take_cache, with_cache
from surgery.rules.recognise.heads import SWAP, heads_at
from surgery.rules.recognise.mask_samples import is_all_ones, unpadded_window
from surgery.rules.recognise.masks import Mask
from surgery.rules.recognise.queries import attributes_of, only_reader, plain_op
from surgery.targets.onnxruntime.cached_attention import (
    GROUPS_FIRST,
    group_query,
    group_query_obstacle,
    suits_group_query,
)
from surgery.targets.onnxruntime.contrib import contrib
from surgery.targets.onnxruntime.masking import Masking, results

_MULTI_HEAD, _GROUP_QUERY = "com.microsoft::MultiHeadAttention", "com.microsoft::GroupQueryAttention"
_BIAS = 10  # among the inputs of GroupQueryAttention


@rule(
    ATTENTION_ENDS | op[f"{_MULTI_HEAD} {_GROUP_QUERY}"](...),
    name="ort-unpadded-attention",
    title="Attention for unpadded input only",
    exact=False,
    grouped=True,
)
def unpadded_attention(match: Match, build: Builder) -> Replacement:
    """Drop a decoder's attention mask. The model then gives wrong results for a padded batch.

    Each attention becomes a GroupQueryAttention with only its causal flag and its sliding window, which are read off
    the mask for sample inputs without padding. Take it if you run one prompt at a time, or prompts of equal length.
    """
    match.assume("no input is padded: the attention mask holds only ones")
    root = match.root
    if root.op == _GROUP_QUERY:
        return _without_bias(match, build)
    found = _multi_head_at(root) if root.op == _MULTI_HEAD else attention_at(root)
    found = match.given(found if isinstance(found, AttentionBlock) else None)
    block = found if found.cache else match.given(with_cache(found))
    match.expect(block.masks and block.window == (None, None) and suits_group_query(block))
    match.take(*block.core, *block.result.parts)
    match.take(*block.q.parts, *found.k.parts, *found.v.parts, shared=True)
    take_cache(match, block)
    match.require((reason := group_query_obstacle(block)) is None, reason or "")
    steps = (block.q.shape[0], block.q.shape[2], block.past_length)
    window = unpadded_window(match, block.masks, steps, is_causal=block.is_causal)
    match.detail = _detail(window)
    replacement = results(match, build, block, Masking(), *group_query(match, build, block, window=window))
    return _past_open_rows(match, replacement, block.result.tensor, steps)


def _detail(window: int | None) -> str:
    return "wrong for a padded batch" + ("" if window is None else f"; a window of {window}")


def _without_bias(match: Match, build: Builder) -> Replacement:
    root = match.root
    node, cache, bias = match.given(root.node), match.given(cache_of(root, 3)), match.given(root.input(_BIAS))
    match.expect(
        root.param("causal", 1) == 1 and root.param("local_window_size", -1) == -1 and root.inputs[0].rank == 3
    )
    steps = (*(root.inputs[0].shape or ())[:2], (match.given(cache.past)[0].shape or ())[2])
    window = unpadded_window(match, [Mask(bias)], steps, is_causal=True)
    match.detail = _detail(window)
    inputs = [None if index == _BIAS else root.input(index) for index in range(len(node.inputs))]
    params = attributes_of(node) | {"local_window_size": window}
    made = contrib(build, node.op_type, *inputs, like=root.outputs, **params)
    return _past_open_rows(match, dict(zip(root.outputs, made, strict=True)), root, steps)


def _past_open_rows(match: Match, replacement: dict[Tensor, Tensor], y: Tensor, steps: sizes.Dims) -> Replacement:
    """Also replace the Mul that sets the results of padded tokens to zero."""
    product = only_reader(y)
    if product is None or plain_op(product) != "Mul" or product.shape != y.shape or product.inputs[0] != y:
        return replacement
    if not is_all_ones(match, product.inputs[1], steps):
        return replacement
    match.take(product)
    return {product if old == y else old: new for old, new in replacement.items()}


def _multi_head_at(root: Tensor) -> AttentionBlock | None:
    """The block of a MultiHeadAttention with a past and a bias, whose queries may be folded into groups of rows."""
    cache, bias, count = cache_of(root, 6), root.input(5), root.param("num_heads")
    if cache is None or bias is None or any(map(root.input, (3, 4, 8))) or root.param("unidirectional"):
        return None
    queries, *pair = root.inputs[:3]
    k, v = (heads_at(each, as_heads(count), layout_only=True) for each in pair)
    if k is None or v is None or queries.rank != 3 or not isinstance(size := k.shape[3], int):
        return None
    batch, _, length, _ = k.shape
    if not isinstance(group := sizes.exact_quotient((queries.shape or ())[1], length), int):
        return None
    shape = (batch, count * group, length, size)

    def to_heads(layout: Layout) -> Layout | None:
        rows = layout.reshaped((batch, group, length, count, size))
        return rows and rows.transposed((0, 3, 1, 2, 4)).reshaped(shape)

    merged = (batch, length, count * group * size)
    split = Layout.of(merged).reshaped((batch, length, count, group, size))
    layout = split and split.transposed(GROUPS_FIRST).reshaped(queries.shape or ())
    chain = downstream(root)
    ends = (end for end in range(len(chain) + 1) if layout and layout.through(chain[:end]) == Layout.of(merged))
    from_heads = Layout.of(shape).transposed(SWAP).reshaped(merged)
    q, end = heads_at(queries, to_heads, layout_only=True), next(ends, None)
    if q is None or end is None or from_heads is None:
        return None
    result = AttentionOutput([root, *chain][end], tuple(chain[:end]), shape, from_heads, Layout.of(merged))
    return AttentionBlock(q, k, v, result, (root,), root.param("scale") or size**-0.5, (Mask(bias),), cache=cache)
