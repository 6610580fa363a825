"""Random runs of the ops that the clean-up, layout and folding rules work on.

A shape is a list with an int for a fixed size and None for a dynamic one. A run need not be valid: the caller tries it.
"""

import math

import numpy as np
import onnx

OPEN_END = 2**63 - 1


class Walk:
    """Appends nodes to a graph. Each step takes a tensor and its shape, and gives the next pair."""

    def __init__(self, graph, opset, rng, dtype, prefix):
        self.graph, self.opset, self.rng, self.dtype, self.prefix = graph, opset, rng, dtype, prefix
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.count = 0

    def run(self, x, shape, steps):
        """Returns every tensor on the way. Most steps stay in one family, so that they have a chance to combine."""
        layout = [self.transpose, self.reshape, self.reshape, self.units, self.flatten, self.shuffle]
        indexing = [self.slice, self.slice, self.index, self.units, self.by_size, self.parts]
        folding = [self.layer, self.layer, self.affine, self.affine, self.batch_norm, self.pad]
        tidying = [self.neutral, self.repeat, self.by_size, self.computed_weight, self.casts, self.branch]
        tidying += [self.clamp, self.reduce]
        family = self.rng.choice([layout, indexing, folding, tidying])
        trail = [(x, shape)]
        for _ in range(steps):
            step = self.rng.choice(family if self.chance(0.75) else layout + indexing + folding + tidying)
            if (result := step(*trail[-1])) and 0 < len(result[1]) <= 6:
                trail.append(result)
        return trail

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self):
        self.count += 1
        return f"{self.prefix}{self.count}"

    def node(self, op_type, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.graph.node.append(onnx.helper.make_node(op_type, names, [self.name()], **attributes))
        return self.graph.node[-1].output[0]

    def constant(self, values):
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
        if self.chance(0.3):
            return self.node("Constant", value=onnx.numpy_helper.from_array(array))
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, self.name()))
        return self.graph.initializer[-1].name

    def weight(self, *shape, positive=False):
        values = self.numbers.uniform(0.5, 1.5, shape) if positive else self.numbers.normal(0, 0.5, shape)
        return np.asarray(values, self.dtype)

    def with_axes(self, op_type, x, axes):
        return self.node(op_type, x, axes) if self.opset >= 13 else self.node(op_type, x, axes=axes)

    def axis(self, shape):
        """An axis, and one of its two spellings."""
        axis = self.rng.randrange(len(shape))
        return axis, axis - len(shape) * self.chance(0.3)

    def size(self, x, axis):
        """A size as a list of one, measured in one of the exporters' ways."""
        if self.opset >= 15 and self.chance(0.2):
            return self.node("Shape", x, start=axis, end=axis + 1)
        shape = self.node("Shape", x)
        if self.chance(0.2):
            narrow = self.node("Cast", shape, to=onnx.TensorProto.INT32)
            return self.node("Cast", self.node("Slice", narrow, [axis], [axis + 1]), to=onnx.TensorProto.INT64)
        return self.with_axes("Unsqueeze", self.node("Gather", shape, axis), [0])

    def transpose(self, x, shape):
        order = self.rng.sample(range(len(shape)), len(shape))
        if self.chance(0.1):
            return self.node("Transpose", x), shape[::-1]
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        """Merge two neighbours, split an axis, or swap two sizes without moving the elements."""
        groups, (axis, _) = [[axis] for axis in range(len(shape))], self.axis(shape)
        divisors = [d for d in range(1, (shape[axis] or 0) + 1) if shape[axis] % d == 0]
        if divisors and self.chance(0.5):
            first = self.rng.choice(divisors)
            groups[axis : axis + 1] = [first, shape[axis] // first]
        elif self.chance(0.8):
            groups[axis : axis + 2] = [[each for group in groups[axis : axis + 2] for each in group]]
        else:
            groups[axis : axis + 2] = groups[axis : axis + 2][::-1]
        return self.regroup(x, shape, groups)

    def regroup(self, x, shape, groups):
        """Reshape to sizes that are each an int, or the product of some of the tensor's own axes."""
        result, entries, free = [], [], self.rng.randrange(2 * len(groups))
        for place, group in enumerate(groups):
            sizes = [group] if isinstance(group, int) else [shape[axis] for axis in group]
            result.append(None if None in sizes else math.prod(sizes))
            if place == free or (group == [place] and self.chance(0.4)):
                entries.append([-1 if place == free else 0])
            elif isinstance(group, int) or (result[-1] and self.chance(0.8)):
                entries.append([result[-1]])
            else:
                entries.append(self.size(x, group[0]))
                for axis in group[1:]:
                    entries[-1] = self.node("Mul", entries[-1], self.size(x, axis))
        fixed = all(isinstance(entry, list) for entry in entries)
        target = [entry[0] for entry in entries] if fixed else self.node("Concat", *entries, axis=0)
        return self.node("Reshape", x, target), result

    def units(self, x, shape):
        if 1 in shape and self.chance(0.6):
            axis = self.rng.choice([axis for axis, size in enumerate(shape) if size == 1])
            return self.with_axes("Squeeze", x, [axis]), shape[:axis] + shape[axis + 1 :]
        axis, spelled = self.axis([*shape, 1])
        return self.with_axes("Unsqueeze", x, [spelled]), [*shape[:axis], 1, *shape[axis:]]

    def flatten(self, x, shape):
        axis, spelled = self.axis(shape)
        halves = [None if None in half else math.prod(half) for half in (shape[:axis], shape[axis:])]
        return self.node("Flatten", x, axis=spelled), halves

    def shuffle(self, x, shape):
        if len(shape) != 4 or not shape[1] or shape[1] % 4:
            return None
        rest = shape[1] // 4
        split, order = self.rng.choice(
            [([rest, 2, 2], [0, 1, 4, 2, 5, 3]), ([2, 2, rest], [0, 3, 4, 1, 5, 2]), ([2, 2 * rest], [0, 2, 1, 3, 4])]
        )
        if self.chance(0.3):
            order[-2:] = order[-2:][::-1]
        x, shape = self.regroup(x, shape, [[0], *split, [2], [3]])
        groups = [[0], [1], [2, 3], [4, 5]] if len(order) == 6 else [[0], [1, 2], [3], [4]]
        return self.regroup(self.node("Transpose", x, perm=order), [shape[axis] for axis in order], groups)

    def slice(self, x, shape):
        axis, spelled = self.axis(shape)
        start, end = self.rng.choice([0, 0, 1, 2, -2, -5]), self.rng.choice([OPEN_END, OPEN_END, 2, 3, 50, -1, -2])
        step = self.rng.choice([1, 1, 1, 1, 2])
        if self.chance(0.2):
            start, end, step = self.rng.choice([-1, 3, 50]), self.rng.choice([-OPEN_END, 0, -3]), -step
        size = shape[axis] and len(range(shape[axis])[start:end:step])
        if size == 0:
            return None
        return self.node("Slice", x, [start], [end], [spelled], [step]), [*shape[:axis], size, *shape[axis + 1 :]]

    def index(self, x, shape):
        (axis, spelled), kept = self.axis(shape), self.chance(0.3)
        index = self.rng.randrange(-(shape[axis] or 1), shape[axis] or 1)
        result = self.node("Gather", x, [index] if kept else index, axis=spelled)
        return result, shape[:axis] + [1] * kept + shape[axis + 1 :]

    def parts(self, x, shape):
        """Cut an axis in two, nearly or exactly, and join the parts again."""
        axis, spelled = self.axis(shape)
        cut = self.rng.choice([1, 2, -1])
        bounds = [(0, cut), (cut + self.chance(0.2), OPEN_END)][:: self.rng.choice([1, -1])]
        parts = [self.node("Slice", x, [start], [end], [spelled]) for start, end in bounds]
        size = shape[axis] and sum(len(range(shape[axis])[start:end]) for start, end in bounds)
        return self.node("Concat", *parts, axis=axis), [*shape[:axis], size, *shape[axis + 1 :]]

    def clamp(self, x, shape):
        for op_type in self.rng.choices(["Relu", "Clip", "Min", "Max", "Mul", "Div"], k=2):
            bounds = self.rng.choices([-1, 0.25, 0.5, 6], k={"Relu": 0, "Clip": self.rng.randint(1, 2)}.get(op_type, 1))
            x = self.node(op_type, x, *(np.array(bound, self.dtype) for bound in bounds))
        return x, shape

    def reduce(self, x, shape):
        axis, spelled = self.axis(shape)
        place = axis if self.chance(0.7) else self.axis(shape)[0]
        inputs, axes = ([[spelled]], {}) if self.opset >= 18 else ([], {"axes": [spelled]})
        reduced = self.node(self.rng.choice(["ReduceMax", "ReduceMean"]), x, *inputs, keepdims=0, **axes)
        result, rest = self.with_axes("Unsqueeze", reduced, [place]), shape[:axis] + shape[axis + 1 :]
        if place == axis and self.chance(0.5):
            return self.node("Sub", x, self.node("Expand", result, self.node("Shape", x))), shape
        return result, [*rest[:place], 1, *rest[place:]]

    def by_size(self, x, shape):
        """A Slice, Pad, Expand or factor that comes from arithmetic on a size."""
        axis, _ = self.axis(shape)
        size = self.size(x, axis if self.chance(0.7) else self.axis(shape)[0])
        for _ in range(self.rng.randrange(4)):
            other = [self.rng.randint(1, 3)] if self.chance(0.7) else self.size(x, self.axis(shape)[0])
            size = self.node(self.rng.choice(["Add", "Add", "Sub", "Mul", "Div", "Mod"]), size, other)
        changed = [*shape[:axis], None, *shape[axis + 1 :]]
        match self.rng.randrange(4):
            case 0:
                return self.node("Slice", x, *self.rng.choice([([0], size), (size, [OPEN_END])]), [axis]), changed
            case 1:
                pads = self.node("Concat", [0] * (len(shape) + axis), size, [0] * (len(shape) - axis - 1), axis=0)
                return self.node("Pad", x, self.node("Reshape", self.node("Reshape", pads, [2, -1]), [-1])), changed
            case 2:
                return self.node("Expand", x, self.node("Concat", [2], self.node("Shape", x), axis=0)), [2, *shape]
        return self.node("Add", x, self.node("Cast", size, to=self.element_type)), shape

    @property
    def element_type(self):
        return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

    def layer(self, x, shape):
        if len(shape) in (3, 4) and shape[1] and self.chance(0.8):
            return self.convolution(x, shape)
        if not shape[-1]:
            return None
        features = self.rng.choice([shape[-1], 4])
        bias = [self.weight(features)] * self.chance(0.6)
        if len(shape) == 2 and self.chance(0.6):
            flip = self.rng.randrange(2)
            weight = self.weight(*(features, shape[1])[:: 1 if flip else -1])
            factors = {name: self.rng.choice([1.0, 1.0, 0.5]) for name in ("alpha", "beta")}
            return self.node("Gemm", x, weight, *bias, transB=flip, **factors), [shape[0], features]
        product = self.node("MatMul", x, self.weight(shape[-1], features))
        return self.node("Add", product, *bias) if bias else product, [*shape[:-1], features]

    def convolution(self, x, shape):
        groups = self.rng.choice([g for g in (1, 2, shape[1]) if shape[1] % g == 0])
        channels, kernel, count = groups * self.rng.randint(1, 3), self.rng.choice([1, 3]), len(shape) - 2
        op_type = self.rng.choice(["Conv", "Conv", "ConvTranspose"])
        sizes = (channels, shape[1] // groups) if op_type == "Conv" else (shape[1], channels // groups)
        weights = [self.weight(*sizes, *[kernel] * count), *[self.weight(channels)] * self.chance(0.5)]
        padding = {"auto_pad": "SAME_UPPER"} if self.chance(0.15) else {"pads": [kernel // 2] * 2 * count}
        return self.node(op_type, x, *weights, group=groups, **padding), [shape[0], channels, *shape[2:]]

    def affine(self, x, shape):
        axis = self.rng.choice([min(1, len(shape) - 1), len(shape) - 1, self.axis(shape)[0]])
        sizes = [shape[axis] or 1, *[1] * (len(shape) - axis - 1)] if self.chance(0.7) else []
        sizes = [1] * self.rng.choice([0, 0, 0, 1, 2]) + sizes
        operands = [x, self.weight(*sizes, positive=True)][:: self.rng.choice([1, 1, -1])]
        op_type = self.rng.choice(["Add", "Sub", "Mul", "Div"][: 4 if isinstance(operands[0], str) else 3])
        return self.node(op_type, *operands), [1] * (len(sizes) - len(shape)) + shape

    def batch_norm(self, x, shape):
        if len(shape) < 2 or not shape[1]:
            return None
        statistics = [self.weight(shape[1], positive=index == 3) for index in range(4)]
        return self.node("BatchNormalization", x, *statistics, epsilon=self.rng.choice([1e-5, 0.1])), shape

    def pad(self, x, shape):
        if len(shape) not in (3, 4) or not shape[1]:
            return None
        count, x = len(shape) - 2, self.node("Relu", x) if self.chance(0.3) else x
        pads = [size for _ in range(2) for size in (0, 0, *self.rng.choices([0, 1, 1, 1, 2, -1], k=count))]
        if any(size and size + pads[axis] + pads[axis + len(shape)] < 3 for axis, size in enumerate(shape) if axis > 1):
            return None  # a window that does not fit has no agreed result
        fill = [np.array(self.rng.choice([0, 0, 1, -1, -np.inf]), self.dtype)] * self.chance(0.4)
        x = self.node("Pad", x, pads, *fill, mode=self.rng.choice(["constant"] * 5 + ["edge"]))
        shape = [*shape[:2], *[None] * count]
        if self.chance(0.4):
            return self.convolution(x, shape)
        window = {"kernel_shape": [3] * count, "strides": [self.rng.randint(1, 2)] * count}
        window |= {"pads": [self.rng.choice([0, 0, 1])] * 2 * count, "ceil_mode": int(self.chance(0.2))}
        if self.chance(0.5):
            return self.node("MaxPool", x, **window), shape
        return self.node("AveragePool", x, count_include_pad=self.rng.randrange(2), **window), shape

    def neutral(self, x, shape):
        if self.chance(0.5):
            op_type = self.rng.choice(["Identity", "Dropout", "Neg", "Relu", "Abs", "Sum"])
            return self.node(op_type, self.node(op_type, x)), shape
        sizes = self.rng.choice([[], [1], [shape[-1] or 1], [2, *[1] * len(shape)]])
        operands = [x, np.full(sizes, self.rng.randrange(2), self.dtype)][:: self.rng.choice([1, -1])]
        return self.node(self.rng.choice(["Add", "Sub", "Mul"]), *operands), [2] * (len(sizes) > len(shape)) + shape

    def casts(self, x, shape):
        types = onnx.TensorProto
        rounds = x == self.graph.input[0].name  # anywhere else, a last-bit difference could become a whole step
        for to in self.rng.choices([types.DOUBLE, types.FLOAT, types.INT32, types.BOOL], [1, 1, rounds, rounds], k=2):
            x = self.node("Cast", x, to=to)
        return self.node("Cast", x, to=self.element_type), shape

    def repeat(self, x, shape):
        twins = []
        for slope in self.rng.choices([0.1, 0.2], [4, 1], k=2):
            offset = np.full(shape[-1] or 1, self.rng.choice([0.5, 0.5, 0.5, 2]), self.dtype)
            operands = [self.node("LeakyRelu", x, alpha=slope), offset][:: self.rng.choice([1, -1])]
            twins.append(self.node(self.rng.choice(["Add", "Add", "Sub"]), *operands))
        return self.node("Add", *twins), shape

    def computed_weight(self, x, shape):
        weight = self.constant(self.weight(self.rng.choice([2, 40]), shape[-1] or 1))
        for op_type in self.rng.choices(["Tanh", "Neg", "Abs", "Softmax", "Identity"], k=2):
            weight = self.node(op_type, weight)
        return self.node("Mul", x, self.node("Gather", weight, 1)), shape

    def branch(self, x, shape):
        """An If on a size, which may be fixed or dynamic."""
        size = self.node("Gather", self.node("Shape", x), self.axis(shape)[1])
        condition = self.node(self.rng.choice(["Equal", "Less", "Greater"]), size, self.rng.randint(0, 4))
        branches = {}
        for key, op_type in (("then_branch", "Tanh"), ("else_branch", self.rng.choice(["Neg", "Identity"]))):
            result = onnx.helper.make_tensor_value_info(self.name(), self.element_type, None)
            branches[key] = onnx.helper.make_graph(
                [onnx.helper.make_node(op_type, [x], [result.name])], key, [], [result]
            )
        return self.node("If", condition, **branches), shape
