"""Generators for convolutions, pools, resizing, normalisation, recurrence, attention and signals."""

from tests.graph.shapes.differential.arithmetic import grid
from tests.graph.shapes.differential.case import generates

_SCALES = (1.0, 1.0, 2.0, 3.0, 0.5, 0.7, 0.1, 0.3, 0.6, 0.9, 1.1, 1.3, 1.5, 1 / 3, 2 / 3, 1 / 7, 0.999999, 2.3)


def window(c, count):
    """Random attributes of a window over this many axes."""
    kernel, padding = c.between(1, 4, count), c.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = c.maybe([c.between(0, size - 1 + c.chance(0.1)) for size in kernel * 2])
    return {
        "kernel_shape": kernel,
        "auto_pad": padding,
        "pads": pads if padding is None or c.chance(0.1) else None,
        "strides": c.maybe(c.between(1, 4, count)),
        "dilations": c.maybe(c.between(1, 3, count)),
    }


@generates("Conv ConvInteger QLinearConv")
def convolution(c):
    spatial, group = c.shape(1, 3), c.between(1, 2)
    attributes, dtype = window(c, len(spatial)), "f4" if c.op_type == "Conv" else "u1"
    x = c.tensor(c.size(), 2 * group, *spatial, dtype=dtype, low=0)
    weight = c.tensor(c.size(group), 2, *attributes["kernel_shape"], dtype=dtype, low=0)
    attributes["kernel_shape"] = c.maybe(attributes["kernel_shape"])
    operands = (x, *grid(c), weight, *grid(c), *grid(c)) if c.op_type == "QLinearConv" else (x, weight)
    c.op(*operands, group=group, **attributes)


@generates("ConvTranspose")
def transposed_convolution(c):
    spatial, group = c.shape(1, 2), c.between(1, 2)
    attributes = window(c, len(spatial))
    attributes["output_padding"] = c.maybe([c.between(0, s - 1) for s in attributes["strides"] or [1] * len(spatial)])
    attributes["output_shape"] = c.between(1, 9, len(spatial)) if c.chance(0.25) else None
    weight = c.tensor(2 * group, c.size(), *attributes["kernel_shape"])
    c.op(c.tensor(c.size(), 2 * group, *spatial), weight, group=group, **attributes)


@generates("MaxPool AveragePool LpPool")
def pool(c):
    spatial = c.shape(1, 2)
    x = c.tensor(*c.shape(2, 2), *spatial)
    c.op(x, outputs=c.between(1, 2), ceil_mode=c.between(0, 1), **window(c, len(spatial)))


@generates("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(c):
    c.op(c.tensor(*c.shape(3, 5)))


@generates("Resize Upsample")
def resize(c):
    shape = c.shape(1, 4)
    axes = c.maybe(c.axes(len(shape))) if c.opset >= 18 else None
    target = [c.size() for _ in axes or shape] if c.opset >= 11 and c.chance(0.4) else None
    scales = [c.pick(*_SCALES) + (c.op_type == "Upsample") for _ in axes or shape]
    cropped = c.chance(0.2)
    omitted = c.constant([], "f4") if c.opset in (11, 12) else None
    c.op(
        c.tensor(*shape),
        roi=[0.25] * len(scales) + [0.75] * len(scales) if cropped else omitted,
        scales=omitted if target else scales,
        sizes=target,
        axes=axes,
        coordinate_transformation_mode="tf_crop_and_resize" if cropped else None,
        keep_aspect_ratio_policy=c.pick(None, "not_larger", "not_smaller") if target else None,
    )


@generates("BatchNormalization InstanceNormalization GroupNormalization")
def per_channel(c):
    channels, count = c.size(), 4 if c.op_type == "BatchNormalization" else 2
    x, training = c.tensor(c.size(), channels, *c.shape(1, 2)), int(c.opset >= 14 and count == 4 and c.chance(0.3))
    weights = [c.tensor(channels, low=1) for _ in range(count)]
    c.op(x, *weights, outputs=3 if training else 1, training_mode=training, num_groups=1)


@generates("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def per_row(c):
    shape = c.shape()
    axis = c.axis(len(shape))
    outputs = 1 if c.op_type == "SimplifiedLayerNormalization" else c.between(1, 3)
    c.op(c.tensor(*shape), c.tensor(*shape[axis:]), outputs=outputs, axis=axis)


@generates("LRN")
def local_response(c):
    c.op(c.tensor(*c.shape(4, 4)), size=c.pick(1, 3))


@generates("LSTM GRU RNN")
def recurrent(c):
    direction, hidden, width = c.pick("forward", "reverse", "bidirectional"), c.between(1, 3), c.size()
    count, rows = 1 + (direction == "bidirectional"), hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[c.op_type]
    operands = c.tensor(*c.shape(2, 2), width), c.tensor(count, rows, width), c.tensor(count, rows, hidden)
    c.op(*operands, outputs=c.between(1, 3), direction=direction, hidden_size=hidden, layout=c.pick(None, 0, 1))


@generates("Attention")
def attention(c):
    (batch, queries, keys, past), kv_heads = c.shape(4, 4), c.between(1, 2)
    heads, width, value_width = kv_heads * c.between(1, 2), c.between(2, 4), c.between(2, 4)
    parts = [(heads, queries, width), (kv_heads, keys, width), (kv_heads, keys, value_width)]
    flat, cached = c.chance(), c.chance()
    operands = [c.tensor(batch, n, h * w) if flat else c.tensor(batch, h, n, w) for h, n, w in parts]
    cache = [c.tensor(batch, kv_heads, past, w) for w in (width, value_width) if cached]
    counts = {"q_num_heads": heads, "kv_num_heads": kv_heads} if flat else {}
    c.op(*operands, None, *cache, outputs=c.pick(3, 4) if cached else c.pick(1, 1, 3, 4), **counts)


@generates("RotaryEmbedding")
def rotary(c):
    batch, length = c.shape(2, 2)
    x = c.tensor(batch, length, 8) if c.chance() else c.tensor(batch, 2, length, 4)
    c.op(x, c.tensor(batch, length, 2), c.tensor(batch, length, 2), num_heads=2)


@generates("GridSample")
def grid_sample(c):
    batch = c.size()
    c.op(c.tensor(batch, *c.shape(3, 3)), c.tensor(batch, *c.shape(2, 2), 2))


@generates("AffineGrid")
def affine_grid(c):
    batch, count = c.size(), c.between(2, 3)
    c.op(c.tensor(batch, count, count + 1), size=[batch, *c.shape(count + 1, count + 1)])


@generates("RoiAlign")
def roi_align(c):
    boxes = c.size()
    operands = c.tensor(*c.shape(4, 4)), c.tensor(boxes, 4, low=0), c.tensor(boxes, dtype="i8", low=0, high=0)
    c.op(*operands, output_height=c.maybe(c.between(1, 3)), output_width=c.maybe(c.between(1, 3)))


@generates("NonMaxSuppression")
def suppression(c):
    batch, boxes, classes = c.shape(3, 3)
    c.op(c.tensor(batch, boxes, 4), c.tensor(batch, classes, boxes), max_output_boxes_per_class=c.maybe([2]))


@generates("Col2Im")
def columns_to_image(c):
    image, block, strides = c.between(3, 7, 2), c.between(1, 3, 2), c.between(1, 2, 2)
    rows, columns = ((size - side) // stride + 1 for size, side, stride in zip(image, block, strides, strict=True))
    x = c.tensor(c.size(), c.size(block[0] * block[1]), rows * columns)
    c.op(x, image_shape=image, block_shape=block, strides=strides)


@generates("DFT")
def fourier(c):
    shape, (inverse, onesided) = c.shape(2, 3), c.between(0, 1, 2)
    x, axis = c.tensor(*shape, c.between(1, 2)), c.maybe(c.between(1, len(shape) - 1))
    c.op(x, dft_length=c.maybe(c.between(1, 9)), axis=axis, inverse=inverse, onesided=onesided)


@generates("STFT")
def short_time_fourier(c):
    frame = c.between(1, 6)
    x, taper = c.tensor(c.size(), c.size(c.between(1, 3)), 1), c.maybe(c.tensor(frame))
    length = c.maybe(frame) if taper else frame
    c.op(x, frame_step=c.between(1, 4), window=taper, frame_length=length, onesided=c.pick(None, 0, 1))


@generates("HannWindow HammingWindow BlackmanWindow")
def taper(c):
    c.op(size=c.between(1, 9), periodic=c.between(0, 1))
