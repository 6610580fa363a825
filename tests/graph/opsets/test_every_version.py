"""Every version of every op crosses its changes with the same results. `differential.py` has the long run."""

import pytest

from surgery.graph import ops, runtime
from surgery.graph.opsets import changes
from tests.graph.opsets import differential
from tests.graph.opsets.differential import OPSETS, cases, check, neighbours, versions
from tests.graph.opsets.nodes import GENERATORS

# They have one version and no parts, so below it they can only be refused.
ONLY_REFUSED = ops.names(
    """ConcatFromSequence ImageDecoder MatMulInteger MelWeightMatrix QLinearConv RegexFullMatch STFT SequenceAt
    SequenceEmpty SequenceErase SequenceInsert SequenceLength StringConcat StringNormalizer StringSplit
    TfIdfVectorizer"""
)
# The versions that ONNX Runtime cannot run, by their first opset: there is nothing to hold a conversion against.
NOT_RUN = {
    *((op, 22) for op in (*ops.RANDOM, "GlobalLpPool", "MaxRoiPool", "RoiAlign")),
    *((op, 28) for op in (*ops.QDQ, "Optional", "OptionalGetElement", "OptionalHasElement", "SwiGLU")),
}


def test_every_op_that_changes_has_a_generator():
    changing = {op for op, spans in versions().items() if spans and list(spans) != [OPSETS]}
    assert changing - set(GENERATORS) == ONLY_REFUSED
    assert all(len(versions()[op]) == 1 for op in ONLY_REFUSED)


@pytest.mark.parametrize("op", sorted(GENERATORS))
def test_each_version(op):
    assert versions()[op]
    for opsets in versions()[op]:
        drawn = list(cases(op, opsets, seed=0, count=1))
        assert bool(drawn) != ((op, opsets.start) in NOT_RUN), f"{op} from opset {opsets.start}"
        for _, case in drawn:
            for opset in neighbours(opsets) or {OPSETS[0], runtime.NEWEST_OPSET} - {case[0].opset_import[0].version}:
                assert check(*case, opset)[0] is None, f"{op} from opset {opsets.start} to {opset}"


def test_a_forgotten_change_is_noticed(monkeypatch):
    monkeypatch.setattr(changes, "between", lambda *_: [])
    assert any(check(*case, opset)[0] for _, case, opset in differential.drawn_conversions(["RoiAlign"], 0, 2))
