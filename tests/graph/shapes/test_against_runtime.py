"""A sample of the differential test of every shape and content rule. `differential/__main__.py` is the long run."""

import onnx
import pytest

from surgery import graph
from surgery.graph.shapes.content_rules import CONTENT_OPS
from surgery.graph.shapes.inference import RULES
from surgery.graph.shapes.library_shapes import CHECKED
from tests.graph.shapes.differential.case import GENERATORS
from tests.graph.shapes.differential.check import check

CASES = 8


def test_every_rule_has_a_generator():
    assert sorted({*RULES, *CHECKED, *CONTENT_OPS} - GENERATORS.keys()) == []


@pytest.mark.parametrize("operator", sorted(GENERATORS))
def test_the_runtime_contradicts_no_claim(operator):
    outcomes = [check(operator, seed) for seed in range(CASES)]
    assert not (faults := [fault for outcome in outcomes for fault in outcome.faults]), faults[0]
    assert any(outcome.runs for outcome in outcomes)
    assert operator not in CONTENT_OPS or any(outcome.contents for outcome in outcomes)


def test_a_wrong_rule_is_found(monkeypatch):
    monkeypatch.setitem(RULES, "Transpose", lambda node: [graph.dims(node.inputs[0])])
    assert any(check("Transpose", seed).faults for seed in range(CASES))


def proven(inputs, body, opset=17):
    """The last value's static sizes, with None for each other one."""
    text = f'<ir_version: 10, opset_import: ["" : {opset}]> g ({inputs}) => (float[] y) {{ {body} }}'
    shape = graph.dims(graph.load(onnx.parser.parse_model(text)).graph.outputs[0])
    return shape and [size if isinstance(size, int) else None for size in shape]


ROUNDED_UP = "y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1>(x)"
SCALED = "s = Constant<value_floats = [1.0, 0.5, 0.7]>() y = Resize(x, , s)"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "shape"),
    [
        ("float[1,1,5,6] x", ROUNDED_UP, 17, [1, 1, None, 3]),
        ("float[1,1,5,6] x", ROUNDED_UP, 22, [1, 1, 3, 3]),
        ("float[1,10,10] x", SCALED, 17, [1, 5, None]),
        ("float[1,1,2,7] x", "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)", 17, [1, 1, None, 3]),
        (
            "float[1,1,8] x",
            'y = MaxPool<kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER">(x)',
            17,
            [1, 1, None],
        ),
        ("float[1,2] a, float[3,2] b", 'y = Einsum<equation = "ij,ij->i">(a, b)', 17, [3]),
        ("float[1,3] x", "none = Constant<value = int64[0] {}>() y = Squeeze(x, none)", 17, None),
        ("float[1,1,4,4] x", "i = Cast<to = 7>(x) y = MaxUnpool<kernel_shape = [2, 2]>(x, i)", 17, [None] * 4),
    ],
)
def test_only_undisputed_sizes_are_claimed(inputs, body, opset, shape):
    assert proven(inputs, body, opset) == shape
