"""Find the layers that can be quantised: nodes that hold float32 weights, in functions and branches too."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.plan import LARGE
from surgery.edits.precision.quantize.precisions import BLOCK_BITS, CONTRIB, WIDE, Dialect, Precision
from surgery.edits.precision.quantize.rounding import HALVED, Grid, Weight, Weights
from surgery.graph import ops
from surgery.graph.shapes.inference import Inference

_DEEPEST_CALL = 16
_SMALLEST = 256  # elements; storing a smaller weight in int8 saves less than its further nodes take
_NODE_BYTES = 300  # about what those nodes and their names take


class Use(enum.Enum):
    CONVOLUTION = enum.auto()
    PRODUCT = enum.auto()  # activations times a matrix, perhaps inside a fused op that can be taken apart
    LOOKUP = enum.auto()
    OTHER = enum.auto()  # the op keeps computing in float


@dataclass(frozen=True, eq=False)
class Site:
    """One input of one op that reads a weight."""

    node: ir.Node
    slot: int
    use: Use
    tensor: ir.TensorProtocol
    axis: int  # of its channels
    weight: Weight

    def form(self, wanted: Precision, dialect: Dialect) -> Precision:
        """`wanted` if the op can have it, or else the nearest that it can."""
        if wanted in WIDE:
            halved = wanted is Precision.HALF and dialect.halves and self.weight.size > LARGE and self.weight.fits_half
            return Precision.HALF if halved else Precision.FLOAT
        multiplies = self.use is Use.PRODUCT
        if wanted in BLOCK_BITS:
            whole_blocks = dialect.block_kernels and self.weight.shape[-1] % self.grid(wanted, dialect).block == 0
            able = multiplies or (self.use is Use.LOOKUP and whole_blocks)
        else:
            able = multiplies or (wanted is Precision.STATIC and self.use is Use.CONVOLUTION)
        if able and wanted is not Precision.WEIGHTS and dialect.has(wanted):
            return wanted
        return Precision.WEIGHTS if self.weight.size >= _SMALLEST else Precision.FLOAT

    def grid(self, wanted: Precision, dialect: Dialect) -> Grid:
        if wanted is Precision.HALF:
            return HALVED
        if (bits := BLOCK_BITS.get(wanted)) is None:
            return Grid(7 if dialect.saturates and wanted is not Precision.WEIGHTS else 8)
        long = (bits == 8 and self.weight.shape[-1] % 64 == 0) or not dialect.zero_points
        return Grid(bits, 64 if long else 32, zero_points=bits == 4 and dialect.block_kernels)

    def stored_as(self, wanted: Precision, dialect: Dialect) -> Grid:
        """The grid of its integers. An op that only stores them shares those of a tied op that computes with them."""
        stays_whole = wanted in BLOCK_BITS and self.form(wanted, dialect) is Precision.WEIGHTS
        return self.grid(Precision.WEIGHTS if stays_whole else wanted, dialect)


@dataclass(eq=False)
class Layer:
    """A node with weights, and those that share one with it. They get one precision."""

    nodes: list[ir.Node] = field(default_factory=list)  # the one that names it comes first
    sites: list[Site] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.nodes[0].name or ""

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in {site.weight for site in self.sites})

    def takes(self, precision: Precision, dialect: Dialect) -> bool:
        return any(site.form(precision, dialect) is precision for site in self.sites)

    def bytes_in(self, precision: Precision, dialect: Dialect) -> float:
        """About what its weights take in the file."""
        stored = {
            (
                site.weight,
                None if site.form(precision, dialect) is Precision.FLOAT else site.stored_as(precision, dialect),
            )
            for site in self.sites
        }
        return sum(4 * weight.size if grid is None else _bytes(weight, grid) for weight, grid in stored)


def _bytes(weight: Weight, grid: Grid) -> float:
    scales = weight.size / grid.block if grid.block else weight.shape[0]
    return weight.size * (1 if grid.bits == 7 else grid.bits / 8) + 4 * scales + _NODE_BYTES


def find_layers(model: ir.Model, weights: Weights) -> list[Layer]:
    """The model's layers, in the order of their first nodes."""
    layers: dict[Layer, None] = {}
    holders: dict[Weight, Layer] = {}
    for node in graph.all_nodes(model.graph):
        if not (sites := sites_in(model, node, weights)):
            continue
        layer, *others = list(dict.fromkeys(holders[s.weight] for s in sites if s.weight in holders)) or [Layer()]
        for other in others:
            layer.nodes += other.nodes
            layer.sites += other.sites
            del layers[other]
        layers[layer] = None
        layer.nodes.append(node)
        layer.sites += sites
        holders |= dict.fromkeys((site.weight for site in layer.sites), layer)
    return list(layers)


def sites_in(model: ir.Model, node: ir.Node, weights: Weights, depth: int = 0) -> list[Site]:
    """A node's sites. Those of a call lie in a private copy of its function's body."""
    if (function := model.functions.get(node.op_identifier())) is not None:
        body = Inference(model.opset_imports, model.functions).body_of_call(node, function)
        inside = graph.all_nodes(body) if depth < _DEEPEST_CALL else ()
        return [site for inner in inside for site in sites_in(model, inner, weights, depth + 1)]
    sites = []
    for slot, use, axis in _weight_inputs(node):
        tensor = graph.constant(node.inputs[slot]) if slot < len(node.inputs) else None
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) < 2 or not tensor.size:
            continue
        channels = axis % len(tensor.shape)
        if (weight := weights.of(tensor, channels)).finite:
            plain = use is Use.CONVOLUTION or weight.is_matrix
            sites.append(Site(node, slot, use if plain else Use.OTHER, tensor, channels, weight))
    return sites


def _weight_inputs(node: ir.Node) -> Iterator[tuple[int, Use, int]]:
    """The inputs at which an op may read a weight, each with its use and the axis of its output channels."""

    def attribute(name: str, default: float = 0) -> object:
        return node.attributes[name].value if name in node.attributes else default

    if node.domain not in ("", CONTRIB) or all(graph.constant(each) is not None for each in node.inputs if each):
        return
    contrib, further = node.domain == CONTRIB, any(value is not None for value in node.inputs[3:])
    match node.op_type:
        case "Conv" | "FusedConv":
            yield 1, Use.OTHER if further else Use.CONVOLUTION, 0
        case "ConvTranspose":
            yield 1, Use.CONVOLUTION, 1
        case "MatMul":
            yield 0, Use.OTHER, -2
            yield 1, Use.PRODUCT, -1
        case "Gemm" | "FusedGemm" | "FusedMatMul":
            plain = not (contrib or attribute("transA")) and attribute("alpha", 1) == attribute("beta", 1) == 1
            yield 1, Use.PRODUCT if plain else Use.OTHER, -2 if attribute("transB") else -1
        case "Attention" if contrib:
            cached = any(value is not None for value in (*node.inputs[4:5], *node.inputs[6:])) or len(node.outputs) > 1
            yield 1, Use.OTHER if cached or attribute("do_rotary") else Use.PRODUCT, 1
        case "Gather":
            axis = node.attributes.get_int("axis", 0)
            yield 0, Use.LOOKUP if axis == 0 or graph.dims(node.inputs[1]) is not None else Use.OTHER, axis
        case "EmbedLayerNormalization":
            yield from ((slot, Use.OTHER, 0) for slot in (2, 3, 4))
        case name if name in ops.RECURRENT:
            yield from ((slot, Use.OTHER, 1) for slot in (1, 2))
