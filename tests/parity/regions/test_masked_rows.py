"""Only a guard that zeroes every fully masked row excuses the check from reaching such a row."""

import numpy as np
import pytest

import surgery
from surgery import graph
from surgery.parity.regions.aiming.conditions import _zeroes_masked_rows
from surgery.run.reading import read
from tests.text_models import model


@pytest.mark.parametrize(
    ("nodes", "zeroes"),
    [
        ("y = Where(nan, zero, p)", True),
        ("y = Where(nan, one, p)", False),
        ("y = Where(nan, p, zero)", False),
        ("w = Where(nan, zero, p)  y = Add(w, p)", False),
        ("w = Where(nan, zero, p)  y = Softmax(w)", False),
    ],
)
def test_a_guard_is_told_from_its_near_relatives(nodes, zeroes):
    text = f"""g (float[2,4] x) => (float[2,4] y) <float zero = {{0.0}}, float one = {{1.0}}> {{
      p = Softmax(x)  nan = IsNaN(p)  {nodes} }}"""
    assert _zeroes_masked_rows(read(graph.load(model(text)))) == zeroes


def test_a_kernel_that_gives_nan_for_a_masked_row_fails_though_the_given_mask_has_none():
    ports = "g (float[1,4,8] q, float[1,4,8] k, float[1,4,8] v, bool[1,1,4,4] seen) => (float[1,4,8] y)"
    numbers = "<float zero = {0.0}, float hidden = {-inf}, int64[1] head = {1}>"
    guarded = f"""{ports} {numbers} {{
      turned = Transpose <perm = [0, 2, 1]> (k)  products = MatMul(q, turned)  scores = Unsqueeze(products, head)
      bias = Where(seen, zero, hidden)  masked = Add(scores, bias)  p = Softmax(masked)
      nan = IsNaN(p)  weights = Where(nan, zero, p)  flat = Squeeze(weights, head)  y = MatMul(flat, v) }}"""
    kernel = f"""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> {ports} {numbers} {{
      bias = Where(seen, zero, hidden)
      y = com.microsoft.MultiHeadAttention <num_heads = 1, scale = 1.0> (q, k, v, , , bias) }}"""
    feed = dict(zip("qkv", np.random.default_rng(0).standard_normal((3, 1, 4, 8), np.float32), strict=True))
    report = surgery.compare(model(guarded), model(kernel), inputs=feed | {"seen": np.tri(4, dtype=bool)[None, None]})
    assert report.verdict == "fail"
    assert "NaN" in report.reason
