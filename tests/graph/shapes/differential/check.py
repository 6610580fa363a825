"""Hold what is proven about a random case against what ONNX Runtime computes."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir

from surgery import graph
from surgery.graph import runtime, sizes
from surgery.graph.shapes.content_rules import CONTENT_OPS
from tests.graph.shapes.differential import (  # noqa: F401  (they register their generators)
    arithmetic,
    layers,
    layout,
    other_domains,
)
from tests.graph.shapes.differential.case import Case
from tests.graph.shapes.input_sizes import bind

# Here ONNX's inference departs from its own specification, so it cannot stand for that.
_WRONG_IN_ONNX = {"Einsum", "Attention"}


@dataclass
class Outcome:
    runs: int = 0  # feeds that the runtime took
    contents: int = 0  # of those, the ones on which the operator's result was proven
    faults: list[str] = field(default_factory=list)


def check(operator, seed):
    """Try one case. Of an operator that has a content rule, every other seed is a case of known contents."""
    case = Case(operator, seed, known=operator in CONTENT_OPS and seed % 2 == 1)
    proto, outcome = case.model(), Outcome()
    model = graph.load(proto)
    values = [value for node in model.graph for value in node.outputs]
    stated = {} if operator in _WRONG_IN_ONNX else _shapes_by_onnx(proto)
    for feed, results in _runs(proto, case.feeds, [value.name for value in values]):
        outcome.runs += 1
        outcome.contents += graph.content(values[-1]) is not None
        given = bind(model.graph.inputs, {name: array.shape for name, array in feed.items()})
        for value, real in zip(values, results, strict=True):
            if fault := _contradiction(value, real, given) or _dispute(value, stated.get(value.name)):
                shapes = {name: array.shape for name, array in feed.items()}
                text = f"{operator}, seed {seed}: {value.name} {fault}, at {shapes}\n{onnx.printer.to_text(proto)}"
                outcome.faults.append(text)
                return outcome
    return outcome


def _runs(proto, feeds, names):
    """Each feed that the runtime takes, with its results. Random attributes and sizes often make no valid model."""
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        session = runtime.session(proto.SerializeToString())
    except Exception:
        return
    for feed in feeds:
        try:
            results = session.run(None, feed)
        except Exception:
            continue
        yield feed, results


def _shapes_by_onnx(proto):
    try:
        inferred = onnx.shape_inference.infer_shapes(proto)
    except onnx.shape_inference.InferenceError:
        return {}
    return {info.name: info.type.tensor_type.shape.dim for info in inferred.graph.value_info}


def _dispute(value, stated):
    for claim, dim in zip(graph.dims(value) or (), stated or (), strict=False):
        if isinstance(claim, int) and dim.HasField("dim_value") and dim.dim_value != claim:
            return f"is said to be {value.shape}, but ONNX has {dim.dim_value} for {claim}"
    return None


def _contradiction(value, real, given):
    if not isinstance(value.type, ir.TensorType):
        return None
    if value.dtype.numpy() != real.dtype:
        return f"is said to be {value.dtype}, but is {real.dtype}"
    if (shape := graph.dims(value)) is not None and not _agree(shape, real.shape, given):
        return f"is said to be {value.shape}, but is {real.shape}"
    if (known := graph.content(value)) is None:
        return None
    if known.dtype == object:
        same = _agree(known.reshape(-1).tolist(), real.reshape(-1).tolist(), given)
    elif known.dtype.kind == "f":  # the runtime's Sqrt and Reciprocal may be a last bit off
        same = np.allclose(known, real, rtol=2 * np.finfo(known.dtype).eps, atol=0, equal_nan=True)
    else:
        same = np.array_equal(known, real)
    return None if same else f"is said to hold {known.tolist()}, but holds {real.tolist()}"


def _agree(claims, numbers, given):
    """Whether each claim comes to its number. One that cannot be evaluated must have that number from then on."""
    if len(claims) != len(numbers):
        return False
    for claim, number in zip(claims, numbers, strict=True):
        expected = sizes.evaluate(claim, given)
        if number != (given.setdefault(claim, number) if expected is None else expected):
            return False
        if number < sizes.least(claim):
            return False
    return True
