"""Only a guard that zeroes every fully masked row excuses the check from reaching such a row."""

import pytest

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
