"""The quick share of the random graphs; `python -m tests.rules.random_graphs 20000` is the long run."""

import onnx
import pytest

import surgery
from surgery import op, rule, var
from tests.judge import same
from tests.rules.random_graphs import ROUNDING, check, draw

BATCH = 20


@pytest.mark.parametrize("first", range(0, 6 * BATCH, BATCH))
def test_random_graphs_keep_their_results(first):
    rewritten = 0
    for seed in range(first, first + BATCH):
        model, opset = draw(seed)
        applied, fault = check(model, opset)
        assert fault in (None, ROUNDING), f"seed {seed}: {onnx.printer.to_text(model)}"
        rewritten += bool(applied)
    assert rewritten > BATCH / 2


def test_a_seed_gives_one_graph():
    assert draw(7) == draw(7)
    assert draw(7) != draw(8)


def test_the_graphs_expose_a_wrong_rule():
    @rule(op.Sub(var("a"), var("b")))
    def wrong(match, build, a, b):
        return build.op.Add(a, b)

    def exposed(model):
        editor = surgery.open(model, rules=wrong)
        return editor.approve_all("wrong") and same(model, editor.to_proto())

    assert any(exposed(draw(seed)[0]) for seed in range(50))
