"""What a decoder's mask holds when no input is padded, found by computing it for a few lengths.

Exporters write masks in too many ways to read them all. Samples are no proof, so only a rule that is not exact asks.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph import Array, Dims, Size, constant, content, dims, reads, runtime, sizes
from surgery.rewrite import Match, Tensor
from surgery.rewrite.fragment import Fragment
from surgery.rules.recognise.masks import GIVES_ZERO_WEIGHT, Mask

_WIDEST_WINDOW = 2**18
_MOST_ELEMENTS = 2**26  # in one tensor of a sample
_MOST_NODES = 256
_Numbers = tuple[int, int, int]  # the batch, the new tokens and the cached ones


def unpadded_window(match: Match, masks: Sequence[Mask], steps: Dims, *, is_causal: bool = False) -> int | None:
    """How many keys a query sees, its own included, or None for all earlier ones. Any other mask is refused.

    `steps` are the sizes of the batch, the new tokens and the cache. A mask may repeat its rows for groups of heads.
    """
    graphs = [_MaskGraph(match, mask.tensor, steps) for mask in masks]
    window = None
    for numbers in _samples(steps, max(graph.reach for graph in graphs)):
        _, new, past = numbers
        back = np.arange(past, past + new)[:, None] - np.arange(past + new)
        seen: Array = back >= 0 if is_causal else np.ones(back.shape, bool)
        for mask, graph in zip(masks, graphs, strict=True):
            if (array := graph.run(numbers)) is None:
                match.refuse("its mask cannot be computed from the lengths and a mask of ones", mask.tensor)
            is_hiding = ((array == 0) | (array <= GIVES_ZERO_WEIGHT)).all() if mask.fill is None else True
            match.require(is_hiding, "its mask also biases the scores", mask.tensor)
            kept = np.atleast_2d(array == (0 if mask.fill is None else mask.keeps))
            seen = seen & kept.reshape(-1, min(new, kept.shape[-2]), kept.shape[-1])
        if window is None and not seen[..., -1, :].all():
            window = int(seen[..., -1, :].sum(-1).max())
        is_band = window != 0 and (seen == (back >= 0) & (back < (window or math.inf))).all()
        match.require(is_band, "without padding its mask is neither causal nor a sliding window", masks[0].tensor)
    match.account_for(*(mask.tensor for mask in masks))
    return window


def is_all_ones(match: Match, tensor: Tensor, steps: Dims) -> bool:
    graph = _MaskGraph(match, tensor, steps)
    return all((array := graph.run(numbers)) is not None and (array == 1).all() for numbers in _samples(steps, 0))


def _samples(steps: Dims, reach: int) -> Iterator[_Numbers]:
    """A long cache first, since it shows the window, and last a prompt."""
    for wanted in ((1, 2, reach + 5), (2, 1, 3), (2, 4, 0)):
        batch, new, past = (dim if isinstance(dim, int) else n for dim, n in zip(steps, wanted, strict=True))
        yield batch, new, past


class _MaskGraph:
    """The ops that compute a tensor from sizes, constants and the model's padding mask."""

    def __init__(self, match: Match, tensor: Tensor, steps: Dims) -> None:
        self._steps, self._result = steps, tensor.value
        self._leaves: dict[str, ir.Value] = {}
        self._nodes: set[ir.Node] = set()
        self._model: bytes | None = None
        self.reach = 0  # its largest constant that could be a window
        pending = [tensor.value]
        while pending:
            value = match.tensor(pending.pop()).value
            if (data := constant(value)) is not None:
                if data.size == 1 and data.dtype.is_integer() and (n := abs(data.numpy().item())) <= _WIDEST_WINDOW:
                    self.reach = max(self.reach, n)
            elif self._is_padding(value):
                self._leaves[value.name or ""] = value
            elif (elements := content(value)) is not None:
                self._leaves[value.name or ""] = value
                offsets = (dim.terms.get((), 0) for dim in elements.flat if isinstance(dim, Size))
                self.reach = max([self.reach, *(abs(n) for n in offsets if abs(n) <= _WIDEST_WINDOW)])
            elif (node := value.producer()) not in match.workspace.position or len(self._nodes) > _MOST_NODES:
                return
            elif node is not None and node not in self._nodes:
                self._nodes.add(node)
                pending += reads(node)
        model = Fragment.of(match.workspace.model, match.workspace.in_order(self._nodes), [tensor.value]).to_model()
        if all(
            weight.const_value and weight.const_value.size < _MOST_ELEMENTS // 16
            for weight in model.graph.initializers.values()
        ):
            self._model = ir.to_proto(model).SerializeToString()

    def _is_padding(self, value: ir.Value) -> bool:
        """Whether a value is an input of the model with an entry for each token so far, and not only for the new."""
        shape = dims(value) or ()
        return value.is_graph_input() and len(shape) == 2 and shape[0] == self._steps[0] and shape[1] != self._steps[1]

    def run(self, numbers: _Numbers) -> Array | None:
        """The tensor for these sizes. None if it needs other inputs, is too large or fails."""
        batch, new, past = numbers
        lengths = [dims(value)[1] for value in self._leaves.values() if self._is_padding(value)]  # type: ignore[index]
        pairs = [*((dim, new + past) for dim in lengths), *zip(self._steps, numbers, strict=True)]
        given = {dim: number for dim, number in pairs if isinstance(dim, Size)}
        for value in (value for node in self._nodes for value in node.outputs):
            shape = (sizes.evaluate(dim, given) or sizes.estimate(dim, new + past) for dim in dims(value) or ())
            if math.prod(shape) > _MOST_ELEMENTS:
                return None
        feed = {}
        for name, value in self._leaves.items():
            assert value.dtype is not None
            if (elements := content(value)) is None:
                feed[name] = np.ones((batch, new + past), value.dtype.numpy())
            elif None in (entries := [sizes.evaluate(dim, given) for dim in elements.flat]):
                return None
            else:
                feed[name] = np.array(entries, value.dtype.numpy()).reshape(elements.shape)
        if self._model is None or (session := _session(self._model)) is None:
            return None
        try:
            return np.asarray(session.run(None, feed)[0])
        except Exception:  # ONNX Runtime's errors share no narrower class
            return None


@functools.lru_cache(maxsize=8)
def _session(model: bytes) -> Any:
    try:
        return runtime.session(model, enable_cpu_mem_arena=False)
    except Exception:  # ONNX Runtime's errors share no narrower class
        return None
